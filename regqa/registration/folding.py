"""Where a control grid folds space over itself, and how to smooth that away."""

import numpy as np

from regqa.core.compiled import f32, inlined, kernel
from regqa.core.image import Grid
from regqa.core.lanes import Vector, lane, load4
from regqa.core.resample import slabs
from regqa.core.sampling import AXES, slopes_at, triple_product
from regqa.core.transform import Transform, trace

_SAFE_DETERMINANT = 0.02
_MAX_SMOOTHINGS = 200


def unfold(field: np.ndarray) -> np.ndarray:
    """Smooth the field, in control steps, just around the nodes that nearly fold, until none does."""
    field = field.copy()
    suspect = np.ones(field.shape[:3], bool)
    for _ in range(_MAX_SMOOTHINGS):
        folded = _find_folds(field, suspect)
        if not len(folded):
            break
        suspect = _smooth_around(field, folded)
    return field


def unfolded_share(transform: Transform, fixed: Grid) -> float:
    """The share of the fixed grid's voxels at which the Jacobian determinant is positive."""
    handedness = float(np.sign(np.linalg.det(transform.linear)))
    if handedness > 0 and not len(_find_folds(transform.field, np.ones(transform.control.shape, bool))):
        stride = max(1, round((fixed.size / 20_000) ** (1 / fixed.ndim)))
        fixed = fixed.cropped((slice(None, None, stride),) * 3)
    positive = sum(
        _count_positive(transform.field, trace(fixed.cropped(slab), [], transform.control), handedness)
        for slab in slabs(fixed)
    )
    return positive / fixed.size


@inlined
def _determinant(dx: Vector, dy: Vector, dz: Vector) -> float:
    """Of the identity plus the field's derivatives along the three axes."""
    return triple_product(dx + load4(AXES, 0), dy + load4(AXES, 1), dz + load4(AXES, 2))


@inlined
def _both_slopes(field: np.ndarray, here: Vector, row: int, place: int, size: int, step: int) -> tuple[Vector, Vector]:
    return here - load4(field, row - step * (place > 0)), load4(field, row + step * (place < size - 1)) - here


@kernel
def _find_folds(field: np.ndarray, suspect: np.ndarray) -> np.ndarray:
    """The suspect nodes at which some adjoining cell's corner has too small a determinant."""
    depth, height, width = suspect.shape
    folded, count = np.empty((suspect.size, 3), np.int32), 0
    for a in range(depth):
        for b in range(height):
            for c in range(width):
                if not suspect[a, b, c]:
                    continue
                row, plane = (a * height + b) * width + c, height * width
                here, least = load4(field, row), f32(1)
                for dx in _both_slopes(field, here, row, a, depth, plane):
                    for dy in _both_slopes(field, here, row, b, height, width):
                        for dz in _both_slopes(field, here, row, c, width, 1):
                            least = min(least, _determinant(dx, dy, dz))
                if least < _SAFE_DETERMINANT:
                    folded[count, 0], folded[count, 1], folded[count, 2] = a, b, c
                    count += 1
    return folded[:count]


@inlined
def _around(place: int, size: int) -> range:
    return range(max(place - 1, 0), min(place + 2, size))


@kernel
def _smooth_around(field: np.ndarray, folded: np.ndarray) -> np.ndarray:
    """Move each folded node and its neighbours half way to their own neighbours' mean. Return the nodes affected."""
    depth, height, width = field.shape[:3]
    smoothed, affected = np.zeros((depth, height, width), np.bool_), np.zeros((depth, height, width), np.bool_)
    for node in folded:
        for a in _around(node[0], depth):
            for b in _around(node[1], height):
                for c in _around(node[2], width):
                    if smoothed[a, b, c]:
                        continue
                    smoothed[a, b, c] = True
                    summed, count = load4(field, 0) * 0, 0
                    for i in _around(a, depth):
                        for j in _around(b, height):
                            for k in _around(c, width):
                                summed += load4(field, (i * height + j) * width + k)
                                affected[i, j, k] = True
                                count += 1
                    for axis in range(3):
                        field[a, b, c, axis] = (field[a, b, c, axis] + lane(summed, axis) / count) / 2
    return affected


@kernel
def _count_positive(field: np.ndarray, nodes: np.ndarray, handedness: float) -> int:
    positive = 0
    for index in range(nodes.size // 4):
        dx, dy, dz = slopes_at(field, load4(nodes, index))
        positive += _determinant(dx, dy, dz) * handedness > 0
    return positive
