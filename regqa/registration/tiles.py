"""A level cut into tiles that are solved apart, which keeps a large scan's work small and lets threads share it."""

import math
from collections.abc import Callable

import numpy as np

from regqa.core.image import Region
from regqa.core.threads import spread

_HALO = 4  # voxels that a tile sees of its neighbours
_HALVED_FROM = (400_000, 1_600_000, 3_200_000)  # voxels, for two, four and eight tiles


def solve_in_tiles(shape: tuple[int, ...], stride: int, solve: Callable[[Region], np.ndarray]) -> np.ndarray:
    """The field with a node for each `stride` voxels, joined from what `solve` gives for regions of voxels."""
    tiles = _tiles(shape)
    if len(tiles) == 1:
        return solve(tiles[0])
    field = np.empty((*(-(-size // stride) for size in shape), 4), np.float32)

    def fill(tile: Region) -> None:
        wider = tuple(slice(max(part.start - _HALO, 0), part.stop + _HALO) for part in tile)
        own = field[nodes_of(tile, stride)]
        skipped = [(part.start - wide.start) // stride for part, wide in zip(tile, wider, strict=True)]
        own[:] = solve(wider)[
            tuple(slice(first, first + size) for first, size in zip(skipped, own.shape, strict=False))
        ]

    spread(fill, tiles)
    return field


def nodes_of(region: Region, stride: int) -> Region:
    return tuple(slice(part.start // stride, -(-part.stop // stride)) for part in region)


def _tiles(shape: tuple[int, ...]) -> list[Region]:
    """Cut at even indices, so that a tile holds whole blocks of 2×2×2."""
    tiles = [tuple(slice(0, size) for size in shape)]
    for _ in range(sum(math.prod(shape) > least for least in _HALVED_FROM)):
        tiles = [half for tile in tiles for half in _halves(tile)]
    return tiles


def _halves(tile: Region) -> list[Region]:
    axis = int(np.argmax([part.stop - part.start for part in tile]))
    start, stop = tile[axis].start, tile[axis].stop
    middle = (start + stop) // 4 * 2
    return [(*tile[:axis], part, *tile[axis + 1 :]) for part in (slice(start, middle), slice(middle, stop))]
