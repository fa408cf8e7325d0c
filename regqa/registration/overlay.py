"""The moving scan laid over one level of the fixed scan, and how well the two match there."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regqa.core.box_filter import box_mean
from regqa.core.resample import sample_intensities, slabs, within
from regqa.core.threads import spread
from regqa.core.transform import Transform
from regqa.registration.contrast import apply_curve, grey_curve, local_correlation, paired_greys, texture_ratio
from regqa.registration.descriptors import SELF_SIMILARITIES, describe
from regqa.registration.grey import is_content
from regqa.registration.pyramid import Pyramid
from regqa.registration.tiles import Region

# A strong bias field fills a scan's range of grey and leaves its texture faint. Past this ratio, that is undone.
_UNLIKE_TEXTURE = 1.6
_ONE_WAY = 0.88  # the variance left unexplained one way, against the other way's
_LEVELS_WITH_GREY = 2  # on coarser ones the scans lie too far apart to learn how their greys relate
_REACH = 2  # voxels from an edge at which descriptors still see it
_VOXELS_IN_CACHE = 100_000


@dataclass(frozen=True, eq=False)
class Overlay:
    fixed: Pyramid
    level: int
    moving: Pyramid
    warped: np.ndarray
    overlap: np.ndarray  # where both scans are in view and inside their masks

    @classmethod
    def of(cls, fixed: Pyramid, level: int, moving: Pyramid, transform: Transform) -> Overlay:
        grid = fixed.levels[level].grid
        source, mask = moving.nearest(grid.mean_spacing), moving.mask and moving.mask.nearest(grid.mean_spacing)
        warped, overlap = np.empty(grid.shape, np.float32), np.empty(grid.shape, bool)

        def fill(slab: Region) -> None:
            positions = transform.trace(grid.cropped(slab), source.grid)
            warped[slab] = sample_intensities(source.voxels, positions)
            overlap[slab] = within(source.grid.shape, positions)
            if mask:
                overlap[slab] &= sample_intensities(mask.voxels, positions) > 0.5

        spread(fill, list(slabs(grid, _VOXELS_IN_CACHE)))
        if fixed.mask:
            overlap &= fixed.mask.levels[level].voxels > 0.5
        return cls(fixed, level, moving, warped, overlap)

    @property
    def grey(self) -> np.ndarray:
        return self.fixed.levels[self.level].voxels

    @cached_property
    def judged(self) -> np.ndarray:
        return self.overlap & self.fixed.content(self.level)

    def correlation(self, radius: int) -> float:
        """The mean size of the local correlation over the fixed scan's content that the moving scan covers: 0 to 1."""
        if not self.judged.any():
            return 0.0
        return float(np.abs(local_correlation(self.grey, self.warped, radius)[self.judged]).mean())

    def agreement(self) -> float:
        """How much closer the self-similarities are than by chance: 0 to 1, whatever the two contrasts."""
        first, second = (
            describe(grey, None)[self.judged][:, :SELF_SIMILARITIES].astype(np.int16)
            for grey in (self.grey, self.warped)
        )
        by_chance = np.abs(first - np.roll(second, len(second) // 3, axis=0)).sum()
        return max(1 - float(np.abs(first - second).sum() / by_chance), 0) if by_chance else 0.0


@dataclass(frozen=True, eq=False)
class Likeness:
    """What brings the two scans of an overlay into one contrast."""

    overlay: Overlay
    gain: float  # for the moving scan's texture
    to_fixed: np.ndarray | None = None  # curves of grey
    to_moving: np.ndarray | None = None

    @classmethod
    def of(cls, overlay: Overlay) -> Likeness:
        ratio = texture_ratio(overlay.grey, overlay.warped, overlay.judged)
        gain = ratio if max(ratio, 1 / ratio) > _UNLIKE_TEXTURE else 1.0
        if overlay.level >= _LEVELS_WITH_GREY:
            return cls(overlay, gain)
        fixed_greys, moving_greys = paired_greys(overlay.grey, overlay.warped, overlay.overlap)
        to_fixed, fixed_explained = grey_curve(moving_greys, fixed_greys)
        to_moving, moving_explained = grey_curve(fixed_greys, moving_greys)
        if gain == 1 and 1 - moving_explained < _ONE_WAY * (1 - fixed_explained):
            # The moving scan shows in one grey tissues that the fixed scan tells apart, so redraw the fixed one.
            return cls(overlay, gain, to_moving=to_moving)
        return cls(overlay, gain, to_fixed=to_fixed)

    def described(self, region: Region) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Both scans' descriptors, and the voxels that are worth comparing."""
        overlay, memo = self.overlay, self.overlay.fixed.memo
        grey, warped, overlap = (
            np.ascontiguousarray(voxels[region]) for voxels in (overlay.grey, overlay.warped, overlay.overlap)
        )
        overlap = overlap & self._near_content(grey, warped)
        if self.to_moving is not None:
            redrawn = apply_curve(grey, self.to_moving)
            return describe(redrawn, redrawn), describe(warped, warped), overlap
        matched = None if self.to_fixed is None else apply_curve(warped, self.to_fixed)
        if self.gain != 1:
            warped = warped * np.float32(self.gain)
            matched = None if matched is None else matched + box_mean(box_mean(grey - matched, 8), 8)
        if (key := ("descriptors", overlay.level, str(region))) not in memo:
            memo[key] = describe(grey, None if matched is None else grey)
        return memo[key], describe(warped, matched), overlap

    def _near_content(self, grey: np.ndarray, warped: np.ndarray) -> np.ndarray:
        """Background against background pulls nowhere, and is often half the work."""
        fixed, moving = self.overlay.fixed, self.overlay.moving
        either = is_content(grey, fixed.background) | is_content(warped, moving.background)
        return box_mean(either.astype(np.float32), _REACH) > 1e-3


def similarity(fixed: Pyramid, moving: Pyramid, transform: Transform) -> float:
    """As a pair file records it."""
    return Overlay.of(fixed, min(1, len(fixed.levels) - 1), moving, transform).correlation(2)
