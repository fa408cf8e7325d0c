"""Holding an imported registration against its scans, to notice a row that has them the wrong way round."""

from dataclasses import dataclass

import numpy as np

from regqa.core.image import Grid
from regqa.core.resample import within
from regqa.core.transform import trace
from regqa.io.foreign import Foreign
from regqa.io.itk_conversion import rough_transform
from regqa.io.itk_space import ItkSpace, are_one_grid
from regqa.registration.grey import is_content
from regqa.registration.overlay import similarity
from regqa.registration.pyramid import Pyramid

# On real scans, transforms that were merely bad fitted backwards up to 0.14 better; most good warps lead by twice that.
_CLEARLY_BETTER = 0.15
_PROBES = 16  # along each axis, to see whether two grids meet


@dataclass(frozen=True)
class Side:
    """One scan of a row."""

    name: str
    space: ItkSpace
    pyramid: Pyramid


@dataclass(frozen=True)
class _Fit:
    similarity: float
    overlap: float  # the share of the fixed scan's content on which that was measured

    def clearly_beats(self, other: "_Fit") -> bool:
        """A sliver of overlap can correlate well by chance, so it counts for little."""
        return (self.similarity - other.similarity) * self.overlap >= _CLEARLY_BETTER


def check_direction(foreign: Foreign, fixed: Side, moving: Side) -> None:
    """Raise a `ValueError` if the files or the images show that it is no registration of `moving` onto `fixed`."""
    fixed_grid, moving_grid = (side.space.placed(foreign.ndim) for side in (fixed, moving))
    forwards, backwards = _fit(foreign, fixed, moving), _fit(foreign.swapped or foreign, moving, fixed)
    first, last = foreign.first_grid, foreign.last_grid
    swapped = "so moving and fixed seem to be swapped"
    swapped_or_inverse = f"{swapped}, or it is an inverse and not listed as one"
    # A warp is made on the fixed grid. Its inverse stays there, which is the grid of the scan that then moves.
    if last and (not first or (foreign.is_inverse and foreign.is_one_step)):
        if _is_only_on(last, fixed_grid, moving_grid) and not forwards.clearly_beats(backwards):
            raise ValueError(f"ends with a warp on the grid of the fixed scan {fixed.name}, {swapped}")
    elif first and _is_only_on(first, moving_grid, fixed_grid):
        is_unnamed_inverse = foreign.is_one_step and forwards.clearly_beats(backwards)
        if not is_unnamed_inverse:
            raise ValueError(f"was made on the grid of the moving scan {moving.name}, {swapped_or_inverse}")
    if backwards.clearly_beats(forwards):
        raise ValueError(
            f"fits {fixed.name} onto {moving.name} far better than the other way round, {swapped_or_inverse}"
        )
    if first and not _meet(first, fixed_grid):
        raise ValueError(f"was made on a grid wholly outside the fixed scan {fixed.name}, so it is for other scans")


def _is_only_on(grid: Grid, this: Grid, other: Grid) -> bool:
    return are_one_grid(grid, this) and not are_one_grid(grid, other)


def _meet(first: Grid, second: Grid) -> bool:
    """Each is probed, since either may be a small part of the other."""
    return any(
        within(other.shape, trace(grid.resized(np.minimum(grid.shape, _PROBES)), [], other)).any()
        for grid, other in ((first, second), (second, first))
    )


def _fit(foreign: Foreign, fixed: Side, moving: Side) -> _Fit:
    transform = rough_transform(foreign, fixed.space, moving.space)
    image, target = fixed.pyramid.levels[:2][-1], moving.pyramid.finest.grid
    covered = within(target.shape, trace(image.grid, [transform], target))
    content = is_content(image.voxels, fixed.pyramid.background)
    return _Fit(similarity(fixed.pyramid, moving.pyramid, transform), covered[content].sum() / max(content.sum(), 1))
