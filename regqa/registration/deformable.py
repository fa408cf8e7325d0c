"""Deformable registration: from coarse to fine, a discrete search and then a continuous refinement."""

import numpy as np

from regqa.core.box_filter import box_mean
from regqa.core.image import Grid
from regqa.core.resample import sample_intensities, within
from regqa.core.transform import Transform, trace
from regqa.registration.contrast import apply_curve, grey_curve, local_correlation, paired_greys, texture_ratio
from regqa.registration.descriptors import describe
from regqa.registration.discrete import choose_shifts
from regqa.registration.folding import unfold
from regqa.registration.grey import is_content
from regqa.registration.pyramid import Pyramid
from regqa.registration.refine import refine

_FIRST_SHIFTS, _LATER_SHIFTS = 350, 130  # for a node to choose from: up to three voxels each way in 3D, then two
_MAX_COSTS = 8_000_000  # nodes times shifts; a level that would need more searches less far
_STIFFNESS = {2: 9.0, 3: 1.6}  # on the finest level, by dimension
_STIFFENING = 1.3  # for each coarser level
_FINE_STEPS, _COARSE_STEPS = 3, 6
# A strong bias field fills a scan's range of grey and leaves its texture faint. Past this ratio, that is undone.
_UNLIKE_TEXTURE = 1.6
_ONE_WAY = 0.88  # the variance left unexplained one way, against the other way's
_VOXELS_PER_NODE = np.float32(2)
_LEVELS_WITH_GREY = 2  # on coarser ones the scans lie too far apart to learn how their greys relate


def fit_deformable(fixed: Pyramid, moving: Pyramid, linear: np.ndarray) -> Transform:
    """Bend a linear alignment. Each pass warps the moving image anew and solves for what is left."""
    transform = Transform.from_matrix(linear, fixed.finest.grid)
    coarsest = len(fixed.levels) - 1
    for number, level in enumerate([coarsest, *range(coarsest, -1, -1), 0]):
        described = _describe_pair(fixed, level, moving, transform)
        control = fixed.levels[level].grid.halved()
        still = np.zeros((*control.shape, 4), np.float32)

        shifts = min(_LATER_SHIFTS if number else _FIRST_SHIFTS, _MAX_COSTS / control.size)
        radius = int((shifts ** (1 / control.ndim) - 1) / 2)
        field = choose_shifts(*described, radius) if radius > 0 else still

        past = _composed(transform, control, still) * _VOXELS_PER_NODE
        stiffness = _STIFFNESS[control.ndim] * _STIFFENING**level
        field = refine(*described, field, past, _COARSE_STEPS if level else _FINE_STEPS, stiffness)
        transform = Transform(linear, control, unfold(_composed(transform, control, field / _VOXELS_PER_NODE)))
    return transform


def similarity(fixed: Pyramid, moving: Pyramid, transform: Transform) -> float:
    """The mean size of the local correlation over the fixed scan's content that the moving scan covers: 0 to 1."""
    level = min(1, len(fixed.levels) - 1)
    image, (warped, overlap) = fixed.levels[level], _warp(fixed, level, moving, transform)
    judged = overlap & is_content(image.voxels, fixed.background)
    return float(np.abs(local_correlation(image.voxels, warped, 2)[judged]).mean()) if judged.any() else 0.0


def _warp(fixed: Pyramid, level: int, moving: Pyramid, transform: Transform) -> tuple[np.ndarray, np.ndarray]:
    """The moving scan on a level of the fixed one, and where both are in view and inside their masks."""
    grid = fixed.levels[level].grid
    source = moving.nearest(grid.mean_spacing)
    positions = transform.trace(grid, source.grid)
    overlap = within(source.grid.shape, positions)
    if moving.mask:
        overlap &= sample_intensities(moving.mask.nearest(grid.mean_spacing).voxels, positions) > 0.5
    if fixed.mask:
        overlap &= fixed.mask.levels[level].voxels > 0.5
    return sample_intensities(source.voxels, positions), overlap


def _describe_pair(
    fixed: Pyramid, level: int, moving: Pyramid, transform: Transform
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Both scans' descriptors on the fixed level's grid and in one contrast, and where the scans overlap."""
    grey = fixed.levels[level].voxels
    warped, overlap = _warp(fixed, level, moving, transform)
    ratio = texture_ratio(grey, warped, overlap & is_content(grey, fixed.background))
    unlike = max(ratio, 1 / ratio) > _UNLIKE_TEXTURE
    fixed_matched = moving_matched = None
    if level < _LEVELS_WITH_GREY:
        fixed_greys, moving_greys = paired_greys(grey, warped, overlap)
        to_fixed, fixed_explained = grey_curve(moving_greys, fixed_greys)
        to_moving, moving_explained = grey_curve(fixed_greys, moving_greys)
        if not unlike and 1 - moving_explained < _ONE_WAY * (1 - fixed_explained):
            # The moving scan shows in one grey tissues that the fixed scan tells apart, so redraw the fixed one.
            redrawn = apply_curve(grey, to_moving)
            return describe(redrawn, redrawn), describe(warped, warped), overlap
        fixed_matched, moving_matched = grey, apply_curve(warped, to_fixed)
        if unlike:
            moving_matched += box_mean(box_mean(grey - moving_matched, 8), 8)
    if ("descriptors", level) not in fixed.memo:
        fixed.memo["descriptors", level] = describe(grey, fixed_matched)
    return fixed.memo["descriptors", level], describe(warped * ratio if unlike else warped, moving_matched), overlap


def _composed(earlier: Transform, control: Grid, field: np.ndarray) -> np.ndarray:
    """The field on `control` that displaces first by `field` and then as `earlier` does."""
    identity = np.eye(4)
    path = [Transform(identity, control, field), Transform(identity, earlier.control, earlier.field)]
    return trace(control, path, control) - trace(control, [], control)
