"""Scans as the page shows them."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from regqa.core.assessment import Assessment
from regqa.core.choices import Verdict
from regqa.io.cohorts import TEMPLATE, Cohort
from regqa.quality import flags
from regqa.quality.blame import judge_scans
from regqa.quality.loop_table import LoopTable
from regqa.quality.spread import mean_with_interval
from regqa.report.held_out import HeldOutScans
from regqa.study.dice_tables import DiceRow, HeldOutRow
from regqa.study.error_tables import ErrorTable
from regqa.study.scan_tables import ScanRow
from regqa.study.score_tables import ScoreRow
from regqa.study.volume_tables import HeldOutLabel, VolumeRow

_FAILED, _DOUBTED = 0.6, 0.88  # of the Dice that fusion usually reaches on the atlases


class Estimate(NamedTuple):
    dice: float = math.nan
    low: float = math.nan
    high: float = math.nan


@dataclass(frozen=True)
class ShownScan:
    """A target as the page shows it."""

    id: str
    place: int
    segments: list[VolumeRow]
    atlases: list[DiceRow]  # best first
    error_correlation: float  # between its labels

    @property
    def judged(self) -> list[VolumeRow]:
        """The labels in view that have an estimate. An edited label has none, nor has a rare one that is absent."""
        estimated = [row for row in self.segments if not math.isnan(row.dice)]
        return [row for row in estimated if not row.flag.startswith(flags.OUT_OF_VIEW)] or estimated or self.segments

    @cached_property
    def estimate(self) -> Estimate:
        return Estimate(
            *mean_with_interval(
                np.array([(row.dice, row.low, row.high) for row in self.judged]), self.error_correlation
            ).tolist()
        )

    @property
    def dice_by_atlas(self) -> dict[str, float]:
        return {row.atlas: row.dice for row in self.atlases}

    @property
    def worst(self) -> VolumeRow:
        return min(self.judged, key=lambda row: row.dice)

    @property
    def flags(self) -> list[str]:
        # That a rare label is absent is no reason to look at a scan.
        raised = [row.flag * (row.volume_ml > 0 or not flags.is_about_few(row.flag)) for row in self.segments]
        return flags.summary_of(raised, [row.name or f"label {row.label}" for row in self.segments])

    @property
    def volume_ml(self) -> float:
        return float(np.nansum([row.volume_ml for row in self.segments]))


@dataclass(frozen=True)
class ShownPrediction:
    """Another tool's masks of a target."""

    path: Path
    labels: list[ScoreRow]
    overall: ScoreRow

    @property
    def worst(self) -> ScoreRow:
        return min(self.labels, key=lambda row: np.nan_to_num(row.dice, nan=2))


@dataclass(frozen=True)
class Segmented:
    """What a study with atlases adds to the page."""

    table: LoopTable
    scans: list[ShownScan]
    pictures: list[str]  # of the first scans
    held_out: list[HeldOutRow] | None
    held_out_labels: list[HeldOutLabel]
    held_out_scans: HeldOutScans
    predictions: list[ShownPrediction]  # worst first
    prediction_pictures: list[str]


def scan_rows(cohort: Cohort, errors: ErrorTable, segmented: Segmented | None) -> list[ScanRow]:
    """Worst first. Against a template a scan is as good as its registration to it."""
    pairs = {pair: each for pair, each in errors.pairs.items() if cohort.places.keys() >= set(pair)}
    if cohort.has_template:
        verdicts = {moving: each for (moving, fixed), each in pairs.items() if fixed == TEMPLATE}
    elif pairs:
        verdicts = judge_scans(pairs, cohort.ids)
    else:
        reason = "its registrations were not judged; regqa estimate-error does that"
        verdicts = dict.fromkeys(cohort.ids, Assessment(Verdict.CHECK, 0, math.nan, reason))
    shown = {scan.id: scan for scan in segmented.scans} if segmented else {}
    predictions = {each.overall.target: each.overall for each in segmented.predictions} if segmented else {}
    rows = []
    for name, each in sorted(verdicts.items(), key=lambda entry: -np.nan_to_num(entry[1].risk)):
        fused, findings = (shown[name].estimate, shown[name].flags) if name in shown else (Estimate(), [])
        estimate = fused
        if name in predictions:
            estimate, findings = (
                Estimate(*predictions[name][2:5]),
                [predictions[name].flag] * bool(predictions[name].flag),
            )
        elif predictions and name in shown:
            estimate, findings = Estimate(), ["it has no prediction that could be scored"]
        share = estimate.dice / segmented.held_out_scans.usual_dice if segmented else math.nan
        findings = findings + ["its estimated Dice is low beside the atlases' own"] * (
            share < _DOUBTED and not findings
        )
        own = Verdict.FAILED if share < _FAILED else Verdict.CHECK if findings else Verdict.GOOD
        verdict = max(own, each.verdict, key=lambda verdict: verdict.severity)
        rows.append(ScanRow(name, verdict, *estimate, each.error_mm, "; ".join([*findings, each.reason]), fused.dice))
    return sorted(rows, key=lambda row: (-row.verdict.severity, np.nan_to_num(row.dice, nan=2) if predictions else 0))
