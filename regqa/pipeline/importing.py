"""Other tools' registrations as pair files."""

import re
import time
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from regqa.core.errors import RegqaError
from regqa.io.cohorts import relative_to_table
from regqa.io.files import PathLike, file_fingerprint, fingerprint, protect_inputs, sweep_partial, write_text
from regqa.io.foreign import READERS, source_files
from regqa.io.images import blaming, read_scan
from regqa.io.itk_space import ItkSpace, convert_transform
from regqa.io.pairs import Pair, as_stored, write_pair
from regqa.io.storage import Storage
from regqa.io.tables import Row, read_table
from regqa.pipeline.coverage import advice_on_loops
from regqa.pipeline.pair_folder import PairFolder, State
from regqa.pipeline.plan import IMPORT_MARK, Plan, holds_imports
from regqa.pipeline.progress import log
from regqa.pipeline.survey import remember, survey_cohort
from regqa.pipeline.workers import Failure, Workers
from regqa.register.deformable import similarity
from regqa.register.folding import unfolded_share
from regqa.register.pyramid import Pyramid, build_pyramid


@dataclass(frozen=True)
class _Entry:
    moving: str
    fixed: str
    tool: str
    files: tuple[Path, ...]


@dataclass(frozen=True)
class _Import:
    folder: PairFolder
    images: dict[str, Path]


def import_transforms(
    cohort: PathLike, table: PathLike, pairs: PathLike, atlases: Collection[str] | None = None, jobs: int | None = None
) -> int:
    """Convert each row of the table that the folder does not already hold, and return how many that was."""
    started, folder = time.time(), Path(pairs)
    if (Plan.find(folder) or any(folder.glob("*/*.npz"))) and not holds_imports(folder):
        raise RegqaError(f"{pairs}: holds regqa's own registrations, which this would overwrite; choose another folder")
    with Workers(jobs) as workers:
        survey = survey_cohort(cohort, atlases, workers, pairs)
        ids = survey.cohort.ids
        entries = _read_entries(table, set(ids))
        moving_of: dict[str, list[str]] = {name: [] for name in ids}
        for entry in entries:
            moving_of[entry.fixed].append(entry.moving)
        contents, layouts = survey.by_id("content"), survey.by_id("layout")
        keys = {name: fingerprint(contents[name], layouts[name]) for name in ids}  # ITK reads headers its own way
        given = {f"{entry.moving}/{entry.fixed}": made_from for entry, made_from in entries.items()}
        plan = Plan(contents, layouts, keys, moving_of, given)
        work = _Import(PairFolder(folder, plan), {scan.id: scan.image for scan in survey.cohort.scans})
        protect_inputs(
            [work.folder.file(*pair) for pair in plan.pairs()],
            [table, *(path for entry in entries for path in entry.files)],
        )
        write_text(folder / IMPORT_MARK, "")
        plan.write(folder)
        remember(survey, folder)
        pending = sorted(
            (entry for entry in entries if work.folder.state(entry.moving, entry.fixed) is not State.DONE),
            key=lambda entry: entry.fixed,
        )
        problems = []
        for entry, outcome in workers.attempt("Importing transforms", _import_one, work, pending, isolate=True):
            if isinstance(outcome, Failure):
                problems.append(outcome.message(entry.files[-1]))
                work.folder.record_failure(entry.moving, entry.fixed, problems[-1])
    sweep_partial(folder, started)
    if advice := advice_on_loops(survey, {(entry.moving, entry.fixed) for entry in entries}):
        log.warning("%s: %s", table, advice)
    if problems:
        raise RegqaError("\n".join(sorted(set(problems))))
    return len(pending)


def _read_entries(table: PathLike, ids: set[str]) -> dict[_Entry, str]:
    """Each row with the fingerprint of its files. All the table's problems are raised at once."""
    entries, seen, problems = {}, set(), []
    for row in read_table(table, ("moving", "fixed", "tool")):
        try:
            entry = _parse(row, ids)
            if (entry.moving, entry.fixed) in seen:
                raise row.problem(f"{entry.moving} onto {entry.fixed} is listed twice")
            seen.add((entry.moving, entry.fixed))
            entries[entry] = fingerprint(
                entry.tool, [file_fingerprint(path) for path in source_files(entry.tool, list(entry.files))]
            )
        except RegqaError as problem:
            problems.append(str(problem))
    if problems or not entries:
        raise RegqaError("\n".join(problems) or f"{table}: lists no registration")
    return entries


def _parse(row: Row, ids: set[str]) -> _Entry:
    moving, fixed, tool = row.text("moving"), row.text("fixed"), row.text("tool").casefold()
    if unknown := {moving, fixed} - ids:
        raise row.problem(f"the cohort has no scan {min(unknown)!r}")
    if moving == fixed:
        raise row.problem(f"{moving} is both moving and fixed")
    if tool not in READERS:
        raise row.problem(f"the tool {tool!r} is not one of {', '.join(READERS)}")
    columns = sorted(
        (column for column in row.cells if re.fullmatch(r"files?_?\d*", column)),
        key=lambda column: (len(column), column),
    )
    files = tuple(
        relative_to_table(row.path, name.strip())
        for column in columns
        for name in row[column].split(";")
        if name.strip()
    )
    if not files:
        raise row.problem("names no file: add a files column, with a semicolon between a pair's files")
    return _Entry(moving, fixed, tool, files)


@lru_cache(maxsize=2)
def _scan(path: Path, key: str) -> tuple[Storage, ItkSpace, Pyramid]:
    """`key` tells the cache when the file has changed."""
    image, storage = read_scan(path)
    return storage, ItkSpace.of(path, storage), build_pyramid(image)


def _import_one(work: _Import, entry: _Entry) -> None:
    plan = work.folder.plan
    storage, fixed_space, fixed = _scan(work.images[entry.fixed], plan.keys[entry.fixed])
    _, moving_space, moving = _scan(work.images[entry.moving], plan.keys[entry.moving])
    foreign = READERS[entry.tool](list(entry.files))
    with blaming(entry.files[-1]):
        transform = as_stored(convert_transform(foreign, fixed_space, moving_space))
    quality = similarity(fixed, moving, transform), unfolded_share(transform, storage.grid)
    write_pair(
        work.folder.file(entry.moving, entry.fixed),
        Pair(transform, storage, plan.fingerprint(entry.moving, entry.fixed), *quality),
    )
    work.folder.clear_failure(entry.moving, entry.fixed)
