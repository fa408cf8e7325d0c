"""Tables of organ boxes."""

from dataclasses import dataclass

import numpy as np

from regqa.core.boxes import FACES, Boxes
from regqa.core.errors import RegqaError
from regqa.io.files import PathLike
from regqa.io.tables import Row, read_table, write_table

DRAWN_BOX_SD = 5.0  # mm, for a box that comes with none
_SD_COLUMNS = tuple(f"{face}_sd" for face in FACES)


@dataclass(frozen=True)
class KnownBox:
    """A box to learn from. `cut` marks the faces that the image border cuts off."""

    faces: np.ndarray
    cut: np.ndarray


def write_boxes(path: PathLike, boxes: Boxes) -> None:
    write_table(path, ("organ", *FACES, *_SD_COLUMNS, "in_view"), boxes.rows())


def read_boxes(path: PathLike) -> Boxes:
    """One scan's boxes, as `localize` writes them or a user has corrected them."""
    rows: dict[str, list[float]] = {}
    for row in read_table(path, ("organ", *FACES)):
        sd, in_view = [row.number(column, DRAWN_BOX_SD) for column in _SD_COLUMNS], row.number("in_view", 1.0)
        if min(sd) <= 0 or not 0 <= in_view <= 1:
            raise row.problem("standard deviations must be above 0, and in_view between 0 and 1")
        if (organ := organ_name(row.text("organ"))) in rows:
            raise row.problem(f"{organ} is listed twice")
        rows[organ] = [*_faces(row), *sd, in_view]
    if not rows:
        raise RegqaError(f"{path}: lists no organ")
    return Boxes.from_rows([[organ, *numbers] for organ, numbers in rows.items()])


def read_known_boxes(path: PathLike) -> dict[str, dict[str, KnownBox]]:
    """A cohort's boxes, by scan id and organ."""
    known: dict[str, dict[str, KnownBox]] = {}
    for row in read_table(path, ("id", "organ", *FACES)):
        cut = row["truncated"].casefold().translate(str.maketrans(",;|+", "    ")).split()
        if unknown := set(cut) - set(FACES):
            raise row.problem(f"truncated names {min(unknown)!r}, which is not one of {', '.join(FACES)}")
        organs, organ = known.setdefault(row.text("id"), {}), organ_name(row.text("organ"))
        if organ in organs:
            raise row.problem(f"{organ} is listed twice for {row['id']}")
        organs[organ] = KnownBox(np.array(_faces(row)), np.isin(FACES, cut))
    return known


def organ_name(text: str) -> str:
    return "_".join(text.casefold().split())


def _faces(row: Row) -> list[float]:
    faces = [row.number(face) for face in FACES]
    for low in (0, 2, 4):
        if faces[low] >= faces[low + 1]:
            raise row.problem(f"{FACES[low]} is not below {FACES[low + 1]}")
    return faces
