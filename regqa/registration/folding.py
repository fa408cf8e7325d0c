"""Where a control grid folds space over itself, and how to smooth that away."""

import numpy as np

from regqa.core.compiled import f32, inlined, kernel
from regqa.core.image import Grid
from regqa.core.lanes import Vector, load4, point_at, store
from regqa.core.resample import slabs
from regqa.core.sampling import slopes_at, triple_product
from regqa.core.threads import spread
from regqa.core.transform import Transform, trace

_SAFE_DETERMINANT = 0.02
_MAX_SMOOTHINGS = 200


def unfold(field: np.ndarray) -> np.ndarray:
    """Smooth the field, in control steps, just around the nodes that nearly fold, until none does."""
    field = field.copy()
    suspect = np.ones(field.shape[:3], bool)
    for _ in range(_MAX_SMOOTHINGS):
        if not len(folded := _folded_nodes(field, suspect, _SAFE_DETERMINANT)):
            break
        smoothed, suspect = np.zeros((2, *suspect.shape), bool)
        _smooth_around(field, folded, smoothed, suspect)
    return field


def unfolded_share(transform: Transform, fixed: Grid) -> float:
    """The share of the fixed grid's voxels at which the Jacobian determinant is positive."""
    handedness = float(np.sign(np.linalg.det(transform.linear)))
    if handedness > 0 and not len(_folded_nodes(transform.field, np.ones(transform.control.shape, bool), 0)):
        stride = max(1, round((fixed.size / 20_000) ** (1 / fixed.ndim)))
        fixed = fixed.cropped((slice(None, None, stride),) * 3)

    def count(slab: tuple[slice, ...]) -> int:
        return _count_positive(transform.field, trace(fixed.cropped(slab), [], transform.control), handedness)

    return sum(spread(count, list(slabs(fixed)))) / fixed.size


def _folded_nodes(field: np.ndarray, suspect: np.ndarray, limit: float) -> np.ndarray:
    """The suspect nodes at which some adjoining cell's corner has a determinant below the limit."""
    folded = np.empty((suspect.size, 3), np.intp)
    return folded[: _find_folds(field, suspect, f32(limit), folded)]


@inlined
def _determinant(dx: Vector, dy: Vector, dz: Vector) -> float:
    """Of the identity plus the field's derivatives along the three axes."""
    return triple_product(dx + point_at(1, 0, 0), dy + point_at(0, 1, 0), dz + point_at(0, 0, 1))


@inlined
def _both_slopes(field: np.ndarray, here: Vector, row: int, place: int, size: int, step: int) -> tuple[Vector, Vector]:
    return here - load4(field, row - step * (place > 0)), load4(field, row + step * (place < size - 1)) - here


@kernel
def _find_folds(field: np.ndarray, suspect: np.ndarray, limit: float, folded: np.ndarray) -> int:
    (depth, height, width), count = suspect.shape, 0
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
                if least < limit:
                    folded[count, 0], folded[count, 1], folded[count, 2] = a, b, c
                    count += 1
    return count


@inlined
def _around(place: int, size: int) -> range:
    return range(max(place - 1, 0), min(place + 2, size))


@kernel
def _smooth_around(field: np.ndarray, folded: np.ndarray, smoothed: np.ndarray, affected: np.ndarray) -> None:
    """Move each folded node and its neighbours half way to their own neighbours' mean, and mark the nodes affected."""
    depth, height, width = smoothed.shape
    for node in range(len(folded)):
        for a in _around(folded[node, 0], depth):
            for b in _around(folded[node, 1], height):
                for c in _around(folded[node, 2], width):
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
                    row = (a * height + b) * width + c
                    store(field, row, (load4(field, row) + summed / count) / 2)


@kernel
def _count_positive(field: np.ndarray, nodes: np.ndarray, handedness: float) -> int:
    positive = 0
    for index in range(nodes.size // 4):
        dx, dy, dz = slopes_at(field, load4(nodes, index))
        positive += _determinant(dx, dy, dz) * handedness > 0
    return positive
