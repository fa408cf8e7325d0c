"""A search over turns and translations, in which patches of the fixed scan vote for where they fit the moving scan."""

from dataclasses import dataclass

import numpy as np

from regqa.core.box_filter import box_mean
from regqa.core.compiled import f32, kernel
from regqa.core.image import Grid, Image, apply_matrix, scale_and_shift
from regqa.core.lanes import byte_distance
from regqa.core.resample import resize, sample_intensities
from regqa.core.transform import trace
from regqa.core.turns import CUBE_TURNS, between_grids, degrees_of, frame_of, turn_about
from regqa.registration.descriptors import describe
from regqa.registration.pyramid import Pyramid

_LATTICE_VOXELS = {2: 1_500, 3: 4_000}
_MOST_LATTICE_VOXELS = 30_000  # of a scan that is far larger than the other
_VOTERS = 200
_PEAKS = 3  # for each turn
_PEAK_RADIUS = 2
_TURNS_IN_PLANE = 16
_SLAB = 0.5  # the shortest side of a slab, against the next


@dataclass(frozen=True, eq=False)
class Placement:
    votes: float
    matrix: np.ndarray  # rigid, from fixed to moving points
    tilt: float  # degrees by which it turns the headers' axes, or only the normal of a slab


def lattice_spacing(fixed: Grid, moving: Grid) -> float:
    volumes = [grid.voxel_volume * grid.size for grid in (fixed, moving)]
    volume = max(np.sqrt(volumes[0] * volumes[1]) / _LATTICE_VOXELS[fixed.ndim], max(volumes) / _MOST_LATTICE_VOXELS)
    return float(volume ** (1 / fixed.ndim))


def search_placements(fixed: Pyramid, moving: Pyramid) -> list[Placement]:
    """The best few translations at each turn, with the most votes first."""
    spacing = lattice_spacing(fixed.finest.grid, moving.finest.grid)
    source, target = _shrunk(fixed, spacing), _shrunk(moving, spacing)
    if source.grid.voxel_volume * source.grid.size > 10 * _MOST_LATTICE_VOXELS * target.grid.voxel_volume:
        return []  # the moving scan is a speck beside the fixed one, as when its units are wrong
    voters, described = _voters(fixed, source.grid), describe(target.voxels, None)
    usable = _usable(moving, target.grid)
    placements = []
    for turn in between_grids(_turns(source.grid), source.grid, target.grid):
        lattice = _lattice(source.grid, turn.T @ target.grid.affine[:3, :3])
        own = describe(sample_intensities(source.voxels, trace(lattice, [], source.grid)), None)
        last = np.array(lattice.shape) - 1
        corners = np.floor(apply_matrix(lattice.inverse, voters)).astype(np.intp).clip(0, (last - 1).clip(0))
        votes = np.zeros(last + target.grid.shape, np.float32)
        _vote(own, described, usable, corners, np.empty(target.grid.shape, np.float32), votes)
        votes = box_mean(votes, 1)
        for _ in range(_PEAKS):
            peak = np.array(np.unravel_index(votes.argmax(), votes.shape))
            matrix = target.grid.affine @ scale_and_shift(shift=peak - last) @ lattice.inverse
            placements.append(Placement(float(votes.max()), matrix, _tilt(turn, source.grid)))
            votes[tuple(slice(max(at - _PEAK_RADIUS, 0), at + _PEAK_RADIUS + 1) for at in peak)] = -np.inf
    return sorted(placements, key=lambda placement: -placement.votes)


def _shrunk(scan: Pyramid, spacing: float) -> Image:
    return resize(scan.nearest(spacing / 1.5), scan.finest.grid.with_spacing(spacing))


def _usable(scan: Pyramid, grid: Grid) -> np.ndarray:
    """The share of each voxel inside the scan's mask."""
    return resize(scan.mask.nearest(grid.mean_spacing), grid).voxels if scan.mask else np.ones(grid.shape, np.float32)


def _voters(scan: Pyramid, grid: Grid) -> np.ndarray:
    """Random points in and beside the content."""
    coarse = len(scan.levels) - 1
    content = resize(Image(scan.content(coarse).astype(np.float32), scan.levels[coarse].grid), grid).voxels
    share = box_mean(content, 1) * _usable(scan, grid)
    voxels = np.random.default_rng(0).permutation(np.argwhere(share >= 0.3 * share.max()))
    return apply_matrix(grid.affine, voxels[:_VOTERS])


def _slab_normal(grid: Grid) -> int | None:
    """The axis across a slab or a slice."""
    axis = int(grid.extent.argmin()) if grid.ndim == 3 else 0
    return axis if grid.ndim == 2 or grid.extent[axis] < _SLAB * np.median(grid.extent) else None


def _tilt(turn: np.ndarray, grid: Grid) -> float:
    if (axis := _slab_normal(grid)) is None:
        return degrees_of(turn)
    normal = frame_of(grid)[:, axis]
    return float(np.degrees(np.arccos(np.clip(normal @ turn @ normal, -1, 1))))


def _turns(grid: Grid) -> np.ndarray:
    """Every way to swap the axes. A slice or a slab may also lie at any angle in its plane."""
    if (normal := _slab_normal(grid)) is None:
        return CUBE_TURNS
    in_plane = np.array([turn_about(normal, 360 * step / _TURNS_IN_PLANE) for step in range(_TURNS_IN_PLANE)])
    if grid.ndim == 2:
        return in_plane
    oblique = in_plane[np.arange(_TURNS_IN_PLANE) % (_TURNS_IN_PLANE // 4) > 0]
    return np.concatenate([CUBE_TURNS, oblique, turn_about((normal + 1) % 3, 180) @ oblique])


def _lattice(grid: Grid, axes: np.ndarray) -> Grid:
    """A grid with these axes that covers another."""
    shape = np.ceil(np.ptp(grid.corners() @ np.linalg.inv(axes).T, axis=0) - 0.3).astype(int).clip(2)
    shape[: 3 - grid.ndim] = 1
    affine = np.eye(4)
    affine[:3] = np.column_stack([axes, grid.centre - axes @ (shape - 1) / 2])
    return Grid(tuple(shape.tolist()), affine)


@kernel
def _vote(
    fixed: np.ndarray, moving: np.ndarray, usable: np.ndarray, voters: np.ndarray, costs: np.ndarray, votes: np.ndarray
) -> None:
    """A voter is four corners of a cell. To each shift it adds how much better than on average it fits there."""
    (deep, high, wide), (depth, height, width) = fixed.shape[:3], usable.shape
    planes, own_plane, plane = depth - (depth > 1), high * wide * (depth > 1), height * width * (depth > 1)
    for voter in range(len(voters)):
        a, b, c = voters[voter, 0], voters[voter, 1], voters[voter, 2]
        row, summed = (a * high + b) * wide + c, 0
        own = row, row + wide + 1, row + own_plane + 1, row + own_plane + wide
        for i in range(planes):
            for j in range(height - 1):
                for k in range(width - 1):
                    row = (i * height + j) * width + k
                    cost = byte_distance(
                        fixed, own, moving, (row, row + width + 1, row + plane + 1, row + plane + width)
                    )
                    costs[i, j, k] = cost
                    summed += cost
        mean = f32(summed / (planes * (height - 1) * (width - 1)))
        for i in range(planes):
            for j in range(height - 1):
                line = votes[i + deep - 1 - a, j + high - 1 - b, wide - 1 - c :]
                for k in range(width - 1):
                    line[k] += (mean - costs[i, j, k]) * usable[i, j, k]
