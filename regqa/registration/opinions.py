"""Second opinions on one pair, from registering it again."""

import itertools
from collections.abc import Iterable

import numpy as np

from regqa.core.image import scale_and_shift
from regqa.core.transform import PointMap, Transform
from regqa.core.turns import as_matrix
from regqa.registration.deformable import fit_finely
from regqa.registration.prepared import PreparedScan, common_organs, starting_point
from regqa.registration.starts import Start

MIRROR_TRIALS = 2  # one alone could be the other scan's fault


def second_opinions(fixed: PreparedScan, moving: PreparedScan, transform: Transform, start: Start) -> list[PointMap]:
    """regqa's own result from its `start`, unless `transform` is that, and the reverse registration backwards."""
    opinions: list[PointMap] = [_reverse(fixed, moving, start).rough.inverse]
    if transform.is_linear:
        return [*opinions, start.rough]
    if np.allclose(transform.linear, start.linear):
        return opinions
    return [*opinions, fit_finely(fixed.pyramid, moving.pyramid, start.rough)]


def mirror_lead(start: Start, suspects: Iterable[PreparedScan]) -> float:
    """The factor by which the scans match better with left and right exchanged in one of them. A slice has neither.

    The body wall is the same either way and drowns out the organs, so in CT the forest has a say too.
    """
    grid = start.fixed.finest.grid
    if grid.ndim == 2:
        return 1.0
    # To fit a mirror image, the start may have turned it half way round. Of the three mirrors, one undoes that.
    mirrors = [np.diag(signs) for signs in 1 - 2 * np.eye(3)]
    mirror = max(mirrors, key=lambda each: np.trace(start.linear[:3, :3] @ each @ mirrors[0]))
    level = start.fixed.levels[-1].grid
    content = level.points()[start.fixed.content(len(start.fixed.levels) - 1)]
    centre = content.mean(axis=0) if len(content) else grid.centre
    linear = start.linear @ scale_and_shift(shift=centre) @ as_matrix(mirror) @ scale_and_shift(shift=-centre)
    by_forest = max(scan.boxes.mirror_lead if scan.boxes else 1.0 for scan in suspects)
    return by_forest * Start(start.fixed, start.moving, linear).agreement / max(start.agreement, 0.01)


def mirror_lead_of(scan: PreparedScan, registered: Iterable[tuple[PreparedScan, np.ndarray]]) -> float:
    """The least lead against the first few scans that are registered onto it, each with its linear transform."""
    return min(
        mirror_lead(Start(scan.pyramid, other.pyramid, linear), [scan]) if np.linalg.det(linear) > 0 else 1.0
        for other, linear in itertools.islice(registered, MIRROR_TRIALS)
    )


def _reverse(fixed: PreparedScan, moving: PreparedScan, start: Start) -> Start:
    """A start that is beyond doubt needs no second search."""
    is_sure = not common_organs(fixed, moving) and start.is_clear
    return starting_point(moving, fixed, np.linalg.inv(start.linear) if is_sure else None)
