"""The energy of a linear registration: −MI + KL."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regqa.core.box_filter import box_mean
from regqa.core.boxes import Boxes
from regqa.core.image import IDENTITY, apply_matrix, scale_and_shift
from regqa.core.resample import sample_intensities
from regqa.registration.divergence import OrganDivergence
from regqa.registration.grey import is_content
from regqa.registration.information import MutualInformation
from regqa.registration.optimisers import Term
from regqa.registration.pyramid import Pyramid

POOL = 16384  # sample points, from which each step takes a batch
_ANYWHERE = 0.03  # the chance to keep a point outside the body, so that outlines still count
_RESTRAINT = 2.0


@dataclass(frozen=True)
class Restraint:
    """A weak pull against stretching, for MI gains by shrinking one body into the other and by following fat.

    With organs it also resists turning, since their boxes hold only for a body that lies along the axes.
    """

    upright: bool

    def evaluate(self, matrix: np.ndarray, batch: slice) -> tuple[float, np.ndarray, np.ndarray]:
        part = matrix[:3, :3]
        if self.upright:
            change = part.T - IDENTITY[:3, :3]
            return _RESTRAINT * float((change**2).sum()), IDENTITY[:3], 2 * _RESTRAINT * change
        strain = (part.T @ part - IDENTITY[:3, :3]) / 2
        return _RESTRAINT * float((strain**2).sum()), IDENTITY[:3], 2 * _RESTRAINT * strain @ part.T


@dataclass(frozen=True)
class Energy:
    """The energy of one pair, on any level of the pyramids. `organs` are the same organs' boxes in both scans.

    Its matrices start from millimetres about the fixed image's centre, which keeps far origins out of float32.
    """

    fixed: Pyramid
    moving: Pyramid
    organs: tuple[Boxes, Boxes] | None = None
    use_information: bool = True

    @cached_property
    def centring(self) -> np.ndarray:
        return scale_and_shift(shift=-self.fixed.finest.grid.centre)

    @property
    def points(self) -> np.ndarray:
        """The same random points on every level, mostly well inside the body: air against air says little."""
        if "points" not in self.fixed.memo:
            image, rng = self.fixed.levels[-2:][0], np.random.default_rng(0)
            indices = _homogeneous(rng.random((4 * POOL, 3)) * (np.array(image.grid.shape) - 1))
            if mask := self.fixed.mask:
                voxels = rng.choice(np.argwhere(mask.finest.voxels), 4 * POOL) + rng.random((4 * POOL, 3)) - 0.5
                voxels = voxels.clip(0, np.array(mask.finest.grid.shape) - 1)
                indices = _homogeneous(apply_matrix(image.grid.inverse @ mask.finest.grid.affine, voxels))
            depth = box_mean(is_content(image.voxels, self.fixed.background).astype(np.float32), 2)
            kept = (sample_intensities(depth, indices) >= 0.6 * depth.max()) | (rng.random(len(indices)) < _ANYWHERE)
            self.fixed.memo["points"] = _homogeneous(
                apply_matrix(self.centring @ image.grid.affine, np.resize(indices[kept, :3], (POOL, 3)))
            )
        return self.fixed.memo["points"]

    def information(self, level: int) -> MutualInformation:
        image = self.fixed.levels[level]
        if ("grey", level) not in self.fixed.memo:
            indices = apply_matrix(np.linalg.inv(self.centring @ image.grid.affine), self.points[:, :3])
            self.fixed.memo["grey", level] = sample_intensities(image.voxels, _homogeneous(indices))
        full_overlap = np.minimum(self.moving.finest.grid.extent / self.fixed.finest.grid.extent, 1)[
            image.grid.axes
        ].prod()
        return MutualInformation(
            self.points,
            self.fixed.memo["grey", level],
            self.moving.masked(image.grid.mean_spacing),
            float(full_overlap) * min(1, self.moving.masked_in_share / self.fixed.masked_in_share),
        )

    def terms(self, level: int) -> list[Term]:
        return [self.information(level), *self._level_free_terms] if self.use_information else self._level_free_terms

    @cached_property
    def _level_free_terms(self) -> list[Term]:
        return (
            [OrganDivergence.between(*self.organs, self.points, np.linalg.inv(self.centring)), Restraint(True)]
            if self.organs
            else [Restraint(False)]
        )


def _homogeneous(points: np.ndarray) -> np.ndarray:
    return np.column_stack([points, np.ones(len(points))]).astype(np.float32)
