"""How the estimates fared on atlases that played the target."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from regqa.core.overlap import mean_present, quantile_present
from regqa.quality.scoring import coverage, pearson
from regqa.study.dice_tables import HeldOutRow
from regqa.study.volume_tables import HeldOutLabel

_MOST_POINTS = 2000
_LEAST_R, _SURE = 0.3, 1.645  # Fisher's z that chance passes once in twenty times
_LEAST_CORRELATION = 0.1  # of the errors on one scan's labels


@dataclass(frozen=True)
class HeldOut:
    """Estimated against true Dice."""

    points: Sequence[HeldOutRow | HeldOutLabel]
    count: int
    mean_error: float
    pearson_r: float
    coverage: float
    lowest: float  # where both axes start

    @classmethod
    def of(cls, rows: Sequence[HeldOutRow | HeldOutLabel]) -> HeldOut | None:
        if len(rows) < 2:
            return None
        true, dice, low, high = np.array([row[2:] for row in rows]).T
        scores = float(np.abs(true - dice).mean()), pearson(true, dice), coverage(true, low, high)
        return cls(rows[:: len(rows) // _MOST_POINTS + 1], len(rows), *scores, round_floor([*true, *dice]))


@dataclass(frozen=True)
class HeldOutScans:
    """What the fused labels show of whole scans."""

    usual_dice: float = 0.85  # of most cohorts, if this one has too few atlases to show its own
    pearson_r: float = math.nan  # of the means over labels
    can_order: bool = False
    error_correlation: float = 1.0  # between the labels of one scan
    usual_by_label: dict[int, float] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Sequence[HeldOutLabel]) -> HeldOutScans:
        if not rows:
            return cls()
        (_, scans), (values, labels) = (
            np.unique(column, return_inverse=True) for column in zip(*(row[:2] for row in rows), strict=True)
        )
        true, dice, low, high = table = np.full((4, scans.max() + 1, labels.max() + 1), np.nan)
        table[:, scans, labels] = np.array([row[2:] for row in rows]).T
        # Scans that lack different labels would otherwise be ordered by those.
        r = pearson(*(mean_present(each - mean_present(each, axis=0)) for each in (true, dice)))
        can_order = r > _LEAST_R and np.arctanh(min(r, 0.999)) * math.sqrt(len(true) - 3) > _SURE
        errors, count = (true - dice) / (high - low).clip(1e-3), true.shape[1]
        shared = np.mean(mean_present(errors) ** 2) / (np.nanmean(errors**2) + 1e-9)
        correlation = float(np.clip((count * shared - 1) / max(count - 1, 1), _LEAST_CORRELATION, 1))
        usual = dict(zip(values.tolist(), quantile_present(true, 0.5).tolist(), strict=True))
        return cls(float(np.median(mean_present(true))), r, bool(can_order), correlation, usual)


def round_floor(values: list[float]) -> float:
    """A round Dice at or below all the values."""
    return float(np.clip(np.floor(min(values, default=0) * 10) / 10, 0, 0.9))
