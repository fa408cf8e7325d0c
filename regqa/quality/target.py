"""A scan to be labelled, and its ways to the atlases."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regqa.core.image import Grid, apply_matrix
from regqa.core.resample import sample_intensities, within
from regqa.core.transform import Transform, fit_matrix
from regqa.quality.carry import Atlas
from regqa.quality.scoring import pearson
from regqa.registration.contrast import grey_curve
from regqa.registration.grey import GreyScan, is_content

_TWO_HOP_PATHS = 32  # for each target, so that the cost of a vote does not grow with the cohort
_MANY_ATLASES = 8  # with which half as many do
_CURVE_POINTS = 15_000
_FEWEST_POINTS = 50


class Likeness(NamedTuple):
    """Of an atlas against the target, over all that the two share."""

    curve: np.ndarray  # from its grey to the target's
    explained: float  # the share of the target's variance
    correlation: float  # of the greys as they stand
    stretch: np.ndarray  # along each of the target's axes: the logarithm of how much longer the atlas is


@dataclass(frozen=True)
class Target:
    """Its own labels, if it has any, are not here."""

    index: int
    grey: GreyScan
    atlases: dict[int, Atlas]  # those registered onto it
    label_count: int
    load: Callable[[int, int], Transform]  # from (moving, fixed)
    sketch: Callable[[int, int], Transform]  # the same, `sketched`
    mirror_lead: Callable[[], float]  # how much better it would match the atlases with left and right exchanged
    two_hop_paths: tuple[tuple[int, int], ...] = ()  # an atlas, and the scan on the way to it

    @property
    def grid(self) -> Grid:
        return self.grey.scan.grid

    @cached_property
    def landed(self) -> dict[int, dict[int, np.ndarray]]:
        """For each label and each atlas that draws it, the atlas's sample points in this scan."""
        samples: dict[int, dict[int, np.ndarray]] = {}
        for index, atlas in self.atlases.items():
            landed = (
                self.sketch(index, self.index)
                .smoothed()
                .inverse.map_points(np.array(list(atlas.sample_points.values())))
            )
            for label, points in zip(atlas.sample_points, landed, strict=True):
                samples.setdefault(label, {})[index] = points
        return dict(sorted(samples.items()))

    @cached_property
    def extents(self) -> dict[int, np.ndarray]:
        """For each label, the least and the greatest voxel index at which each of its atlases lands."""
        indices = {label: self._indices(label, self.grid) for label in self.landed}
        return {label: np.array([each.min(axis=2), each.max(axis=2)]) for label, each in indices.items()}

    def usual_volume(self, label: int) -> float:
        return statistics.median(self.atlases[index].volumes[label] for index in self.landed[label])

    def in_view(self, label: int) -> np.ndarray:
        """For each atlas that draws the label, how much of it lands inside the scan."""
        grid = self.grey.content.grid
        indices = self._indices(label, grid)
        return ((indices >= -1) & (indices <= np.array(grid.shape)[:, None])).all(axis=1).mean(axis=1)

    def _indices(self, label: int, grid: Grid) -> np.ndarray:
        """By atlas, axis and point."""
        return grid.inverse[:3, :3] @ np.array(list(self.landed[label].values())).swapaxes(1, 2) + grid.inverse[:3, 3:]

    @cached_property
    def likenesses(self) -> dict[int, Likeness]:
        """Learnt around one structure, a curve would redraw it as whatever the target has in its place."""
        content, likenesses = self.grey.content, {}
        step = max(1, round((content.grid.size / _CURVE_POINTS) ** (1 / content.grid.ndim)))
        sparse = content.cropped((slice(None, None, step),) * 3)
        points, axes = sparse.grid.points(), (self.grid.affine[:3, :3] / self.grid.spacing)[:, self.grid.axes]
        for index, atlas in self.atlases.items():
            positions = self.sketch(index, self.index).trace(sparse.grid, atlas.grey.grid)
            overlap = within(atlas.grey.grid.shape, positions)
            greys = sample_intensities(atlas.grey.voxels, positions)[overlap], sparse.voxels[overlap]
            stretch = np.full(self.grid.ndim, np.nan)
            if (body := overlap & is_content(sparse.voxels, self.grey.background)).sum() >= _FEWEST_POINTS:
                trend = fit_matrix(points[body], apply_matrix(atlas.grey.grid.affine, positions[body][:, :3]))
                stretch = np.log(np.linalg.norm(trend[:3, :3] @ axes, axis=0).clip(1e-3))
            likenesses[index] = Likeness(*grey_curve(*greys), pearson(*greys), stretch)
        return likenesses


def choose_two_hop_paths(
    atlases: list[int], onto_target: list[int], has: Callable[[int, int], bool]
) -> tuple[tuple[int, int], ...]:
    """Up to `_TWO_HOP_PATHS`, spread evenly over the atlases and over the scans on the way."""
    rng = np.random.default_rng(0)
    betweens, atlases = rng.permutation(onto_target).tolist(), rng.permutation(atlases).tolist()
    most = _TWO_HOP_PATHS // (1 + (len(atlases) >= _MANY_ATLASES))
    candidates = (
        (atlas, betweens[(turn + place * max(1, len(betweens) // len(atlases))) % len(betweens)])
        for turn in range(len(betweens))
        for place, atlas in enumerate(atlases)
    )
    paths = itertools.islice((path for path in candidates if path[0] != path[1] and has(*path)), most)
    return tuple(sorted(paths, key=lambda path: path[1]))
