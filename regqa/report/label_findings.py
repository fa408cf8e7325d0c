"""What a scan's labels add to its verdict: those of its prediction if the study has any, or else its segmentation's."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regqa.core.choices import Verdict
from regqa.core.messages import some_of
from regqa.quality import flags
from regqa.quality.spread import mean_with_interval
from regqa.report.results import AtlasResults, LabelRow, Results
from regqa.study.segment_folder import EDITED, UNREADABLE

POOR_DICE = 0.6  # however usual that is
_HOPELESS_DICE = 0.3  # on the atlases, where a flag says more of the label than of the scan
_FAILED, _DOUBTED = 0.6, 0.88  # of the Dice that fusion usually reaches on the atlases
_SPECK = 1e-4  # of a scan's labelled volume
_LOW = "its estimated Dice is low beside the atlases' own"
_POOR = f"its estimated Dice is under {POOR_DICE}"
_WEAK = "far below this label's usual Dice"
_RARE = "has a label that few atlases draw"
_UNSCORED = "it has no prediction that could be scored"


class Estimate(NamedTuple):
    dice: float = math.nan
    low: float = math.nan
    high: float = math.nan


class LabelFindings(NamedTuple):
    verdict: Verdict = Verdict.GOOD
    estimate: Estimate = Estimate()
    reasons: tuple[str, ...] = ()
    causes: tuple[str, ...] = ()  # the same, in words that scans share
    doubted: tuple[int, ...] = ()  # the labels that they are about
    focus: int = 0  # the label to look at first


@dataclass(frozen=True)
class LabelJudge:
    results: Results
    atlases: AtlasResults

    def findings(self, name: str) -> LabelFindings:
        found = self._of_result(name)
        if not (wrong := self.atlases.suspects.get(name)):
            return found
        return found._replace(
            verdict=Verdict.worst(found.verdict, Verdict.CHECK),
            reasons=(*found.reasons, f"{some_of([*map(self.results.title, wrong)])}: {flags.SUSPECT_ATLAS}"),
            causes=(*found.causes, flags.SUSPECT_ATLAS),
            doubted=(*found.doubted, *wrong),
            focus=wrong[0],
        )

    def fused_estimate(self, name: str) -> Estimate:
        """Over the labels in view that have one. An edited label has none, nor has a rare one that is absent."""
        estimated = [row for row in self.results.segments.get(name, []) if not math.isnan(row.dice)]
        if not (judged := [row for row in estimated if not row.flag.startswith(flags.OUT_OF_VIEW)] or estimated):
            return Estimate()
        numbers = np.array([(row.dice, row.low, row.high) for row in judged])
        return Estimate(*mean_with_interval(numbers, self.atlases.held_out_scans.error_correlation).tolist())

    def _of_result(self, name: str) -> LabelFindings:
        if not (rows := self.results.label_rows.get(name)):
            is_due = name in self.atlases.rankings
            return LabelFindings(Verdict.CHECK, Estimate(), (_UNSCORED,), (_UNSCORED,)) if is_due else LabelFindings()
        overall = self.results.scores[name][-1] if self.results.scores else None
        estimate = Estimate(overall.dice, overall.low, overall.high) if overall else self.fused_estimate(name)
        speck = _SPECK * np.nansum([row.volume for row in rows])
        fused = {row.label: row.volume_ml for row in self.results.segments.get(name, [])}
        present = {row.value for row in rows if row.volume > speck or fused.get(row.value, 0) > speck}
        raised = {
            row.value: self._doubt(row, row.value in present, name in self.results.accepted)
            for row in rows
            if not overall or row.flag in overall.flag
        }
        reasons = flags.summary_of(
            [raised.get(row.value, "") for row in rows], [self.results.title(row.value) for row in rows]
        )
        parts = {part for doubt in raised.values() for part in doubt.split("; ") if part}
        causes = sorted({_RARE if flags.is_about_few(part) else part for part in parts})
        share = estimate.dice / self.atlases.held_out_scans.usual_dice
        if not reasons and (share < _DOUBTED or estimate.dice < POOR_DICE):
            reasons = causes = [_LOW if share < _DOUBTED else _POOR]
        verdict = Verdict.FAILED if share < _FAILED else Verdict.CHECK if reasons else Verdict.GOOD
        doubted = tuple(value for value, doubt in raised.items() if doubt)
        shown = [row for row in rows if not row.flag.startswith(flags.OUT_OF_VIEW)] or rows
        focus = min(shown, key=lambda row: (row.value not in doubted, row.value not in present, self._share(row)))
        return LabelFindings(verdict, estimate, tuple(reasons), tuple(causes), doubted, focus.value)

    def _doubt(self, row: LabelRow, is_present: bool, is_accepted: bool) -> str:
        """A flag that nearly every scan would have tells none from another."""
        usual = self.atlases.held_out_scans.usual_by_label.get(row.value, math.nan)
        if row.flag == EDITED and is_accepted:
            return ""
        if flags.is_about_few(row.flag):
            has_other_flags = "; " in row.flag
            return row.flag * (is_present and (has_other_flags or row.value not in self._given_to_most))
        if usual < _HOPELESS_DICE and not row.flag.startswith((EDITED, UNREADABLE)):
            return ""
        return row.flag or _WEAK * (usual >= POOR_DICE and self._share(row) < _FAILED)

    def _share(self, row: LabelRow) -> float:
        """Of the label's usual Dice."""
        usual = self.atlases.held_out_scans
        if math.isnan(row.dice):
            return math.inf
        return row.dice / max(usual.usual_by_label.get(row.value, usual.usual_dice), 0.01)

    @cached_property
    def _given_to_most(self) -> set[int]:
        scans = self.results.segments.values()
        given = Counter(row.label for rows in scans for row in rows if row.volume_ml > 0)
        return {value for value, count in given.items() if count > max(len(scans) / 2, 1)}
