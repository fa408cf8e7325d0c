"""One verdict for each scan, from its registrations and its labels, with the reasons."""

import math
from typing import NamedTuple

import numpy as np

from regqa.core.assessment import Assessment
from regqa.core.choices import Verdict
from regqa.core.messages import some_of
from regqa.io.cohorts import TEMPLATE
from regqa.quality import flags
from regqa.quality.blame import judge_scans
from regqa.quality.spread import mean_with_interval
from regqa.report.results import AtlasResults, Results
from regqa.study.scan_tables import ScanRow
from regqa.study.volume_tables import VolumeRow

_FAILED, _DOUBTED = 0.6, 0.88  # of the Dice that fusion usually reaches on the atlases
POOR_DICE = 0.6  # however usual that is
_LOW = "its estimated Dice is low beside the atlases' own"
_POOR = f"its estimated Dice is under {POOR_DICE}"
_WEAK_LABEL = "far below this label's usual Dice"
_UNSCORED = "it has no prediction that could be scored"
_UNJUDGED = "its registrations were not judged; regqa estimate-error does that"


class Estimate(NamedTuple):
    dice: float = math.nan
    low: float = math.nan
    high: float = math.nan


class JudgedScan(NamedTuple):
    row: ScanRow
    causes: list[str]  # of a verdict other than good, in words that scans share
    focus: int  # the label to look at first, or 0


class _Labels(NamedTuple):
    """What a scan's labels add to its verdict."""

    estimate: Estimate = Estimate()
    findings: tuple[str, ...] = ()
    causes: tuple[str, ...] = ()
    focus: int = 0
    verdict: Verdict = Verdict.GOOD


def judge_study(results: Results) -> list[JudgedScan]:
    """Worst first."""
    scans, has_template = [], results.registrations.survey.cohort.has_template
    for name, registered in sorted(_by_registrations(results).items(), key=lambda each: -np.nan_to_num(each[1].risk)):
        own, fused = _Labels(), Estimate()
        if results.atlases:
            own = _of_labels(name, results, results.atlases)
            fused = _fused_estimate(results.segments.get(name, []), results.atlases)
        verdict = max(own.verdict, registered.verdict, key=lambda verdict: verdict.severity)
        reason = "; ".join([*own.findings, registered.reason])
        row = ScanRow(name, verdict, *own.estimate, registered.error_mm, reason, fused.dice)
        scans.append(JudgedScan(row, [*own.causes, *_causes_in(registered, has_template)], own.focus))
    return sorted(scans, key=lambda scan: (-scan.row.verdict.severity, np.nan_to_num(scan.row.dice, nan=2)))


def _by_registrations(results: Results) -> dict[str, Assessment]:
    """Against a template a scan is as good as its registration to it."""
    cohort, pairs = results.registrations.survey.cohort, results.errors.pairs
    if cohort.has_template:
        return {moving: each for (moving, fixed), each in pairs.items() if fixed == TEMPLATE}
    if pairs:
        return judge_scans(pairs, cohort.ids)
    return dict.fromkeys(cohort.ids, Assessment(Verdict.CHECK, 0, math.nan, _UNJUDGED))


def _causes_in(registered: Assessment, has_template: bool) -> list[str]:
    if registered.verdict is Verdict.GOOD:
        return []
    if registered.reason == _UNJUDGED:
        return [_UNJUDGED]
    outcome = "failed" if registered.verdict is Verdict.FAILED else "in doubt"
    return [f"registration to the template {outcome}" if has_template else f"most registrations {outcome}"]


def _of_labels(name: str, results: Results, atlases: AtlasResults) -> _Labels:
    """Of its prediction if the study has any, and otherwise of its segmentation."""
    if scores := results.scores.get(name):
        *rows, overall = scores
        raised = [(int(row.label), row.flag * (row.flag in overall.flag), row.dice) for row in rows]
        own = _weighed(Estimate(*overall[2:5]), raised, results, atlases)
    elif results.scores and name in atlases.rankings:
        own = _Labels(Estimate(), (_UNSCORED,), (_UNSCORED,), 0, Verdict.CHECK)
    else:
        segments = results.segments.get(name, [])
        # That a rare label is absent is no reason to look at a scan.
        raised = [
            (row.label, row.flag * (row.volume_ml > 0 or not flags.is_about_few(row.flag)), row.dice)
            for row in segments
        ]
        own = _weighed(_fused_estimate(segments, atlases), raised, results, atlases)
    if not (wrong := atlases.suspects.get(name)):
        return own
    finding = f"{some_of([*map(results.title, wrong)])}: {flags.SUSPECT_ATLAS}"
    verdict = max(own.verdict, Verdict.CHECK, key=lambda verdict: verdict.severity)
    return _Labels(own.estimate, (*own.findings, finding), (*own.causes, flags.SUSPECT_ATLAS), wrong[0], verdict)


def _weighed(
    estimate: Estimate, labels: list[tuple[int, str, float]], results: Results, atlases: AtlasResults
) -> _Labels:
    """`labels` has each one's value, flag and Dice."""
    if not labels:
        return _Labels()
    usual = atlases.held_out_scans
    shares = {value: dice / max(usual.usual_by_label.get(value, usual.usual_dice), 0.01) for value, _, dice in labels}
    can_tell = {value for value, dice in usual.usual_by_label.items() if dice >= POOR_DICE}
    raised = {value: flag or _WEAK_LABEL * (value in can_tell and shares[value] < _FAILED) for value, flag, _ in labels}
    findings = flags.summary_of(list(raised.values()), [*map(results.title, raised)])
    causes, share = (
        sorted({part for flag in raised.values() for part in flag.split("; ")} - {""}),
        estimate.dice / usual.usual_dice,
    )
    if not findings and (share < _DOUBTED or estimate.dice < POOR_DICE):
        findings = causes = [_LOW if share < _DOUBTED else _POOR]
    verdict = Verdict.FAILED if share < _FAILED else Verdict.CHECK if findings else Verdict.GOOD
    shown = [value for value, flag in raised.items() if not flag.startswith(flags.OUT_OF_VIEW)]
    focus = min(shown, key=lambda value: (not raised[value], np.nan_to_num(shares[value], nan=2)), default=0)
    return _Labels(estimate, tuple(findings), tuple(causes), focus, verdict)


def _fused_estimate(segments: list[VolumeRow], atlases: AtlasResults) -> Estimate:
    """Over the labels in view that have one. An edited label has none, nor has a rare one that is absent."""
    estimated = [row for row in segments if not math.isnan(row.dice)]
    if not (judged := [row for row in estimated if not row.flag.startswith(flags.OUT_OF_VIEW)] or estimated):
        return Estimate()
    numbers = np.array([(row.dice, row.low, row.high) for row in judged])
    return Estimate(*mean_with_interval(numbers, atlases.held_out_scans.error_correlation).tolist())
