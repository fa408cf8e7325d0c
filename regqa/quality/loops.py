"""The Dice of an atlas's labels after a trip round a loop of three registrations.

The label that comes back to voxel x of atlas i is S_i(φ_ij(φ_jk(φ_ki(x)))), where φ_ij maps scan j to scan i.
A first kernel follows only the corners of blocks of voxels. A block that lands well clear of every label's edge
is counted whole, and the rest are followed voxel by voxel. Where the labels have very many edges, a lattice of voxels
stands for the others, and is the denser the smaller the labels around it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from regqa.core.compiled import inlined, kernel
from regqa.core.image import Grid, Image, bounding_region
from regqa.core.lanes import Vector, higher, lane, load4, lower, point_at, store
from regqa.core.overlap import dice_from_counts, label_sizes
from regqa.core.sampling import apply_columns, as_columns, cell_at, hop, is_inside, label_in
from regqa.core.transform import Transform

BATCH = 8  # loops that share their first hop in one call
_MIXED = -1
_THINNED_FROM = 50_000  # voxels at an edge
_FEWEST_COUNTED, _MOST_THINNED = 400, 16  # voxels of a label, and voxels that one stands for


@dataclass(frozen=True, eq=False)
class LoopStart:
    """An atlas's numbered labels, cut to where they are."""

    grid: Grid
    labels: Image
    offset: np.ndarray  # of `labels` in `grid`
    edge_sums: np.ndarray  # an integral volume of the voxels at a label's edge
    side: int  # of a block
    weights: np.ndarray  # for each block, the voxels that one stands for: a power of two
    sizes: np.ndarray

    @classmethod
    def of(cls, labels: Image, label_count: int) -> "LoopStart":
        region = bounding_region(labels.voxels > 0, 1)
        cut = labels.cropped(region)
        edges = np.zeros(np.add(cut.grid.shape, 1), np.int32)
        for axis in range(3):
            edges[1:, 1:, 1:] |= np.diff(cut.voxels, axis=axis, prepend=cut.voxels.take([0], axis)) != 0
        for axis in range(3):
            edges.cumsum(axis=axis, out=edges)
        is_thinned = labels.grid.ndim == 3 and edges[-1, -1, -1] > _THINNED_FROM
        side = 4 if labels.grid.ndim == 3 and labels.grid.size < 8_000_000 and not is_thinned else 8
        weights = np.full([-(-size // side) for size in labels.grid.shape], _MOST_THINNED if is_thinned else 1)
        offset, sizes = np.array([part.start for part in region]), label_sizes(cut.voxels, label_count)
        if is_thinned:
            drawn = np.nonzero(cut.voxels)
            own, voxels = cut.voxels[drawn] - 1, drawn + offset[:, None]
            blocks = np.ravel_multi_index(voxels // side, weights.shape)
            np.minimum.at(weights.ravel(), blocks, (2 ** np.log2((sizes / _FEWEST_COUNTED).clip(1)).astype(int))[own])
            stands_for = weights.take(blocks)
            sizes = np.bincount(own, stands_for * _is_counted.py_func(*voxels, stands_for), label_count)  # type: ignore[attr-defined]
        return cls(labels.grid, cut, offset, edges, side, weights, sizes)


class _Atlas(NamedTuple):
    shape: tuple[int, ...]
    side: int  # of a block
    labels: np.ndarray
    offset: np.ndarray
    edge_sums: np.ndarray
    weights: np.ndarray


class _FirstHop(NamedTuple):
    entry: np.ndarray  # from the atlas's voxels to the control grid
    field: np.ndarray
    columns: np.ndarray  # on to a grid that the loops share


class _OtherHops(NamedTuple):
    seconds: tuple[np.ndarray, ...]  # each loop's field
    thirds: tuple[np.ndarray, ...]
    columns: np.ndarray  # for each loop: from the shared grid, out of the second hop, and out of the third


def loop_dice(atlas: LoopStart, first: Transform, rest: list[tuple[Transform, Transform]]) -> np.ndarray:
    """Dice by loop and label for up to `BATCH` loops: `first` is φ_ki, and `rest` holds (φ_jk, φ_ij) for each j.

    A label that the atlas lacks gets NaN.
    """
    shared, columns = rest[0][0].control, []
    for second, third in rest:
        entry = as_columns(second.control.inverse @ shared.affine)
        columns.append([entry, second.columns_to(third.control), third.columns_to(atlas.labels.grid)])
    padded = rest + rest[:1] * (BATCH - len(rest))  # a tuple's length is part of the kernel's signature
    side, blocks = atlas.side, atlas.weights.shape
    route = (
        _Atlas(atlas.grid.shape, side, atlas.labels.voxels, atlas.offset, atlas.edge_sums, atlas.weights),
        _FirstHop(as_columns(first.control.inverse @ atlas.grid.affine), first.field, first.columns_to(shared)),
        _OtherHops(tuple(hops[0].field for hops in padded), tuple(hops[1].field for hops in padded), np.array(columns)),
    )
    verdicts, counts = (
        np.empty((*blocks, len(rest)), np.int16),
        np.zeros((2, len(rest), len(atlas.sizes) + 1), np.int64),
    )
    _judge_blocks(*route, *np.empty((2, math.prod(size + 1 for size in blocks), 4), np.float32), verdicts)
    _count_voxels(*route, verdicts, *np.empty((2, side**3, 4), np.float32), np.empty(side**3, np.int32), counts)
    returned, shared_voxels = counts
    return dice_from_counts(shared_voxels[:, 1:], returned[:, 1:], atlas.sizes)


@inlined
def _is_counted(i: int, j: int, k: int, weight: int) -> bool:
    return (i + 3 * j + 9 * k) & (weight - 1) == 0


@inlined
def _finish(points: np.ndarray, count: int, hops: _OtherHops, loop: int, landed: np.ndarray) -> None:
    """One hop at a time over all points, so that the CPU can work on several at once."""
    second, third = hops.seconds[loop], hops.thirds[loop]
    entry, middle, last = hops.columns[loop, 0], hops.columns[loop, 1], hops.columns[loop, 2]
    for row in range(count):
        point = load4(points, row)
        store(landed, row, hop(second, middle, apply_columns(entry, point)))
    for row in range(count):
        store(landed, row, hop(third, last, load4(landed, row)))


@inlined
def _span(first: float, last: float, size: int) -> tuple[int, int]:
    """The voxels that points from `first` to `last` sample along an axis, or none if they miss the labels."""
    if last < 0 or first > size:
        return 0, 0
    return min(int(max(first, 0)), size - 1), int(min(last + 2, size))


@inlined
def _uniform_label(labels: np.ndarray, edge_sums: np.ndarray, low: Vector, high: Vector) -> int:
    """The one label that fills a box of the atlas, or `_MIXED` if an edge runs through it."""
    x0, x1 = _span(lane(low, 0), lane(high, 0), labels.shape[0])
    y0, y1 = _span(lane(low, 1), lane(high, 1), labels.shape[1])
    z0, z1 = _span(lane(low, 2), lane(high, 2), labels.shape[2])
    if not (x1 and y1 and z1):
        return 0
    upper = edge_sums[x1, y1, z1] - edge_sums[x1, y1, z0] - edge_sums[x1, y0, z1] + edge_sums[x1, y0, z0]
    if upper != edge_sums[x0, y1, z1] - edge_sums[x0, y1, z0] - edge_sums[x0, y0, z1] + edge_sums[x0, y0, z0]:
        return _MIXED
    label = labels[x0, y0, z0]
    return label if label == 0 or (is_inside(labels.shape, low) and is_inside(labels.shape, high)) else _MIXED


@kernel
def _judge_blocks(
    atlas: _Atlas, first: _FirstHop, hops: _OtherHops, corners: np.ndarray, landed: np.ndarray, verdicts: np.ndarray
) -> None:
    """For each block and loop, the label that comes back to the whole block, or `_MIXED`."""
    shape, side, labels, _, edge_sums, _ = atlas
    is_volume = shape[0] > 1
    planes, rows, width = verdicts.shape[0] + is_volume, verdicts.shape[1] + 1, verdicts.shape[2] + 1
    for a in range(planes):
        for b in range(rows):
            for c in range(width):
                node = apply_columns(first.entry, point_at(a, b, c) * side)
                store(corners, (a * rows + b) * width + c, hop(first.field, first.columns, node))
    slack = point_at(is_volume, 1, 1) * (side / 4)  # a block may bulge between its corners
    for loop in range(verdicts.shape[3]):
        _finish(corners, planes * rows * width, hops, loop, landed)
        for a in range(verdicts.shape[0]):
            for b in range(rows - 1):
                for c in range(width - 1):
                    low = high = load4(landed, (a * rows + b) * width + c)
                    for corner in range(1, 8 if is_volume else 4):
                        row = ((a + (corner >> 2)) * rows + b + (corner >> 1 & 1)) * width + c + (corner & 1)
                        low, high = lower(low, load4(landed, row)), higher(high, load4(landed, row))
                    verdicts[a, b, c, loop] = _uniform_label(labels, edge_sums, low - slack, high + slack)


@kernel
def _count_voxels(
    atlas: _Atlas,
    first: _FirstHop,
    hops: _OtherHops,
    verdicts: np.ndarray,
    points: np.ndarray,
    landed: np.ndarray,
    own: np.ndarray,
    counts: np.ndarray,
) -> None:
    """For each loop and label, the voxels that come back with the label, and those of them that also had it."""
    side, shape, flat = atlas.side, atlas.labels.shape, atlas.labels.reshape(-1)
    for a in range(verdicts.shape[0]):
        for b in range(verdicts.shape[1]):
            for c in range(verdicts.shape[2]):
                size, weight = 0, atlas.weights[a, b, c]
                for loop in range(verdicts.shape[3]):
                    label = verdict = verdicts[a, b, c, loop]
                    if verdict == 0:
                        continue
                    size = size or _start_block(atlas, first, (a * side, b * side, c * side), weight, points, own)
                    if verdict == _MIXED:
                        _finish(points, size, hops, loop, landed)
                    for row in range(size):
                        if verdict == _MIXED:
                            point = load4(landed, row)
                            label = label_in(flat, cell_at(shape, point)) if is_inside(shape, point) else 0
                        if label:
                            counts[0, loop, label] += weight
                            counts[1, loop, label] += weight * (label == own[row])


@inlined
def _start_block(
    atlas: _Atlas, first: _FirstHop, origin: tuple, weight: int, points: np.ndarray, own: np.ndarray
) -> int:
    """Take a block's voxels through the first hop, note their own labels, and return their number."""
    shape, side, labels, offset, _, _ = atlas
    entry, field, columns = first
    count = 0
    for i in range(origin[0], min(origin[0] + side, shape[0])):
        for j in range(origin[1], min(origin[1] + side, shape[1])):
            for k in range(origin[2], min(origin[2] + side, shape[2])):
                if not _is_counted(i, j, k, weight):
                    continue
                store(points, count, hop(field, columns, apply_columns(entry, point_at(i, j, k))))
                x, y, z = i - offset[0], j - offset[1], k - offset[2]
                drawn = 0 <= x < labels.shape[0] and 0 <= y < labels.shape[1] and 0 <= z < labels.shape[2]
                own[count] = labels[x, y, z] if drawn else 0
                count += 1
    return count
