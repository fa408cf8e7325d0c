"""Examining a registration that has no cohort around it."""

from collections.abc import Iterable

from regqa.core.transform import Transform
from regqa.quality.comparison import Probe
from regqa.quality.verdicts import Examined, Finding, faults_of, is_mirrored, mirror_finding
from regqa.registration.folding import unfolded_share
from regqa.registration.opinions import mirror_lead, second_opinions
from regqa.registration.prepared import PreparedScan, anatomy_note, starting_point
from regqa.registration.starts import Start


def examine_pair(
    fixed: PreparedScan,
    moving: PreparedScan,
    transform: Transform,
    start: Start | None = None,
    findings: Iterable[Finding] = (),
) -> Examined:
    """`start` is regqa's own for the pair, if that is at hand."""
    start = start or starting_point(fixed, moving)
    probe = Probe(fixed.pyramid, moving.pyramid)
    comparison = probe.compare(transform, [[each] for each in second_opinions(fixed, moving, transform, start)])
    unfolded = unfolded_share(transform, fixed.pyramid.levels[probe.level].grid)
    findings = [*findings, *faults_of(transform.linear, unfolded, anatomy_note(fixed, moving))]
    if is_mirrored(mirror_lead(start, (fixed, moving))):
        findings.append(mirror_finding("one of the scans"))
    return Examined(comparison, findings)
