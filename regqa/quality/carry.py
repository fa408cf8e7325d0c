"""Carrying an atlas's labels, and the grey around them, to a target."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regqa.core.image import Image, apply_matrix
from regqa.core.resample import sample_intensities, sample_labels, within
from regqa.core.transform import reindex
from regqa.registration.contrast import apply_curve, grey_curve, paired_greys
from regqa.registration.pyramid import GREY_LEVELS

_SAMPLE_POINTS = 400  # for each label
_UNCOVERED = np.float32(0.01)  # the weight of a vote from beyond its atlas's view, which decides only if all are


@dataclass(frozen=True, eq=False)
class Atlas:
    grey: Image
    labels: Image  # numbered from 1, and cut to where they are
    sample_points: dict[int, np.ndarray]  # for each label that it draws, points spread through the label
    volumes: dict[int, float]  # of those labels

    @classmethod
    def of(cls, grey: Image, labels: Image) -> Atlas:
        """Grey is rounded to 16 bits, so that a packed atlas gives the same results as a fresh one."""
        flat = labels.voxels.ravel()
        drawn = np.flatnonzero(flat)
        drawn = drawn[np.argsort(flat[drawn].astype(np.int16), kind="stable")]
        sample_points, volumes = {}, {}
        for voxels in np.split(drawn, np.flatnonzero(np.diff(flat[drawn])) + 1):
            label, chosen = int(flat[voxels[0]]), np.random.default_rng(0).choice(voxels, _SAMPLE_POINTS)
            indices = np.column_stack(np.unravel_index(chosen, labels.grid.shape))
            sample_points[label] = apply_matrix(labels.grid.affine, indices)
            volumes[label] = len(voxels) * labels.grid.voxel_volume
        return cls(Image(np.rint(grey.voxels * GREY_LEVELS) / GREY_LEVELS, grey.grid), labels, sample_points, volumes)

    def labels_at(self, positions: np.ndarray) -> np.ndarray:
        """`positions` are in its grey, and are used up."""
        return sample_labels(self.labels.voxels, reindex(positions, self.grey.grid, self.labels.grid))


@dataclass(frozen=True, eq=False)
class Carried:
    """An atlas on a region of the target."""

    labels: np.ndarray
    grey: np.ndarray  # in the target's contrast
    covered: np.ndarray  # where the atlas, and any scan on the way, is in view

    @cached_property
    def presence(self) -> np.ndarray:
        return np.maximum(self.covered, _UNCOVERED)


def carry(atlas: Atlas, positions: np.ndarray, target: Image, on_the_way: np.ndarray | None = None) -> Carried:
    """`positions` are where the target's voxels land in the atlas's grey, so it is sampled once however long the path.

    They are used up. `on_the_way` marks the voxels that a scan between the two shows: beyond it, its registration is
    only a guess.
    """
    grey, covered = sample_intensities(atlas.grey.voxels, positions), within(atlas.grey.grid.shape, positions)
    if on_the_way is not None:
        covered &= on_the_way
    curve, _ = grey_curve(*paired_greys(grey, target.voxels, covered))
    return Carried(atlas.labels_at(positions), apply_curve(grey, curve), covered)
