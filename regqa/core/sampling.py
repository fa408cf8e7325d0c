"""Interpolation at one point, for kernels to inline. Points are voxel indices, and edges repeat outwards."""

from typing import NamedTuple

import numpy as np

from regqa.core.compiled import f32, inlined
from regqa.core.lanes import Vector, higher, lane, load4, lower, point_at, total, truncated


class Cell(NamedTuple):
    """The eight voxels around a point: the flat index of the first, the step to the next on each axis, and the
    point's place between them."""

    row: int
    step_x: int
    step_y: int
    step_z: int
    x: float
    y: float
    z: float


@inlined
def _last_voxel(shape: tuple[int, ...]) -> Vector:
    return point_at(shape[0] - 1, shape[1] - 1, shape[2] - 1)


@inlined
def cell_at(shape: tuple[int, ...], point: Vector) -> Cell:
    last = _last_voxel(shape)
    clamped = lower(higher(point, 0), last)
    below = lower(truncated(clamped), higher(last - 1, 0))
    part = clamped - below
    row = (int(lane(below, 0)) * shape[1] + int(lane(below, 1))) * shape[2] + int(lane(below, 2))
    step_x, step_y, step_z = (shape[0] > 1) * shape[1] * shape[2], (shape[1] > 1) * shape[2], int(shape[2] > 1)
    return Cell(row, step_x, step_y, step_z, lane(part, 0), lane(part, 1), lane(part, 2))


@inlined
def is_inside(shape: tuple[int, ...], point: Vector) -> bool:
    """An image reaches half a voxel past its outer voxel centres, as in ITK."""
    beyond = higher(point - (_last_voxel(shape) + 0.5), -0.5 - point)
    return total(higher(beyond, 0)) <= 0


@inlined
def mix(first: Vector, second: Vector, share: float) -> Vector:
    return first + (second - first) * share


@inlined
def apply_columns(columns: np.ndarray, point: Vector) -> Vector:
    """An affine map stored as four rows of lanes: see `as_columns`."""
    x, y, z = lane(point, 0), lane(point, 1), lane(point, 2)
    return load4(columns, 0) * x + load4(columns, 1) * y + (load4(columns, 2) * z + load4(columns, 3))


@inlined
def _number_in_plane(flat: np.ndarray, row: int, cell: Cell) -> float:
    near = mix(flat[np.uintp(row)], flat[np.uintp(row + cell.step_z)], cell.z)
    far = mix(flat[np.uintp(row + cell.step_y)], flat[np.uintp(row + cell.step_y + cell.step_z)], cell.z)
    return mix(near, far, cell.y)


@inlined
def number_in(flat: np.ndarray, cell: Cell) -> float:
    near = _number_in_plane(flat, cell.row, cell)
    return mix(near, _number_in_plane(flat, cell.row + cell.step_x, cell), cell.x) if cell.step_x else near


@inlined
def _vector_in_plane(field: np.ndarray, row: int, cell: Cell) -> Vector:
    near = mix(load4(field, row), load4(field, row + cell.step_z), cell.z)
    far = mix(load4(field, row + cell.step_y), load4(field, row + cell.step_y + cell.step_z), cell.z)
    return mix(near, far, cell.y)


@inlined
def vector_at(field: np.ndarray, point: Vector) -> Vector:
    cell = cell_at(field.shape, point)
    near = _vector_in_plane(field, cell.row, cell)
    return mix(near, _vector_in_plane(field, cell.row + cell.step_x, cell), cell.x) if cell.step_x else near


@inlined
def _square(field: np.ndarray, row: int, cell: Cell) -> tuple[Vector, Vector, Vector, Vector]:
    far = row + cell.step_y
    return load4(field, row), load4(field, row + cell.step_z), load4(field, far), load4(field, far + cell.step_z)


@inlined
def slopes_at(field: np.ndarray, point: Vector) -> tuple[Vector, Vector, Vector]:
    """The derivatives of `vector_at` along the three axes."""
    cell = cell_at(field.shape, point)
    a, b, c, d = _square(field, cell.row, cell)
    e, f, g, h = _square(field, cell.row + cell.step_x, cell)
    x, y, z = cell.x, cell.y, cell.z
    # Beyond the outer nodes the field is constant along that axis.
    dx = mix(mix(e - a, f - b, z), mix(g - c, h - d, z), y) * (0 <= lane(point, 0) < field.shape[0] - 1)
    dy = mix(mix(c - a, d - b, z), mix(g - e, h - f, z), x) * (0 <= lane(point, 1) < field.shape[1] - 1)
    dz = mix(mix(b - a, d - c, y), mix(f - e, h - g, y), x) * (0 <= lane(point, 2) < field.shape[2] - 1)
    return dx, dy, dz


@inlined
def triple_product(first: Vector, second: Vector, third: Vector) -> float:
    """The determinant of the matrix with these rows."""
    a, b, c = lane(first, 0), lane(first, 1), lane(first, 2)
    d, e, f = lane(second, 0), lane(second, 1), lane(second, 2)
    g, h, i = lane(third, 0), lane(third, 1), lane(third, 2)
    return a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)


@inlined
def hop(field: np.ndarray, columns: np.ndarray, node: Vector) -> Vector:
    """Displace a point, given as an index of the control grid, and map it affinely to the next index space."""
    moved = node + vector_at(field, node)
    return apply_columns(columns, moved)


@inlined
def corner(cell: Cell, number: int) -> tuple[int, float]:
    """The flat index and the interpolation weight of corner 0 to 7."""
    one = f32(1)
    row = cell.row + (number >> 2) * cell.step_x + (number >> 1 & 1) * cell.step_y + (number & 1) * cell.step_z
    x = cell.x if number & 4 else one - cell.x
    y = cell.y if number & 2 else one - cell.y
    z = cell.z if number & 1 else one - cell.z
    return row, f32(x * y * z)


@inlined
def label_in(flat: np.ndarray, cell: Cell) -> int:
    """The label with the largest share when each, background too, is interpolated linearly."""
    best = flat[np.uintp(cell.row)]
    uniform = True
    for number in range(1, 8):
        uniform &= flat[np.uintp(corner(cell, number)[0])] == best
    if uniform:
        return best
    largest = f32(0)
    unclaimed = f32(1)
    tried = 0
    for number in range(8):
        if tried >> number & 1:
            continue
        label = flat[np.uintp(corner(cell, number)[0])]
        share = f32(0)
        for other in range(8):
            row, weight = corner(cell, other)
            same = flat[np.uintp(row)] == label
            share += weight * f32(same)
            tried |= same << other
        if share > largest:
            best, largest = label, share
        unclaimed -= share
        if largest >= unclaimed:
            break
    return best


def as_columns(matrix: np.ndarray) -> np.ndarray:
    """A 4×4 affine matrix in the form that `apply_columns` reads."""
    columns = np.zeros((4, 4), np.float32)
    columns[:, :3] = matrix[:3].T
    return columns
