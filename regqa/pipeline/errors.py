"""Judging every registration of a cohort, with no labels."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from regqa.core.arguments import checked
from regqa.core.assessment import Assessment
from regqa.core.choices import Verdict
from regqa.core.image import Image
from regqa.core.messages import log
from regqa.execution.workers import Workers
from regqa.io.cohorts import TEMPLATE
from regqa.io.files import PathLike
from regqa.quality.blame import judge_scans, with_blame
from regqa.quality.comparison import Evidence
from regqa.quality.outliers import unusual_places, unusually_far
from regqa.quality.verdicts import Finding, faults_of, judge, mirror_finding, with_findings
from regqa.study.error_tables import ErrorTable, write_error_map
from regqa.study.judging import Judging
from regqa.study.measures import chunks
from regqa.study.pair_folder import CohortPairs
from regqa.study.pair_work import PairIds
from regqa.study.survey import survey_cohort

_PAIRS_PER_TASK = 8


@dataclass(frozen=True)
class _Work:
    judging: Judging
    maps: Path | None


class _Judged(NamedTuple):
    evidence: Evidence
    faults: list[Finding]
    errors: Image | None  # kept only against a template


@checked
def estimate_error(
    cohort: PathLike,
    pairs: PathLike,
    output: PathLike | None = None,
    maps: PathLike | None = None,
    atlases: Collection[str] | None = None,
    jobs: int | None = None,
) -> dict[tuple[str, str], Assessment]:
    """The verdict on each pair, by its moving and fixed id. `maps` is a folder for <moving id>/<fixed id>.nii.gz."""
    with Workers(jobs) as workers:
        survey = survey_cohort(cohort, atlases, workers, pairs)
        registrations = CohortPairs.open(survey, Path(pairs), verify=False)
        work, ids = _Work(Judging(registrations), Path(maps) if maps else None), survey.cohort.ids
        outputs = [_map_file(work.maps, *pair) for pair in registrations.folder.plan.pairs()] if work.maps else []
        survey.cohort.protect([*outputs, *filter(None, [output])], registrations.folder.files_like(Path(output or "")))
        tasks = [
            (fixed, group)
            for fixed, movings in enumerate(registrations.moving_of)
            for group in chunks(movings, _PAIRS_PER_TASK)
        ]
        results = workers.map("Judging pairs", _judge_group, work, tasks, lambda task: ids[task[0]])
    judged = {pair: each for group, _ in results for pair, each in group.items()}
    mirrored = {ids[fixed] for (fixed, _), (_, is_mirrored) in zip(tasks, results, strict=True) if is_mirrored}
    verdicts = _weigh(judged, mirrored) | _unmade(registrations)
    verdicts = with_blame(verdicts, judge_scans(verdicts, ids))
    if output:
        ErrorTable(verdicts, registrations.fingerprint_without_labels).write(output)
    log.info("Registrations: %s", count_verdicts(each.verdict for each in verdicts.values()))
    return verdicts


def count_verdicts(verdicts: Iterable[Verdict]) -> str:
    counts = Counter(verdicts)
    return f"{counts[Verdict.GOOD]:,} good, {counts[Verdict.CHECK]:,} to check, {counts[Verdict.FAILED]:,} failed"


def _map_file(folder: Path, moving: str, fixed: str) -> Path:
    return folder / moving / f"{fixed}.nii.gz"


def _judge_group(work: _Work, task: tuple[int, tuple[int, ...]]) -> tuple[dict[PairIds, _Judged], bool]:
    """The first group of a fixed scan also says whether that looks mirrored."""
    (fixed, movings), registrations, judged = task, work.judging.registrations, {}
    cohort = registrations.survey.cohort
    for moving in movings:
        names = cohort.ids[moving], cohort.ids[fixed]
        pair = registrations.folder.load_whole(*names)
        evidence, errors = work.judging.compare(moving, fixed, pair.transform)
        if work.maps:
            write_error_map(_map_file(work.maps, *names), errors, work.judging.scan(fixed).storage)
        faults = faults_of(pair.transform.linear, pair.positive_jacobian, pair.note)
        judged[names] = _Judged(evidence, faults, errors if cohort.has_template and names[1] == TEMPLATE else None)
    return judged, movings[0] == registrations.moving_of[fixed][0] and work.judging.looks_mirrored(fixed)


def _weigh(judged: dict[PairIds, _Judged], mirrored: set[str]) -> dict[PairIds, Assessment]:
    """Each pair alone, and then those that are left against what is usual among them."""
    verdicts = {
        pair: replace(
            judge(evidence, faults + [mirror_finding(name) for name in pair if name in mirrored]), errors=errors
        )
        for pair, (evidence, faults, errors) in judged.items()
    }
    sound = {pair: judged[pair] for pair, each in verdicts.items() if each.verdict is not Verdict.FAILED}
    maps = {pair: each.errors for pair, each in sound.items() if each.errors}
    findings = unusually_far({pair: each.evidence for pair, each in sound.items() if pair not in maps})
    if maps:  # they may be another tool's, with errors of another size
        findings |= unusual_places(maps, sound[next(iter(maps))].evidence.size)
        findings |= unusually_far({pair: sound[pair].evidence for pair in maps})
    return verdicts | {
        pair: with_findings(verdicts[pair], [finding])
        for pair, finding in findings.items()
        if verdicts[pair].verdict is Verdict.GOOD
    }


def _unmade(registrations: CohortPairs) -> dict[PairIds, Assessment]:
    folder, places = registrations.folder, registrations.survey.cohort.places
    return {
        (moving, fixed): Assessment(
            Verdict.FAILED, 1.0, math.nan, f"it could not be made: {folder.failure(moving, fixed)}"
        )
        for moving, fixed in folder.plan.pairs()
        if moving in places and fixed in places and not registrations.has(places[moving], places[fixed])
    }
