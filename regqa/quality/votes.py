"""Votes on one label of one target, each weighted at every voxel by how well its grey matches the target's."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regqa.core.box_filter import box_mean
from regqa.core.image import Grid, Image
from regqa.core.resample import sample_intensities, within
from regqa.core.transform import Transform, continued, trace
from regqa.quality.carry import Atlas, Carried, carry, region_around, share_in_view

TWO_HOP_PATHS = 32  # for each target, so that the cost of a vote does not grow with the cohort
_NOISE = np.float32(3e-3)  # squared grey difference below which patches count as alike
_UNCOVERED = np.float32(0.01)  # the weight of a vote from beyond its atlas's view, which decides only if all are
_LEAST_WEIGHT = np.float32(1e-9)
_TRUST_POWER = 4  # an atlas a sixth worse than the best counts half
_LEAST_TRUST = 1e-4  # so that atlases that all fail still give a vote


@dataclass
class Tally:
    votes: np.ndarray | float = 0.0
    weight: np.ndarray | float = 0.0
    covered: np.ndarray | bool = False  # by any of the voters

    def add(self, other: Tally, trust: np.ndarray | None = None) -> None:
        """With a `trust` for each of several electorates, the tally gains a first axis for them."""
        if trust is not None:
            factor = trust[:, None, None, None]
            other = Tally(factor * other.votes, factor * other.weight, other.covered & (factor > 0))
        self.votes += other.votes  # the first sum makes an array of its own
        self.weight += other.weight
        self.covered |= other.covered

    @property
    def probability(self) -> np.ndarray:
        return np.asarray(self.votes / np.maximum(self.weight, np.float32(1e-30)))


@dataclass(frozen=True)
class Target:
    """A scan and its ways to the atlases. Its own labels, if it has any, are not here."""

    index: int
    grid: Grid
    grey: Image
    atlases: dict[int, Atlas]  # those registered onto it
    two_hop_paths: list[tuple[int, int]]  # an atlas, and the scan on the way to it
    load: Callable[[int, int], Transform]  # from (moving, fixed)
    sketch: Callable[[int, int], Transform]  # the same, perhaps with fewer nodes

    @cached_property
    def _landed_samples(self) -> dict[int, dict[int, np.ndarray]]:
        """For each label and atlas, the atlas's sample points in this scan."""
        samples: dict[int, dict[int, np.ndarray]] = {}
        for index, atlas in self.atlases.items():
            landed = self.load(index, self.index).inverse.map_points(np.array(list(atlas.sample_points.values())))
            for label, points in zip(atlas.sample_points, landed, strict=True):
                samples.setdefault(label, {})[index] = points
        return samples

    def ballot(self, label: int, most_voxels: int) -> Ballot | None:
        """None if no atlas at hand draws the label."""
        if label not in self._landed_samples:
            return None
        samples = self._landed_samples[label]
        region = region_around(list(samples.values()), self.grid)
        grid = self.grid.cropped(region)
        if grid.size > most_voxels:
            grid = grid.with_spacing(grid.mean_spacing * (grid.size / most_voxels) ** (1 / grid.ndim))
        grey = Image(sample_intensities(self.grey.voxels, trace(grid, [], self.grey.grid)), grid)
        return Ballot(
            self,
            label,
            region,
            grey,
            {index: share_in_view(points, self.grey.grid) for index, points in samples.items()},
        )


@dataclass(frozen=True)
class Ballot:
    """The part of a target around one label. `grey` covers `region`, in coarser voxels if that is large."""

    target: Target
    label: int
    region: tuple[slice, ...]
    grey: Image
    in_view: dict[int, float]  # for each atlas with the label, how much of it lands inside the target

    def direct(self) -> Iterator[tuple[int, Carried]]:
        for index in self.in_view:
            atlas, transform = self.target.atlases[index], self.target.load(index, self.target.index)
            yield index, carry(atlas, self.label, transform.trace(self.grey.grid, atlas.grey.grid), self.grey)

    def two_hop(self) -> Iterator[tuple[int, Carried]]:
        """The paths by way of one scan share their first hop."""
        target = self.target
        paths = [(index, between) for index, between in target.two_hop_paths if index in self.in_view]
        for between, group in itertools.groupby(paths, lambda path: path[1]):
            onward = {index: target.sketch(index, between) for index, _ in group}
            view = next(iter(onward.values())).control
            halfway = target.sketch(between, target.index).trace(self.grey.grid, view)
            in_view = within(view.shape, halfway)
            for index, transform in onward.items():
                atlas = target.atlases[index]
                positions = continued(halfway, view, transform, atlas.grey.grid)
                yield index, carry(atlas, self.label, positions, self.grey, in_view)

    def weigh(self, carried: Carried, search: bool = False) -> Tally:
        """One path's vote. With `search` it also votes from one voxel to each side, which mends small slips."""
        grey = self.grey.voxels
        levelled = carried.grey + box_mean(grey - carried.grey, 3)  # a bias field must not count as a mismatch
        cover_weight = np.where(carried.covered, np.float32(1), _UNCOVERED)
        tally = Tally(covered=carried.covered.copy())
        for axis, step in [(0, 0)] + [
            (axis, step) for axis in range(3)[self.grey.grid.axes] for step in (-1, 1) if search
        ]:
            match = _NOISE / (box_mean(np.square(grey - _shifted(levelled, axis, step)), 1) + _NOISE)
            weight = np.maximum(box_mean(match * match * match, 1), _LEAST_WEIGHT)
            weight *= cover_weight * np.float32(0.5) if step else cover_weight
            tally.add(Tally(weight * _shifted(carried.share, axis, step), weight))
        return tally


def joint_probability(direct: Tally, two_hop: Tally) -> np.ndarray:
    """Direct votes are sharper, and two-hop votes get round a registration that failed. Each has half the weight."""
    return np.where(two_hop.covered, (direct.probability + two_hop.probability) / 2, direct.probability)


def trust_from(dice: np.ndarray, electorates: np.ndarray) -> np.ndarray:
    """For each electorate and atlas: near 1 for a Dice that is nearly the best, near 0 for a failure, 0 if left out."""
    dice = dice.clip(0) * electorates
    return (((dice / dice.max(axis=1, keepdims=True).clip(1e-3)) ** _TRUST_POWER + _LEAST_TRUST) * electorates).astype(
        np.float32
    )


def choose_two_hop_paths(
    atlases: list[int], onto_target: list[int], has: Callable[[int, int], bool]
) -> list[tuple[int, int]]:
    """Up to `TWO_HOP_PATHS`, spread evenly over the atlases and over the scans on the way."""
    rng = np.random.default_rng(0)
    betweens, atlases = rng.permutation(onto_target).tolist(), rng.permutation(atlases).tolist()
    paths = []
    for turn in range(len(betweens)):
        for place, atlas in enumerate(atlases):
            between = betweens[(turn + place * max(1, len(betweens) // len(atlases))) % len(betweens)]
            if between != atlas and has(atlas, between):
                paths.append((atlas, between))
            if len(paths) == TWO_HOP_PATHS:
                return sorted(paths, key=lambda path: path[1])
    return sorted(paths, key=lambda path: path[1])


def _shifted(voxels: np.ndarray, axis: int, step: int) -> np.ndarray:
    return voxels.take(np.arange(step, voxels.shape[axis] + step), axis, mode="clip") if step else voxels
