"""Continuous refinement: Gauss-Newton steps on the distance between descriptors, with a membrane between nodes."""

import numpy as np

from regqa.core.compiled import f32, inlined, kernel
from regqa.core.image import Grid
from regqa.core.lanes import Vector, high_product, lane, load4, load_whole, point_at, products, store, total
from regqa.core.sampling import Cell, cell_at
from regqa.core.transform import Transform

_SOFTENING = f32(30**2)  # descriptor differences below about this count squared, and above it linearly
_DAMPING = f32(0.2)
_SWEEPS = 10
_OVERSHOOT = f32(1.5)  # Gauss-Newton falls short on descriptors that never match exactly
_STEPS_PER_BYTE = 32  # descriptors are interpolated as whole numbers, and this many keep every sum within 16 bits


def refine(
    fixed: np.ndarray,
    moving: np.ndarray,
    overlap: np.ndarray,
    field: np.ndarray,
    past: np.ndarray,
    steps: int,
    stiffness: float,
) -> np.ndarray:
    """Improve `field`, a displacement in voxels for each block of 2×2×2 voxels.

    `past` is what earlier passes have already bent, so that the membrane pulls on the whole deformation.
    """
    voxels = Grid(overlap.shape, np.eye(4))
    system = np.empty((*field.shape[:3], 12), np.float32)
    most = 4 * field.shape[2]
    buffers = np.empty((most, 4), np.intp), np.empty((most, 4, 16), np.int16), np.empty(most, np.float32)
    for step in range(steps):
        positions = Transform(np.eye(4), voxels.halved(), field * np.float32(0.5)).trace(voxels, voxels)
        _linearise(fixed, moving, overlap, step % 2, positions, *buffers, system)
        update = np.zeros_like(field)
        _relax(system, field + past, f32(stiffness), np.empty_like(field), update)
        field = field + _OVERSHOOT * update.clip(-1, 1)
    return field


@inlined
def _load(descriptors: np.ndarray, row: int) -> Vector:
    return load_whole(descriptors, row) * _STEPS_PER_BYTE


@inlined
def _part(rise: Vector, share: float) -> Vector:
    return high_product(rise + rise, np.int32(share * f32(32767)))


@inlined
def _in_plane(moving: np.ndarray, row: int, cell: Cell) -> tuple[Vector, Vector, Vector]:
    a, c = _load(moving, row), _load(moving, row + cell.step_y)
    rise_near, rise_far = _load(moving, row + cell.step_z) - a, _load(moving, row + cell.step_y + cell.step_z) - c
    near = a + _part(rise_near, cell.z)
    rise = c + _part(rise_far, cell.z) - near
    return near + _part(rise, cell.y), rise, rise_near + _part(rise_far - rise_near, cell.y)


@inlined
def _value_and_slopes(moving: np.ndarray, point: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    cell = cell_at(moving.shape, point)
    near, dy, dz = _in_plane(moving, cell.row, cell)
    if not cell.step_x:
        return near, near - near, dy, dz
    far, far_dy, far_dz = _in_plane(moving, cell.row + cell.step_x, cell)
    return (
        near + _part(far - near, cell.x),
        far - near,
        dy + _part(far_dy - dy, cell.x),
        dz + _part(far_dz - dz, cell.x),
    )


@inlined
def _summed_slope(moving_slope: Vector, fixed: np.ndarray, row: int, place: int, size: int, step: int) -> Vector:
    """Four times the mean of both images' slopes, which reaches further than either and favours no part of a voxel."""
    rise = load_whole(fixed, row + step * (place < size - 1)) - load_whole(fixed, row - step * (place > 0))
    return moving_slope + moving_slope + rise * _STEPS_PER_BYTE


@inlined
def _list_voxels(overlap: np.ndarray, colour: int, a: int, b: int, listed: np.ndarray) -> int:
    """The row and the three indices of each voxel that counts for a line of nodes.

    A slice gives all its voxels. A volume gives those of one `colour`, as on a chessboard, which loses no accuracy.
    """
    (depth, height, width), count = overlap.shape, 0
    for c in range((width + 1) // 2):
        for voxel in range(4):
            i = 2 * a + ((voxel ^ voxel >> 1 ^ colour) & 1) * (depth > 1)
            j, k = 2 * b + (voxel >> 1), 2 * c + (voxel & 1)
            if i < depth and j < height and k < width and overlap[i, j, k]:
                listed[count, 0], listed[count, 1], listed[count, 2] = (i * height + j) * width + k, i, j
                listed[count, 3] = k
                count += 1
    return count


@kernel
def _linearise(
    fixed: np.ndarray,
    moving: np.ndarray,
    overlap: np.ndarray,
    colour: int,
    positions: np.ndarray,
    listed: np.ndarray,
    terms: np.ndarray,
    weights: np.ndarray,
    system: np.ndarray,
) -> None:
    """For each node, average the gradient and the 3×3 Gauss-Newton Hessian of sqrt(|difference|² + softening).

    A row of `system` is three groups of four: the gradient, the Hessian's diagonal, and its entries xy, xz and yz.
    A line of nodes is taken in several short loops, in which the CPU can work on many voxels at once.
    """
    depth, height, width = overlap.shape
    share, area = f32(1 / (4 * _STEPS_PER_BYTE)), height * width
    softening = _SOFTENING * f32(_STEPS_PER_BYTE * _STEPS_PER_BYTE)
    for a in range(system.shape[0]):
        for b in range(system.shape[1]):
            count = _list_voxels(overlap, colour, a, b, listed)
            for at in range(count):
                value, dx, dy, dz = _value_and_slopes(moving, load4(positions, listed[at, 0]))
                store(terms, 4 * at, value)
                store(terms, 4 * at + 1, dx)
                store(terms, 4 * at + 2, dy)
                store(terms, 4 * at + 3, dz)
            for at in range(count):
                row, i, j, k = listed[at, 0], listed[at, 1], listed[at, 2], listed[at, 3]
                miss = load_whole(terms, 4 * at) - _load(fixed, row)
                store(terms, 4 * at, miss)
                store(terms, 4 * at + 1, _summed_slope(load_whole(terms, 4 * at + 1), fixed, row, i, depth, area))
                store(terms, 4 * at + 2, _summed_slope(load_whole(terms, 4 * at + 2), fixed, row, j, height, width))
                store(terms, 4 * at + 3, _summed_slope(load_whole(terms, 4 * at + 3), fixed, row, k, width, 1))
                weights[at] = total(products(miss, miss))
            for at in range(count):
                weights[at] = share / np.sqrt(weights[at] + softening)
            at = 0
            for c in range(system.shape[2]):
                gx = gy = gz = xx = yy = zz = xy = xz = yz = products(_load(fixed, 0), _load(fixed, 0)) * 0
                while at < count and listed[at, 3] >> 1 == c:
                    miss, dx = load_whole(terms, 4 * at), load_whole(terms, 4 * at + 1)
                    dy, dz, weight = load_whole(terms, 4 * at + 2), load_whole(terms, 4 * at + 3), weights[at]
                    gx += products(dx, miss) * weight
                    gy += products(dy, miss) * weight
                    gz += products(dz, miss) * weight
                    xx += products(dx, dx) * weight
                    yy += products(dy, dy) * weight
                    zz += products(dz, dz) * weight
                    xy += products(dx, dy) * weight
                    xz += products(dx, dz) * weight
                    yz += products(dy, dz) * weight
                    at += 1
                node = 3 * ((a * system.shape[1] + b) * system.shape[2] + c)
                store(system, node, point_at(total(gx), total(gy), total(gz)) * (1 / 4))
                store(system, node + 1, point_at(total(xx), total(yy), total(zz)) * (1 / 16))
                store(system, node + 2, point_at(total(xy), total(xz), total(yz)) * (1 / 16))


@inlined
def _neighbour_sum(field: np.ndarray, row: int, a: int, b: int, c: int) -> Vector:
    """At an edge a node stands in for its missing neighbour, which leaves the edge free."""
    depth, height, width = field.shape[:3]
    plane = height * width
    across = load4(field, row - plane * (a > 0)) + load4(field, row + plane * (a < depth - 1))
    down = load4(field, row - width * (b > 0)) + load4(field, row + width * (b < height - 1))
    return across + down + (load4(field, row - (c > 0)) + load4(field, row + (c < width - 1)))


@kernel
def _relax(system: np.ndarray, bent: np.ndarray, stiffness: float, loads: np.ndarray, update: np.ndarray) -> None:
    """Solve (H + damping + stiffness · Laplacian) d = −g − stiffness · Laplacian(bent) by red-black Gauss-Seidel.

    Each node's part of `system` gives way to its inverse matrix, and `loads` takes the right side.
    """
    depth, height, width, _ = bent.shape
    row = 0
    for a in range(depth):
        for b in range(height):
            for c in range(width):
                load = (_neighbour_sum(bent, row, a, b, c) - load4(bent, row) * 6) * stiffness - load4(system, 3 * row)
                diagonal, mixed = (
                    load4(system, 3 * row + 1) + (_DAMPING + f32(6) * stiffness),
                    load4(system, 3 * row + 2),
                )
                xx, yy, zz = lane(diagonal, 0), lane(diagonal, 1), lane(diagonal, 2)
                xy, xz, yz = lane(mixed, 0), lane(mixed, 1), lane(mixed, 2)
                ixx, ixy, ixz, iyz = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - xx * yz
                scale = f32(1) / (xx * ixx + xy * ixy + xz * ixz)
                store(system, 3 * row, point_at(ixx, ixy, ixz) * scale)
                store(system, 3 * row + 1, point_at(ixy, xx * zz - xz * xz, iyz) * scale)
                store(system, 3 * row + 2, point_at(ixz, iyz, xx * yy - xy * xy) * scale)
                store(loads, row, load)
                row += 1
    for colour in range(2 * _SWEEPS):
        for a in range(depth):
            for b in range(height):
                for c in range((a + b + colour) & 1, width, 2):
                    row = (a * height + b) * width + c
                    pull = load4(loads, row) + _neighbour_sum(update, row, a, b, c) * stiffness
                    store(
                        update,
                        row,
                        load4(system, 3 * row) * lane(pull, 0)
                        + load4(system, 3 * row + 1) * lane(pull, 1)
                        + load4(system, 3 * row + 2) * lane(pull, 2),
                    )
