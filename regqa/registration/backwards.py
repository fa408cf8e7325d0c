"""Noticing a pair file that is applied from the fixed scan to the moving one."""

import numpy as np

from regqa.core.image import Grid, Image, apply_matrix
from regqa.io.pairs import Pair, voxel_fingerprint


def is_backwards(pair: Pair, source: Image | None, reference: Image | None = None) -> bool:
    """Whether `source` belongs to the fixed scan, or `reference` to the moving one.

    A grid alone proves little, since scans share grids and a crop of one may be the grid of the other. So it takes a
    scan's very voxels, or two signs from the grids.
    """
    if _which_scan(source, pair) == [True, False] or _which_scan(reference, pair) == [False, True]:
        return True
    if source is None or reference is None:
        return False
    fixed = pair.fixed.grid
    is_stray = not are_nested(fixed, reference.grid)
    if pair.moving is None:
        # Without the moving grid, the transform shows roughly where that lies.
        landed = pair.transform.map_points(fixed.centre)
        to_source, to_reference = (np.linalg.norm(image.grid.centre - landed) for image in (source, reference))
        return bool(fixed.matches(source.grid) and is_stray and to_reference < to_source)
    moving = pair.moving.grid
    source_on_fixed = fixed.matches(source.grid) and not moving.matches(source.grid)
    reference_on_moving = moving.matches(reference.grid) and not fixed.matches(reference.grid)
    return source_on_fixed + reference_on_moving + is_stray >= 2


def are_nested(first: Grid, second: Grid) -> bool:
    """Whether one could be a crop of the other, at any resolution."""
    return _encloses(first, second) or _encloses(second, first)


def _which_scan(image: Image | None, pair: Pair) -> list[bool]:
    """Whether it is the very fixed scan, and whether the moving one."""
    if image is None or pair.moving is None:
        return [False, False]
    own, scans = voxel_fingerprint(image), ((pair.fixed, pair.fixed_voxels), (pair.moving, pair.moving_voxels))
    return [storage.grid.matches(image.grid) and voxels == own for storage, voxels in scans]


def _encloses(outer: Grid, inner: Grid) -> bool:
    """To within a voxel of the coarser, by which resampling may move an edge."""
    slack = np.maximum(inner.spacing / outer.spacing, 1)
    corners = apply_matrix(outer.inverse, inner.corners()) + 0.5
    return bool((corners > -slack).all() and (corners < outer.shape + slack).all())
