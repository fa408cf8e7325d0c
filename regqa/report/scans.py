"""One verdict for each scan, from its registrations and its labels."""

import math
from typing import NamedTuple

import numpy as np

from regqa.core.assessment import Assessment
from regqa.core.choices import Verdict
from regqa.io.cohorts import TEMPLATE
from regqa.quality.blame import judge_scans
from regqa.report.label_findings import LabelFindings, LabelJudge
from regqa.report.results import Results
from regqa.study.scan_tables import ScanRow

_UNJUDGED = "its registrations were not judged; regqa estimate-error does that"


class JudgedScan(NamedTuple):
    row: ScanRow
    causes: list[str]  # of a verdict other than good, in words that scans share
    labels: LabelFindings


def judge_study(results: Results) -> list[JudgedScan]:
    """Worst first."""
    scans, has_template = [], results.cohort.has_template
    judge = LabelJudge(results, results.atlases) if results.atlases else None
    for name, registered in sorted(_by_registrations(results).items(), key=lambda each: -np.nan_to_num(each[1].risk)):
        labels, fused = (
            (judge.findings(name), judge.fused_estimate(name).dice) if judge else (LabelFindings(), math.nan)
        )
        verdict, reason = (
            Verdict.worst(labels.verdict, registered.verdict),
            "; ".join([*labels.reasons, registered.reason]),
        )
        row = ScanRow(name, verdict, *labels.estimate, registered.error_mm, reason, fused)
        scans.append(JudgedScan(row, [*labels.causes, *_causes_in(registered, has_template)], labels))
    return sorted(scans, key=lambda scan: (-scan.row.verdict.severity, np.nan_to_num(scan.row.dice, nan=2)))


def _by_registrations(results: Results) -> dict[str, Assessment]:
    """Against a template a scan is as good as its registration to it."""
    cohort, pairs = results.cohort, results.errors.pairs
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
