"""From a transform between files as ITK reads them to one between the same scans as regqa reads them."""

import numpy as np
import SimpleITK as sitk

from regqa.core.image import Grid, apply_matrix, scale_and_shift
from regqa.core.transform import Transform
from regqa.io.foreign import Foreign
from regqa.io.itk_space import ItkSpace, itk_geometry

_MAX_NODES = 4_000_000
_TOLERANCE = 0.05  # of a voxel, at all but one point in a thousand


def convert_transform(foreign: Foreign, fixed: ItkSpace, moving: ItkSpace) -> Transform:
    """Split the transform into its best linear fit and the coarsest control grid that reproduces the rest."""
    finest = _finest_stride(fixed.grid)
    dense = _spanning_grid(fixed.grid, finest)
    mapping = foreign.over(fixed.placed(foreign.ndim))
    points, landed = dense.points().reshape(-1, 3), _apply(mapping, dense, fixed, moving).reshape(-1, 3)
    if not np.isfinite(landed).all():
        raise ValueError("holds displacements that are not numbers")
    chosen = np.random.default_rng(0).integers(len(points), size=50_000)
    points, landed = points[chosen], landed[chosen]
    linear = _fit_linear(points, landed, fixed.grid.axes)
    if abs(np.linalg.det(linear)) < 1e-6:
        raise ValueError("flattens the scan")
    for stride in (max(fixed.grid.shape), 4 * finest, 2 * finest, finest):
        control = _spanning_grid(fixed.grid, stride)
        transform = _through(linear, control, _apply(mapping, control, fixed, moving))
        if (
            np.percentile(np.abs(transform.map_points(points) - landed), 99.9)
            < _TOLERANCE * moving.grid.spacing[moving.grid.axes].min()
        ):
            break
    return transform


def rough_transform(foreign: Foreign, fixed: ItkSpace, moving: ItkSpace) -> Transform:
    """At half the resolution, which is enough to judge how it fits the scans."""
    control = _spanning_grid(fixed.grid, 2 * _finest_stride(fixed.grid))
    landed = _apply(foreign.over(fixed.placed(foreign.ndim, control)), control, fixed, moving)
    return _through(np.eye(4), control, np.where(np.isfinite(landed), landed, control.points()))


def _finest_stride(grid: Grid) -> int:
    return max(1, int(np.ceil((grid.size / _MAX_NODES) ** (1 / grid.ndim))))


def _spanning_grid(grid: Grid, stride: int) -> Grid:
    """Nodes at most `stride` voxels apart, from the first voxel's centre to the last's."""
    last = np.array(grid.shape) - 1
    gaps = -(-last // stride)
    return Grid(tuple((gaps + 1).tolist()), grid.affine @ scale_and_shift(last.clip(1) / gaps.clip(1)))


def _through(linear: np.ndarray, control: Grid, landed: np.ndarray) -> Transform:
    """The transform with that linear part whose nodes land there."""
    field = np.zeros((*control.shape, 4), np.float32)
    nodes = apply_matrix(np.linalg.inv(linear @ control.affine), landed)
    field[..., :3] = nodes - np.moveaxis(np.indices(control.shape), 0, -1)
    return Transform(linear, control, field)


def _apply(mapping: sitk.Transform, nodes: Grid, fixed: ItkSpace, moving: ItkSpace) -> np.ndarray:
    """Where each node lands, in the moving scan's millimetres."""
    ndim = mapping.GetDimension()
    placed = fixed.placed(ndim, nodes)
    size, origin, spacing, direction = itk_geometry(placed, ndim)
    field = sitk.TransformToDisplacementField(mapping, sitk.sitkVectorFloat64, size, origin, spacing, direction.ravel())
    landed = placed.points()
    landed[..., :ndim] += np.moveaxis(sitk.GetArrayViewFromImage(field).T, 0, -1)
    landed = apply_matrix(np.linalg.inv(moving.to_itk(ndim)), landed)
    landed[..., : 3 - nodes.ndim] = 0
    return landed


def _fit_linear(points: np.ndarray, landed: np.ndarray, axes: slice) -> np.ndarray:
    start, end = points[:, axes].mean(axis=0), landed[:, axes].mean(axis=0)
    linear = np.eye(4)
    linear[axes, axes] = np.linalg.lstsq(points[:, axes] - start, landed[:, axes] - end, rcond=None)[0].T
    linear[axes, 3] = end - linear[axes, axes] @ start
    return linear
