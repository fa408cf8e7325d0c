"""From a transform between files as ITK reads them to one between the same scans as regqa reads them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regqa.core.image import Grid, apply_matrix, scale_and_shift
from regqa.core.transform import Transform
from regqa.io import itk_images, nifti
from regqa.io.images import blaming
from regqa.io.storage import RAS_TO_LPS, Storage

_MAX_NODES = 4_000_000
_TOLERANCE = 0.05  # of a voxel, at all but one point in a thousand


@dataclass(frozen=True, eq=False)
class ItkSpace:
    """A scan's grid, and the map from its millimetres to the LPS points that ITK gives the same voxels."""

    grid: Grid
    to_itk: np.ndarray

    @classmethod
    def of(cls, path: Path, storage: Storage) -> "ItkSpace":
        """ITK prefers some qforms to the sform, so its reading of a NIfTI header is asked for, not assumed."""
        affine = storage.affine
        if path.name.lower().endswith(nifti.SUFFIXES):
            reader = sitk.ImageFileReader()
            reader.SetImageIO("NiftiImageIO")
            reader.SetFileName(str(path))
            with blaming(path), itk_images.itk_failure("ITK cannot read it, so no ITK transform refers to it"):
                reader.ReadImageInformation()
            affine = itk_images.affine_of(reader)
        return cls(storage.grid, RAS_TO_LPS @ affine @ storage.inside_to_stored @ storage.grid.inverse)


def convert_transform(foreign: sitk.Transform, fixed: ItkSpace, moving: ItkSpace) -> Transform:
    """Split the transform into its best linear fit and the coarsest control grid that reproduces the rest."""
    if foreign.GetDimension() < fixed.grid.ndim:
        raise ValueError("is a 2D transform, but the scans are 3D")
    finest = max(1, int(np.ceil((fixed.grid.size / _MAX_NODES) ** (1 / fixed.grid.ndim))))
    dense = _spanning_grid(fixed.grid, finest)
    points, landed = dense.points().reshape(-1, 3), _apply(foreign, dense, fixed, moving).reshape(-1, 3)
    if not np.isfinite(landed).all():
        raise ValueError("holds displacements that are not numbers")
    chosen = np.random.default_rng(0).integers(len(points), size=50_000)
    points, landed = points[chosen], landed[chosen]
    linear = _fit_linear(points, landed, fixed.grid.axes)
    if abs(np.linalg.det(linear)) < 1e-6:
        raise ValueError("flattens the scan")
    for stride in (max(fixed.grid.shape), 4 * finest, 2 * finest, finest):
        control = _spanning_grid(fixed.grid, stride)
        field = np.zeros((*control.shape, 4), np.float32)
        nodes = apply_matrix(np.linalg.inv(linear @ control.affine), _apply(foreign, control, fixed, moving))
        field[..., :3] = nodes - np.moveaxis(np.indices(control.shape), 0, -1)
        transform = Transform(linear, control, field)
        if (
            np.percentile(np.abs(transform.map_points(points) - landed), 99.9)
            < _TOLERANCE * moving.grid.spacing[moving.grid.axes].min()
        ):
            break
    return transform


def _spanning_grid(grid: Grid, stride: int) -> Grid:
    """Nodes at most `stride` voxels apart, from the first voxel's centre to the last's."""
    last = np.array(grid.shape) - 1
    gaps = -(-last // stride)
    return Grid(tuple((gaps + 1).tolist()), grid.affine @ scale_and_shift(last.clip(1) / gaps.clip(1)))


def _apply(foreign: sitk.Transform, nodes: Grid, fixed: ItkSpace, moving: ItkSpace) -> np.ndarray:
    """Where each node lands, in the moving scan's millimetres."""
    size = foreign.GetDimension()
    placed = Grid(nodes.shape, fixed.to_itk @ nodes.affine)
    axes = placed.affine[:size, 3 - size : 3]
    spacing = np.linalg.norm(axes, axis=0)
    field = sitk.TransformToDisplacementField(
        foreign,
        sitk.sitkVectorFloat64,
        nodes.shape[3 - size :],
        placed.affine[:size, 3],
        spacing,
        (axes / spacing).ravel(),
    )
    landed = placed.points()
    landed[..., :size] += np.moveaxis(sitk.GetArrayViewFromImage(field).T, 0, -1)
    landed = apply_matrix(np.linalg.inv(moving.to_itk), landed)
    landed[..., : 3 - nodes.ndim] = 0
    return landed


def _fit_linear(points: np.ndarray, landed: np.ndarray, axes: slice) -> np.ndarray:
    start, end = points[:, axes].mean(axis=0), landed[:, axes].mean(axis=0)
    linear = np.eye(4)
    linear[axes, axes] = np.linalg.lstsq(points[:, axes] - start, landed[:, axes] - end, rcond=None)[0].T
    linear[axes, 3] = end - linear[axes, axes] @ start
    return linear
