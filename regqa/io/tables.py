"""CSV tables, read as spreadsheets save them and written so that no text becomes a formula."""

import csv
import io
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from regqa.core import limits
from regqa.core.errors import RegqaError
from regqa.io.files import PathLike, read_text, write_text

MAX_TITLE_ROWS = 100
_SEPARATORS = ",;\t|"
# Text that already starts with apostrophes gets one more, so that every cell reads back as itself.
_FORMULA = re.compile(r"'*[=+\-@]")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Row:
    """One line of a table, with its cells by lower-case column name."""

    path: PathLike
    line: int
    columns: list[str]
    cells: dict[str, str]  # a short line has fewer than there are columns
    header: list[str]  # as typed
    values: list[str]  # all cells, in order
    repeated: set[str]  # names of several columns, which is harmless until one is read

    def __getitem__(self, column: str) -> str:
        if column in self.repeated:
            raise RegqaError(f"{self.path}: has two columns named {column}")
        return self.cells.get(column, "")

    def problem(self, cause: str) -> RegqaError:
        return RegqaError(f"{self.path}, line {self.line}: {cause}")

    def text(self, column: str) -> str:
        """A cell that must not be empty."""
        if not self[column]:
            raise self.problem(f"the {column} cell is empty")
        return self[column]

    def number(self, column: str, default: float | None = None) -> float:
        """A cell with a decimal point or comma. No column here reaches values that call for a thousands separator."""
        if default is not None and not self[column]:
            return default
        text = self.text(column).replace("\N{MINUS SIGN}", "-")
        if not _NUMBER.fullmatch(text) or not math.isfinite(value := float(text.replace(",", "."))):
            raise self.problem(f"{column} is {self[column]!r}, which is not a plain number")
        return value


@dataclass(frozen=True)
class Copied:
    """A cell of someone's table, to write as it was. There a number needs no apostrophe, as an id would."""

    text: str


def read_table(path: PathLike, required: Sequence[str]) -> Iterator[Row]:
    """The rows under the first line that names all the required columns."""
    text = read_text(path, limits.TABLE_BYTES)
    try:
        separator, header_row, header = _find_header(path, text, required)
        columns = _column_names(header)
        reader = _reader(text, separator)
        repeated = {name for name, count in Counter(columns).items() if count > 1}
        for cells in itertools.islice(reader, header_row + 1, None):
            cells = [_unescape(cell.strip()) for cell in cells]
            row = Row(path, reader.line_num, columns, dict(zip(columns, cells, strict=False)), header, cells, repeated)
            if any(cells[len(columns) :]):
                raise row.problem(f"has more cells than the header; put quotes around cells that contain {separator!r}")
            if any("\n" in row[column] for column in required):
                raise row.problem("a quote is left open, or a cell holds a line break")
            if any(cells) and _column_names(cells) != columns:
                yield row
    except csv.Error as error:
        raise RegqaError(f"{path}: is not a CSV table: {error}") from error


def write_table(path: PathLike, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write floats in full, NaN as an empty cell, and an apostrophe before text that a spreadsheet would evaluate."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_format, columns))
    writer.writerows([_format(cell) for cell in row] for row in rows)
    write_text(path, text.getvalue())


def _reader(text: str, separator: str):  # type: ignore[no-untyped-def]  # csv has no public name for this type
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _column_names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", cell.strip().casefold()) for cell in cells]


def _find_header(path: PathLike, text: str, required: Sequence[str]) -> tuple[str, int, list[str]]:
    fewest_missing = list(required)
    for separator in _SEPARATORS:
        for number, cells in enumerate(itertools.islice(_reader(text[: 1 << 16], separator), MAX_TITLE_ROWS)):
            columns = _column_names(cells)
            missing = [name for name in required if name not in columns]
            if not missing:
                return separator, number, [_unescape(cell.strip()) for cell in cells]
            fewest_missing = min(fewest_missing, missing, key=len)
    raise RegqaError(f"{path}: has no column named {', '.join(fewest_missing)}; the header needs {', '.join(required)}")


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _format(cell: object) -> object:
    if isinstance(cell, Copied):
        return cell.text if _NUMBER.fullmatch(cell.text) else _format(cell.text)
    if isinstance(cell, str):
        return f"'{cell}" if _FORMULA.match(cell) else cell
    if isinstance(cell, float):
        return "" if math.isnan(cell) else repr(float(cell))
    return cell
