"""Noticing a pair file that is applied from the fixed scan to the moving one."""

import numpy as np

from regqa.core.image import Grid, Image, apply_matrix
from regqa.io.pairs import Pair, voxel_fingerprint


def is_backwards(pair: Pair, source: Image, reference: Image) -> bool:
    """Whether `source` belongs to the fixed scan, or `reference` to the moving one.

    A grid alone proves little, since scans share grids and a crop of one may be the grid of the other. So it takes a
    scan's very voxels, or two signs from the grids.
    """
    fixed, moving = pair.fixed.grid, pair.moving
    is_stray = not (_encloses(fixed, reference.grid) or _encloses(reference.grid, fixed))
    if moving is None:
        # Version 1 has no moving grid, but the transform shows roughly where that lies.
        landed = pair.transform.map_points(fixed.centre)
        to_source, to_reference = (np.linalg.norm(image.grid.centre - landed) for image in (source, reference))
        return bool(fixed.matches(source.grid) and is_stray and to_reference < to_source)
    scans = (fixed, pair.fixed_voxels), (moving, pair.moving_voxels)
    if _which_scan(source, scans) == [True, False] or _which_scan(reference, scans) == [False, True]:
        return True
    source_on_fixed = fixed.matches(source.grid) and not moving.matches(source.grid)
    reference_on_moving = moving.matches(reference.grid) and not fixed.matches(reference.grid)
    return source_on_fixed + reference_on_moving + is_stray >= 2


def _which_scan(image: Image, scans: tuple[tuple[Grid, str], ...]) -> list[bool]:
    own = voxel_fingerprint(image)
    return [grid.matches(image.grid) and voxels == own for grid, voxels in scans]


def _encloses(outer: Grid, inner: Grid) -> bool:
    """To within a voxel of the coarser, by which resampling may move an edge."""
    slack = np.maximum(inner.spacing / outer.spacing, 1)
    corners = apply_matrix(outer.inverse, inner.corners()) + 0.5
    return bool((corners > -slack).all() and (corners < outer.shape + slack).all())
