"""Tables of points, with x, y and z in RAS millimetres among any other columns."""

import math
from dataclasses import dataclass

import numpy as np

from regqa.core.errors import RegqaError
from regqa.io.files import PathLike
from regqa.io.tables import Copied, Row, read_table, write_table

_AXES = ("x", "y", "z")
_DECIMALS = 5  # past what a transform resolves


@dataclass(frozen=True)
class PointTable:
    rows: list[Row]
    points: np.ndarray  # NaN in a row that has none

    @classmethod
    def read(cls, path: PathLike, ndim: int) -> "PointTable":
        """Points in a slice that is `ndim` 2 need no z."""
        rows = list(read_table(path, _AXES[:ndim]))
        if not rows:
            raise RegqaError(f"{path}: lists no point")
        axes = [axis for axis in _AXES if axis in rows[0].columns]
        points = np.zeros((len(rows), 3))
        points[:, : len(axes)] = [
            [row.number(axis, None if any(row[axis] for axis in axes) else math.nan) for axis in axes] for row in rows
        ]
        return cls(rows, points)

    def write(self, path: PathLike, points: np.ndarray) -> None:
        """The same table with other points."""
        header, columns = self.rows[0].header, self.rows[0].columns
        lines = []
        for row, point in zip(self.rows, (points.round(_DECIMALS) + 0.0).tolist(), strict=True):
            moved, cells = dict(zip(_AXES, point, strict=True)), row.values + [""] * len(columns)
            lines.append([moved.get(column, Copied(cell)) for column, cell in zip(columns, cells, strict=False)])
        write_table(path, header, lines)
