"""The table that lists other tools' registrations, or the pattern that their files follow."""

import itertools
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from regqa.core.errors import RegqaError
from regqa.io.cohorts import TEMPLATE, relative_to_table
from regqa.io.files import PathLike
from regqa.io.foreign import TOOLS, Listing
from regqa.io.images import read_storage
from regqa.io.itk_space import ItkSpace
from regqa.io.listing import Locate
from regqa.io.storage import Storage
from regqa.io.tables import Row, read_table
from regqa.io.tool_guess import guess_tool

_ID = "{id}"
_FILE_COLUMN = re.compile(r"files?_?\d*")
# What follows the comma of `[file,1]` or `file,-1`, and the next file if there is one.
_AFTER_COMMA = re.compile(r"(?P<sign>-?)\d+\s*(?P<bracket>\]?)\s*(?P<more>;.*)?")


@dataclass(frozen=True)
class Entry:
    moving: str
    fixed: str
    listing: Listing


def read_entries(table: PathLike, images: dict[str, Path], ndim: int, tool: str = "") -> dict[Entry, str]:
    """Each row with the fingerprint of its listing. All the table's problems are raised at once."""
    entries, storage_of = {}, cache(read_storage)

    def fingerprinted(row: Row) -> Entry:
        entry = _between(images, tool, row)
        entries[entry] = fingerprint_of(entry, images, ndim, storage_of)
        return entry

    _listed(table, ("moving", "fixed"), fingerprinted)
    if not entries:
        raise RegqaError(f"{table}: lists no registration")
    return entries


def entries_to_template(
    source: str, folder: Path, tool: str, ids: Collection[str], twins: Collection[str]
) -> list[Entry]:
    """From a table, or a pattern with {id}. `twins` are other ids of the template."""
    if _ID in source:
        patterns = [name.strip() for name in source.split(";") if name.strip()]
        if lacking := [name for name in patterns if _ID not in name and not (folder / name).exists()]:
            raise RegqaError(f"{lacking[0]}: has no {_ID}, and is no file")

        def listing(name: str) -> Listing:
            # The id goes in last, so that none of its characters is taken for a tool's syntax.
            return listing_of(patterns, tool, lambda pattern: folder / pattern.replace(_ID, name))

        return [Entry(name, TEMPLATE, listing(name)) for name in ids]
    parse = partial(_to_template, {*ids, *twins}, {TEMPLATE, *twins}, tool)
    entries = [entry for entry in _listed(folder / source, ("moving",), parse) if entry.moving not in twins]
    if not entries:
        raise RegqaError(f"{source}: lists no registration")
    return entries


def listing_of(names: Sequence[str], tool: str, locate: Locate) -> Listing:
    """One registration's files, named as that tool takes them. Without a tool, the files must show whose they are."""
    tool = tool.casefold() or guess_tool([locate(name) for name in names])
    if tool not in TOOLS:
        raise RegqaError(f"the tool {tool!r} is not one of {', '.join(TOOLS)}")
    try:
        return Listing(tool, tuple(TOOLS[tool](list(names), locate)))
    except ValueError as error:
        raise RegqaError(str(error)) from error


def fingerprint_of(entry: Entry, images: dict[str, Path], ndim: int, storage_of: Callable[[Path], Storage]) -> str:
    def spaces() -> list[ItkSpace]:
        return [entry.listing.space_of(images[name], storage_of(images[name])) for name in (entry.fixed, entry.moving)]

    return entry.listing.fingerprint(ndim, spaces)


def _listed(table: PathLike, required: Sequence[str], parse: Callable[[Row], Entry]) -> list[Entry]:
    entries: dict[tuple[str, str], Entry] = {}
    problems = []
    for row in read_table(table, required):
        try:
            _check_commas(row)
            entry = parse(row)
            if entries.setdefault((entry.moving, entry.fixed), entry) is not entry:
                raise row.problem(f"{entry.moving} onto {entry.fixed} is listed twice")
        except RegqaError as problem:
            problems.append(str(problem))
    if problems:
        raise RegqaError("\n".join(problems))
    return list(entries.values())


def _between(ids: Collection[str], tool: str, row: Row) -> Entry:
    moving, fixed = _known(row, "moving", ids), _known(row, "fixed", ids)
    if moving == fixed:
        raise row.problem(f"{moving} is both moving and fixed")
    return Entry(moving, fixed, _listing(row, tool))


def _to_template(ids: Collection[str], template_ids: Collection[str], tool: str, row: Row) -> Entry:
    if (row["fixed"] or TEMPLATE) not in template_ids:
        raise row.problem(f"the fixed scan is {row['fixed']!r}, but with --template it must be {TEMPLATE!r} or empty")
    return Entry(_known(row, "moving", ids), TEMPLATE, _listing(row, tool))


def _known(row: Row, column: str, ids: Collection[str]) -> str:
    if row.text(column) not in ids:
        raise row.problem(f"the cohort has no scan {row[column]!r}")
    return row[column]


def _listing(row: Row, tool: str) -> Listing:
    columns = sorted(filter(_FILE_COLUMN.fullmatch, row.cells), key=lambda column: (len(column), column))
    names = [name.strip() for column in columns for name in row[column].split(";") if name.strip()]
    if not names:
        raise row.problem("names no file: add a files column, with a semicolon between a pair's files")
    try:
        return listing_of(names, row["tool"] or tool, partial(relative_to_table, row.path))
    except RegqaError as error:
        raise row.problem(str(error)) from error


def _check_commas(row: Row) -> None:
    """An unquoted comma pushes the rest of a cell into the next column, where it would be lost without a word."""
    for column, following in itertools.pairwise(row.columns):
        rest = _AFTER_COMMA.fullmatch(row.cells.get(following, ""))
        if not (rest and _FILE_COLUMN.fullmatch(column) and row[column]):
            continue
        # A bare number may well belong in a column of the user's own, unless it follows one of greedy's roots.
        if any(rest.groups()) or _FILE_COLUMN.fullmatch(following) or "root" in Path(row[column]).name.casefold():
            raise row.problem(f'a comma splits a cell; put quotes around it: "{row[column]},{rest[0]}"')
