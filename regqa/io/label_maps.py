"""Files whose voxels are labels or a mask, and whether they fit their scan."""

from pathlib import Path

import numpy as np

from regqa.core.image import Grid, Image
from regqa.io.blocks import is_crop, on_lattice
from regqa.io.decoding import ImageSource, decode
from regqa.io.files import PathLike
from regqa.io.image_files import PICTURES, suffix_of

_LABEL_ROUNDING = 0.02


def read_fitted(source: ImageSource, grid: Grid | None, may_be_cropped: bool = True) -> Image:
    """In the file's own type, on `grid` if that is given. Around a cropped map lies 0."""
    stored, storage = decode(source, labels=True)
    inside, own = storage.to_inside(stored), storage.grid
    is_picture = isinstance(source, PathLike) and suffix_of(Path(source)) in PICTURES  # its resolution is seldom kept
    if grid is None or grid.matches(own) or (is_picture and grid.shape == own.shape):
        return Image(inside, grid or own)
    block = on_lattice(np.nan_to_num(stored).reshape(storage.volume_shape), storage.affine, grid)
    if block is None or not (is_crop(block, grid) and (may_be_cropped or block.voxels.shape == grid.shape)):
        raise misfit(own, grid)
    return Image(block.padded(grid), grid)


def misfit(own: Grid, image_grid: Grid) -> ValueError:
    return ValueError(
        f"does not fit its image, so it may belong to another scan: it has {_describe(own)}, "
        f"and the image {_describe(image_grid)}"
    )


def as_labels(stored: np.ndarray) -> np.ndarray:
    """NaN counts as background."""
    if stored.dtype.kind == "f":
        stored = np.nan_to_num(stored, posinf=0, neginf=0)
        if has_fractions(stored):
            raise ValueError("is blurred: it holds fractions, not whole labels; resample labels by nearest neighbour")
        stored = np.rint(stored)
    if stored.min() < 0 or stored.max() >= 2**31:
        raise ValueError(f"is not a label map: its values run from {stored.min():g} to {stored.max():g}")
    return np.array(stored, np.int32, order="C")


def as_mask(stored: np.ndarray) -> np.ndarray:
    """Any value above 0 is inside, so a label map will do. In a map of fractions, more than half the highest is."""
    if stored.dtype.kind != "f":
        return stored > 0
    stored = np.nan_to_num(stored)
    return stored > (stored.max() / 2 if has_fractions(stored) else 0.5)


def has_fractions(stored: np.ndarray) -> bool:
    return bool(np.abs(stored - np.rint(stored)).max() > _LABEL_ROUNDING)


def _describe(grid: Grid) -> str:
    shape, spacing = ("×".join(f"{value:.4g}" for value in values[grid.axes]) for values in (grid.shape, grid.spacing))
    return f"{shape} voxels of {spacing} mm from ({', '.join(f'{value:.1f}' for value in grid.affine[grid.axes, 3])})"
