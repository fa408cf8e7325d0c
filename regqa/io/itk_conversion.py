"""From a transform between files as ITK reads them to one between the same scans as regqa reads them."""

from functools import partial

import numpy as np
import SimpleITK as sitk

from regqa.core.dense import tabulate
from regqa.core.image import Grid, apply_matrix
from regqa.core.transform import Transform, fit_matrix
from regqa.io.foreign import Foreign
from regqa.io.itk_space import ItkSpace, itk_geometry
from regqa.io.storage import RAS_TO_LPS

_MAX_NODES = 4_000_000
_TOLERANCE = 0.05  # of a voxel, at all but one point in a thousand


def convert_transform(foreign: Foreign, fixed: ItkSpace, moving: ItkSpace) -> Transform:
    """Split the transform into its best linear fit and the coarsest control grid that reproduces the rest."""
    finest = _finest_stride(fixed.grid)
    dense = fixed.grid.spanning(finest)
    mapping = foreign.over(fixed.placed(foreign.ndim))
    points, landed = dense.points().reshape(-1, 3), _apply(mapping, dense, fixed, moving).reshape(-1, 3)
    if not np.isfinite(landed).all():
        raise ValueError("holds displacements that are not numbers")
    chosen = np.random.default_rng(0).integers(len(points), size=50_000)
    points, landed = points[chosen], landed[chosen]
    linear = fit_matrix(points, landed)
    if abs(np.linalg.det(linear)) < 1e-6:
        raise ValueError("flattens the scan")
    for stride in (max(fixed.grid.shape), 4 * finest, 2 * finest, finest):
        control = fixed.grid.spanning(stride)
        transform = Transform.through(linear, control, _apply(mapping, control, fixed, moving))
        if (
            np.percentile(np.abs(transform.map_points(points) - landed), 99.9)
            < _TOLERANCE * moving.grid.spacing[moving.grid.axes].min()
        ):
            break
    return transform


def rough_transform(foreign: Foreign, fixed: ItkSpace, moving: ItkSpace) -> Transform:
    """At half the resolution, which is enough to judge how it fits the scans."""
    control = fixed.grid.spanning(2 * _finest_stride(fixed.grid))
    landed = _apply(foreign.over(fixed.placed(foreign.ndim, control)), control, fixed, moving)
    return Transform.through(np.eye(4), control, np.where(np.isfinite(landed), landed, control.points()))


def exact_transform(foreign: Foreign, fixed: ItkSpace, moving: ItkSpace) -> Transform:
    """With a node at every voxel of the fixed scan."""
    mapping = foreign.over(fixed.placed(foreign.ndim))
    return tabulate(partial(_apply, mapping, fixed=fixed, moving=moving), fixed.grid)


def transform_in_space(foreign: Foreign, field_grid: Grid) -> Transform:
    """Between RAS points, with no scan at hand, and so with the nodes of its own field. In 2D, z stays as it is."""
    mapping = foreign.over(field_grid)
    return tabulate(
        lambda nodes: apply_matrix(RAS_TO_LPS, _land(mapping, Grid(nodes.shape, RAS_TO_LPS @ nodes.affine))),
        Grid(field_grid.shape, RAS_TO_LPS @ field_grid.affine),
    )


def _finest_stride(grid: Grid) -> int:
    return max(1, int(np.ceil((grid.size / _MAX_NODES) ** (1 / grid.ndim))))


def _apply(mapping: sitk.Transform, nodes: Grid, fixed: ItkSpace, moving: ItkSpace) -> np.ndarray:
    """Where each node lands, in the moving scan's millimetres."""
    ndim = mapping.GetDimension()
    landed = apply_matrix(np.linalg.inv(moving.to_itk(ndim)), _land(mapping, fixed.placed(ndim, nodes)))
    landed[..., : 3 - nodes.ndim] = 0
    return landed


def _land(mapping: sitk.Transform, placed: Grid) -> np.ndarray:
    """Where each node of a grid among ITK's points lands among them."""
    ndim = mapping.GetDimension()
    size, origin, spacing, direction = itk_geometry(placed, ndim)
    field = sitk.TransformToDisplacementField(mapping, sitk.sitkVectorFloat64, size, origin, spacing, direction.ravel())
    landed = placed.points()
    landed[..., :ndim] += np.moveaxis(sitk.GetArrayViewFromImage(field).T, 0, -1)
    return landed
