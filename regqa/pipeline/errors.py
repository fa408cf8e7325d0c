"""Judging every registration of a cohort, with no labels."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from regqa.core.arguments import checked
from regqa.core.assessment import Assessment
from regqa.core.choices import Verdict
from regqa.core.messages import log
from regqa.execution.workers import Workers
from regqa.io.cohorts import TEMPLATE
from regqa.io.files import PathLike
from regqa.quality.blame import judge_scans, with_blame
from regqa.quality.comparison import Comparison
from regqa.quality.outliers import judge_together
from regqa.quality.verdicts import Examined, mirror_finding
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
        folder = Path(maps) if maps else None
        outputs = [_map_file(folder, *pair) for pair in registrations.folder.plan.pairs()] if folder else []
        survey.cohort.protect([*outputs, *filter(None, [output])], registrations.folder.files_like(Path(output or "")))
        examined = examine_cohort(registrations, workers, folder)
    verdicts = judge_together(examined) | _unmade(registrations)
    verdicts = with_blame(verdicts, judge_scans(verdicts, survey.cohort.ids))
    if output:
        ErrorTable(verdicts, registrations.fingerprint_without_labels).write(output)
    log.info("Registrations: %s", count_verdicts(each.verdict for each in verdicts.values()))
    return verdicts


def examine_cohort(registrations: CohortPairs, workers: Workers, maps: Path | None = None) -> dict[PairIds, Examined]:
    """Only the registrations onto a template keep their maps."""
    ids, work = registrations.survey.cohort.ids, _Work(Judging(registrations), maps)
    tasks = [
        (fixed, group)
        for fixed, movings in enumerate(registrations.moving_of)
        for group in chunks(movings, _PAIRS_PER_TASK)
    ]
    results = workers.map("Judging pairs", _examine_group, work, tasks, lambda task: ids[task[0]])
    mirrored = {ids[fixed] for (fixed, _), (_, is_mirrored) in zip(tasks, results, strict=True) if is_mirrored}
    return {
        pair: Examined(comparison, findings + [mirror_finding(name) for name in pair if name in mirrored])
        for group, _ in results
        for pair, (comparison, findings) in group.items()
    }


def count_verdicts(verdicts: Iterable[Verdict]) -> str:
    counts = Counter(verdicts)
    return f"{counts[Verdict.GOOD]:,} good, {counts[Verdict.CHECK]:,} to check, {counts[Verdict.FAILED]:,} failed"


def _map_file(folder: Path, moving: str, fixed: str) -> Path:
    return folder / moving / f"{fixed}.nii.gz"


def _examine_group(work: _Work, task: tuple[int, tuple[int, ...]]) -> tuple[dict[PairIds, Examined], bool]:
    """The first group of a fixed scan also says whether that looks mirrored."""
    (fixed, movings), registrations, examined = task, work.judging.registrations, {}
    cohort = registrations.survey.cohort
    is_template = cohort.has_template and cohort.ids[fixed] == TEMPLATE
    for moving in movings:
        names = cohort.ids[moving], cohort.ids[fixed]
        comparison, findings = work.judging.examine(moving, fixed, registrations.folder.load_whole(*names), is_template)
        if work.maps and comparison.errors:
            write_error_map(_map_file(work.maps, *names), comparison.errors, work.judging.scan(fixed).storage)
        examined[names] = Examined(comparison if is_template else Comparison(comparison.evidence, None), findings)
    return examined, movings[0] == registrations.moving_of[fixed][0] and work.judging.looks_mirrored(fixed)


def _unmade(registrations: CohortPairs) -> dict[PairIds, Assessment]:
    folder, places = registrations.folder, registrations.survey.cohort.places
    return {
        (moving, fixed): Assessment(
            Verdict.FAILED, 1.0, math.nan, f"it could not be made: {folder.failure(moving, fixed)}"
        )
        for moving, fixed in folder.plan.pairs()
        if moving in places and fixed in places and not registrations.has(places[moving], places[fixed])
    }
