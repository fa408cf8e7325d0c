"""Sixteen bytes for each voxel that look alike across scans, contrasts and bias fields.

Twelve are self-similarities (Heinrich et al., MICCAI 2013): how alike pairs of the patches around the voxel are.
The others are its grey, measured against the whole image and against wider and narrower surroundings.
"""

import functools
import itertools

import numpy as np

from regqa.core.box_filter import box_mean
from regqa.core.compiled import f32, inlined, kernel
from regqa.core.lanes import Vector, load16, store, total

SELF_SIMILARITIES = 12
_GAIN = f32(70)
_NOISE = f32(0.03**2)  # variance in grey below which a patch counts as flat
_RADII = {3: (2, 8), 2: (4, 16)}  # of the surroundings; a slice needs wider ones to hold as many voxels
_OVERALL_GAIN, _NEAR_GAIN, _WIDE_GAIN = f32(120), f32(40), f32(30)


@functools.cache
def _neighbour_pairs(ndim: int) -> tuple[np.ndarray, np.ndarray]:
    """The neighbours' offsets, and for each neighbour its sign in each of the twelve differences."""
    if ndim == 3:
        offsets = np.concatenate([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
        pairs = [(a, b) for a, b in itertools.combinations(range(6), 2) if b != a + 3]
    else:
        offsets = (
            np.array([(0, 1, 0), (0, 1, 1), (0, 0, 1), (0, -1, 1), (0, -1, 0), (0, -1, -1), (0, 0, -1), (0, 1, -1)]) * 2
        )
        pairs = [(a, (a + 2) % 8) for a in range(8)] + [(a, a + 4) for a in range(4)]
    signs = np.zeros((len(offsets), 16), np.float32)
    for channel, (first, second) in enumerate(pairs):
        signs[first, channel], signs[second, channel] = 1, -1
    return offsets, signs


def describe(grey: np.ndarray, matched: np.ndarray | None) -> np.ndarray:
    """Descriptors of shape (*grey.shape, 16).

    `matched` is `grey` in the contrast of the other scan. Without it the last four bytes say nothing.
    """
    ndim = 2 if len(grey) == 1 else 3
    offsets, signs = _neighbour_pairs(ndim)
    margin = np.abs(offsets).max(axis=0)
    padded = np.pad(grey, margin[:, None], mode="edge")
    steps = (offsets + margin) @ (np.array(padded.strides) // padded.itemsize)
    descriptors = np.zeros((*grey.shape, 16), np.uint8)
    area = grey[0].size
    line, plane, ring = (np.empty((rows, 16), np.float32) for rows in (grey.shape[2], area, 3 * area))
    _write_self_similarity(padded, steps, signs, line, plane, ring, descriptors)
    if matched is not None:
        moments = tuple(
            box_mean(power, radius).ravel() for radius in _RADII[ndim] for power in (matched, matched * matched)
        )
        _write_greys(matched.ravel(), moments, descriptors.view(np.uint32).reshape(-1, 4))
    return descriptors


@inlined
def _blur_at(array: np.ndarray, row: int, place: int, size: int, step: int) -> Vector:
    before, after = row - step * (place > 0), row + step * (place < size - 1)
    return (load16(array, before) + load16(array, row) + load16(array, after)) * (1 / 3)


@kernel
def _write_self_similarity(
    padded: np.ndarray,
    steps: np.ndarray,
    signs: np.ndarray,
    line: np.ndarray,
    plane: np.ndarray,
    ring: np.ndarray,
    descriptors: np.ndarray,
) -> None:
    """Patch distances are blurred plane by plane in a ring of three, so the work stays in the CPU's cache."""
    depth, height, width, _ = descriptors.shape
    flat, area = padded.reshape(-1), height * width
    for i in range(depth + 1):
        if i < depth:
            for j in range(height):
                for k in range(width):
                    start = (i * padded.shape[1] + j) * padded.shape[2] + k
                    difference = load16(signs, 0) * flat[np.uintp(start + steps[0])]
                    for neighbour in range(1, len(steps)):
                        difference += load16(signs, neighbour) * flat[np.uintp(start + steps[neighbour])]
                    store(line, k, difference * difference)
                for k in range(width):
                    store(plane, j * width + k, _blur_at(line, k, k, width, 1))
            for j in range(height):
                for row in range(j * width, (j + 1) * width):
                    store(ring, i % 3 * area + row, _blur_at(plane, row, j, height, width))
        if i > 0:
            before, here, after = max(i - 2, 0) % 3 * area, (i - 1) % 3 * area, min(i, depth - 1) % 3 * area
            for row in range(area):
                distance = (load16(ring, before + row) + load16(ring, here + row) + load16(ring, after + row)) * (1 / 3)
                ratio = distance * (f32(1) / (total(distance) * f32(1 / SELF_SIMILARITIES) + _NOISE))
                store(descriptors, (i - 1) * area + row, _GAIN / (ratio * (ratio * 0.5 + 1) + 1))  # near exp(−ratio)


@inlined
def _standard_score(value: float, mean: float, mean_square: float) -> float:
    return (value - mean) / np.sqrt(max(mean_square - mean * mean, f32(0)) + _NOISE)


@inlined
def _to_byte(value: float) -> np.int32:
    return np.int32(min(max(value + f32(128.5), f32(0)), f32(255)))


@kernel
def _write_greys(grey: np.ndarray, moments: tuple, words: np.ndarray) -> None:
    """The four bytes are written as one word, so that the loop vectorises."""
    near_mean, near_square, wide_mean, wide_square = moments
    for row in range(len(grey)):
        overall = _to_byte(_OVERALL_GAIN * (grey[row] - f32(0.5)))
        near = _to_byte(_NEAR_GAIN * _standard_score(grey[row], near_mean[row], near_square[row]))
        wide = _to_byte(_WIDE_GAIN * _standard_score(grey[row], wide_mean[row], wide_square[row]))
        words[row, 3] = overall | near << 8 | wide << 16 | wide << 24
