"""The points that a displacement field takes to given ones, by Newton's method."""

import numpy as np

from regqa.core.compiled import f32, inlined, kernel
from regqa.core.lanes import Vector, load4, point_at, store, total
from regqa.core.sampling import slopes_at, triple_product, vector_at

_TOLERANCE = f32(1e-4)  # in steps of the control grid; near what float32 resolves on a large one
_ACCEPTED = 2e-3  # a point that misses by more is tried again from other starts
_MOST_STEPS, _MOST_HALVINGS = 40, 12
_FLAT = f32(1e-4)  # a determinant under which Newton's step means nothing
_OTHER_STARTS = 16


def undo_field(field: np.ndarray, landed: np.ndarray) -> np.ndarray:
    """For each row of `landed`, the index y of the control grid with y + field(y) equal to it, in four lanes.

    Where the field folds there are several such points, and this is one of them.
    """
    points, misses = landed.copy(), np.empty(len(landed), np.float32)
    _descend(field, landed, points, misses)
    if not len(stuck := np.flatnonzero(misses > _ACCEPTED)):
        return points
    from scipy.spatial import KDTree  # slow to import, and seldom needed

    # Where tissue is squeezed hard, a descent can stall on a cell's edge. The nodes that land nearest start better.
    nodes = np.zeros((field.size // 4, 4), np.float32)
    nodes[:, :3] = np.indices(field.shape[:3]).reshape(3, -1).T
    tree = KDTree(nodes + field.reshape(-1, 4), balanced_tree=False, compact_nodes=False)
    nearest = tree.query(landed[stuck], range(1, min(_OTHER_STARTS, len(nodes)) + 1))[1]
    for starts in nearest.T:
        left = misses[stuck] > _ACCEPTED
        rows, tried = stuck[left], nodes[starts[left]]
        tried_misses = np.empty(len(rows), np.float32)
        _descend(field, landed[rows], tried, tried_misses)
        better = tried_misses < misses[rows]
        points[rows[better]], misses[rows[better]] = tried[better], tried_misses[better]
    return points


@inlined
def _newton_step(field: np.ndarray, point: Vector, left: Vector) -> Vector:
    """By Cramer's rule."""
    dx, dy, dz = slopes_at(field, point)
    x, y, z = dx + point_at(1, 0, 0), dy + point_at(0, 1, 0), dz + point_at(0, 0, 1)
    determinant = triple_product(x, y, z)
    if abs(determinant) < _FLAT:
        return left
    along_x, along_y, along_z = triple_product(left, y, z), triple_product(x, left, z), triple_product(x, y, left)
    return point_at(along_x, along_y, along_z) / determinant


@kernel
def _descend(field: np.ndarray, landed: np.ndarray, points: np.ndarray, misses: np.ndarray) -> None:
    """Improve `points` in place. A step is halved until it comes nearer."""
    for row in range(len(landed)):
        goal, point = load4(landed, row), load4(points, row)
        left = goal - point - vector_at(field, point)
        for _ in range(_MOST_STEPS):
            if total(left * left) < _TOLERANCE * _TOLERANCE:
                break
            step = _newton_step(field, point, left)
            for _ in range(_MOST_HALVINGS):
                tried = goal - (point + step) - vector_at(field, point + step)
                if total(tried * tried) < total(left * left):
                    break
                step = step * 0.5
            else:
                break
            point, left = point + step, tried
        store(points, row, point)
        misses[row] = np.sqrt(total(left * left))
