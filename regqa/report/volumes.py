"""Volumes that stand out from the cohort's."""

from typing import NamedTuple

import numpy as np

_FEWEST_SCANS = 5
_FAR = 3.5  # robust standard deviations, the usual bound for a median absolute deviation
_LEAST_SD = 0.05  # of the logarithm: volumes that agree by chance make no outlier of one a few percent off
_DEVIATION_TO_SD = 1.4826


class Spread(NamedTuple):
    """Of one label's volumes."""

    median: float
    outliers: list[str]  # the furthest first

    @classmethod
    def of(cls, volumes: dict[str, float]) -> "Spread":
        """On a logarithmic scale, where an empty label is as far out as can be, unless most are empty."""
        values = np.array(list(volumes.values()))
        median = float(np.median(values))
        if len(values) < _FEWEST_SCANS or not median:
            return cls(median, [])
        distances = np.abs(np.log((values / median).clip(1e-9)))
        sd = max(_DEVIATION_TO_SD * float(np.median(distances)), _LEAST_SD)
        names = list(volumes)
        return cls(median, [names[at] for at in np.argsort(-distances, kind="stable") if distances[at] > _FAR * sd])
