"""Where ITK puts a scan's voxels, which is not always where regqa does."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from regqa.core.image import HEADER_ROUNDING, Grid, apply_matrix, box_corners
from regqa.io.storage import RAS_TO_LPS, Storage

# From regqa's millimetres to ITK's points, by dimension. A slice's coordinates are y and z here, and x and y there.
TO_LPS = {2: RAS_TO_LPS @ np.eye(4)[[1, 2, 0, 3]], 3: RAS_TO_LPS}
_LEAST_SHADOW = 0.01  # of a pixel's area, seen along z; less is an upright slice but for the header's rounding


@dataclass(frozen=True, eq=False)
class ItkSpace:
    """One file, as regqa reads it and as the other tool does."""

    ours: Storage
    theirs: Storage

    @classmethod
    def stated(cls, storage: Storage) -> ItkSpace:
        """ITK's reading of the geometry that regqa reads. It lays a 2D file flat, and keeps its pixels' size."""
        if itk_dimension(storage) == 3:
            return cls(storage, storage)
        flat = seen_along_z(storage.affine)
        flat[:, :2] *= np.linalg.norm(storage.affine[:, :2], axis=0) / np.linalg.norm(flat[:, :2], axis=0)
        return cls(storage, Storage(storage.shape, flat))

    @property
    def grid(self) -> Grid:
        return self.ours.grid

    def to_itk(self, ndim: int) -> np.ndarray:
        """From regqa's millimetres to the points that a transform of that dimension maps. In 2D, z is 0."""
        ours, theirs = self.ours, self.theirs
        to_lps = TO_LPS[ndim] @ theirs.placement if ndim == 3 else TO_LPS[ndim]
        if theirs is ours:
            return to_lps
        to_their_indices = np.linalg.solve(theirs.inside_to_stored, ours.inside_to_stored)
        return to_lps @ theirs.grid.affine @ to_their_indices @ ours.grid.inverse

    def placed(self, ndim: int, grid: Grid | None = None) -> Grid:
        """The scan's grid, or another in its millimetres, among ITK's points."""
        grid = grid or self.grid
        return Grid(grid.shape, self.to_itk(ndim) @ grid.affine)


def itk_dimension(storage: Storage) -> int:
    """A slice stored as a volume is 3D to ITK. So must an upright 2D file be, since ITK cannot open it in 2D."""
    if len(storage.shape) > 2:
        return 3
    axes = storage.affine[:3, :2] / np.linalg.norm(storage.affine[:3, :2], axis=0)
    return 2 if abs(np.linalg.det(axes[:2])) > _LEAST_SHADOW else 3


def seen_along_z(affine: np.ndarray) -> np.ndarray:
    """A slice's affine with x and y alone."""
    flat = np.eye(4)
    flat[:2, [0, 1, 3]] = affine[:2, [0, 1, 3]]
    return flat


def itk_geometry(placed: Grid, ndim: int) -> tuple[tuple[int, ...], np.ndarray, np.ndarray, np.ndarray]:
    """The size, origin, spacing and direction matrix of a grid among ITK's points."""
    axes = placed.affine[:ndim, 3 - ndim : 3]
    spacing = np.linalg.norm(axes, axis=0)
    return placed.shape[3 - ndim :], placed.affine[:ndim, 3], spacing, axes / spacing


def itk_grid(size: np.ndarray, origin: np.ndarray, spacing: np.ndarray, direction: np.ndarray) -> Grid:
    """The reverse of `itk_geometry`."""
    ndim = len(size)
    affine = np.abs(TO_LPS[ndim])
    affine[:ndim, 3 - ndim : 3], affine[:ndim, 3] = direction * spacing, origin
    return Grid((1, *size.astype(int).tolist())[-3:], affine)


def are_one_grid(first: Grid, second: Grid) -> bool:
    """Whether they have the same voxels, in whichever axis order."""
    steps = np.rint(second.inverse[:3, :3] @ first.affine[:3, :3])
    wide = np.array(first.shape) > 1
    corners = apply_matrix(second.inverse @ first.affine, box_corners([0] * 3, np.array(first.shape) - 1))
    return bool(
        sorted(first.shape) == sorted(second.shape)
        and (np.abs(steps).sum(axis=0)[wide] == 1).all()
        and np.allclose([corners.min(axis=0), corners.max(axis=0) + 1], [(0, 0, 0), second.shape], atol=HEADER_ROUNDING)
    )
