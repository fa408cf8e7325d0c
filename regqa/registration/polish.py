"""Small steps at every voxel that raise the local correlation of the two greys.

Descriptors on nodes two voxels apart cannot follow folds as narrow as the cortex's. Nothing pulls these steps back, so
they come last, and are few.
"""

from functools import partial

import numpy as np

from regqa.core.box_filter import box_mean
from regqa.core.compiled import f32, inlined, kernel
from regqa.core.lanes import Vector, higher, lane, load4, lower, point_at, store, total
from regqa.core.sampling import apply_columns, as_columns, cell_at, number_in, vector_at
from regqa.core.transform import Transform, composed
from regqa.registration.folding import unfold
from regqa.registration.overlay import Overlay
from regqa.registration.pyramid import Pyramid
from regqa.registration.tiles import Region, solve_in_tiles

_WINDOW = {2: 6, 3: 3}  # its radius in blocks of two voxels, by dimension
_SMOOTHING = {2: 3, 3: 1}  # the radius of a box that is applied twice
_FLAT = np.float32(0.015**2)  # variance in grey below which a window has nothing to correlate
_SOFTENING = f32(0.5)  # squared standard scores: smaller differences count squared, and larger ones linearly
_OVERSHOOT, _DAMPING = f32(2), f32(0.05)
_EVEN, _AT_REST = f32(0.005**2), f32(0.03**2)  # a slope in grey, and a step in voxels, too small to bother with


def polish(fixed: Pyramid, level: int, moving: Pyramid, transform: Transform, steps: int) -> Transform:
    """While it works, the field's fourth lane holds the moving grey, so that a voxel that rests costs little."""
    overlay, grid = Overlay.of(fixed, level, moving, transform), fixed.levels[level].grid
    source = moving.nearest(grid.mean_spacing)
    columns = as_columns(source.grid.inverse @ transform.linear @ grid.affine)

    def start(region: Region) -> np.ndarray:
        field = composed(transform, grid.cropped(region))
        field[..., 3] = overlay.warped[region]
        return field

    def step(field: np.ndarray, region: Region) -> np.ndarray:
        pulls = _pulls(overlay.grey[region], field[region][..., 3], overlay.overlap[region], grid.ndim)
        _advance(field, tuple(part.start for part in region), source.voxels, columns, pulls)
        return pulls

    field = solve_in_tiles(grid.shape, 1, start)
    for _ in range(steps):
        field = solve_in_tiles(grid.shape, 1, partial(step, field))
    field[..., 3] = 0
    return Transform(transform.linear, grid, unfold(field))


def _pulls(fixed: np.ndarray, moving: np.ndarray, overlap: np.ndarray, ndim: int) -> np.ndarray:
    scans = [np.ascontiguousarray(voxels) for voxels in (fixed, moving, overlap)]
    sums = np.zeros((*((size + 1) // 2 for size in fixed.shape), 6), np.float32)
    _sum_blocks(*scans, sums)
    _pull(*scans, _scorings(box_mean(sums, _WINDOW[ndim])), pulls := np.zeros((*fixed.shape, 4), np.float32))
    return box_mean(box_mean(pulls, _SMOOTHING[ndim]), _SMOOTHING[ndim])


def _scorings(sums: np.ndarray) -> np.ndarray:
    """For each block, the two factors and the offset that give the difference in standard scores, and its weight.

    The moving score takes the correlation's sign, so the scans may differ in contrast, and differently in each place.
    """
    count, *totals = np.ascontiguousarray(np.moveaxis(sums, -1, 0))
    fixed, moving, fixed_square, moving_square, product = totals / count.clip(0.01)
    fixed_scale = 1 / np.sqrt((fixed_square - fixed * fixed).clip(0) + _FLAT)
    moving_scale = 1 / np.sqrt((moving_square - moving * moving).clip(0) + _FLAT)
    correlation = (product - fixed * moving) * fixed_scale * moving_scale
    moving_scale = np.copysign(moving_scale, correlation)
    return np.stack([fixed_scale, moving_scale, fixed * fixed_scale - moving * moving_scale, correlation**2], axis=-1)


@kernel
def _sum_blocks(fixed: np.ndarray, moving: np.ndarray, overlap: np.ndarray, sums: np.ndarray) -> None:
    for i in range(fixed.shape[0]):
        for j in range(fixed.shape[1]):
            for k in range(fixed.shape[2]):
                if overlap[i, j, k]:
                    first, second = fixed[i, j, k], moving[i, j, k]
                    a, b, c = np.uintp(i >> 1), np.uintp(j >> 1), np.uintp(k >> 1)
                    sums[a, b, c, 0] += f32(1)
                    sums[a, b, c, 1] += first
                    sums[a, b, c, 2] += second
                    sums[a, b, c, 3] += first * first
                    sums[a, b, c, 4] += second * second
                    sums[a, b, c, 5] += first * second


@inlined
def _rise(flat: np.ndarray, row: int, place: int, size: int, step: int) -> float:
    return flat[np.uintp(row + step * (place < size - 1))] - flat[np.uintp(row - step * (place > 0))]


@inlined
def _slope(flat: np.ndarray, shape: tuple[int, ...], row: int, i: int, j: int, k: int) -> Vector:
    across, down = _rise(flat, row, i, shape[0], shape[1] * shape[2]), _rise(flat, row, j, shape[1], shape[2])
    return point_at(across, down, _rise(flat, row, k, shape[2], 1)) * 0.5


@kernel
def _pull(fixed: np.ndarray, moving: np.ndarray, overlap: np.ndarray, scorings: np.ndarray, pulls: np.ndarray) -> None:
    """For each voxel the gradient of the softened difference, and in the fourth lane its curvature."""
    shape, flat = moving.shape, moving.reshape(-1)
    for i in range(shape[0]):
        for j in range(shape[1]):
            for k in range(shape[2]):
                row = (i * shape[1] + j) * shape[2] + k
                rise = _slope(flat, shape, row, i, j, k)
                if not overlap[i, j, k] or total(rise * rise) < _EVEN:
                    continue
                scoring = load4(scorings, ((i >> 1) * scorings.shape[1] + (j >> 1)) * scorings.shape[2] + (k >> 1))
                fixed_scale, moving_scale = lane(scoring, 0), lane(scoring, 1)
                miss = moving_scale * moving[i, j, k] - fixed_scale * fixed[i, j, k] + lane(scoring, 2)
                slope = rise * moving_scale
                weight = lane(scoring, 3) / np.sqrt(miss * miss + _SOFTENING)
                store(pulls, row, slope * (weight * miss))
                pulls[i, j, k, 3] = weight * total(slope * slope)


@kernel
def _advance(field: np.ndarray, origin: tuple, moving: np.ndarray, columns: np.ndarray, pulls: np.ndarray) -> None:
    """Put in each pull's place the field after a Gauss-Newton step of at most a voxel, and the grey found there."""
    flat, axes, (depth, height, width, _) = moving.reshape(-1), point_at(1, 1, 1), pulls.shape
    moved = np.empty(width, np.intp)
    for a in range(depth):
        for b in range(height):
            i, j, first, count = origin[0] + a, origin[1] + b, (a * height + b) * width, 0
            for c in range(width):
                pull = load4(pulls, first + c)
                step = lower(higher(pull * axes * (-_OVERSHOOT / (lane(pull, 3) + _DAMPING)), -1), 1)
                if total(step * step) > _AT_REST:
                    store(pulls, first + c, step)
                    moved[count] = c
                    count += 1
                else:
                    store(pulls, first + c, load4(field, (i * field.shape[1] + j) * field.shape[2] + origin[2] + c))
            for at in range(count):
                step = load4(pulls, first + moved[at])
                further = vector_at(field, point_at(i, j, origin[2] + moved[at]) + step)
                store(pulls, first + moved[at], step + further * axes)
            for at in range(count):
                point = apply_columns(columns, point_at(i, j, origin[2] + moved[at]) + load4(pulls, first + moved[at]))
                pulls[a, b, moved[at], 3] = number_in(flat, cell_at(moving.shape, point))
