"""Registering a cohort."""

from __future__ import annotations

import time
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from regqa.core.boxes import Boxes
from regqa.core.errors import RegqaError
from regqa.io.boxes import read_boxes
from regqa.io.cohorts import visible_entries
from regqa.io.files import PathLike, file_fingerprint, fingerprint, sweep_partial
from regqa.io.images import read_scan
from regqa.io.itk_transforms import read_linear
from regqa.io.pairs import write_pair
from regqa.organs.forest import Forest
from regqa.organs.forest_files import forest_path, read_forest
from regqa.organs.hounsfield import why_not_hounsfield
from regqa.pipeline.forecast import describe_work
from regqa.pipeline.pair_folder import PairFolder, State
from regqa.pipeline.plan import Partners, Plan, Shard, check_loop_count, choose_pairs, holds_imports, scan_key
from regqa.pipeline.prepared import PreparedScan, register_pair
from regqa.pipeline.progress import log, some_of
from regqa.pipeline.survey import CACHE_FOLDER, Facts, Survey, remember, survey_cohort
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


@dataclass
class PairWork:
    """A cohort's planned registrations, with all that a worker needs to do any of them."""

    survey: Survey
    folder: PairFolder
    forest_file: Path
    boxes: dict[str, Boxes]
    matrices: dict[PairIds, np.ndarray]
    _recent: dict[str, PreparedScan] = field(default_factory=dict)

    @classmethod
    def plan(cls, cohort: PathLike, pairs: PathLike, settings: PairSettings, workers: Workers) -> PairWork:
        """Check every input, and write nothing."""
        Plan.find(Path(pairs))  # refuses a folder from a newer release
        if holds_imports(Path(pairs)):
            raise RegqaError(
                f"{pairs}: holds imported registrations, which this would overwrite; choose another folder"
            )
        survey = survey_cohort(cohort, settings.atlases, workers, pairs)
        ids, forest_file = survey.cohort.ids, forest_path(settings.forest)
        if settings.forest:
            read_forest(forest_file)
        boxes = {path.stem: read_boxes(path) for path in _given_files(settings.boxes, ".csv", set(ids))}
        matrices = {
            (moving.name, path.stem): read_linear(path, survey.facts[0].ndim)
            for moving in _given_files(settings.linear, None, set(ids))
            for path in _given_files(moving, ".tfm", set(ids))
        }
        forest = file_fingerprint(forest_file)
        plan = Plan(
            contents=survey.by_id("content"),
            layouts=survey.by_id("layout"),
            keys={name: key_of(facts, boxes.get(name, forest)) for name, facts in zip(ids, survey.facts, strict=True)},
            moving_of=choose_pairs(survey.cohort, settings.partners),
            given={"/".join(pair): matrix_fingerprint(matrix) for pair, matrix in matrices.items()},
        )
        check_loop_count(survey.cohort.path, len(survey.cohort.atlases), plan.size, len(survey.labels))
        return cls(survey, PairFolder(Path(pairs), plan), forest_file, boxes, matrices)

    def pending(self, shard: Shard) -> list[PairIds]:
        """The shard's pairs that are missing, damaged or stale, or that failed."""
        return [pair for pair in shard.of(list(self.folder.plan.pairs())) if self.folder.state(*pair) is not State.DONE]

    def record(self) -> None:
        self.folder.plan.write(self.folder.path)
        remember(self.survey, self.folder.path)

    @cached_property
    def _forest(self) -> Forest:
        return read_forest(self.forest_file)

    def prepared(self, name: str) -> PreparedScan:
        """From memory, from the folder's cache, or anew. Memory holds the last two: a fixed scan and a moving one."""
        scan = self._recent.pop(name, None)
        if scan is None:
            path = self.folder.path / CACHE_FOLDER / f"{name}.prepared"
            key = self.folder.plan.keys[name] + self.folder.plan.layouts[name]
            try:
                scan = PreparedScan.read(path, key)
            except RegqaError:
                image, storage = read_scan(self.survey.cohort.scans[self.survey.cohort.places[name]].image)
                scan = PreparedScan.of(
                    image, storage, self.boxes.get(name) or why_not_hounsfield(image) or self._forest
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
        return scan_key(
            facts.content,
            fingerprint(organs.organs, np.column_stack([organs.faces, organs.sd, organs.in_view]).tolist()),
        )
    return scan_key(facts.content, organs if facts.is_hounsfield else "")


def matrix_fingerprint(matrix: np.ndarray) -> str:
    return fingerprint((matrix + 0.0).tolist())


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
        work.prepared(fixed), work.prepared(moving), work.folder.plan.fingerprint(*pair), work.matrices.get(pair)
    )
    write_pair(work.folder.file(*pair), result)
    work.folder.clear_failure(*pair)
    return result.note


def _given_files(folder: PathLike | None, suffix: str | None, ids: set[str]) -> list[Path]:
    """The files with that suffix, or else the subfolders, that are named after scans. Others may be typing slips."""
    if folder is None:
        return []
    if not Path(folder).is_dir():
        raise RegqaError(f"{folder}: is not a folder")
    entries = [
        entry
        for entry in visible_entries(Path(folder))
        if (entry.suffix.lower() == suffix if suffix else entry.is_dir())
    ]
    if strays := [entry.name for entry in entries if (entry.stem if suffix else entry.name) not in ids]:
        log.warning("%s: no scan of the cohort has the name of %s", folder, some_of(strays))
    return [entry for entry in entries if entry.name not in strays]
