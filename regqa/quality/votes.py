"""Votes on a target's labels, each weighted at every voxel by how well its grey matches the target's."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from regqa.core.box_filter import box_mean
from regqa.core.image import Grid, Image, Region, apply_matrix
from regqa.core.resample import sample_labels, within
from regqa.core.transform import Transform, continued, trace
from regqa.quality.carry import Carried, carry
from regqa.quality.target import Target
from regqa.registration.contrast import local_correlation

_NOISE = np.float32(2e-3)  # squared grey difference below which patches count as alike
_LEVELLING = 5  # pixels; a difference that is wider than this is a bias field, and no mismatch
_LEAST_WEIGHT = np.float32(1e-9)
_TRUST_POWER = 4  # an atlas a sixth worse than the best counts half
LEAST_TRUST = 1e-4  # so that atlases that all fail still give a vote
_MARGIN = 4  # voxels around the carried labels
_RELATIVE_MARGIN = 0.06  # of a label's size, since the sample points of a large one miss its tips
_FINEST = 0.6  # of the atlases' pixels; what they teach would not hold for much smaller ones
_BOXES_PER_VOXEL = 10  # past this many labels' boxes over each voxel, the voxels get larger


@dataclass(frozen=True)
class Ballot:
    """The part of a target where the atlases put their labels."""

    target: Target
    region: Region  # of the target's own grid
    grey: Image  # on that region, in coarser voxels if it is large
    boxes: dict[int, Region]  # of `grey`, around each label

    @classmethod
    def of(cls, target: Target, most_voxels: float) -> Ballot:
        boxes = boxes_on(target, target.grid).values()
        region = tuple(
            slice(min(part.start for part in parts), max(part.stop for part in parts))
            for parts in zip(*boxes, strict=True)
        )
        whole = target.grid.cropped(region)
        crowding = sum(math.prod(shape_of(box)) for box in boxes) / whole.size / _BOXES_PER_VOXEL
        pixel = statistics.median(atlas.labels.grid.pixel for atlas in target.atlases.values())
        grid = whole.coarsened(most_voxels / max(crowding, 1), _FINEST * pixel)
        return cls(target, region, target.grey.part(region, grid), boxes_on(target, grid))

    @property
    def grid(self) -> Grid:
        return self.grey.grid

    def sample(self, labels: np.ndarray) -> np.ndarray:
        """A label map on the target's own grid, as it lies on the ballot's."""
        cut = Image(labels, self.target.grid).cropped(self.region)
        return (
            cut.voxels
            if cut.grid.shape == self.grid.shape
            else sample_labels(cut.voxels, trace(self.grid, [], cut.grid))
        )

    def direct(self, index: int, transform: Transform | None = None) -> Carried:
        """Through the sketch of the atlas's registration, unless the whole `transform` is given."""
        atlas, transform = self.target.atlases[index], transform or self.target.sketch(index, self.target.index)
        return carry(atlas, transform.trace(self.grid, atlas.grey.grid), self.grey)

    def two_hop(self) -> Iterator[tuple[int, Carried]]:
        """The paths by way of one scan share their first hop."""
        target = self.target
        for between, group in itertools.groupby(target.two_hop_paths, lambda path: path[1]):
            onward = {index: target.sketch(index, between) for index, _ in group}
            view = next(iter(onward.values())).control
            halfway = target.sketch(between, target.index).trace(self.grid, view)
            in_view = within(view.shape, halfway)
            for index, transform in onward.items():
                atlas = target.atlases[index]
                yield index, carry(atlas, continued(halfway, view, transform, atlas.grey.grid), self.grey, in_view)

    def weigh(self, carried: Carried) -> np.ndarray:
        difference = self.grey.voxels - carried.grey
        difference -= box_mean(difference, self.grid.radii(_LEVELLING))
        match = box_mean(np.square(difference, out=difference), self.grid.radii(1))
        match += _NOISE
        np.divide(_NOISE, match, out=match)
        match *= np.square(match, out=difference)
        weight = box_mean(match, self.grid.radii(1))
        np.maximum(weight, _LEAST_WEIGHT, out=weight)
        return np.multiply(weight, carried.presence, out=weight)

    def edge_correlations(self, carried: Carried) -> np.ndarray:
        """For each label, the mean local correlation of target and atlas along its edge."""
        labels, edge = carried.labels, np.zeros(self.grid.shape, bool)
        for axis in range(3):
            lines, marks = np.moveaxis(labels, axis, 0), np.moveaxis(edge, axis, 0)
            differs = lines[1:] != lines[:-1]
            marks[1:] |= differs
            marks[:-1] |= differs
        edge &= carried.covered
        correlation = local_correlation(self.grey.voxels, carried.grey, self.grid.radii(2))
        sums, counts = (
            np.bincount(labels[edge], weights, self.target.label_count + 1)[1:] for weights in (correlation[edge], None)
        )
        return sums / counts.clip(1)


def trust_from(dice: np.ndarray, electorates: np.ndarray) -> np.ndarray:
    """For each electorate and atlas: near 1 for a Dice that is nearly the best, near 0 for a failure, 0 if left out."""
    dice = dice.clip(0) * electorates
    relative = dice / dice.max(axis=1, keepdims=True).clip(1e-3)
    return ((relative**_TRUST_POWER + LEAST_TRUST) * electorates).astype(np.float32)


def boxes_on(target: Target, grid: Grid) -> dict[int, Region]:
    """The grid must have the target's axes."""
    to_grid = grid.inverse @ target.grid.affine
    return {label: _box_around(apply_matrix(to_grid, extents), grid) for label, extents in target.extents.items()}


def shape_of(box: Region) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def _box_around(extents: np.ndarray, grid: Grid) -> Region:
    """The part of a grid around the atlases' sample points, leaving out atlases that land wholly somewhere else."""
    (lows, highs), centres = extents, extents.mean(axis=0)
    typical = np.linalg.norm(centres[:, None] - centres, axis=2).sum(axis=1).argmin()
    near = ((lows <= highs[typical] + _MARGIN) & (highs >= lows[typical] - _MARGIN)).all(axis=1)
    low, high = lows[near].min(axis=0), highs[near].max(axis=0)
    margin = _MARGIN + _RELATIVE_MARGIN * (highs[typical] - lows[typical])
    shape = np.array(grid.shape)
    starts = np.floor(low - margin).clip(0, (shape - 3).clip(0)).astype(int)
    stops = np.ceil(high + margin + 1).clip(np.minimum(starts + 3, shape), shape).astype(int)
    return tuple(slice(start, stop) for start, stop in zip(starts.tolist(), stops.tolist(), strict=True))
