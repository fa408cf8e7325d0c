"""Means over boxes."""

import functools
import math

import numpy as np

from regqa.core.compiled import f32, inlined, kernel
from regqa.core.lanes import RUN, load_run, store_run


def box_mean(voxels: np.ndarray, radius: int | tuple[int, ...]) -> np.ndarray:
    """The mean over a box of side 2 · radius + 1 on the first three axes, cut short at the edges."""
    shape, channels = voxels.shape[:3], math.prod(voxels.shape[3:])
    radii = radius if isinstance(radius, tuple) else (radius,) * 3
    shares, plane_size = _shares(shape, channels, radii)
    # Vectors reach past the end of a row, so all arrays have room for one more.
    means, scratch = np.empty(voxels.size + RUN, np.float32), np.zeros((3, plane_size + RUN), np.float32)
    _box_mean(
        np.ascontiguousarray(voxels).reshape(-1),
        shape,
        channels,
        radii,
        shares,
        scratch[0],
        scratch[1],
        scratch[2],
        means,
    )
    return means[: voxels.size].reshape(voxels.shape)


@functools.lru_cache(maxsize=64)
def _shares(shape: tuple[int, ...], channels: int, radii: tuple[int, ...]) -> tuple[tuple[np.ndarray, ...], int]:
    """For each axis and place, one over the length of its box, and the size of a plane with a rim of zeros."""
    lengths = [
        np.minimum(np.arange(size) + radius + 1, size) - (np.arange(size) - radius).clip(0)
        for size, radius in zip(shape, radii, strict=True)
    ]
    lengths[2] = np.append(lengths[2].repeat(channels), np.ones(RUN))
    return tuple((1 / each).astype(np.float32) for each in lengths), (shape[1] + 2) * (
        shape[2] + radii[2]
    ) * channels + 2 * RUN


@inlined
def _add_plane(
    voxels: np.ndarray, first: int, sign: float, shape: tuple[int, ...], width: int, sums: np.ndarray
) -> None:
    for place in range(shape[1] * width):
        sums[place] += sign * voxels[np.uintp(first + place)]


@kernel
def _box_mean(
    voxels: np.ndarray,
    shape: tuple[int, ...],
    channels: int,
    radii: tuple[int, ...],
    shares: tuple[np.ndarray, ...],
    plane: np.ndarray,
    line: np.ndarray,
    rimmed: np.ndarray,
    means: np.ndarray,
) -> None:
    """A running sum of planes, a running sum of that plane's rows, and then each row shifted along itself."""
    depth, height, width, rim = shape[0], shape[1], shape[2] * channels, radii[2] * channels
    planes, rows, taps = radii[0], radii[1], 2 * radii[2] + 1
    for i in range(-planes, depth):
        if i + planes < depth:
            _add_plane(voxels, (i + planes) * height * width, f32(1), shape, width, plane)
        if i > planes:
            _add_plane(voxels, (i - planes - 1) * height * width, f32(-1), shape, width, plane)
        if i < 0:
            continue
        # First all the rows, so that no load must wait for a store that it overlaps.
        for j in range(-rows, height):
            entering, leaving = f32(j + rows < height), f32(j > rows)
            ahead, behind = min(j + rows, height - 1) * width, max(j - rows - 1, 0) * width
            row = rim + max(j, 0) * (width + rim)
            for k in range(0, width, RUN):
                summed = load_run(line, k) * (j > -rows) + (
                    load_run(plane, ahead + k) * entering - load_run(plane, behind + k) * leaving
                )
                store_run(line, k, summed)
                store_run(rimmed, row + k, summed)
            store_run(rimmed, row + width, load_run(shares[2], 0) * 0)
        for j in range(height):
            row, share = j * (width + rim), shares[0][i] * shares[1][j]
            for k in range(0, width, RUN):
                summed = load_run(rimmed, row + k)
                for tap in range(1, taps):
                    summed += load_run(rimmed, row + k + tap * channels)
                store_run(means, (i * height + j) * width + k, summed * load_run(shares[2], k) * share)
