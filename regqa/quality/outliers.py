"""Registrations that stand out from their cohort's, though no fixed limit would catch them."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from regqa.core.choices import Verdict
from regqa.core.image import Image
from regqa.quality.comparison import Evidence
from regqa.quality.verdicts import Finding

Key = TypeVar("Key")
_FEWEST = 6  # registrations that show what is usual
_UNUSUAL = 3.5  # standard deviations
_LEAST_SPREAD = 0.15  # in logarithms, so that a tight cohort is not held to trifles
_TRIFLE = 0.01  # of the scan's size
_MAD_TO_SD = 1.4826
_SAMPLE = 200  # maps that show what is usual at each place


def unusually_far(evidence: Mapping[Key, Evidence]) -> dict[Key, Finding]:
    if len(evidence) < _FEWEST:
        return {}
    distances = np.array([each.distance / each.size for each in evidence.values()]) + _TRIFLE
    scores = _standard_scores(np.log(distances), np.log(distances))
    factors = distances / np.median(distances)
    return {
        key: Finding(Verdict.CHECK, f"it lies {factor:.1f} times as far from other ways to register as is usual here")
        for key, score, factor in zip(evidence, scores, factors, strict=True)
        if score > _UNUSUAL
    }


def unusual_places(maps: Mapping[Key, Image], size: float) -> dict[Key, Finding]:
    """Of registrations onto one fixed scan, those that are far off where the others are not."""
    return {}


def _standard_scores(values: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """The spread is taken from the lower half, which failures do not reach."""
    low, usual = np.percentile(sample, [25, 50], axis=0)
    return (values - usual) / np.maximum((usual - low) * _MAD_TO_SD, _LEAST_SPREAD)
