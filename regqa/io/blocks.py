"""Boxes of voxels on a scan's lattice: cropped label maps, and structures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from nibabel import orientations

from regqa.core.image import HEADER_ROUNDING, Grid, apply_matrix, bounding_region, box_corners
from regqa.io.storage import Storage


@dataclass(frozen=True, eq=False)
class Block:
    voxels: np.ndarray
    start: np.ndarray  # the index of its first voxel

    @classmethod
    def union(cls, blocks: Sequence[Block]) -> Block:
        if len(blocks) == 1:
            return blocks[0]
        start = np.min([block.start for block in blocks], axis=0)
        voxels = np.zeros(np.max([block.stop for block in blocks], axis=0) - start, bool)
        for block in blocks:
            voxels[Block(block.voxels, block.start - start).region] |= block.voxels
        return cls(voxels, start)

    @property
    def stop(self) -> np.ndarray:
        return self.start + self.voxels.shape

    @property
    def region(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.start.tolist(), self.stop.tolist()))

    def tight(self) -> Block | None:
        """A copy of the box around what is not 0, if anything is."""
        if not self.voxels.any():
            return None
        region = bounding_region(self.voxels)
        return Block(self.voxels[region].copy(), self.start + [part.start for part in region])

    def reindexed(self, matrix: np.ndarray) -> Block:
        """On a lattice whose axes are swapped, flipped and shifted by this matrix."""
        corners = np.rint(apply_matrix(matrix, [self.start, self.stop - 1])).astype(int)
        return Block(orientations.apply_orientation(self.voxels, orientations.io_orientation(matrix)), corners.min(0))

    def lies_in(self, grid: Grid) -> bool:
        return bool((self.start >= 0).all() and (self.stop <= grid.shape).all())

    def padded(self, grid: Grid) -> np.ndarray:
        voxels = np.zeros(grid.shape, self.voxels.dtype)
        voxels[self.region] = self.voxels
        return voxels


def on_lattice(stored: np.ndarray, affine: np.ndarray, grid: Grid) -> Block | None:
    """A file's three axes of voxels among those of `grid`, if they coincide but for a header's rounding."""
    if grid.ndim == 2:
        storage = Storage(stored.shape, affine)
        stored, affine = storage.to_inside(stored), storage.grid.affine
    exact = grid.inverse @ affine
    if not np.abs(exact).max() < 2**31:
        return None
    whole, wide = np.rint(exact), np.array(stored.shape) > 1
    steps = np.abs(whole[:3, :3][:, wide])
    corners = box_corners(-0.5 * wide, np.array(stored.shape) - 1 + 0.5 * wide)
    miss = np.abs(apply_matrix(exact, corners) - apply_matrix(whole, corners)).max()
    if (steps.sum(axis=0) != 1).any() or (steps.sum(axis=1) > 1).any() or miss >= HEADER_ROUNDING:
        return None
    whole[:3, np.flatnonzero(~wide)] = np.eye(3)[:, steps.sum(axis=1) == 0]  # files put anything there
    return Block(stored, np.zeros(3, int)).reindexed(whole)


def is_crop(block: Block, grid: Grid) -> bool:
    """Unrelated scans often share an origin and a spacing. So a box in a corner counts only if its labels fill it."""
    if not block.lies_in(grid) or (tight := block.tight()) is None:
        return False
    at_start, at_stop = block.start == 0, block.stop == grid.shape
    is_filled = (at_start | (tight.start == block.start)) & (at_stop | (tight.stop == block.stop))
    return bool(is_filled.all() or not (at_start | at_stop).all())
