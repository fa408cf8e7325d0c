"""The way from a file's own axes to the one layout used inside, and back."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import nibabel as nib
import numpy as np
from nibabel import orientations

from regqa.core import limits
from regqa.core.image import Grid

_LEAST_SHEAR = 1e-4  # the cosine between two axes that is more than a header's rounding
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True, eq=False)
class DicomSeries:
    """What ties drawings to a scan."""

    uid: str
    frames_of_reference: frozenset[str]
    heights: np.ndarray  # of the slices as acquired, in indices along the last stored axis


@dataclass(frozen=True, eq=False)
class Storage:
    """How a file lays out its image: the stored shape, its affine to RAS mm, and its header if it is NIfTI.

    Inside, axes are swapped and flipped to run nearest to right, anterior and superior. A single slice is turned
    into the nearest coordinate plane and keeps that plane's two coordinates.
    """

    shape: tuple[int, ...]
    affine: np.ndarray
    header: nib.Nifti1Header | None = None
    dicom: DicomSeries | None = None

    def __post_init__(self) -> None:
        if any(size > 1 for size in self.shape[3:]):
            raise ValueError(f"has shape {_times(self.shape)}: a time series or several channels, not one image")
        if min(self.shape, default=0) < 1 or sum(size > 1 for size in self.shape) < 2:
            raise ValueError(f"has shape {_times(self.shape)}, which is not a 2D or 3D image")
        check_size(self.shape)
        axes = self.full_affine[:3, :3]
        if (
            not np.isfinite(self.full_affine).all()
            or abs(np.linalg.det(axes)) <= 1e-3 * np.linalg.norm(axes, axis=0).prod()
        ):
            raise ValueError("has a header whose voxel size or orientation is zero or not a number")

    @classmethod
    def of(cls, shape: tuple[int, ...], affine: np.ndarray, header: nib.Nifti1Header | None, series: bool) -> Storage:
        """In a `series`, of each of the volumes along a fourth axis."""
        if series and len(shape) == 4 and shape[3] > 1:
            check_size(shape)
            shape = shape[:3]
        return cls(shape, affine, header)

    @property
    def volume_shape(self) -> tuple[int, ...]:
        return (*self.shape, 1)[:3]

    @property
    def voxel_volume(self) -> float:
        """In mm³. A single slice is as thick as its header says, or 1 mm if that says nothing."""
        return abs(float(np.linalg.det(self.affine[:3, :3]))) or self.grid.voxel_volume

    @cached_property
    def grid(self) -> Grid:
        affine = self.full_affine @ orientations.inv_ornt_aff(self._orientation, self.volume_shape)
        shape = self._oriented_shape
        if 1 not in shape:
            return Grid(shape, affine)
        normal, first, second = self._axis_order
        planar = np.eye(4)
        planar[1:3, 1:] = (_rotation_onto_axis(affine[:3, normal], normal) @ affine[:3])[
            np.ix_([first, second], [first, second, 3])
        ]
        return Grid((1, shape[first], shape[second]), planar)

    @property
    def inside_to_stored(self) -> np.ndarray:
        """From voxel indices of `grid` to those of the file."""
        return orientations.inv_ornt_aff(self._orientation, self.volume_shape)[:, [*self._axis_order, 3]]

    @cached_property
    def placement(self) -> np.ndarray:
        """From the millimetres of `grid` to RAS: the rigid move that puts a slice back in its plane."""
        if self.grid.ndim == 3:
            return np.eye(4)
        affine = self.full_affine @ self.inside_to_stored
        affine[:3, 0] /= np.linalg.norm(affine[:3, 0])
        return affine @ self.grid.inverse

    @property
    def is_sheared(self) -> bool:
        axes = self.grid.affine[:3, :3] / self.grid.spacing
        return not np.allclose(axes.T @ axes, np.eye(3), atol=_LEAST_SHEAR)

    def cropped(self, region: tuple[slice, ...]) -> Storage:
        """A part of a volume's `grid`, with the file's axis order."""
        part = self.grid.cropped(region)
        to_stored = self.inside_to_stored.copy()
        shape = (np.abs(to_stored[:3, :3]) @ part.shape).astype(int)
        to_stored[:3, 3] = np.where(to_stored[:3, :3].sum(axis=1) < 0, shape - 1, 0)
        return Storage(tuple(shape.tolist()), part.affine @ np.linalg.inv(to_stored))

    def to_inside(self, stored: np.ndarray) -> np.ndarray:
        return orientations.apply_orientation(stored.reshape(self.volume_shape), self._orientation).transpose(
            self._axis_order
        )

    def to_stored(self, voxels: np.ndarray) -> np.ndarray:
        """Axes past the third are kept, and the first three come back as `volume_shape`."""
        oriented = np.moveaxis(voxels, range(3), self._axis_order)
        back = orientations.ornt_transform(orientations.axcodes2ornt("RAS"), self._orientation)
        return orientations.apply_orientation(oriented, back)

    @cached_property
    def full_affine(self) -> np.ndarray:
        """The affine with the slice's normal as its empty axis, where files put anything, zero included."""
        affine = np.array(self.affine, float)
        if 1 in self.volume_shape:
            empty = self.volume_shape.index(1)
            affine[:3, empty] = np.cross(affine[:3, empty - 1 if empty else 2], affine[:3, (empty + 1) % 3])
        return affine

    @cached_property
    def _orientation(self) -> np.ndarray:
        return orientations.io_orientation(self.full_affine)

    @property
    def _oriented_shape(self) -> tuple[int, ...]:
        return tuple(self.volume_shape[axis] for axis in np.argsort(self._orientation[:, 0]))

    @property
    def _axis_order(self) -> list[int]:
        return sorted(range(3), key=lambda axis: self._oriented_shape[axis] > 1)


def _rotation_onto_axis(direction: np.ndarray, axis: int) -> np.ndarray:
    """The smallest rotation that turns a direction onto a coordinate axis, as two reflections."""
    target = np.eye(3)[axis]
    between = direction / np.linalg.norm(direction) + target
    return (np.eye(3) - 2 * np.outer(target, target)) @ (
        np.eye(3) - 2 * np.outer(between, between) / (between @ between)
    )


def check_size(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > limits.VOXELS:
        raise ValueError(f"claims {_times(shape)} voxels; the limit is {limits.VOXELS:,}")


def _times(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))
