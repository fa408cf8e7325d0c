"""Carrying one label, and the grey around it, from the atlases to a target."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from regqa.core.compiled import f32, kernel
from regqa.core.image import Grid, Image, apply_matrix
from regqa.core.lanes import load4
from regqa.core.sampling import apply_columns, as_columns, cell_at, corner, is_inside, number_in
from regqa.registration.contrast import apply_curve, grey_curve, paired_greys

_SAMPLE_POINTS = 400  # for each label
_MIXED = -1
_MARGIN = 4  # voxels around the carried labels
_RELATIVE_MARGIN = 0.06  # of a label's size, since the sample points of a large one miss its tips


@dataclass(frozen=True, eq=False)
class Atlas:
    grey: Image
    labels: Image  # numbered from 1, and cut to where they are
    cells: np.ndarray  # the label that fills the cell from each voxel to the next, or `_MIXED`
    sample_points: dict[int, np.ndarray]  # for each label that it draws, points spread through the label

    @classmethod
    def of(cls, grey: Image, labels: Image) -> Atlas:
        flat = labels.voxels.ravel()
        drawn = np.flatnonzero(flat)
        drawn = drawn[np.argsort(flat[drawn], kind="stable")]
        rng, sample_points = np.random.default_rng(0), {}
        for voxels in np.split(drawn, np.flatnonzero(np.diff(flat[drawn])) + 1):
            indices = np.column_stack(np.unravel_index(rng.choice(voxels, _SAMPLE_POINTS), labels.grid.shape))
            sample_points[int(flat[voxels[0]])] = apply_matrix(labels.grid.affine, indices)
        cells = labels.voxels.astype(np.int16)
        for axis in range(3):
            lines = np.moveaxis(cells, axis, 0)
            lines[:-1][lines[:-1] != lines[1:]] = _MIXED
        return cls(grey, labels, cells, sample_points)


@dataclass(frozen=True, eq=False)
class Carried:
    """An atlas on a region of the target."""

    share: np.ndarray  # of the label in each voxel, 0 to 1
    grey: np.ndarray  # in the target's contrast
    covered: np.ndarray  # where the atlas, and any scan on the way, is in view


def carry(
    atlas: Atlas, label: int, positions: np.ndarray, target: Image, on_the_way: np.ndarray | None = None
) -> Carried:
    """`positions` are where the target's voxels land in the atlas's grey, so it is sampled once however long the path.

    `on_the_way` marks the voxels that a scan between the two shows: beyond it, its registration is only a guess.
    """
    share, grey = np.empty((2, *target.grid.shape), np.float32)
    covered = np.empty(target.grid.shape, bool)
    to_labels = as_columns(atlas.labels.grid.inverse @ atlas.grey.grid.affine)
    _sample_atlas(
        atlas.grey.voxels,
        atlas.labels.voxels,
        atlas.cells.reshape(-1),
        label,
        positions,
        to_labels,
        share.ravel(),
        grey.ravel(),
        covered.ravel(),
    )
    if on_the_way is not None:
        covered &= on_the_way
    return Carried(share, apply_curve(grey, grey_curve(*paired_greys(grey, target.voxels, covered))[0]), covered)


def share_in_view(points: np.ndarray, grid: Grid) -> float:
    indices = apply_matrix(grid.inverse, points)
    return float(((indices >= -1) & (indices <= grid.shape)).all(axis=1).mean())


def region_around(samples: list[np.ndarray], grid: Grid) -> tuple[slice, ...]:
    """The part of a grid around the atlases' sample points, leaving out atlases that land wholly somewhere else."""
    indices = np.array([apply_matrix(grid.inverse, points) for points in samples])
    lows, highs = indices.min(axis=1), indices.max(axis=1)
    centres = (lows + highs) / 2
    typical = np.linalg.norm(centres[:, None] - centres, axis=2).sum(axis=1).argmin()
    near = ((lows <= highs[typical] + _MARGIN) & (highs >= lows[typical] - _MARGIN)).all(axis=1)
    low, high = lows[near].min(axis=0), highs[near].max(axis=0)
    margin = _MARGIN + _RELATIVE_MARGIN * (highs[typical] - lows[typical])
    shape = np.array(grid.shape)
    starts = np.floor(low - margin).clip(0, (shape - 3).clip(0)).astype(int)
    stops = np.ceil(high + margin + 1).clip(np.minimum(starts + 3, shape), shape).astype(int)
    return tuple(slice(start, stop) for start, stop in zip(starts.tolist(), stops.tolist(), strict=True))


@kernel
def _sample_atlas(
    atlas: np.ndarray,
    labels: np.ndarray,
    cells: np.ndarray,
    label: int,
    positions: np.ndarray,
    to_labels: np.ndarray,
    share: np.ndarray,
    grey: np.ndarray,
    covered: np.ndarray,
) -> None:
    flat_grey, flat = atlas.reshape(-1), labels.reshape(-1)
    for row in range(len(share)):
        position = load4(positions, row)
        grey[row], covered[row] = number_in(flat_grey, cell_at(atlas.shape, position)), is_inside(atlas.shape, position)
    for row in range(len(share)):
        position = load4(positions, row)
        point = apply_columns(to_labels, position)
        summed = f32(0)
        if is_inside(labels.shape, point):
            cell = cell_at(labels.shape, point)
            filling = cells[np.uintp(cell.row)]
            summed = f32(filling == label)
            if filling == _MIXED:
                for number in range(8):
                    index, weight = corner(cell, number)
                    summed += weight * f32(flat[np.uintp(index)] == label)
        share[row] = summed
