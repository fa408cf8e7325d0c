"""The Markov random field: every node picks one of a set of whole-voxel shifts, and neighbours pay to differ."""

import itertools

import numpy as np

from regqa.core.box_filter import box_mean
from regqa.core.compiled import f32, kernel
from regqa.core.lanes import byte_distance

_MOST_SHIFTS, _UNROLLED = 512, 32
_COUPLING = 0.0015 * 2.0 ** np.arange(6)  # for each round, as a share of the mean cost


def choose_shifts(fixed: np.ndarray, moving: np.ndarray, overlap: np.ndarray, radius: int) -> np.ndarray:
    """A displacement in voxels for each block of 2×2×2 voxels, from descriptors on one grid.

    The field is minimised by coupling: each round, a node takes its cheapest shift plus a rising price for straying
    from the smoothed choices of the round before.
    """
    reach = np.where(np.array(fixed.shape[:3]) > 1, radius, 0)
    shifts = np.array(list(itertools.product(*(range(-r, r + 1) for r in reach))))
    padded = np.pad(moving, [(r, r) for r in reach] + [(0, 0)], mode="edge")
    steps = (shifts + reach) @ (np.array(padded.strides[:3]) // 16)
    nodes = tuple((size + 1) // 2 for size in fixed.shape[:3])
    # The last shift is repeated, so that the loop over them needs no slow remainder.
    filled = np.arange(-(-len(shifts) // _UNROLLED) * _UNROLLED).clip(max=len(shifts) - 1)
    costs = np.zeros((*nodes, len(filled)), np.uint16)
    _add_costs(fixed, padded, overlap, steps, costs, np.empty((4, 2), np.intp))
    scale = float(costs.reshape(-1, len(filled))[::7, : len(shifts)].mean()) + 1e-6
    field = np.zeros((*nodes, 4), np.float32)
    candidates = np.ascontiguousarray(shifts[filled].T, np.float32)
    for price in _COUPLING * scale / radius:
        _choose(costs.reshape(-1, len(filled)), candidates, f32(price), field.reshape(-1, 4))
        field = box_mean(field, 1)
    return field


@kernel
def _add_costs(
    fixed: np.ndarray, padded: np.ndarray, overlap: np.ndarray, steps: np.ndarray, costs: np.ndarray, rows: np.ndarray
) -> None:
    depth, height, width = overlap.shape
    for a in range(costs.shape[0]):
        for b in range(costs.shape[1]):
            for c in range(costs.shape[2]):
                # Half the voxels, as on a chessboard, are enough: descriptors are smooth.
                count = 0
                for voxel in range(4):
                    i, j, k = 2 * a + (voxel >> 1), 2 * b + (voxel & 1), 2 * c + ((voxel ^ voxel >> 1) & 1)
                    if i < depth and j < height and k < width and overlap[i, j, k]:
                        rows[count, 0] = (i * height + j) * width + k
                        rows[count, 1] = (i * padded.shape[1] + j) * padded.shape[2] + k
                        count += 1
                if not count:
                    continue
                # Fewer than four are repeated, and their sum is scaled down again.
                own = rows[0, 0], rows[1 % count, 0], rows[2 % count, 0], rows[3 % count, 0]
                p, q, r, s = rows[0, 1], rows[1 % count, 1], rows[2 % count, 1], rows[3 % count, 1]
                for shift in range(len(steps)):
                    step = steps[shift]
                    costs[a, b, c, shift] = (
                        byte_distance(fixed, own, padded, (p + step, q + step, r + step, s + step)) * count >> 2
                    )
                for shift in range(len(steps), costs.shape[3]):
                    costs[a, b, c, shift] = costs[a, b, c, len(steps) - 1]


@kernel
def _choose(costs: np.ndarray, shifts: np.ndarray, price: float, field: np.ndarray) -> None:
    for node in range(len(field)):
        x, y, z = field[node, 0], field[node, 1], field[node, 2]
        best = np.int32(2**31 - 1)
        for shift in range(costs.shape[1]):
            stray_x, stray_y, stray_z = shifts[0, shift] - x, shifts[1, shift] - y, shifts[2, shift] - z
            priced = np.float32(
                f32(costs[node, shift]) + price * (stray_x * stray_x + stray_y * stray_y + stray_z * stray_z)
            )
            # Floats that are not negative sort as their bits do, so the last bits can carry the shift to the minimum.
            best = min(best, np.int32(priced.view(np.int32) & -_MOST_SHIFTS | shift))
        for axis in range(3):
            field[node, axis] = shifts[axis, best % _MOST_SHIFTS]
