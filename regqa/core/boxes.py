"""Organ boxes."""

from dataclasses import dataclass

import numpy as np

FACES = ("x_min", "x_max", "y_min", "y_max", "z_min", "z_max")


@dataclass(frozen=True, eq=False)
class Boxes:
    """Upright boxes in one scan. `faces` and `sd` have a row for each organ, in RAS mm and the order of `FACES`."""

    organs: tuple[str, ...]
    faces: np.ndarray
    sd: np.ndarray
    in_view: np.ndarray

    @property
    def centres(self) -> np.ndarray:
        return (self.faces[:, 0::2] + self.faces[:, 1::2]) / 2

    def only(self, organs: list[str]) -> "Boxes":
        rows = [self.organs.index(organ) for organ in organs]
        return Boxes(tuple(organs), self.faces[rows], self.sd[rows], self.in_view[rows])
