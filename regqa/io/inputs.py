"""Images as a command is given them: read, checked, and with a name for messages."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from regqa.core.errors import RegqaError
from regqa.core.image import Grid, Image
from regqa.io.files import PathLike
from regqa.io.images import ImageSource, name_of, read_mask, read_scan, read_series
from regqa.io.storage import Storage


@dataclass(frozen=True, eq=False)
class InputScan:
    """A scan as read, with its mask."""

    name: str
    image: Image
    storage: Storage
    mask: np.ndarray | None

    @classmethod
    def read(cls, source: ImageSource, mask: ImageSource | None = None, allow_constant: bool = False) -> InputScan:
        image, storage = read_scan(source, allow_constant)
        return cls(name_of(source), image, storage, None if mask is None else read_mask(mask, image.grid))


@dataclass(frozen=True, eq=False)
class Series:
    """One volume or several, to be warped."""

    source: ImageSource
    volumes: list[Image]
    storage: Storage

    @classmethod
    def read(cls, source: ImageSource, labels: bool) -> Series:
        return cls(source, *read_series(source, labels))


def check_same_dimension(first: PathLike, first_grid: Grid, second: PathLike, second_grid: Grid) -> None:
    if first_grid.ndim != second_grid.ndim:
        raise RegqaError(f"{second}: is {second_grid.ndim}D, but {first} is {first_grid.ndim}D")
