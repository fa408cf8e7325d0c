"""A study's tables end with the column `review`, which marks each row on a rejected scan."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from regqa.core.choices import Decision
from regqa.io.files import PathLike
from regqa.io.tables import Copied, read_table, write_table
from regqa.study.reviews import Reviews, read_reviews

REVIEW = "review"
_ID_COLUMNS = ("id", "target", "moving", "fixed", "atlas")

Marks = dict[str, str]  # by id


def rejections(reviews: Reviews) -> Marks:
    """An acceptance is of a scan's result, and says nothing for each of its pairs and estimates."""
    return {name: each.mark for name, each in reviews.items() if each.decision is Decision.REJECTED}


def write_marked_table(
    path: PathLike, columns: Sequence[str], rows: Iterable[Sequence[object]], study: Path | None = None
) -> None:
    """The `study` is the table's own folder unless it is given."""
    marks = rejections(read_reviews(study or Path(path).parent))
    places = [at for at, column in enumerate(columns) if column in _ID_COLUMNS]
    write_table(path, [*columns, REVIEW], ([*row, _mark((row[at] for at in places), marks)] for row in rows))


def mark_again(path: Path, id_column: str, marks: Marks) -> None:
    """Every other cell stays as it is."""
    if not (rows := list(read_table(path, (id_column,)))):
        return
    known = rows[0].columns
    columns = known if REVIEW in known else [*known, REVIEW]
    marked = []
    for row in rows:
        cells: list[object] = [Copied(text) for text in row.values + [""] * (len(columns) - len(row.values))]
        cells[columns.index(REVIEW)] = _mark((row[column] for column in _ID_COLUMNS), marks)
        marked.append(cells)
    write_table(path, [*rows[0].header, REVIEW][: len(columns)], marked)


def _mark(ids: Iterable, marks: Marks) -> str:
    return min((marks[name] for name in ids if name in marks), default="") if marks else ""
