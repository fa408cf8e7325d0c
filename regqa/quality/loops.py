"""The Dice of an atlas's labels after a trip round a loop of three registrations.

The label that comes back to voxel x of atlas i is S_i(φ_ij(φ_jk(φ_ki(x)))), where φ_ij maps scan j to scan i.
The kernel first follows only the corners of blocks of voxels. A block that lands well clear of every label's edge
is counted whole, and the rest are followed voxel by voxel.
"""

from dataclasses import dataclass

import numpy as np

from regqa.core.compiled import inlined, kernel
from regqa.core.image import Grid, Image, bounding_region
from regqa.core.lanes import Vector, higher, lane, load4, lower, store
from regqa.core.overlap import dice_from_counts
from regqa.core.sampling import apply_columns, as_columns, cell_at, hop, is_inside, label_in
from regqa.core.transform import Transform

BATCH = 8  # loops that share their first hop in one call


@dataclass(frozen=True, eq=False)
class LoopStart:
    """An atlas's numbered labels, cut to where they are."""

    grid: Grid
    labels: Image
    offset: np.ndarray  # of `labels` in `grid`
    edge_sums: np.ndarray  # an integral volume of the voxels at a label's edge
    sizes: np.ndarray

    @classmethod
    def of(cls, labels: Image, count: int) -> "LoopStart":
        region = bounding_region(labels.voxels > 0, 1)
        cut = labels.cropped(region)
        edges = np.zeros(np.add(cut.grid.shape, 1), np.int32)
        for axis in range(3):
            edges[1:, 1:, 1:] |= np.diff(cut.voxels, axis=axis, prepend=cut.voxels.take([0], axis)) != 0
        for axis in range(3):
            edges.cumsum(axis=axis, out=edges)
        sizes = np.bincount(cut.voxels.ravel(), minlength=count + 1)[1:]
        return cls(labels.grid, cut, np.array([part.start for part in region]), edges, sizes)


def loop_dice(atlas: LoopStart, first: Transform, rest: list[tuple[Transform, Transform]]) -> np.ndarray:
    """Dice by loop and label for up to `BATCH` loops: `first` is φ_ki, and `rest` holds (φ_jk, φ_ij) for each j.

    A label that the atlas lacks gets NaN.
    """
    shared = rest[0][0].control
    columns = np.array(
        [
            [
                as_columns(second.control.inverse @ shared.affine),
                second.columns_to(third.control),
                third.columns_to(atlas.labels.grid),
            ]
            for second, third in rest
        ]
    )
    padded = rest + rest[:1] * (BATCH - len(rest))  # a tuple's length is part of the kernel's signature
    side = 4 if atlas.grid.ndim == 3 and atlas.grid.size < 8_000_000 else 8
    counts = np.zeros((len(rest), 2, len(atlas.sizes) + 1), np.int64)
    _count_loops(
        (atlas.grid.shape, side, atlas.labels.voxels, atlas.offset, atlas.edge_sums),
        (as_columns(first.control.inverse @ atlas.grid.affine), first.field, first.columns_to(shared)),
        tuple(second.field for second, _ in padded),
        tuple(third.field for _, third in padded),
        columns,
        counts,
    )
    return dice_from_counts(counts[:, 1, 1:], counts[:, 0, 1:], atlas.sizes)


@inlined
def _finish(
    points: np.ndarray, count: int, second: np.ndarray, third: np.ndarray, columns: np.ndarray, landed: np.ndarray
) -> None:
    """One hop at a time over all points, so that the CPU can work on several at once."""
    entry, middle, last = columns[0], columns[1], columns[2]
    for row in range(count):
        point = load4(points, row)
        store(landed, row, hop(second, middle, apply_columns(entry, lane(point, 0), lane(point, 1), lane(point, 2))))
    for row in range(count):
        store(landed, row, hop(third, last, load4(landed, row)))


@inlined
def _uniform_label(labels: np.ndarray, edge_sums: np.ndarray, low: Vector, high: Vector) -> int:
    """The one label that fills a box of the atlas, or −1 if an edge runs through it."""
    depth, height, width = labels.shape
    if (
        min(lane(high, 0), lane(high, 1), lane(high, 2)) < 0
        or lane(low, 0) > depth
        or lane(low, 1) > height
        or lane(low, 2) > width
    ):
        return 0
    x0, y0, z0 = (
        min(int(max(lane(low, 0), 0)), depth - 1),
        min(int(max(lane(low, 1), 0)), height - 1),
        min(int(max(lane(low, 2), 0)), width - 1),
    )
    x1, y1, z1 = (
        int(min(lane(high, 0) + 2, depth)),
        int(min(lane(high, 1) + 2, height)),
        int(min(lane(high, 2) + 2, width)),
    )
    upper = edge_sums[x1, y1, z1] - edge_sums[x1, y1, z0] - edge_sums[x1, y0, z1] + edge_sums[x1, y0, z0]
    if upper != edge_sums[x0, y1, z1] - edge_sums[x0, y1, z0] - edge_sums[x0, y0, z1] + edge_sums[x0, y0, z0]:
        return -1
    label = labels[x0, y0, z0]
    return label if label == 0 or (is_inside(labels.shape, low) and is_inside(labels.shape, high)) else -1


@kernel
def _count_loops(
    atlas: tuple, first: tuple, seconds: tuple, thirds: tuple, columns: np.ndarray, counts: np.ndarray
) -> None:
    """Add up, for each loop and label, the voxels that come back with it (row 0) and that also had it (row 1)."""
    shape, side, labels, _, edge_sums = atlas
    entry, first_field, first_columns = first
    blocks = ((shape[0] + side - 1) // side, (shape[1] + side - 1) // side, (shape[2] + side - 1) // side)
    planes, rows, width = blocks[0] + (shape[0] > 1), blocks[1] + 1, blocks[2] + 1
    corners = np.empty((planes * rows * width, 4), np.float32)
    for a in range(planes):
        for b in range(rows):
            for c in range(width):
                start = apply_columns(entry, a * side, b * side, c * side)
                store(corners, (a * rows + b) * width + c, hop(first_field, first_columns, start))

    # A block may bulge between its corners.
    slack = np.full((1, 4), side / 4, np.float32)
    slack[0, 0] *= shape[0] > 1
    landed = np.empty((max(len(corners), side**3), 4), np.float32)
    verdicts = np.empty((*blocks, len(counts)), np.int16)
    for loop in range(len(counts)):
        _finish(corners, len(corners), seconds[loop], thirds[loop], columns[loop], landed)
        for a in range(blocks[0]):
            for b in range(blocks[1]):
                for c in range(blocks[2]):
                    row = (a * rows + b) * width + c
                    low = high = load4(landed, row)
                    for number in range(1, 8 if shape[0] > 1 else 4):
                        point = load4(
                            landed, row + (number >> 2) * rows * width + (number >> 1 & 1) * width + (number & 1)
                        )
                        low, high = lower(low, point), higher(high, point)
                    verdicts[a, b, c, loop] = _uniform_label(
                        labels, edge_sums, low - load4(slack, 0), high + load4(slack, 0)
                    )

    flat, points, own = labels.reshape(-1), np.empty((side**3, 4), np.float32), np.empty(side**3, np.int32)
    for a in range(blocks[0]):
        for b in range(blocks[1]):
            for c in range(blocks[2]):
                count = 0
                for loop in range(len(counts)):
                    verdict = verdicts[a, b, c, loop]
                    if verdict and not count:
                        count = _start_block(atlas, first, (a * side, b * side, c * side), points, own)
                    if verdict < 0:
                        _finish(points, count, seconds[loop], thirds[loop], columns[loop], landed)
                    for row in range(count if verdict else 0):
                        label = verdict
                        if verdict < 0:
                            point = load4(landed, row)
                            label = (
                                label_in(flat, cell_at(labels.shape, point)) if is_inside(labels.shape, point) else 0
                            )
                        if label:
                            counts[loop, 0, label] += 1
                            counts[loop, 1, label] += label == own[row]


@inlined
def _start_block(atlas: tuple, first: tuple, origin: tuple, points: np.ndarray, own: np.ndarray) -> int:
    """Take a block's voxels through the first hop, note their own labels, and return their number."""
    shape, side, labels, offset, _ = atlas
    entry, field, columns = first
    count = 0
    for i in range(origin[0], min(origin[0] + side, shape[0])):
        for j in range(origin[1], min(origin[1] + side, shape[1])):
            for k in range(origin[2], min(origin[2] + side, shape[2])):
                store(points, count, hop(field, columns, apply_columns(entry, i, j, k)))
                x, y, z = i - offset[0], j - offset[1], k - offset[2]
                drawn = 0 <= x < labels.shape[0] and 0 <= y < labels.shape[1] and 0 <= z < labels.shape[2]
                own[count] = labels[x, y, z] if drawn else 0
                count += 1
    return count
