"""Images and label maps on other grids."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from regqa.core.compiled import f32, kernel
from regqa.core.image import IDENTITY, Grid, Image
from regqa.core.lanes import load4
from regqa.core.sampling import cell_at, is_inside, label_in, number_in
from regqa.core.transform import PointMap, Transform

SLAB_VOXELS = 1 << 20


def slabs(grid: Grid, voxels: int = SLAB_VOXELS) -> Iterator[tuple[slice, ...]]:
    """Cut a grid into regions of about that many voxels, so that no dense field of a large scan is ever held."""
    planes = max(1, voxels // (grid.shape[1] * grid.shape[2]))
    for first in range(0, grid.shape[0], planes):
        yield slice(first, first + planes), slice(None), slice(None)


def sample_intensities(voxels: np.ndarray, positions: np.ndarray, outside: float | None = None) -> np.ndarray:
    """Interpolate linearly at positions from `trace`. Beyond the image lies `outside`, or by default its edge."""
    values = np.empty(positions.shape[:-1], np.float32)
    _sample_intensities(voxels, positions.reshape(-1, 4), values.reshape(-1), outside is None, float(outside or 0))
    return values


def sample_labels(voxels: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Interpolate each label linearly and keep the largest. Beyond the image lies background."""
    labels = np.empty(positions.shape[:-1], np.int32)
    _sample_labels(voxels, positions, labels.reshape(-1))
    return labels


def within(shape: tuple[int, ...], positions: np.ndarray) -> np.ndarray:
    """Which positions fall inside an image of that shape."""
    inside = np.empty(positions.shape[:-1], bool)
    _mark_inside(shape, positions, inside.reshape(-1))
    return inside


def warp_image(moving: Image, transform: PointMap, grid: Grid, outside: float) -> Image:
    return Image(warp_series([moving], transform, grid, outside)[0], grid)


def warp_labels(moving: Image, transform: PointMap, grid: Grid) -> Image:
    return Image(warp_series([moving], transform, grid)[0], grid)


def labels_on(labels: Image, grid: Grid) -> Image:
    """Where they are, on another grid."""
    return warp_labels(labels, Transform.from_matrix(IDENTITY, grid), grid)


def warp_series(volumes: Sequence[Image], transform: PointMap, grid: Grid, outside: float = 0.0) -> np.ndarray:
    """Volumes of intensities, or of labels, that share a grid. The transform is followed once for all of them."""
    warped = np.empty((len(volumes), *grid.shape), volumes[0].voxels.dtype)
    sample = sample_labels if warped.dtype.kind == "i" else partial(sample_intensities, outside=outside)
    for slab in slabs(grid):
        positions = transform.trace(grid.cropped(slab), volumes[0].grid)
        for volume, result in zip(volumes, warped, strict=True):
            result[slab] = sample(volume.voxels, positions)
    return warped


def resize(image: Image, grid: Grid) -> Image:
    """Resample onto a grid with the same axes, averaging as much as the new voxel size calls for."""
    return Image(_resized_along(range(3), image.voxels, image.grid, grid), grid)


def resize_part(
    image: Image, region: tuple[slice, ...], grid: Grid, adjust: Callable[[np.ndarray], np.ndarray]
) -> Image:
    """As `resize`, of a region whose intensities `adjust` changes first. A large scan is never copied whole."""
    voxels, source = image.voxels[region], image.grid.cropped(region)
    planes = np.empty((len(voxels), *grid.shape[1:]), np.float32)
    for slab in slabs(source):
        planes[slab] = _resized_along((1, 2), np.ascontiguousarray(adjust(voxels[slab])), source, grid)
    return Image(_resized_along([0], planes, source, grid), grid)


def _resized_along(axes: Iterable[int], voxels: np.ndarray, source: Grid, grid: Grid) -> np.ndarray:
    to_old = source.inverse @ grid.affine
    for axis in axes:
        size, ratio, shift = grid.shape[axis], to_old[axis, axis], to_old[axis, 3]
        if size != voxels.shape[axis] or abs(ratio - 1) + abs(shift) > 1e-4:
            voxels = _filter_axis(voxels, axis, np.arange(size) * ratio + shift, max(ratio, 1.0))
    return voxels


def _lines(voxels: np.ndarray, axis: int) -> np.ndarray:
    return voxels.reshape(math.prod(voxels.shape[:axis]), voxels.shape[axis], -1)


def _filter_axis(voxels: np.ndarray, axis: int, centres: np.ndarray, reach: float) -> np.ndarray:
    taps = np.floor(centres - reach).astype(np.intp)[:, None] + 1 + np.arange(int(np.ceil(2 * reach)))
    weights = np.maximum(1 - np.abs(taps - centres[:, None]) / reach, 0).astype(np.float32)
    weights /= weights.sum(axis=1, keepdims=True)
    filtered = np.zeros((*voxels.shape[:axis], len(centres), *voxels.shape[axis + 1 :]), np.float32)
    _add_taps(_lines(voxels, axis), taps.clip(0, voxels.shape[axis] - 1), weights, _lines(filtered, axis))
    return filtered


@kernel
def _add_taps(lines: np.ndarray, taps: np.ndarray, weights: np.ndarray, filtered: np.ndarray) -> None:
    for outer in range(lines.shape[0]):
        for place in range(taps.shape[0]):
            if lines.shape[2] == 1:
                value = f32(0)
                for tap in range(taps.shape[1]):
                    value += weights[place, tap] * lines[outer, np.uintp(taps[place, tap]), 0]
                filtered[outer, place, 0] = value
                continue
            for tap in range(taps.shape[1]):
                weight, source = weights[place, tap], np.uintp(taps[place, tap])
                for inner in range(lines.shape[2]):
                    filtered[outer, place, inner] += weight * lines[outer, source, inner]


@kernel
def _sample_intensities(
    voxels: np.ndarray, positions: np.ndarray, values: np.ndarray, extend: bool, outside: float
) -> None:
    flat = voxels.reshape(-1)
    for row in range(len(values)):
        point = load4(positions, row)
        values[row] = (
            number_in(flat, cell_at(voxels.shape, point)) if extend or is_inside(voxels.shape, point) else outside
        )


@kernel
def _sample_labels(voxels: np.ndarray, positions: np.ndarray, labels: np.ndarray) -> None:
    flat = voxels.reshape(-1)
    for row in range(len(labels)):
        point = load4(positions, row)
        labels[row] = label_in(flat, cell_at(voxels.shape, point)) if is_inside(voxels.shape, point) else 0


@kernel
def _mark_inside(shape: tuple[int, ...], positions: np.ndarray, inside: np.ndarray) -> None:
    for row in range(len(inside)):
        inside[row] = is_inside(shape, load4(positions, row))
