"""Continuous refinement: Gauss-Newton steps on the distance between descriptors, with a membrane between nodes."""

import numpy as np

from regqa.core.compiled import f32, inlined, kernel
from regqa.core.image import scale_and_shift
from regqa.core.lanes import Vector, lane, load4, load16, store, total
from regqa.core.sampling import Cell, apply_columns, as_columns, cell_at, mix, vector_at

_SOFTENING = f32(30**2)  # descriptor differences below about this count squared, and above it linearly
_DAMPING = f32(0.2)
_SWEEPS = 10
_OVERSHOOT = f32(1.5)  # Gauss-Newton falls short on descriptors that never match exactly
# From voxel indices to the indices of their blocks' nodes, and from indices to lanes.
_TO_NODES, _TO_LANES = as_columns(scale_and_shift(0.5, -0.25)), as_columns(np.eye(4))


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
    for _ in range(steps):
        system = np.zeros((*field.shape[:3], 12), np.float32)
        _linearise(fixed, moving, overlap, field, system)
        field = field + _OVERSHOOT * _relax(system, field + past, f32(stiffness)).clip(-1, 1)
    return field


@inlined
def _in_plane(moving: np.ndarray, row: int, cell: Cell) -> tuple[Vector, Vector, Vector]:
    a, c = load16(moving, row), load16(moving, row + cell.step_y)
    rise_near, rise_far = load16(moving, row + cell.step_z) - a, load16(moving, row + cell.step_y + cell.step_z) - c
    near, far = a + rise_near * cell.z, c + rise_far * cell.z
    return mix(near, far, cell.y), far - near, mix(rise_near, rise_far, cell.y)


@inlined
def _value_and_slopes(moving: np.ndarray, point: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    cell = cell_at(moving.shape, point)
    near, dy, dz = _in_plane(moving, cell.row, cell)
    if not cell.step_x:
        return near, near * 0, dy, dz
    far, far_dy, far_dz = _in_plane(moving, cell.row + cell.step_x, cell)
    return mix(near, far, cell.x), far - near, mix(dy, far_dy, cell.x), mix(dz, far_dz, cell.x)


@inlined
def _mean_slope(moving_slope: Vector, fixed: np.ndarray, row: int, place: int, size: int, step: int) -> Vector:
    """The mean of both images' slopes, which reaches further than either and favours no fraction of a voxel."""
    rise = load16(fixed, row + step * (place < size - 1)) - load16(fixed, row - step * (place > 0))
    return moving_slope * 0.5 + rise * 0.25


@kernel
def _linearise(
    fixed: np.ndarray, moving: np.ndarray, overlap: np.ndarray, field: np.ndarray, system: np.ndarray
) -> None:
    """For each node, average the gradient and the 3×3 Gauss-Newton Hessian of sqrt(|difference|² + softening).

    A row of `system` is three groups of four: the gradient, the Hessian's diagonal, and its entries xy, xz and yz.
    """
    depth, height, width = overlap.shape
    share = f32(1 / (4 * min(depth, 2)))
    for a, b, c in np.ndindex(system.shape[:3]):
        gx = gy = gz = xx = yy = zz = xy = xz = yz = load16(fixed, 0) * 0
        for voxel in range(4 * min(depth, 2)):
            i, j, k = 2 * a + (voxel >> 2), 2 * b + (voxel >> 1 & 1), 2 * c + (voxel & 1)
            if i >= depth or j >= height or k >= width or not overlap[i, j, k]:
                continue
            row = (i * height + j) * width + k
            point = apply_columns(_TO_LANES, i, j, k) + vector_at(field, apply_columns(_TO_NODES, i, j, k))
            value, dx, dy, dz = _value_and_slopes(moving, point)
            dx = _mean_slope(dx, fixed, row, i, depth, height * width)
            dy = _mean_slope(dy, fixed, row, j, height, width)
            dz = _mean_slope(dz, fixed, row, k, width, 1)
            difference = value - load16(fixed, row)
            weight = share / np.sqrt(total(difference * difference) + _SOFTENING)
            wx, wy, wz = dx * weight, dy * weight, dz * weight
            gx, gy, gz = gx + wx * difference, gy + wy * difference, gz + wz * difference
            xx, yy, zz = xx + wx * dx, yy + wy * dy, zz + wz * dz
            xy, xz, yz = xy + wx * dy, xz + wx * dz, yz + wy * dz
        system[a, b, c, 0], system[a, b, c, 1], system[a, b, c, 2] = total(gx), total(gy), total(gz)
        system[a, b, c, 4], system[a, b, c, 5], system[a, b, c, 6] = total(xx), total(yy), total(zz)
        system[a, b, c, 8], system[a, b, c, 9], system[a, b, c, 10] = total(xy), total(xz), total(yz)


@inlined
def _neighbour_sum(field: np.ndarray, row: int, a: int, b: int, c: int) -> Vector:
    """At an edge a node stands in for its missing neighbour, which leaves the edge free."""
    depth, height, width = field.shape[:3]
    plane = height * width
    across = load4(field, row - plane * (a > 0)) + load4(field, row + plane * (a < depth - 1))
    down = load4(field, row - width * (b > 0)) + load4(field, row + width * (b < height - 1))
    return across + down + (load4(field, row - (c > 0)) + load4(field, row + (c < width - 1)))


@kernel
def _relax(system: np.ndarray, bent: np.ndarray, stiffness: float) -> np.ndarray:
    """Solve (H + damping + stiffness · Laplacian) d = −g − stiffness · Laplacian(bent) by red-black Gauss-Seidel."""
    depth, height, width = bent.shape[:3]
    rows = system.reshape(-1, 12)
    inverses, loads, update = np.zeros((len(rows) * 3, 4), np.float32), np.empty_like(bent), np.zeros_like(bent)
    row = 0
    for a in range(depth):
        for b in range(height):
            for c in range(width):
                store(
                    loads,
                    row,
                    (_neighbour_sum(bent, row, a, b, c) - load4(bent, row) * 6) * stiffness - load4(system, 3 * row),
                )
                diagonal = _DAMPING + f32(6) * stiffness
                xx, yy, zz = rows[row, 4] + diagonal, rows[row, 5] + diagonal, rows[row, 6] + diagonal
                xy, xz, yz = rows[row, 8], rows[row, 9], rows[row, 10]
                ixx, ixy, ixz = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy
                scale = f32(1) / (xx * ixx + xy * ixy + xz * ixz)
                inverses[3 * row, 0] = ixx * scale
                inverses[3 * row + 1, 1] = (xx * zz - xz * xz) * scale
                inverses[3 * row + 2, 2] = (xx * yy - xy * xy) * scale
                inverses[3 * row, 1] = inverses[3 * row + 1, 0] = ixy * scale
                inverses[3 * row, 2] = inverses[3 * row + 2, 0] = ixz * scale
                inverses[3 * row + 1, 2] = inverses[3 * row + 2, 1] = (xy * xz - xx * yz) * scale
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
                        load4(inverses, 3 * row) * lane(pull, 0)
                        + load4(inverses, 3 * row + 1) * lane(pull, 1)
                        + load4(inverses, 3 * row + 2) * lane(pull, 2),
                    )
    return update
