"""How well estimates match the truth."""

from typing import NamedTuple

import numpy as np

from regqa.core.overlap import mean_present


class Score(NamedTuple):
    pearson_r: float
    spearman_rho: float
    selection_dice_error: float  # the Dice that the selected atlas loses to the best
    selection_rank_error: float  # the selected atlas's true rank, from 0 for the best to 1 for the worst
    mean_absolute_error: float
    coverage: float


def score(true: np.ndarray, dice: np.ndarray, low: np.ndarray | None = None, high: np.ndarray | None = None) -> Score:
    """Arrays have a row for each target and a column for each atlas, and NaN where there is no value."""
    from scipy.stats import rankdata  # slow to import

    known = np.isfinite(true) & np.isfinite(dice)
    losses, ranks = [], []
    for truths, estimates in ((true[row, used], dice[row, used]) for row, used in enumerate(known) if used.sum() > 1):
        chosen = truths[estimates.argmax()]
        losses.append(truths.max() - chosen)
        ranks.append((truths > chosen).sum() / (len(truths) - 1))
    inside = np.nan if low is None or high is None else coverage(true[known], low[known], high[known])
    true, dice = true[known], dice[known]
    lost, rank, error = (
        float(mean_present(np.array(values, float))) for values in (losses, ranks, np.abs(true - dice))
    )
    return Score(pearson(true, dice), pearson(rankdata(true), rankdata(dice)), lost, rank, error, inside)


def coverage(true: np.ndarray, low: np.ndarray, high: np.ndarray) -> float:
    """The share of the intervals that hold the truth."""
    return float(mean_present(np.where(np.isfinite(high), (low <= true) & (true <= high), np.nan)))


def pearson(first: np.ndarray, second: np.ndarray) -> float:
    """NaN where it is not defined."""
    return (
        float(np.corrcoef(first, second)[0, 1]) if len(first) > 2 and np.ptp(first) * np.ptp(second) > 1e-12 else np.nan
    )
