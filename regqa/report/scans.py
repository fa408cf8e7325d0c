"""A target as the page shows it."""

import math
from dataclasses import dataclass

import numpy as np

from regqa.quality import flags
from regqa.study.dice_tables import DiceRow
from regqa.study.volume_tables import VolumeRow


@dataclass(frozen=True)
class ShownScan:
    """A target as the page shows it."""

    id: str
    place: int
    segments: list[VolumeRow]
    atlases: list[DiceRow]  # best first

    @property
    def judged(self) -> list[VolumeRow]:
        """The labels in view that have an estimate. An edited label has none, nor has a rare one that is absent."""
        estimated = [row for row in self.segments if not math.isnan(row.dice)]
        return [row for row in estimated if not row.flag.startswith(flags.OUT_OF_VIEW)] or estimated or self.segments

    @property
    def dice(self) -> float:
        return float(np.mean([row.dice for row in self.judged]))

    @property
    def dice_by_atlas(self) -> dict[str, float]:
        return {row.atlas: row.dice for row in self.atlases}

    @property
    def worst(self) -> VolumeRow:
        return min(self.judged, key=lambda row: row.dice)

    @property
    def flags(self) -> list[str]:
        reasons = []
        # That a rare label is absent is no reason to look at a scan.
        raised = {row.flag for row in self.segments if row.volume_ml or not flags.is_about_few(row.flag)}
        for reason in sorted(raised - {""}):
            names = [row.name or f"label {row.label}" for row in self.segments if row.flag == reason]
            reasons.append(reason if len(names) == len(self.segments) else f"{', '.join(names)}: {reason}")
        return reasons
