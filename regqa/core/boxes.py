"""Organ boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

FACES = ("x_min", "x_max", "y_min", "y_max", "z_min", "z_max")
LEAST_IN_VIEW = 0.1  # of a box, for its organ to count as shown; less is within the error of a face


@dataclass(frozen=True, eq=False)
class Boxes:
    """Upright boxes in one scan. `faces` and `sd` have a row for each organ, in RAS mm and the order of `FACES`."""

    organs: tuple[str, ...]
    faces: np.ndarray
    sd: np.ndarray
    in_view: np.ndarray
    degrees_turned: float = 0.0  # by which the body was found to lie otherwise than the header says
    mirror_lead: float = 1.0  # the factor by which the forest is surer of the scan's mirror image

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[Any]]) -> "Boxes":
        numbers = np.array([row[1:] for row in rows], float)
        return cls(tuple(row[0] for row in rows), numbers[:, :6], numbers[:, 6:12], numbers[:, 12])

    def rows(self) -> list[list[Any]]:
        """For each organ its name, faces, standard deviations and share in view."""
        numbers = np.column_stack([self.faces, self.sd, self.in_view]).tolist()
        return [[organ, *row] for organ, row in zip(self.organs, numbers, strict=True)]

    @property
    def centres(self) -> np.ndarray:
        return (self.faces[:, 0::2] + self.faces[:, 1::2]) / 2

    def turned(self, turn: np.ndarray) -> "Boxes":
        """The upright boxes around these after a turn about the origin. Only a swap of axes leaves them their size."""
        mixing = np.kron(turn.T.clip(0), np.eye(2)) + np.kron(turn.T.clip(max=0), np.eye(2)[::-1])
        return Boxes(self.organs, self.faces @ mixing, np.sqrt(self.sd**2 @ mixing**2), self.in_view)

    def only(self, organs: list[str]) -> "Boxes":
        rows = [self.organs.index(organ) for organ in organs]
        return Boxes(tuple(organs), self.faces[rows], self.sd[rows], self.in_view[rows])
