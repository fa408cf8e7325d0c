"""Images as a command is given them: read, checked, and with a name for messages."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from regqa.core.errors import RegqaError
from regqa.core.image import Grid, Image
from regqa.core.threads import spread
from regqa.io.files import PathLike
from regqa.io.images import ImageSource, as_scan, name_of, read_mask, read_series, read_stored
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
        return cls.read_several([(source, mask)], allow_constant)[0]

    @classmethod
    def read_several(
        cls, sources: list[tuple[ImageSource, ImageSource | None]], allow_constant: bool = False
    ) -> list[InputScan]:
        """The files are unpacked side by side. They are converted in turn, since that holds a scan twice."""
        stored, scans = spread(read_stored, [source for source, _ in sources]), []
        for source, mask in sources:
            image, storage = as_scan(source, *stored.pop(0), allow_constant)
            scans.append(cls(name_of(source), image, storage, None if mask is None else read_mask(mask, storage)))
        return scans


@dataclass(frozen=True, eq=False)
class Series:
    """One volume or several, to be warped."""

    source: ImageSource
    volumes: list[Image]
    storage: Storage

    @classmethod
    def read(cls, source: ImageSource, labels: bool, scan: Storage | None = None) -> Series:
        return cls(source, *read_series(source, labels, scan))


def check_same_dimension(first: PathLike, first_grid: Grid, second: PathLike, second_grid: Grid) -> None:
    if first_grid.ndim != second_grid.ndim:
        raise RegqaError(f"{second}: is {second_grid.ndim}D, but {first} is {first_grid.ndim}D")
