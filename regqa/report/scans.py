"""Scans as the page shows them."""

import math
from dataclasses import dataclass

import numpy as np

from regqa.core.assessment import Assessment
from regqa.core.choices import Verdict
from regqa.io.cohorts import TEMPLATE, Cohort
from regqa.quality import flags
from regqa.quality.blame import judge_scans
from regqa.quality.loop_table import LoopTable
from regqa.study.dice_tables import DiceRow, HeldOutRow
from regqa.study.error_tables import ErrorTable
from regqa.study.scan_tables import ScanRow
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


@dataclass(frozen=True)
class Segmented:
    """What a study with atlases adds to the page."""

    table: LoopTable
    scans: list[ShownScan]
    pictures: list[str]  # of the first scans
    held_out: list[HeldOutRow] | None


def scan_rows(cohort: Cohort, errors: ErrorTable, segmented: list[ShownScan]) -> list[ScanRow]:
    """Worst first. Against a template a scan is as good as its registration to it. A flag on its labels is a doubt."""
    pairs = {pair: each for pair, each in errors.pairs.items() if cohort.places.keys() >= set(pair)}
    if cohort.has_template:
        verdicts = {moving: each for (moving, fixed), each in pairs.items() if fixed == TEMPLATE}
    elif pairs:
        verdicts = judge_scans(pairs, cohort.ids)
    else:
        verdicts = dict.fromkeys(cohort.ids, Assessment(Verdict.GOOD, 0, math.nan, "its registrations were not judged"))
    shown, rows = {scan.id: scan for scan in segmented}, []
    for name, each in sorted(verdicts.items(), key=lambda entry: -np.nan_to_num(entry[1].risk)):
        flagged, dice = (shown[name].flags, shown[name].dice) if name in shown else ([], math.nan)
        verdict = Verdict.CHECK if flagged and each.verdict is Verdict.GOOD else each.verdict
        rows.append(ScanRow(name, verdict, dice, each.error_mm, "; ".join([*flagged, each.reason])))
    return sorted(rows, key=lambda row: -row.verdict.severity)
