"""Atlases whose labels are wrong."""

import numpy as np


def suspect_labels(true_dice: np.ndarray, agreement: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    return np.zeros(true_dice.shape, bool)
