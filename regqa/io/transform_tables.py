"""The table that lists other tools' registrations."""

import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from regqa.core.errors import RegqaError
from regqa.io.cohorts import relative_to_table
from regqa.io.files import PathLike
from regqa.io.foreign import TOOLS, Listing
from regqa.io.images import read_storage
from regqa.io.itk_space import ItkSpace
from regqa.io.tables import Row, read_table

_FILE_COLUMN = re.compile(r"files?_?\d*")
# What follows the comma of `[file,1]` or `file,-1`, and the next file if there is one.
_AFTER_COMMA = re.compile(r"(?P<sign>-?)\d+\s*(?P<bracket>\]?)\s*(?P<more>;.*)?")


@dataclass(frozen=True)
class Entry:
    moving: str
    fixed: str
    listing: Listing


def read_entries(table: PathLike, images: dict[str, Path], ndim: int) -> dict[Entry, str]:
    """Each row with the fingerprint of its listing. All the table's problems are raised at once."""
    entries, seen, problems = {}, set(), []
    storage_of = cache(read_storage)

    def spaces(entry: Entry) -> list[ItkSpace]:
        return [entry.listing.space_of(images[name], storage_of(images[name])) for name in (entry.fixed, entry.moving)]

    for row in read_table(table, ("moving", "fixed", "tool")):
        try:
            entry = _parse(row, images)
            if (entry.moving, entry.fixed) in seen:
                raise row.problem(f"{entry.moving} onto {entry.fixed} is listed twice")
            seen.add((entry.moving, entry.fixed))
            entries[entry] = entry.listing.fingerprint(ndim, partial(spaces, entry))
        except RegqaError as problem:
            problems.append(str(problem))
    if problems or not entries:
        raise RegqaError("\n".join(problems) or f"{table}: lists no registration")
    return entries


def _parse(row: Row, ids: Collection[str]) -> Entry:
    _check_commas(row)
    moving, fixed, tool = row.text("moving"), row.text("fixed"), row.text("tool").casefold()
    if unknown := [name for name in (moving, fixed) if name not in ids]:
        raise row.problem(f"the cohort has no scan {min(unknown)!r}")
    if moving == fixed:
        raise row.problem(f"{moving} is both moving and fixed")
    if tool not in TOOLS:
        raise row.problem(f"the tool {tool!r} is not one of {', '.join(TOOLS)}")
    columns = sorted(filter(_FILE_COLUMN.fullmatch, row.cells), key=lambda column: (len(column), column))
    names = [name.strip() for column in columns for name in row[column].split(";") if name.strip()]
    if not names:
        raise row.problem("names no file: add a files column, with a semicolon between a pair's files")
    try:
        files = TOOLS[tool](names, partial(relative_to_table, row.path))
    except ValueError as error:
        raise row.problem(str(error)) from error
    return Entry(moving, fixed, Listing(tool, tuple(files)))


def _check_commas(row: Row) -> None:
    """An unquoted comma pushes the rest of a cell into the next column, where it would be lost without a word."""
    for column, following in itertools.pairwise(row.columns):
        rest = _AFTER_COMMA.fullmatch(row.cells.get(following, ""))
        if not (rest and _FILE_COLUMN.fullmatch(column) and row[column]):
            continue
        # A bare number may well belong in a column of the user's own, unless it follows one of greedy's roots.
        if any(rest.groups()) or _FILE_COLUMN.fullmatch(following) or "root" in Path(row[column]).name.casefold():
            raise row.problem(f'a comma splits a cell; put quotes around it: "{row[column]},{rest[0]}"')
