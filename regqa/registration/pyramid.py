"""One scan at every resolution that registration uses."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from regqa.core.box_filter import box_mean
from regqa.core.image import Image
from regqa.core.resample import resize
from regqa.core.turns import reframed
from regqa.organs.hounsfield import why_not_hounsfield
from regqa.registration.grey import border_of, content_in_grey, is_content

COARSEST_SIDE = 14
GREY_LEVELS = 65535
DETAILED_FROM = 200_000  # voxels; small crops gain nothing from finer nodes
_FINE_DETAIL = 0.036  # in grey; MR of the brain reaches 0.044 to 0.08, and of the trunk 0.015 to 0.04


@dataclass(frozen=True, eq=False)
class Pyramid:
    """A scan at its working resolution, with grey in [0, 1], and at halves of that."""

    finest: Image
    background: float  # its grey, or NaN if the scan has none
    mask: Pyramid | None = None  # the share of each voxel that counts
    has_fine_detail: bool = False  # worth a node for each voxel, which takes eight times the disk
    memo: dict[object, np.ndarray] = field(default_factory=dict, repr=False)  # per-scan work that pairs reuse

    @cached_property
    def levels(self) -> list[Image]:
        """From fine to coarse."""
        levels, grid = [self.finest], self.finest.grid
        while True:
            coarser = levels[-1].grid.halved()
            if coarser.size < COARSEST_SIDE**grid.ndim or min(coarser.shape[grid.axes]) < 3:
                return levels
            levels.append(resize(levels[-1], coarser))

    def content(self, level: int) -> np.ndarray:
        if ("content", level) not in self.memo:
            self.memo["content", level] = is_content(self.levels[level].voxels, self.background)
        return self.memo["content", level]

    def reframed(self, turn: np.ndarray) -> Pyramid:
        return replace(self, finest=reframed(self.finest, turn), mask=self.mask and self.mask.reframed(turn), memo={})

    def nearest(self, spacing: float) -> Image:
        return min(self.levels, key=lambda level: abs(np.log(level.grid.mean_spacing / spacing)))

    def masked(self, spacing: float) -> Image:
        """The `nearest` level, with NaN outside the mask."""
        level = self.nearest(spacing)
        if not self.mask:
            return level
        return Image(np.where(self.mask.nearest(spacing).voxels > 0.5, level.voxels, np.float32(np.nan)), level.grid)

    @cached_property
    def masked_in_share(self) -> float:
        return float(self.mask.finest.voxels.mean()) if self.mask else 1.0


def build_pyramid(image: Image, mask: np.ndarray | None = None) -> Pyramid:
    """Grey is rounded to 16 bits, so that a stored pyramid gives the same results as a fresh one."""
    has_border = mask is None or border_of(mask).mean() > 0.5
    grey, background, *_ = content_in_grey(image, to_register=True, has_border=has_border)
    inside = None if mask is None else resize(Image(mask.astype(np.float32), image.grid), grey.grid).voxels > 0.5
    # What stands out of CT at this scale is mostly noise.
    is_detailed = grey.grid.size >= DETAILED_FROM and bool(why_not_hounsfield(image)) and _is_detailed(grey, background)
    return pyramid_from_grey(Image(np.rint(grey.voxels * GREY_LEVELS), grey.grid), background, inside, is_detailed)


def pyramid_from_grey(grey: Image, background: float, inside: np.ndarray | None, has_fine_detail: bool) -> Pyramid:
    mask = None if inside is None else Pyramid(Image(inside.astype(np.float32), grey.grid), np.nan)
    finest = Image(grey.voxels.astype(np.float32) / np.float32(GREY_LEVELS), grey.grid)
    return Pyramid(finest, background, mask, has_fine_detail)


def _is_detailed(grey: Image, background: float) -> bool:
    """Whether most voxels of the content stand out from those around them."""
    voxels, around = (each.ravel()[::7] for each in (grey.voxels, box_mean(grey.voxels, 2)))
    stand_out = np.abs(voxels - around)[is_content(voxels, background)] > _FINE_DETAIL
    return bool(2 * stand_out.sum() > stand_out.size)
