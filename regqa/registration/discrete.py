"""The Markov random field: every node picks one of a set of whole-voxel shifts, and neighbours pay to differ."""

import itertools

import numpy as np

from regqa.core.compiled import f32, kernel
from regqa.core.lanes import byte_distance
from regqa.core.resample import box_mean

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
    costs = np.zeros((*nodes, len(shifts)), np.float32)
    _add_costs(fixed, padded, overlap, steps, costs)
    scale = float(costs.reshape(-1)[::7].mean()) + 1e-6
    field = np.zeros((*nodes, 4), np.float32)
    candidates = np.ascontiguousarray(shifts.T, np.float32)
    for price in _COUPLING * scale / radius:
        _choose(costs, candidates, f32(price), field)
        field = box_mean(field, 1)
    return field


@kernel
def _add_costs(
    fixed: np.ndarray, padded: np.ndarray, overlap: np.ndarray, steps: np.ndarray, costs: np.ndarray
) -> None:
    row = 0
    for i in range(fixed.shape[0]):
        for j in range(fixed.shape[1]):
            for k in range(fixed.shape[2]):
                # Half the voxels, as on a chessboard, are enough: descriptors are smooth.
                if overlap[i, j, k] and (i + j + k) % 2 == 0:
                    start = (i * padded.shape[1] + j) * padded.shape[2] + k
                    for shift in range(len(steps)):
                        costs[i >> 1, j >> 1, k >> 1, shift] += f32(
                            byte_distance(fixed, row, padded, start + steps[shift])
                        )
                row += 1


@kernel
def _choose(costs: np.ndarray, shifts: np.ndarray, price: float, field: np.ndarray) -> None:
    costs_by_node, by_node = costs.reshape(-1, costs.shape[3]), field.reshape(-1, 4)
    priced = np.empty(costs.shape[3], np.float32)
    order = priced.view(np.int32)  # floats that are not negative sort as their bits do, and integer minima vectorise
    for node in range(len(by_node)):
        x, y, z = by_node[node, 0], by_node[node, 1], by_node[node, 2]
        for shift in range(len(priced)):
            stray_x, stray_y, stray_z = shifts[0, shift] - x, shifts[1, shift] - y, shifts[2, shift] - z
            priced[shift] = costs_by_node[node, shift] + price * (
                stray_x * stray_x + stray_y * stray_y + stray_z * stray_z
            )
        best = np.int64(1) << 62
        for shift in range(len(priced)):
            best = min(best, np.int64(order[shift]) << 16 | shift)
        for axis in range(3):
            by_node[node, axis] = shifts[axis, best & 0xFFFF]
