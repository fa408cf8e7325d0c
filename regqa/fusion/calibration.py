"""From a fused label's signs to its Dice and the error of its volume, fitted on the atlases that played the target.

The model is linear in the logarithm of what the Dice lacks, so an interval is narrow near 1 and reaches further down
than up. All labels share the slopes, and lend each other their offset and their spread.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from regqa.core.overlap import mean_present, quantile_present
from regqa.fusion.signs import LabelSigns, ScanSigns
from regqa.quality.calibration import ERRORLESS_DICE, centred_samples
from regqa.quality.spread import margin

# By least squares on the cohorts of docs/benchmarks.md, each counting alike, and rounded.
PRIOR = {"expected": 0.55, "agreement": 0.3, "correlation": -0.9, "size": 0.05}
_PRIOR_ROWS = 40  # that it takes to outweigh them
_LEAST_SPREAD = 0.03  # of a feature, so that one that hardly varies keeps its prior weight
_OFFSET_ATLASES = 2  # that it takes for a label's own offset to count as much as the shared one
_USUAL_SURPRISE = 0.03  # how much more a Dice lacks than the probabilities expect
_SURPRISE_ROWS = 15  # that it takes to outweigh that
_REACH = 1.5  # median deviations
_NARROWEST, _NARROWEST_VOLUME = 0.08, 0.3  # margins; a few atlases can agree more closely by chance


class Trials(NamedTuple):
    """A row for each atlas that played the target, and a column for each label."""

    signs: LabelSigns
    scan_signs: ScanSigns
    dice: np.ndarray  # NaN where the atlas does not draw the label, or is suspected of drawing it wrongly
    volume: np.ndarray  # the logarithm of the true one over the fused one


class Estimates(NamedTuple):
    dice: np.ndarray
    low: np.ndarray
    high: np.ndarray
    volume_factor: np.ndarray  # by which the true volume may be larger or smaller


@dataclass(frozen=True)
class Calibration:
    weights: np.ndarray
    offsets: np.ndarray  # for each label, as are the margins
    margins: np.ndarray
    volume_margins: np.ndarray  # in units of what the Dice lacks
    held_out: np.ndarray  # the model's value for each trial, from a fit without it

    @classmethod
    def of(cls, trials: Trials) -> Calibration:
        features, lacks = features_of(trials.signs), lack_of(trials.dice)
        lacks[~np.isfinite(features).all(axis=-1)] = np.nan
        held_out = np.empty_like(lacks)
        for row in range(len(lacks)):
            weights, offsets = _fit(np.delete(features, row, 0), np.delete(lacks, row, 0))
            held_out[row] = features[row] @ weights + offsets
        margins = margin(lacks - held_out).clip(_NARROWEST)
        return cls(
            *_fit(features, lacks), margins, margin(trials.volume / np.exp(held_out)).clip(_NARROWEST_VOLUME), held_out
        )

    def estimate(self, signs: LabelSigns) -> Estimates:
        return self.around(features_of(signs) @ self.weights + self.offsets)

    def around(self, lack: np.ndarray) -> Estimates:
        dice, low, high = (dice_of(lack + side * self.margins) for side in (0, 1, -1))
        return Estimates(dice, low, high, np.exp(self.volume_margins * np.exp(lack.clip(max=0))))


def lack_of(dice: np.ndarray) -> np.ndarray:
    return np.log(ERRORLESS_DICE - dice)


def dice_of(lack: np.ndarray) -> np.ndarray:
    return (ERRORLESS_DICE - np.exp(lack)).clip(0, 1)


def features_of(signs: LabelSigns) -> np.ndarray:
    """In the order of `PRIOR`, along a last axis."""
    return np.stack([lack_of(signs.expected), lack_of(signs.agreement), signs.correlation, np.abs(signs.size)], -1)


def _fit(features: np.ndarray, lacks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ridge regression towards the prior weights. Returns the weights and each label's offset."""
    centred, centred_lacks = centred_samples(features, lacks)
    weights = np.array(list(PRIOR.values()))
    if len(centred):
        ridge = np.diag(centred.var(axis=0) + _LEAST_SPREAD**2) * _PRIOR_ROWS
        weights += np.linalg.solve(centred.T @ centred + ridge, centred.T @ (centred_lacks - centred @ weights))
    left = lacks - features @ weights
    # A hard case counts, but cannot move every estimate by itself.
    middle = quantile_present(left.ravel(), 0.5)
    reach = _REACH * quantile_present(np.abs(left - middle).ravel(), 0.5)
    own = quantile_present(left, 0.5)
    left = left.clip(own - reach, own + reach)
    shared, count = mean_present(left.ravel()), np.isfinite(left).sum(axis=0)
    offsets = shared + np.nansum(left - shared, axis=0) / (count + _OFFSET_ATLASES)
    # A few atlases may all be easy or hard by chance, and the corrected probabilities are seldom far out.
    surprise = mean_present((left + features @ weights - features[..., 0]).ravel()) - _USUAL_SURPRISE
    return weights, offsets - surprise * _SURPRISE_ROWS / (_SURPRISE_ROWS + count.sum())
