"""From evidence to Dice, fitted on the pairs whose true Dice is known: those between atlases."""

from dataclasses import dataclass

import numpy as np

from regqa.core.overlap import mean_present
from regqa.io.loop_tables import Evidence
from regqa.quality.flags import quantile_present

MIN_ATLASES = 3
COVERAGE = 0.9
# Weights that served four unlike cohorts. A handful of atlases can bend them a little, but not learn them anew.
_PRIOR = {"soft_vote": 0.65, "hard_vote": 0.22, "correlation": 0.15, "confidence": 0.4, "loop_estimate": 0.05}
_PRIOR_WORTH = 15  # atlases
_NARROWEST = 0.004


@dataclass(frozen=True, eq=False)
class Calibrated:
    """Dice for each pair and label, and a last column for their mean. No scan's rows used its own labels."""

    dice: np.ndarray
    margin: np.ndarray  # half the interval's width, NaN if there are too few atlases
    true_dice: np.ndarray  # NaN where unknown


def calibrate(evidence: Evidence, loop_estimates: np.ndarray, usable: np.ndarray, counted: np.ndarray) -> Calibrated:
    """`usable` marks the pairs and labels fit to learn from, and `counted` those that enter a pair's mean."""
    # A pair in no loop borrows the vote, which measures much the same thing.
    loop_estimates = np.where(np.isfinite(loop_estimates), loop_estimates, evidence["hard_vote"])
    features = np.stack([loop_estimates if name == "loop_estimate" else evidence[name] for name in _PRIOR], axis=-1)
    scans = evidence.pairs[:, 1]
    truth = np.where(usable & np.isfinite(features).all(axis=-1), evidence.true_dice, np.nan)
    teachers = np.array([len(np.unique(scans[np.isfinite(column)])) for column in truth.T])
    calibrated = teachers >= MIN_ATLASES
    truth[:, ~calibrated] = np.nan

    dice = _uncalibrated(evidence)
    if calibrated.any():
        known = np.isfinite(truth).any(axis=1)
        dice[:, calibrated] = _fit(features[known], truth[known], scans[known], features)[:, calibrated]
        # Errors on one scan are correlated, so whole atlases are held out.
        for atlas in np.unique(scans[known]):
            own, others = scans == atlas, known & (scans != atlas)
            dice[np.ix_(own, calibrated)] = _fit(features[others], truth[others], scans[others], features[own])[
                :, calibrated
            ]

    errors = truth - dice
    errors = np.column_stack([errors, mean_present(errors)])
    dice = _with_mean(dice, counted)
    margin = np.full_like(dice, np.nan)
    for column in np.flatnonzero(np.isfinite(errors).any(axis=0)):
        margin[:, column] = _margin(errors[:, column], dice[:, column], scans)
    margin[(counted & ~calibrated).any(axis=1), -1] = np.nan
    return Calibrated(dice, margin, np.column_stack([evidence.true_dice, mean_present(evidence.true_dice)]))


def _uncalibrated(evidence: Evidence) -> np.ndarray:
    """Agreement with the vote, marked down where the grey fits badly: few atlases agree too easily."""
    return evidence["soft_vote"] * (evidence["correlation"] / 0.85).clip(0, 1)


def _with_mean(dice: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Append each pair's mean over the counted labels. A label that the atlas lacks overlaps nothing, so it is 0."""
    return np.column_stack([dice, (np.nan_to_num(dice) * counted).sum(axis=1) / counted.sum(axis=1).clip(1)])


def _fit(features: np.ndarray, truth: np.ndarray, scans: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Ridge regression towards the prior weights, shared by all labels, with an offset for each label."""
    known = np.isfinite(truth)
    features = np.where(known[..., None], features, np.nan)
    centred = (features - mean_present(features, axis=0))[known]
    prior = np.array(list(_PRIOR.values()))
    left = (truth - mean_present(truth, axis=0))[known] - centred @ prior
    ridge = np.diag(centred.var(axis=0) + 0.02**2) * _PRIOR_WORTH / len(np.unique(scans))
    weights = prior + np.linalg.solve(centred.T @ centred / len(left) + ridge, centred.T @ left / len(left))
    # The median, because one atlas with odd labels must not move every estimate.
    estimates = wanted @ weights + quantile_present(truth - features @ weights, 0.5)
    # Far from the fitted range the line means little, but a label that misses the vote cannot be good.
    return estimates.clip(0, (2 * wanted[..., 0]).clip(max=1))


def _margin(errors: np.ndarray, dice: np.ndarray, scans: np.ndarray) -> np.ndarray:
    """Student's interval, with as many observations as there are atlases, and wider where the Dice is lower."""
    from scipy.special import stdtrit  # slow to import, and only this method needs it

    known = np.isfinite(errors)
    spread = np.sqrt(1.03 - dice)
    atlases = len(np.unique(scans[known]))
    deviation = np.sqrt(np.mean((errors[known] / spread[known]) ** 2))
    return (stdtrit(atlases - 1, (1 + COVERAGE) / 2) * deviation * spread).clip(_NARROWEST)
