"""Grids and images.

Everything is three-dimensional. A 2D image has shape (1, rows, columns) and lies in the plane x = 0, so one set of
kernels serves both and the fastest axis in memory is never the empty one.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

# Not quite a half: round extents are common, and would sit on a tie that the rounding in a header could tip.
_ROUNDING_OFFSET = 0.5137
_OFF_THE_POWERS_OF_TWO = 1.3  # for the same reason: voxels of 1 and 2 mm are common
_STEADY_STEPS = 2.0 ** np.array([-14, -14, -14, -6])  # in voxels, for the axes and for the origin
IDENTITY = np.eye(4)  # making one takes longer than a product of two
IDENTITY.flags.writeable = False
HEADER_ROUNDING = 0.25  # voxels by which two headers of one grid may differ at a corner

Region = tuple[slice, ...]


def apply_matrix(matrix: np.ndarray, points: ArrayLike) -> np.ndarray:
    """Map points, one to a row, through a 4×4 affine matrix."""
    return np.asarray(points) @ matrix[:3, :3].T + matrix[:3, 3]


def scale_and_shift(scale: ArrayLike = 1.0, shift: ArrayLike = 0.0) -> np.ndarray:
    """The 4×4 matrix of x ↦ scale · x + shift."""
    matrix = IDENTITY.copy()
    matrix.flat[:15:5] = scale
    matrix[:3, 3] = shift
    return matrix


def voxels_in(extent: np.ndarray, spacing: float) -> np.ndarray:
    """The nearest whole number."""
    return np.floor(extent / spacing + _ROUNDING_OFFSET).astype(int)


def box_corners(low: ArrayLike, high: ArrayLike) -> np.ndarray:
    return np.array(list(itertools.product(*np.column_stack([low, high]))))


@dataclass(frozen=True, eq=False)
class Grid:
    """A lattice in space. `affine` maps voxel indices to RAS millimetres."""

    shape: tuple[int, ...]
    affine: np.ndarray

    @property
    def ndim(self) -> int:
        return 2 if self.shape[0] == 1 else 3

    @property
    def axes(self) -> slice:
        """The axes along which the image extends."""
        return slice(3 - self.ndim, 3)

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1] * self.shape[2]

    @cached_property
    def inverse(self) -> np.ndarray:
        return np.linalg.inv(self.affine)

    @cached_property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def extent(self) -> np.ndarray:
        return self.spacing * self.shape

    @cached_property
    def voxel_volume(self) -> float:
        """In mm³, or mm² in 2D."""
        return abs(float(np.linalg.det(self.affine[self.axes, self.axes])))

    @property
    def mean_spacing(self) -> float:
        return self.voxel_volume ** (1 / self.ndim)

    @cached_property
    def pixel(self) -> float:
        """The shortest side of a voxel."""
        return float(self.spacing[self.axes].min())

    def radii(self, pixels: int) -> tuple[int, ...]:
        """For each axis, the voxels that reach about as far as that many of the shortest."""
        return tuple(int(pixels * share + _ROUNDING_OFFSET) for share in self._pixel_shares)

    @cached_property
    def _pixel_shares(self) -> list[float]:
        return (self.pixel / self.spacing * (np.array(self.shape) > 1)).tolist()

    @property
    def centre(self) -> np.ndarray:
        return apply_matrix(self.affine, (np.array(self.shape) - 1) / 2)

    def nearest(self, point: np.ndarray) -> np.ndarray:
        """The indices of the voxel that is nearest to a point."""
        return np.rint(apply_matrix(self.inverse, point)).astype(int).clip(0, np.array(self.shape) - 1)

    def corners(self) -> np.ndarray:
        """The eight outer corners of the field of view."""
        return apply_matrix(self.affine, box_corners([-0.5] * 3, np.array(self.shape) - 0.5))

    def points(self) -> np.ndarray:
        """Every voxel's position, with shape (*shape, 3)."""
        return apply_matrix(self.affine, np.moveaxis(np.indices(self.shape), 0, -1))

    def cropped(self, region: tuple[slice, ...]) -> Grid:
        """The grid of `voxels[region]`."""
        spans = [range(size)[part] for size, part in zip(self.shape, region, strict=True)]
        moved = scale_and_shift([span.step for span in spans], [span.start for span in spans])
        return Grid(tuple(len(span) for span in spans), self.affine @ moved)

    def resized(self, shape: ArrayLike) -> Grid:
        """The same field of view with another number of voxels."""
        shape = np.asarray(shape, int)
        ratio = np.array(self.shape) / shape
        return Grid(tuple(shape.tolist()), self.affine @ scale_and_shift(ratio, (ratio - 1) / 2))

    def with_spacing(self, spacing: float) -> Grid:
        """The same field of view in voxels that are nearly cubes of that size."""
        shape = np.maximum(voxels_in(self.extent, spacing), 3)
        return self.resized(np.where(np.array(self.shape) == 1, 1, shape))

    def coarsened(self, voxels: float, least_side: float = 0) -> Grid:
        """The same field of view in at most about that many voxels. The shortest sides grow first."""
        spacing = self.spacing[self.axes]
        longest = np.sort(spacing)[::-1]
        volume = self.size * spacing.prod() / voxels
        side = min((volume / longest[:kept].prod()) ** (1 / (self.ndim - kept)) for kept in range(self.ndim))
        return self.resized(np.minimum(self.shape, voxels_in(self.extent, max(side, least_side)).clip(3)))

    def spanning(self, stride: int) -> Grid:
        """Nodes at most `stride` voxels apart, from the first voxel's centre to the last's."""
        last = np.array(self.shape) - 1
        gaps = -(-last // stride)
        return Grid(tuple((gaps + 1).tolist()), self.affine @ scale_and_shift(last.clip(1) / gaps.clip(1)))

    def halved(self) -> Grid:
        """One point at the centre of each block of 2×2×2 voxels."""
        wide = np.array(self.shape) > 1
        return Grid(tuple((size + 1) // 2 for size in self.shape), self.affine @ scale_and_shift(1 + wide, wide / 2))

    def steadied(self) -> Grid:
        """An oblique grid without its last digits, which libraries read differently from one header."""
        if np.count_nonzero(self.affine[:3, :3]) == 3:
            return self
        voxel = 2.0 ** np.floor(np.log2(self.mean_spacing * _OFF_THE_POWERS_OF_TWO))
        steps, affine = voxel * _STEADY_STEPS, self.affine.copy()
        affine[:3] = np.rint(affine[:3] / steps) * steps
        return Grid(self.shape, affine)

    def matches(self, other: Grid) -> bool:
        """Whether two grids differ by no more than the rounding of a header."""
        return self.shape == other.shape and bool(
            np.abs((self.corners() - other.corners()) @ self.inverse[:3, :3].T).max() < HEADER_ROUNDING
        )


@dataclass(frozen=True, eq=False)
class Image:
    """C-ordered voxels on a grid: float32 intensities, or int32 labels with 0 as background."""

    voxels: np.ndarray
    grid: Grid

    def cropped(self, region: tuple[slice, ...]) -> Image:
        return Image(np.ascontiguousarray(self.voxels[region]), self.grid.cropped(region))


def bounding_region(mask: np.ndarray, margin: ArrayLike = 0) -> tuple[slice, ...]:
    """The slices around a mask, widened by `margin` voxels within the array. An empty mask gives the whole array."""
    region = []
    for axis, pad in enumerate(np.broadcast_to(margin, 3).tolist()):
        used = np.ravel(mask.any(axis=tuple(other for other in range(3) if other != axis)))
        first, last = int(used.argmax()), len(used) - int(used[::-1].argmax())
        region.append(slice(max(first - pad, 0), min(last + pad, len(used))))
    return tuple(region)
