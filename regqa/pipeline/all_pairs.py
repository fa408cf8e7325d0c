"""Registering a cohort."""

from __future__ import annotations

import time
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from regqa.core.boxes import Boxes
from regqa.core.choices import Correction
from regqa.core.errors import RegqaError
from regqa.io.cohorts import PLAN_NAME, read_cohort
from regqa.io.files import PathLike, file_fingerprint, sweep_partial
from regqa.io.images import read_scan
from regqa.io.pairs import write_pair
from regqa.organs.forest import Forest
from regqa.organs.forest_files import forest_path, read_forest
from regqa.organs.hounsfield import why_not_hounsfield
from regqa.pipeline.corrections import RECORD_NAME, Corrections
from regqa.pipeline.forecast import describe_work
from regqa.pipeline.pair_folder import PairFolder, State
from regqa.pipeline.plan import (
    Partners,
    Plan,
    Shard,
    boxes_fingerprint,
    check_loop_count,
    choose_pairs,
    holds_imports,
    matrix_fingerprint,
    scan_key,
)
from regqa.pipeline.prepared import PreparedScan, register_pair
from regqa.pipeline.progress import log, some_of
from regqa.pipeline.recovery import recover_corrections
from regqa.pipeline.survey import Facts, Survey, remember, survey_scans
from regqa.pipeline.workers import Failure, Workers

PairIds = tuple[str, str]  # moving, fixed


class PairsFailed(RegqaError):
    """Some pairs failed and are recorded as such. All the others are done."""

    def __init__(self, folder: PathLike, pairs: list[str]) -> None:
        super().__init__(
            f"{folder}: {len(pairs):,} pairs failed: {some_of(pairs)}; regqa status gives the causes "
            "and the command that retries them"
        )


@dataclass(frozen=True)
class PairSettings:
    """What a user can choose about a cohort's registrations."""

    forest: PathLike | None = None
    boxes: PathLike | None = None  # a folder of <id>.csv
    linear: PathLike | None = None  # a folder of <moving id>/<fixed id>.tfm
    partners: Partners = None
    atlases: Collection[str] | None = None
    forget: Collection[str] = ()  # of "forest", "boxes" and "linear", which the pairs folder otherwise remembers

    def corrections(self, earlier: PairFolder | None, pairs: Path, survey: Survey) -> Corrections:
        given = {kind: getattr(self, kind) for kind in Correction if getattr(self, kind)}
        forget = [Correction(kind) for kind in self.forget]
        if earlier and not (pairs / RECORD_NAME).exists():
            remembered = recover_corrections(earlier, [*given, *forget])
        else:
            remembered = Corrections.read(pairs)
        return remembered.updated(
            given, forget, {scan.id: scan.image for scan in survey.cohort.scans}, survey.facts[0].ndim
        )


@dataclass
class PairWork:
    """A cohort's planned registrations, with all that a worker needs to do any of them."""

    survey: Survey
    folder: PairFolder
    corrections: Corrections
    _recent: dict[str, PreparedScan] = field(default_factory=dict)

    @classmethod
    def plan(cls, cohort: PathLike, pairs: PathLike, settings: PairSettings, workers: Workers) -> PairWork:
        """Check every input, and write nothing."""
        earlier = Plan.find(path := Path(pairs))
        if holds_imports(path):
            raise RegqaError(
                f"{pairs}: holds imported registrations, which this would overwrite; choose another folder"
            )
        listing = read_cohort(cohort).with_atlases(settings.atlases)
        listing.protect([path / PLAN_NAME])
        moving_of = choose_pairs(listing, settings.partners)  # first, so that too many are refused at once
        survey = survey_scans(listing, workers, pairs)
        corrections = settings.corrections(PairFolder(path, earlier) if earlier else None, path, survey)
        forest, scans = (
            file_fingerprint(forest_path(corrections.forest)),
            dict(zip(listing.ids, survey.facts, strict=True)),
        )
        plan = Plan(
            contents=survey.by_id("content"),
            layouts=survey.by_id("layout"),
            keys={name: key_of(facts, corrections.boxes.get(name, forest)) for name, facts in scans.items()},
            moving_of=moving_of,
            given={pair: matrix_fingerprint(matrix) for pair, matrix in corrections.linear.items()},
            corrected=[
                name
                for name, facts in scans.items()
                if name in corrections.boxes or (corrections.forest and facts.is_hounsfield)
            ],
        )
        check_loop_count(listing.path, len(listing.atlases), plan.size, len(survey.labels))
        if in_use := corrections.describe():
            log.info("This study uses %s", in_use)
        return cls(survey, PairFolder(path, plan), corrections)

    def pending(self, shard: Shard) -> list[PairIds]:
        """The shard's pairs that are missing, damaged or stale, or that failed."""
        return [pair for pair in shard.of(list(self.folder.plan.pairs())) if self.folder.state(*pair) is not State.DONE]

    def record(self) -> None:
        self.corrections.write(self.folder.path)
        self.folder.plan.write(self.folder.path)
        remember(self.survey, self.folder.path)

    @cached_property
    def _forest(self) -> Forest:
        return read_forest(self.corrections.forest)

    def prepared(self, name: str) -> PreparedScan:
        """From memory, from the folder's cache, or anew. Memory holds the last two: a fixed scan and a moving one."""
        scan = self._recent.pop(name, None)
        if scan is None:
            path = self.folder.prepared_file(name)
            key = self.folder.plan.keys[name] + self.folder.plan.layouts[name]
            try:
                scan = PreparedScan.read(path, key)
            except RegqaError:
                image, storage = read_scan(self.survey.cohort.scans[self.survey.cohort.places[name]].image)
                scan = PreparedScan.of(
                    image, storage, self.corrections.boxes.get(name) or why_not_hounsfield(image) or self._forest
                )
                scan.write(path, key)
        self._recent = dict([*list(self._recent.items())[-1:], (name, scan)])
        return scan


def register_all_pairs(
    cohort: PathLike,
    pairs: PathLike,
    settings: PairSettings = PairSettings(),
    jobs: int | None = None,
    shard: Shard = Shard(),
    dry_run: bool = False,
) -> int:
    """Bring a folder of pair files up to date, and return how many pairs that took.

    A pair that fails is recorded while the rest go on; `PairsFailed` is raised at the end.
    """
    started = time.time()
    with Workers(jobs) as workers:
        work = PairWork.plan(cohort, pairs, settings, workers)
        pending = work.pending(shard)
        log.info("%s", describe_work(work.survey, work.folder.plan, len(pending), workers.jobs))
        if dry_run:
            return len(pending)
        work.record()
        failures = _register(work, pending, workers, shard)
    if shard.count == 1:
        sweep_partial(work.folder.path, started)
    if failures:
        raise PairsFailed(pairs, failures)
    return len(pending)


def key_of(facts: Facts, organs: Boxes | str) -> str:
    """`organs` is the scan's given boxes or the forest's fingerprint. A forest has no say in a scan that is not CT."""
    if isinstance(organs, Boxes):
        return scan_key(facts.content, boxes_fingerprint(organs))
    return scan_key(facts.content, organs if facts.is_hounsfield else "")


def _register(work: PairWork, pending: list[PairIds], workers: Workers, shard: Shard) -> list[str]:
    names = list(dict.fromkeys(name for pair in pending for name in pair))
    first = len(names) * shard.index // shard.count  # shards start at different scans, and find the others' cached
    outcomes = dict(workers.attempt("Preparing scans", _prepare, work, names[first:] + names[:first], isolate=True))
    if without := [name for name in names if isinstance(outcomes[name], str) and outcomes[name]]:
        log.info(
            "Organs do not apply to %d of %d scans, so those are aligned by mutual information alone (%s: %s)",
            len(without),
            len(names),
            without[0],
            outcomes[without[0]],
        )
    failures, apart = [], []
    for pair, outcome in workers.attempt("Registering pairs", _register_one, work, pending, isolate=True):
        if isinstance(outcome, Failure):
            work.folder.record_failure(*pair, outcome.cause)
            log.warning("the pair %s/%s failed: %s", *pair, outcome.cause)
            failures.append("/".join(pair))
        elif outcome:
            apart.append("/".join(pair))
    if apart:
        log.warning("%d pairs have no anatomy in common: %s", len(apart), some_of(sorted(apart)))
    return sorted(failures)


def _prepare(work: PairWork, name: str) -> str:
    return work.prepared(name).why_no_boxes


def _register_one(work: PairWork, pair: PairIds) -> str:
    moving, fixed = pair
    result = register_pair(
        work.prepared(fixed),
        work.prepared(moving),
        work.folder.plan.fingerprint(*pair),
        work.corrections.linear.get("/".join(pair)),
    )
    write_pair(work.folder.file(*pair), result)
    work.folder.clear_failure(*pair)
    return result.note
