"""From the evidence on a registration to its risk, verdict and reason."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from regqa.core.assessment import Assessment
from regqa.core.choices import Verdict
from regqa.quality.comparison import Comparison, Evidence

# Of a logistic regression on `risk_terms`, from scripts/benchmark_verdicts.py.
RISK_WEIGHTS = np.array([5.44, 1.38, 1.9, 0.71])
LEAST_RISK = {Verdict.GOOD: 0.0, Verdict.CHECK: 0.15, Verdict.FAILED: 0.6}
_DISTANCE_FLOOR = 0.02  # of the scan's size: nearer than that, opinions differ by their own roughness
_UNLIKE = 0.2  # an agreement that scans of one part of the body stay above
_BETTER_FIT = 0.05
_MOSTLY_OUTSIDE = 0.3
_CLEAR_OFFSET, _CLEAR_GAIN = 0.03, 0.2  # of the scan's size, and of the misfit
_MIRRORED = 1.05  # symmetric bodies reach 1.04
_FOLDED = 0.01
_FAR_RIVAL, _BETTER_RIVAL = 0.05, 0.004  # of the scan's size, and that times the share by which it fits better


class Finding(NamedTuple):
    """A fault that needs no weighing."""

    at_best: Verdict
    reason: str


class Examined(NamedTuple):
    comparison: Comparison
    findings: list[Finding]


def risk_terms(evidence: Evidence) -> list[float]:
    """A rough opinion fits worse even where it is right, so only its lead counts."""
    mean = evidence.offset if evidence.is_linear or math.isnan(evidence.error) else evidence.error
    distances = (math.log(each / evidence.size + _DISTANCE_FLOOR) for each in (evidence.distance, mean))
    return [1.0, *distances, max(evidence.lead, 0) / _BETTER_FIT]


def verdict_at(risk: float) -> Verdict:
    return [verdict for verdict, least in LEAST_RISK.items() if risk >= least][-1]


def judge(examined: Examined, weights: np.ndarray = RISK_WEIGHTS) -> Assessment:
    evidence = examined.comparison.evidence
    risk = round(1 / (1 + math.exp(-float(weights @ risk_terms(evidence)))), 6)
    verdict = verdict_at(risk)
    weighed = Assessment(verdict, risk, evidence.error, _reason(evidence, verdict), examined.comparison.errors)
    return with_findings(weighed, [*examined.findings, *_findings_in(evidence, verdict)])


def with_findings(assessment: Assessment, findings: list[Finding]) -> Assessment:
    """The gravest gives the reason. The risk rises into its verdict's range, and keeps its order there."""
    if not findings:
        return assessment
    gravest = max(findings, key=lambda finding: finding.at_best.severity)
    if gravest.at_best.severity <= assessment.verdict.severity:
        return replace(assessment, reason=f"{gravest.reason}; {assessment.reason}")
    least = LEAST_RISK[gravest.at_best]
    risk = round(least + 0.2 * assessment.risk, 6)
    return replace(assessment, verdict=gravest.at_best, risk=risk, reason=gravest.reason)


def faults_of(linear: np.ndarray, positive_jacobian: float, note: str) -> list[Finding]:
    """From what a pair file records."""
    if note:
        return [Finding(Verdict.FAILED, note)]
    if np.linalg.det(linear) < 0:
        return [Finding(Verdict.CHECK, "it mirrors the scan")]
    if positive_jacobian < 1 - _FOLDED:
        return [Finding(Verdict.CHECK, f"it folds {1 - positive_jacobian:.0%} of the scan")]
    return []


def is_mirrored(mirror_lead: float) -> bool:
    return mirror_lead > _MIRRORED


def mirror_finding(who: str) -> Finding:
    return Finding(Verdict.CHECK, f"{who} seems to have left and right exchanged")


def _findings_in(evidence: Evidence, verdict: Verdict) -> Iterator[Finding]:
    if verdict is not Verdict.GOOD:
        return
    if evidence.agreement < _UNLIKE:
        yield Finding(Verdict.CHECK, "the scans hardly look alike")
    elif evidence.offset > _CLEAR_OFFSET * evidence.size and evidence.offset_gain > _CLEAR_GAIN:
        yield Finding(Verdict.CHECK, f"the scans match clearly better if it is moved by about {evidence.offset:.0f} mm")
    elif (apart := evidence.rival / evidence.size) > _FAR_RIVAL and apart * evidence.rival_gain > _BETTER_RIVAL:
        yield Finding(Verdict.CHECK, f"another linear transform, about {evidence.rival:.0f} mm away, matches better")


def _reason(evidence: Evidence, verdict: Verdict) -> str:
    if verdict is Verdict.GOOD:
        return "the scans match, and other ways to register them agree"
    if not evidence.cover or (evidence.cover < _MOSTLY_OUTSIDE and evidence.lead > _BETTER_FIT):
        return "it puts the scans mostly beside each other"
    if evidence.lead > _BETTER_FIT:
        return f"another registration, about {evidence.error:.0f} mm away, matches the scans better"
    if evidence.agreement < _UNLIKE:
        return "the scans do not look alike, however they are laid"
    return f"other ways to register the scans end about {evidence.error:.0f} mm away"
