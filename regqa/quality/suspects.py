"""Atlases whose labels are wrong, as against those that are merely hard to register."""

import numpy as np

from regqa.core.overlap import quantile_present
from regqa.quality.spread import Norm, excess

_FEWEST = 3  # atlases that draw a label
# A suspect loses at least this much Dice, and this share of what the others lack: they vary more where it is harder.
_LEAST_LOSS, _LEAST_SHARE = 0.08, 0.65
_EXCUSED = 3  # Dice that is lost for each step by which the signs of a good registration fall short
_DICE = Norm(0.8, 0.02)
_CHANCE = 0.002


def suspect_labels(true_dice: np.ndarray, agreement: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """By atlas and label, from how the other atlases' labels overlap its own, each other and its grey.

    A poor registration lowers all three. A wrong label lowers only the first.
    """
    usual = quantile_present(true_dice, 0.5)
    shortfalls = [np.nan_to_num(quantile_present(each, 0.5) - each).clip(0) for each in (agreement, correlation)]
    excused = true_dice + _EXCUSED * np.sum(shortfalls, axis=0)
    least = np.maximum(_LEAST_LOSS, _LEAST_SHARE * (1 - usual))
    suspect = (usual - excused > least) & (np.isfinite(true_dice).sum(axis=0) >= _FEWEST)
    return suspect & (excess(excused, np.where(suspect, np.nan, true_dice), _DICE, _CHANCE) < -1)
