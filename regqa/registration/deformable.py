"""Deformable registration, from coarse to fine. Each pass warps the moving scan anew and solves for what is left."""

import numpy as np

from regqa.core.image import Region
from regqa.core.transform import Transform, composed
from regqa.registration.discrete import choose_shifts
from regqa.registration.folding import unfold
from regqa.registration.overlay import Likeness, Overlay
from regqa.registration.polish import polish
from regqa.registration.pyramid import Pyramid
from regqa.registration.refine import refine
from regqa.registration.tiles import nodes_of, solve_in_tiles

_FIRST_SHIFTS, _LATER_SHIFTS = 350, 130  # for a node to choose from: up to three voxels each way in 3D, then two
_MAX_COSTS = 8_000_000  # nodes times shifts; a level that would need more searches less far
_STIFFNESS = {2: 9.0, 3: 1.6}  # on the finest level, by dimension
_STIFFENING = {2: 1.3, 3: 1.8}  # for each coarser level
_FINE_STEPS, _COARSE_STEPS = 3, 6
_VOXELS_PER_NODE = 2
_ROUGH_VOXELS = {2: 13_000, 3: 40_000}
_HALF_SIZE_POLISH = 5
_POLISH_PER_LEVEL = 3  # steps; a finer scan has more voxels to cross between one fold and the next
_MOST_SEARCHED = 200_000  # voxels of a finest level; on larger ones a search finds nothing that refinement does not


def rough_level(fixed: Pyramid) -> int:
    """The finest level that is still quick enough to try several starts on."""
    too_large = sum(level.grid.size > _ROUGH_VOXELS[level.grid.ndim] for level in fixed.levels)
    return min(max(too_large, 1), len(fixed.levels) - 1)


def fit_roughly(fixed: Pyramid, moving: Pyramid, linear: np.ndarray) -> Transform:
    """Bend a linear alignment, down to the `rough_level`."""
    transform, coarsest = Transform.from_matrix(linear, fixed.finest.grid), len(fixed.levels) - 1
    for level in range(coarsest, rough_level(fixed) - 1, -1):
        for shifts in (_FIRST_SHIFTS if level == coarsest else _LATER_SHIFTS, _LATER_SHIFTS):
            transform = _match_descriptors(fixed, level, moving, transform, shifts)
    return transform


def fit_finely(fixed: Pyramid, moving: Pyramid, transform: Transform) -> Transform:
    """Go on from `fit_roughly`."""
    for level in range(rough_level(fixed) - 1, 0, -1):
        for _ in range(2):
            transform = _match_descriptors(fixed, level, moving, transform, _LATER_SHIFTS)
    if fixed.has_fine_detail and len(fixed.levels) > 1:
        transform = polish(fixed, 1, moving, transform, _HALF_SIZE_POLISH)
        return polish(fixed, 0, moving, transform, 1 + _POLISH_PER_LEVEL * max(len(fixed.levels) - 2, 1))
    shifts = _LATER_SHIFTS if fixed.finest.grid.size < _MOST_SEARCHED else 0
    for _ in range(2):
        transform = _match_descriptors(fixed, 0, moving, transform, shifts)
    return transform


def _match_descriptors(fixed: Pyramid, level: int, moving: Pyramid, transform: Transform, shifts: int) -> Transform:
    """A discrete search among up to that many `shifts`, and then a continuous refinement."""
    grid = fixed.levels[level].grid
    control, likeness = grid.halved(), Likeness.of(Overlay.of(fixed, level, moving, transform))
    radius = int((min(shifts, _MAX_COSTS / control.size) ** (1 / grid.ndim) - 1) / 2)
    stiffness = _STIFFNESS[grid.ndim] * _STIFFENING[grid.ndim] ** level

    def solve(region: Region) -> np.ndarray:
        described, nodes = likeness.described(region), control.cropped(nodes_of(region, _VOXELS_PER_NODE))
        field = choose_shifts(*described, radius) if radius > 0 else np.zeros((*nodes.shape, 4), np.float32)
        past = composed(transform, nodes) * _VOXELS_PER_NODE
        field = refine(*described, field, past, _COARSE_STEPS if level else _FINE_STEPS, stiffness)
        return composed(transform, nodes, field / _VOXELS_PER_NODE)

    return Transform(transform.linear, control, unfold(solve_in_tiles(grid.shape, _VOXELS_PER_NODE, solve)))
