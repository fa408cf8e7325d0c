"""A transform at every voxel of a grid, a slab at a time."""

from collections.abc import Callable

import numpy as np

from regqa.core.image import Grid
from regqa.core.resample import slabs
from regqa.core.transform import PointMap, Transform, fit_matrix

_FITTED_NODES = 16  # along each axis


def tabulate(map_grid: Callable[[Grid], np.ndarray], control: Grid) -> Transform:
    """The transform that agrees at every node with `map_grid`, which says where the points of a grid land."""
    sparse = control.cropped(tuple(slice(None, None, -(-size // _FITTED_NODES)) for size in control.shape))
    linear = fit_matrix(sparse.points().reshape(-1, 3), map_grid(sparse).reshape(-1, 3))
    if not abs(np.linalg.det(linear)) > 1e-6:
        raise ValueError("flattens the scan, or holds displacements that are not numbers")
    field = np.empty((*control.shape, 4), np.float32)
    for slab in slabs(control):
        field[slab] = Transform.through(linear, control.cropped(slab), map_grid(control.cropped(slab))).field
    if not np.isfinite(field).all():
        raise ValueError("holds displacements that are not numbers")
    return Transform(linear, control, field)


def jacobian_determinants(transform: PointMap, grid: Grid) -> np.ndarray:
    """The factor by which the transform enlarges each voxel, by central differences. Below 0 it folds."""
    determinants = np.empty(grid.shape, np.float32)
    for planes, *rest in slabs(grid):
        before = min(planes.start, 1)
        wider = grid.cropped((slice(planes.start - before, planes.stop + 1), *rest))
        positions = transform.trace(wider, Grid(wider.shape, transform.linear @ wider.affine))[..., grid.axes]
        slopes = np.gradient(positions, axis=tuple(range(3)[grid.axes]))
        determinants[planes] = _determinants(*slopes)[before : before + planes.stop - planes.start]
    return determinants * np.float32(np.linalg.det(transform.linear))


def _determinants(first: np.ndarray, second: np.ndarray, third: np.ndarray | None = None) -> np.ndarray:
    """Of the matrices with these columns. LAPACK would be called for each one."""
    if third is None:
        return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]
    return np.einsum("...i,...i", np.cross(first, second), third)
