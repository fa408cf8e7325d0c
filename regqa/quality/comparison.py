"""Holding a registration against its images and against second opinions, with no labels.

An opinion is another way from the fixed scan to the moving one: a registration made anew, the reverse registration
backwards, or a path through a third scan. Each counts by how well it fits the images, so a bad one blames nobody.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from regqa.core.box_filter import box_mean
from regqa.core.image import IDENTITY, Image, apply_matrix
from regqa.core.resample import resize
from regqa.core.transform import PointMap, Transform, fit_matrix
from regqa.registration.contrast import local_correlation
from regqa.registration.deformable import rough_level
from regqa.registration.overlay import Overlay
from regqa.registration.pyramid import Pyramid

Opinion = Sequence[PointMap]  # applied to a fixed point from first to last
_FIT_POWER = 8  # an opinion that fits a tenth worse than another counts under half as much
_NEARLY_AS_GOOD = 0.85  # of the best opinion's fit
# Good pairs disagree widely wherever one body has no counterpart in the other. Failed ones agree nowhere.
_LOWER_QUARTILE = 0.25
_FITTED_POINTS = 3000
_CLEAR_MOVE = 0.08  # of the scan's size; a longer one is no surer a sign
_NOISE = 0.05  # keeps a near-perfect correlation from counting without bound
_TINY = 1e-6


class Evidence(NamedTuple):
    """Lengths are in millimetres."""

    size: float  # the root mean square distance of the fixed scan's content from its centre
    distance: float  # from the opinions, where that is small
    agreement: float  # of the scans' self-similarities, from 0 to 1
    cover: float  # the share of the fixed scan's content that lands in the moving scan
    lead: float  # by how much the best opinion fits the images better
    offset: float  # the length of the linear correction that the opinions ask for
    offset_gain: float  # the share of the misfit which that removes
    error: float
    rival: float = 0.0  # from a linear transform to the opinions' linear part that fits best
    rival_gain: float = 0.0  # the share by which that fits better
    is_linear: bool = False


class LocalFit(NamedTuple):
    """On the grid of the errors."""

    match: np.ndarray  # the size of the local correlation
    misfit: np.ndarray  # high where the opinions ask for a move, and the images bear them out


class Comparison(NamedTuple):
    evidence: Evidence
    errors: Image | None  # NaN where the scans share nothing
    local: LocalFit | None = None


@dataclass(frozen=True, eq=False)
class _View:
    """The moving scan, as one map shows it."""

    landed: np.ndarray
    overlay: Overlay
    correlation: np.ndarray  # its size, and 0 outside the overlap
    fit: float
    trust: np.ndarray  # high where both scans show the same anatomy


@dataclass(frozen=True, eq=False)
class Probe:
    """The points of the fixed scan at which a pair is judged."""

    fixed: Pyramid
    moving: Pyramid

    @cached_property
    def level(self) -> int:
        return rough_level(self.fixed)

    @cached_property
    def points(self) -> np.ndarray:
        return self.fixed.levels[self.level].grid.points()

    @cached_property
    def content(self) -> np.ndarray:
        content, mask = self.fixed.content(self.level), self.fixed.mask
        content = content & (mask.levels[self.level].voxels > 0.5) if mask else content
        return content if content.any() else ~content

    @cached_property
    def centre(self) -> np.ndarray:
        return self.points[self.content].mean(axis=0)

    @cached_property
    def size(self) -> float:
        return max(float(np.sqrt(self._squared_radii[self.content].mean())), _TINY)

    @cached_property
    def _squared_radii(self) -> np.ndarray:
        return _lengths(self.points - self.centre) ** 2

    @cached_property
    def _central(self) -> np.ndarray:
        """People scan what they want to see in the middle."""
        return (np.exp(-self._squared_radii / self.size**2) * self.content).astype(np.float32)

    def compare(self, transform: Transform, opinions: Sequence[Opinion], locally: bool = False) -> Comparison:
        """A linear transform is asked to be no better than the linear part of each opinion."""
        own, views = self._follow([transform]), [self._follow(opinion) for opinion in opinions]
        fits = np.array([view.fit for view in views]) + _TINY
        best = [view for view, fit in zip(views, fits, strict=True) if fit >= _NEARLY_AS_GOOD * fits.max()]
        consensus = best[0] if len(best) == 1 else self._view(np.median([view.landed for view in best], axis=0))
        corrected = self._view(self._corrected(own, consensus))
        distances = [
            self._quartile(
                _lengths((self._corrected(own, view) if transform.is_linear else view.landed) - own.landed), view
            )
            for view in views
        ]
        errors, shared = _lengths(consensus.landed - own.landed), consensus.overlay.overlap | own.overlay.overlap
        shown = shared & (box_mean(self.content.astype(np.float32), 1) > _TINY)
        logarithms = np.log(np.add(distances, _TINY * self.size))
        bent = views[fits.argmax()] if transform.is_linear else own
        evidence = Evidence(
            self.size,
            float(np.exp(np.average(logarithms, weights=(fits / fits.max()) ** _FIT_POWER))),
            bent.overlay.agreement(),
            float(own.overlay.overlap[self.content].mean()),
            (corrected.fit if transform.is_linear else float(fits.max())) - own.fit,
            float(np.average(_lengths(corrected.landed - own.landed), weights=consensus.trust)),
            (corrected.fit - own.fit) / max(1 - own.fit, _TINY),
            float(np.average(errors, weights=consensus.trust)) if shown.any() else np.nan,
        )
        if transform.is_linear:
            rival, gain = self._rival(own, opinions)
            evidence = evidence._replace(rival=rival, rival_gain=gain, is_linear=True)
        grid = self.fixed.levels[self.level].grid
        local = self._local_fit(transform, own, consensus) if locally else None
        mapped = np.where(shown, _local_distance(own, best), np.nan)
        return Comparison(evidence, Image(mapped.astype(np.float32), grid), local)

    def _rival(self, own: _View, opinions: Sequence[Opinion]) -> tuple[float, float]:
        matrices = [reduce(lambda matrix, step: step.linear @ matrix, path, IDENTITY) for path in opinions]
        best = max((self._view(apply_matrix(matrix, self.points)) for matrix in matrices), key=lambda view: view.fit)
        distance = float(np.average(_lengths(best.landed - own.landed), weights=best.trust))
        return distance, 1 - own.fit / (best.fit + _TINY)

    def _local_fit(self, transform: Transform, own: _View, consensus: _View) -> LocalFit:
        """One level finer, where a small error shows. The move is smoothed, so mere finer detail gains nothing."""
        level = max(self.level - 1, 0)
        coarse, fine = (self.fixed.levels[each].grid for each in (self.level, level))
        move = (consensus.landed - own.landed).astype(np.float32)
        smoothed = [resize(Image(box_mean(move[..., axis], 1), coarse), fine).voxels for axis in range(3)]
        landed = transform.map_points(fine.points())
        matches = [self._match(level, each) for each in (landed, landed + np.stack(smoothed, axis=-1))]
        # A window that reaches past either scan's edge shows the edge, and not the fit.
        in_both = box_mean((matches[0][0].overlap & matches[1][0].overlap).astype(np.float32), 2) > 0.99
        before, after = (resize(Image(match * in_both, fine), coarse).voxels for _, match in matches)
        gain = np.log((1 + _NOISE - before.clip(0, 1)) / (1 + _NOISE - after.clip(0, 1))).clip(0)
        length = np.minimum(_lengths(move) / np.float32(_CLEAR_MOVE * self.size), 1)
        return LocalFit(before, np.sqrt(box_mean(gain * length * self.content, 2).clip(0)))

    def _match(self, level: int, landed: np.ndarray) -> tuple[Overlay, np.ndarray]:
        transform = Transform.through(IDENTITY, self.fixed.levels[level].grid, landed)
        overlay = Overlay.of(self.fixed, level, self.moving, transform)
        return overlay, np.abs(local_correlation(overlay.grey, overlay.warped, 2)) * overlay.overlap

    def _follow(self, path: Opinion) -> _View:
        return self._view(reduce(lambda points, step: step.map_points(points), path, self.points))

    def _view(self, landed: np.ndarray) -> _View:
        overlay, correlation = self._match(self.level, landed)
        trust = (box_mean(correlation, 1) ** 2 * overlay.overlap + _TINY) * self._central
        return _View(landed, overlay, correlation, float(np.average(correlation, weights=self._central)), trust)

    def _corrected(self, own: _View, other: _View) -> np.ndarray:
        """Where points land once the linear part of the difference is made up."""
        chosen = np.flatnonzero(self.content)
        chosen = chosen[:: len(chosen) // _FITTED_POINTS + 1]
        points, difference = (each.reshape(-1, 3)[chosen] for each in (self.points, other.landed - own.landed))
        matrix = fit_matrix(points, points + difference, other.trust.ravel()[chosen].astype(float) + _TINY**2)
        return own.landed + apply_matrix(matrix, self.points) - self.points

    def _quartile(self, lengths: np.ndarray, view: _View) -> float:
        return float(_weighted_quantile(lengths[self.content], view.trust[self.content], _LOWER_QUARTILE))


def _local_distance(own: _View, others: list[_View]) -> np.ndarray:
    """The median, in which each opinion counts by how well it fits at that place."""
    weights = np.array([box_mean(view.correlation, 2) ** _FIT_POWER + _TINY**2 for view in others])
    return _weighted_quantile(np.array([_lengths(view.landed - own.landed) for view in others]), weights, 0.5)


def _weighted_quantile(values: np.ndarray, weights: np.ndarray, share: float) -> np.ndarray:
    """Along the first axis. NumPy's own takes one line at a time."""
    order = np.argsort(values, axis=0)
    below = np.cumsum(np.take_along_axis(weights, order, 0), axis=0)
    chosen = np.take_along_axis(order, np.sum(below < share * below[-1], axis=0, keepdims=True), 0)
    return np.take_along_axis(values, chosen, 0)[0]


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))
