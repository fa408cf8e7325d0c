"""How the atlases differ from each other: what is unusual beside that, and how wide an interval must be."""

from typing import NamedTuple

import numpy as np

from regqa.core.overlap import mean_present, quantile_present

COVERAGE = 0.9
_BORROWED = 4  # atlases' worth of spread that each label takes from the others
_MANY_LABELS = 4
_MEAN_TO_SD = 1.2533


class Norm(NamedTuple):
    """Of one measure, for when the atlases are too few to show it, or agree by chance."""

    usual: float  # NaN if only atlases can show it
    least_sd: float


def excess(values: np.ndarray, on_atlases: np.ndarray, norm: Norm, chance: float) -> np.ndarray:
    """How far values lie above what is usual, or below, in units of the distance that is passed by that `chance`.

    `on_atlases` has a row for each atlas and a column for each label, with NaN where there is no value. A value that
    is NaN is taken as usual. With many labels the chance is less, or hardly a scan would go without a flag.
    """
    from scipy.special import stdtrit  # slow to import

    usual = np.nan_to_num(quantile_present(on_atlases, 0.5), nan=norm.usual)
    freedom = (np.isfinite(on_atlases).sum(axis=0) - 1).clip(0)
    sd = np.nan_to_num(_pooled_sd(on_atlases - usual, freedom), nan=2 * norm.least_sd).clip(norm.least_sd)
    return np.nan_to_num(
        (values - usual) / (sd * stdtrit(freedom + _BORROWED, 1 - chance / max(1, len(usual) / _MANY_LABELS) ** 0.5))
    )


def margin(errors: np.ndarray) -> np.ndarray:
    """For each label, half the width of Student's interval, from the errors on held-out atlases."""
    from scipy.special import stdtrit

    count = np.isfinite(errors).sum(axis=0)
    freedom = (count - 1).clip(0) + np.minimum(count.sum() - count, 4 * _BORROWED) / 4
    return _pooled_sd(errors, count) * stdtrit(freedom.clip(1), (1 + COVERAGE) / 2)


def mean_with_interval(estimates: np.ndarray, correlation: float) -> np.ndarray:
    """Of rows that hold a label's Dice, low and high, and whose errors are so correlated. NaN rows are left out."""
    mean, count = mean_present(estimates, axis=0), np.isfinite(estimates[:, 0]).sum().clip(1)
    return mean[0] + (mean - mean[0]) * np.sqrt(correlation + (1 - correlation) / count)


def _pooled_sd(deviations: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """From the mean distance, which unlike a variance is not ruled by one hard case. NaN if nothing shows it."""
    distances = np.nansum(np.abs(deviations), axis=0) * _MEAN_TO_SD
    shared = np.median(distances[freedom > 0] / freedom[freedom > 0]) if freedom.any() else np.nan
    return (distances + _BORROWED * shared) / (freedom + _BORROWED)
