"""What the correction sees of a disputed voxel: the vote around it, and how its grey fits the label's in this scan.

No feature is a grey as it stands, or the same all over a scan: from such, a classifier learns to tell its few atlases
apart, and then fails on any other scan.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from regqa.core.box_filter import box_mean
from regqa.core.resample import sample_intensities
from regqa.fusion.vote import Vote
from regqa.registration.contrast import apply_curve

FEATURES = 37
_DISPUTED = 0.02  # of the votes on a voxel and its neighbours
_PROFILE = (-3.5, -2, -1, 1, 2, 3.5)  # pixels across the label's edge
_BINS = 64
_HISTOGRAM_VOXELS = 30_000
_SURE = np.float32(0.01)
_LEAST_SPREAD = np.float32(0.01)  # of grey


class Disputed:
    """The voxels of one label's box on which the atlases disagree. `places` index the box, flattened."""

    def __init__(self, vote: Vote, label: int) -> None:
        self._vote, self._label, self._box = vote, label, vote.ballot.boxes[label]
        self._probability = vote.weighted.maps[label]
        self._nearby = self._smooth(vote.counted[label], 1)
        is_voted = label not in vote.bounds and self._probability.sum() >= 1
        self.places = np.flatnonzero(np.abs(self._nearby - 0.5) < (0.5 - _DISPUTED) * is_voted)

    def features(self, places: np.ndarray) -> np.ndarray:
        """A row for each feature."""
        vote, (near, middle, far), grey = self._vote, self._smoothed, self._grey
        indices = np.array(np.unravel_index(places, grey.shape))
        in_ballot = np.ravel_multi_index(indices + [[part.start] for part in self._box], vote.ballot.grid.shape)
        probability, own = self._probability.take(places), grey.take(places)
        first, second = (each.take(in_ballot) for each in vote.leaders)
        spacing = (vote.ballot.grid.spacing / vote.ballot.grid.pixel).astype(np.float32)[:, None]
        inwards = _slope(middle, indices, places) / spacing
        inwards /= np.sqrt(np.square(inwards).sum(axis=0)) + np.float32(1e-6)
        unlikeness = self._unlikeness(own)
        rows = [
            probability,
            *map(_logit, (probability, vote.counted[self._label].take(places), near.take(places))),
            np.where(probability < first, first, second),
            vote.weighted.background.take(in_ballot),
            *(each.take(places) for each in (self._nearby, middle, far, self._texture, *self._likelihoods)),
            unlikeness,
            np.abs(unlikeness),
            self._unlikeness(self._soft_grey.take(places)),
            *(vote.turn.astype(np.float32) @ inwards),
            *self._from_centre(indices),
        ]
        points, steps, start = np.zeros((len(places), 4), np.float32), inwards / spacing, indices.astype(np.float32)
        for distance in _PROFILE:
            points[:, :3] = (start + steps * distance).T
            across = sample_intensities(grey, points)
            rows += [across - own, np.abs(self._unlikeness(across))]
        return np.array(rows, np.float32)

    def _smooth(self, voxels: np.ndarray, pixels: int) -> np.ndarray:
        return box_mean(voxels, self._vote.ballot.grid.radii(pixels))

    @cached_property
    def _smoothed(self) -> list[np.ndarray]:
        return [self._smooth(self._probability, pixels) for pixels in (1, 2, 4)]

    @cached_property
    def _grey(self) -> np.ndarray:
        return np.ascontiguousarray(self._vote.ballot.grey.voxels[self._box])

    @cached_property
    def _soft_grey(self) -> np.ndarray:
        return self._smooth(self._grey, 1)

    @cached_property
    def _texture(self) -> np.ndarray:
        return self._smooth(np.abs(self._grey - self._soft_grey), 1)

    @cached_property
    def _sample(self) -> tuple[slice, np.ndarray, np.ndarray]:
        """Some of the box's voxels, with how surely each lies in the label, and how surely just outside it."""
        some = slice(None, None, self._grey.size // _HISTOGRAM_VOXELS | 1)
        probability, near, _, far = (each.ravel()[some] for each in (self._probability, *self._smoothed))
        inside, outside = np.square(probability * near) + 1e-12, (1 - probability) * (far > _DISPUTED) + 1e-12
        return some, inside / inside.sum(), outside / outside.sum()

    @cached_property
    def _usual_grey(self) -> tuple[np.float32, np.float32]:
        some, inside, _ = self._sample
        mean = inside @ (grey := self._grey.ravel()[some])
        return mean, np.sqrt(inside @ np.square(grey - mean)) + _LEAST_SPREAD

    def _unlikeness(self, grey: np.ndarray) -> np.ndarray:
        mean, spread = self._usual_grey
        return np.tanh((grey - mean) / (3 * spread))

    @cached_property
    def _likelihoods(self) -> list[np.ndarray]:
        """By the histograms of the label and of its surroundings in this scan; and the vote after hearing them."""
        (some, *weights), maps = self._sample, []
        for grey in (self._grey, self._soft_grey):
            bins = np.rint(grey.ravel()[some].clip(0, 1) * _BINS).astype(np.intp)
            inside, outside = (
                np.convolve(np.bincount(bins, each, _BINS + 1), [0.25, 0.5, 0.25], "same") + 1e-3 for each in weights
            )
            likelihood = apply_curve(grey, inside / (inside + outside))
            maps += [likelihood, self._smooth(likelihood, 1)]
        agreeing = self._probability * likelihood
        posterior = agreeing / (1 - self._probability - likelihood + 2 * agreeing)
        return [*maps, self._smooth(posterior, 1), self._smooth(posterior, 3)]

    @cached_property
    def _frame(self) -> tuple[np.ndarray, np.ndarray]:
        """The label's centre, and the matrix from there to shares of its extent in the atlases' pose."""
        some, inside, _ = self._sample
        points = np.array(np.unravel_index(np.arange(*some.indices(self._grey.size)), self._grey.shape), float)
        centre, to_pose = (points @ inside)[:, None], self._vote.turn * self._vote.ballot.grid.spacing
        extent = np.sqrt(np.square(to_pose @ (points - centre)) @ inside + self._vote.ballot.grid.pixel**2 / 4)
        return centre, to_pose / extent[:, None]

    def _from_centre(self, indices: np.ndarray) -> np.ndarray:
        centre, matrix = self._frame
        return matrix @ (indices - centre)


def _logit(probability: np.ndarray) -> np.ndarray:
    return np.log((probability + _SURE) / (1 + _SURE - probability))


def _slope(voxels: np.ndarray, indices: np.ndarray, places: np.ndarray) -> np.ndarray:
    strides = voxels.shape[1] * voxels.shape[2], voxels.shape[2], 1
    return np.array(
        [
            voxels.take(places + stride * (at < size - 1)) - voxels.take(places - stride * (at > 0))
            for at, size, stride in zip(indices, voxels.shape, strides, strict=True)
        ]
    )
