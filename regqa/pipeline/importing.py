"""Other tools' registrations as pair files."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from regqa.core.arguments import checked
from regqa.core.errors import RegqaError
from regqa.core.messages import log
from regqa.execution.workers import Failure, Workers
from regqa.io.files import PathLike, fingerprint, protect_inputs, sweep_partial, write_text
from regqa.io.inputs import InputScan
from regqa.io.pairs import read_pair, write_pair
from regqa.io.transform_tables import Entry, read_entries
from regqa.registration.imported import Imported
from regqa.registration.prepared import PreparedScan, measured_pair, prepare
from regqa.study.coverage import advice_on_loops
from regqa.study.pair_folder import PairFolder, State
from regqa.study.plan import IMPORT_MARK, Plan, holds_imports
from regqa.study.survey import remember, survey_cohort


@dataclass(frozen=True)
class _Import:
    folder: PairFolder
    images: dict[str, Path]


@checked
def import_transforms(
    cohort: PathLike,
    table: PathLike,
    pairs: PathLike,
    atlases: Collection[str] | None = None,
    jobs: int | None = None,
    tool: str | None = None,
) -> int:
    """Convert each row of the table that the folder does not already hold, and return how many that was."""
    started, folder = time.time(), Path(pairs)
    if (Plan.find(folder) or any(folder.glob("*/*.npz"))) and not holds_imports(folder):
        raise RegqaError(f"{pairs}: holds regqa's own registrations, which this would overwrite; choose another folder")
    with Workers(jobs) as workers:
        survey = survey_cohort(cohort, atlases, workers, pairs)
        survey.cohort.report_if_unlabelled()
        ids = survey.cohort.ids
        images = {scan.id: scan.image for scan in survey.cohort.scans}
        entries = read_entries(table, images, survey.facts[0].ndim, tool or "")
        moving_of: dict[str, list[str]] = {name: [] for name in ids}
        for entry in entries:
            moving_of[entry.fixed].append(entry.moving)
        contents, layouts = survey.by_id("content"), survey.by_id("layout")
        keys = {name: fingerprint(contents[name], layouts[name]) for name in ids}  # ITK reads headers its own way
        given = {f"{entry.moving}/{entry.fixed}": made_from for entry, made_from in entries.items()}
        plan = Plan(contents, layouts, keys, moving_of, given)
        work = _Import(PairFolder(folder, plan), images)
        survey.cohort.protect([folder / IMPORT_MARK])
        protect_inputs(
            [work.folder.file(*pair) for pair in plan.pairs()],
            [table, *(path for entry in entries for path in entry.listing.paths)],
        )
        # Once every row has been held against its scans, the mark says so. Version 1 files never were.
        mark, all_checked = folder / IMPORT_MARK, fingerprint(sorted(given.items()))
        is_checked = holds_imports(folder) and mark.read_bytes() == all_checked.encode()
        if not is_checked:
            write_text(mark, "")
        plan.write(folder)
        remember(survey, folder)
        pending = {entry for entry in entries if work.folder.state(entry.moving, entry.fixed) is not State.DONE}
        todo = sorted(
            (entry for entry in entries if entry in pending or not (is_checked or _was_checked(work, entry))),
            key=lambda entry: entry.fixed,
        )
        problems = []
        for entry, outcome in workers.attempt("Importing transforms", _import_one, work, todo, isolate=True):
            if isinstance(outcome, Failure):
                problems.append(outcome.message(entry.listing.paths[-1]))
                work.folder.file(entry.moving, entry.fixed).unlink(missing_ok=True)  # or it might count as done
                work.folder.record_failure(entry.moving, entry.fixed, problems[-1])
        write_text(mark, all_checked)
    work.folder.remember_verified()
    sweep_partial(folder, started)
    if advice := advice_on_loops(survey, {(entry.moving, entry.fixed) for entry in entries}):
        log.warning("%s: %s", table, advice)
    if problems:
        raise RegqaError("\n".join(sorted(set(problems))))
    return len(pending)


def _was_checked(work: _Import, entry: Entry) -> bool:
    return read_pair(work.folder.file(entry.moving, entry.fixed)).moving is not None


@lru_cache(maxsize=2)
def _scan(path: Path, key: str) -> PreparedScan:
    """`key` tells the cache when the file has changed."""
    return prepare(InputScan.read(path), "another tool has registered it")


def _import_one(work: _Import, entry: Entry) -> None:
    """A pair that is done already is only checked."""
    folder, names = work.folder, (entry.fixed, entry.moving)
    fixed, moving = scans = [_scan(work.images[name], folder.plan.keys[name]) for name in names]
    imported = Imported.read(entry.listing, names, [work.images[name] for name in names], scans)
    imported.check_direction()
    if folder.state(entry.moving, entry.fixed) is not State.DONE:
        made_from = folder.plan.fingerprint(entry.moving, entry.fixed)
        write_pair(
            folder.file(entry.moving, entry.fixed), measured_pair(fixed, moving, imported.transform(), made_from)
        )
    folder.clear_failure(entry.moving, entry.fixed)
