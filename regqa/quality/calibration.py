"""From evidence to Dice, fitted on the pairs whose true Dice is known: those between atlases."""

from dataclasses import dataclass

import numpy as np

from regqa.core.overlap import mean_present, quantile_present
from regqa.quality.folds import split_into_folds
from regqa.quality.loop_table import Evidence
from regqa.quality.spread import COVERAGE

MIN_ATLASES = 3
# Weights that served four unlike cohorts; scripts/refit_prior.py fits them to others. A handful of atlases can bend
# them a little, but not learn them anew.
PRIOR = {"soft_vote": 0.65, "hard_vote": 0.22, "correlation": 0.15, "confidence": 0.4, "loop_estimate": 0.05}
_PRIOR_WEIGHT_IN_ATLASES = 15  # atlases
_NARROWEST = 0.004  # half an interval; a few atlases can agree more closely by chance
_LEAST_SPREAD = 0.02  # of a feature, so that one that hardly varies keeps its prior weight
_GOOD_CORRELATION = 0.85  # of sound registrations, along a label's edge
ERRORLESS_DICE = 1.03  # errors shrink towards this, which is past 1 as no label is drawn twice alike


@dataclass(frozen=True, eq=False)
class Calibrated:
    """Dice for each pair and label, and a last column for their mean."""

    dice: np.ndarray
    margin: np.ndarray  # half the interval's width, NaN if there are too few atlases


def calibrate(
    evidence: Evidence, loop_estimates: np.ndarray, usable: np.ndarray, counted: np.ndarray, fewest: int = MIN_ATLASES
) -> Calibrated:
    """`usable` marks the pairs and labels fit to learn from, and `counted` those that enter a pair's mean.

    A label is calibrated if its true Dice is known on the `fewest` atlases.
    """
    features = features_of(evidence, loop_estimates)
    scans = evidence.pairs[:, 1]
    truth = np.where(usable & np.isfinite(features).all(axis=-1), evidence.true_dice, np.nan)
    known_on = np.array([len(np.unique(scans[np.isfinite(column)])) for column in truth.T])
    calibrated = known_on >= fewest
    truth[:, ~calibrated] = np.nan

    dice, held_out = uncalibrated(evidence["soft_vote"], evidence["correlation"]), np.full_like(truth, np.nan)
    known = np.isfinite(truth).any(axis=1)
    if known.any():
        dice[:, calibrated] = _fit(features[known], truth[known], scans[known], features)[:, calibrated]
    # Errors on one scan are correlated, so whole atlases are held out, as the moving scan too.
    for fold in split_into_folds(np.unique(scans[known])):
        own, others = known & np.isin(scans, fold), known & ~np.isin(evidence.pairs, fold).any(axis=1)
        if others.any():
            held_out[own] = _fit(features[others], truth[others], scans[others], features[own])

    errors = truth - held_out
    errors = np.column_stack([errors, mean_present(errors)])
    dice, held_out = _with_mean(dice, counted), np.column_stack([held_out, mean_present(held_out)])
    margin = np.full_like(dice, np.nan)
    for column in np.flatnonzero(np.isfinite(errors).any(axis=0)):
        rows = np.isfinite(errors[:, column])
        margin[:, column] = _margin(errors[rows, column], held_out[rows, column], scans[rows], dice[:, column])
    margin[(counted & (known_on < MIN_ATLASES)).any(axis=1), -1] = np.nan
    return Calibrated(dice, margin)


def features_of(evidence: Evidence, loop_estimates: np.ndarray) -> np.ndarray:
    """By pair and label, in the order of `PRIOR`."""
    # A pair in no loop borrows the vote, which measures much the same thing.
    loop_estimates = np.where(np.isfinite(loop_estimates), loop_estimates, evidence["hard_vote"])
    return np.stack([loop_estimates if name == "loop_estimate" else evidence[name] for name in PRIOR], axis=-1)


def centred_samples(features: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Features and Dice wherever that is known, about their label's means, since each label has its own offset."""
    known = np.isfinite(truth)
    features = np.where(known[..., None], features, np.nan)
    return (features - mean_present(features, axis=0))[known], (truth - mean_present(truth, axis=0))[known]


def uncalibrated(agreement: np.ndarray, correlation: np.ndarray, good: float = _GOOD_CORRELATION) -> np.ndarray:
    """Agreement with the vote, marked down where the grey fits badly: few atlases agree too easily."""
    return agreement * (correlation / good).clip(0, 1)


def _with_mean(dice: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Append each pair's mean over the counted labels. A label that the atlas lacks overlaps nothing, so it is 0."""
    return np.column_stack([dice, (np.nan_to_num(dice) * counted).sum(axis=1) / counted.sum(axis=1).clip(1)])


def _fit(features: np.ndarray, truth: np.ndarray, scans: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Ridge regression towards the prior weights, shared by all labels, with an offset for each label."""
    centred, centred_truth = centred_samples(features, truth)
    prior = np.array(list(PRIOR.values()))
    left = centred_truth - centred @ prior
    ridge = np.diag(centred.var(axis=0) + _LEAST_SPREAD**2) * _PRIOR_WEIGHT_IN_ATLASES / len(np.unique(scans))
    weights = prior + np.linalg.solve(centred.T @ centred / len(left) + ridge, centred.T @ left / len(left))
    # The median, because one atlas with odd labels must not move every estimate.
    estimates = wanted @ weights + quantile_present(truth - features @ weights, 0.5)
    # Far from the fitted range the line means little, but a label that misses the vote cannot be good.
    return estimates.clip(0, (2 * wanted[..., 0]).clip(max=1))


def _margin(errors: np.ndarray, held_out: np.ndarray, scans: np.ndarray, dice: np.ndarray) -> np.ndarray:
    """Student's interval, with as many observations as there are atlases, and wider where the Dice is lower."""
    from scipy.special import stdtrit  # slow to import, and only this method needs it

    deviation = np.sqrt(np.mean(errors**2 / (ERRORLESS_DICE - held_out)))
    factor = stdtrit(len(np.unique(scans)) - 1, (1 + COVERAGE) / 2)
    return (factor * deviation * np.sqrt(ERRORLESS_DICE - dice)).clip(_NARROWEST)
