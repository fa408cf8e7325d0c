"""Transforms. Each maps points of a fixed image to points of a moving image."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from regqa.core.compiled import f32, kernel
from regqa.core.image import IDENTITY, Grid, apply_matrix
from regqa.core.inversion import undo_field
from regqa.core.lanes import lane, load4, point_at, store
from regqa.core.sampling import apply_columns, as_columns, cell_at, hop, mix

MATRIX_DECIMALS = 10  # fewer than a file holds, so that a saved matrix reads back the same
_SKETCH_NODES, _SMOOTH_NODES = 800_000, 60_000
_ALONG_AXIS = 1e-4  # steps of the control grid by which a row may stray from its last axis


@dataclass(frozen=True, eq=False)
class Transform:
    """x ↦ linear(x + u(x)), with u interpolated linearly between the nodes of `control` and constant beyond them.

    `field` holds u in steps of the control grid, as float32 of shape (*control.shape, 4). The fourth lane is zero.
    """

    linear: np.ndarray
    control: Grid
    field: np.ndarray

    @classmethod
    def from_matrix(cls, linear: np.ndarray, fixed: Grid) -> Transform:
        control = fixed.resized(np.minimum(fixed.shape, 2))
        return cls(linear, control, np.zeros((*control.shape, 4), np.float32))

    @classmethod
    def through(cls, linear: np.ndarray, control: Grid, landed: np.ndarray) -> Transform:
        """The transform with that linear part whose nodes land on these points."""
        field = np.zeros((*control.shape, 4), np.float32)
        nodes = apply_matrix(np.linalg.inv(linear @ control.affine), landed)
        field[..., :3] = nodes - np.moveaxis(np.indices(control.shape), 0, -1)
        return cls(linear, control, field)

    @property
    def inverse(self) -> Inverse:
        return Inverse(self)

    @property
    def is_linear(self) -> bool:
        return max(self.control.shape) <= 2

    def sketched(self) -> Transform:
        """For work whose errors are larger than the finest nodes' detail, such as a path of several registrations."""
        step = sketch_step(self.control)
        nodes = (slice(None, None, step),) * 3
        return self if step == 1 else Transform(self.linear, self.control.cropped(nodes), self.field[nodes] / step)

    def smoothed(self) -> Transform:
        """With few nodes, for work on the broad course of the map."""
        if self.control.size <= _SMOOTH_NODES:
            return self
        control = self.control.halved()
        return Transform(self.linear, control, composed(self, control)).smoothed()

    def trace(self, start: Grid, end: Grid) -> np.ndarray:
        return trace(start, [self], end)

    def columns_to(self, following: Grid) -> np.ndarray:
        """The affine half of a `hop`: from displaced control indices to indices of a grid in the moving space."""
        return as_columns(following.inverse @ self.linear @ self.control.affine)

    def map_points(self, points: np.ndarray) -> np.ndarray:
        """Map points of shape (..., 3) in millimetres."""
        nodes = in_lanes(self.control.inverse, points)
        _hop_all(nodes, self.field, as_columns(np.eye(4)))
        return apply_matrix(self.linear @ self.control.affine, nodes[:, :3]).reshape(points.shape)


@dataclass(frozen=True, eq=False)
class Inverse:
    """A transform backwards, from moving points to fixed ones. It is solved for at each point, so no grid blurs it."""

    inverse: Transform

    @property
    def linear(self) -> np.ndarray:
        return np.linalg.inv(self.inverse.linear)

    def map_points(self, points: np.ndarray) -> np.ndarray:
        control = self.inverse.control
        nodes = undo_field(self.inverse.field, in_lanes(control.inverse @ self.linear, points))
        return apply_matrix(control.affine, nodes[:, :3]).reshape(points.shape)

    def trace(self, start: Grid, end: Grid) -> np.ndarray:
        control = self.inverse.control
        landed = trace(Grid(start.shape, self.linear @ start.affine), [], control)
        nodes = undo_field(self.inverse.field, landed.reshape(-1, 4))
        return reindex(nodes, control, end).reshape(landed.shape)


PointMap = Transform | Inverse


def sketch_step(control: Grid) -> int:
    return 2 if control.size > _SKETCH_NODES else 1


def fit_matrix(points: np.ndarray, landed: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The affine map that best takes points to where they land. Across a plane of points it stretches nothing."""
    start, end = np.average(points, 0, weights), np.average(landed, 0, weights)
    roots, matrix = 1 if weights is None else np.sqrt(weights)[:, None], np.eye(4)
    before, after = (points - start) * roots, (landed - end) * roots
    matrix[:3, :3] += np.linalg.lstsq(before, after - before, rcond=1e-6)[0].T
    matrix[:3, 3] = end - matrix[:3, :3] @ start
    return matrix


def in_lanes(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The points after the matrix, as the kernels take them."""
    lanes = np.zeros((points.size // 3, 4), np.float32)
    lanes[:, :3] = apply_matrix(matrix, points.reshape(-1, 3))
    return lanes


def trace(start: Grid, path: list[Transform], end: Grid) -> np.ndarray:
    """Where each voxel of `start` lands after the transforms, first to last, as indices of `end` in four lanes."""
    grids = [transform.control for transform in path] + [end]
    positions, entry = np.empty((*start.shape, 4), np.float32), as_columns(grids[0].inverse @ start.affine)
    hops = [
        (transform.field, transform.columns_to(following)) for transform, following in zip(path, grids[1:], strict=True)
    ]
    if hops and np.abs(entry[2, :2]).max() * start.shape[2] < _ALONG_AXIS:
        field, columns = hops.pop(0)
        _hop_rows(positions, entry, field, columns, np.empty((field.shape[2] + 1, 4), np.float32))
    else:
        _fill_affine(positions, entry)
    for field, columns in hops:
        _hop_all(positions.reshape(-1, 4), field, columns)
    return positions


def composed(earlier: Transform, control: Grid, first: np.ndarray | None = None) -> np.ndarray:
    """The field on `control` that displaces by `first`, if there is one, and then as `earlier` does."""
    path = [] if first is None else [Transform(IDENTITY, control, first)]
    field = trace(control, [*path, Transform(IDENTITY, earlier.control, earlier.field)], control)
    field -= trace(control, [], control)
    return field


def reindex(positions: np.ndarray, start: Grid, end: Grid) -> np.ndarray:
    """Turn positions that `trace` gave as indices of `start` into indices of `end`, in place."""
    _hop_all(positions.reshape(-1, 4), np.zeros((1, 1, 1, 4), np.float32), as_columns(end.inverse @ start.affine))
    return positions


def continued(positions: np.ndarray, start: Grid, transform: Transform, end: Grid) -> np.ndarray:
    """Take positions that `trace` gave as indices of `start` through one more transform, to indices of `end`."""
    further = np.empty_like(positions)
    _hop_from(
        positions.reshape(-1, 4),
        as_columns(transform.control.inverse @ start.affine),
        transform.field,
        transform.columns_to(end),
        further.reshape(-1, 4),
    )
    return further


@kernel
def _hop_rows(
    positions: np.ndarray, entry: np.ndarray, field: np.ndarray, columns: np.ndarray, line: np.ndarray
) -> None:
    """The first hop, where rows run along the control grid's last axis. Two axes are interpolated once a row."""
    depth, height, width, _ = positions.shape
    last = field.shape[2] - 1
    step, stride = entry[2, 2], load4(columns, 2) * entry[2, 2]
    for i in range(depth):
        for j in range(height):
            first = apply_columns(entry, point_at(i, j, 0))
            row, step_x, step_y, _, x, y, _ = cell_at(field.shape, first)
            row, start = row - row % field.shape[2], lane(first, 2)
            finish = start + step * f32(width - 1)
            low, high = max(min(start, finish) - f32(1), f32(0)), max(max(start, finish), f32(0)) + f32(3)
            for node in range(int(min(low, f32(last))), int(min(high, f32(last + 2)))):
                at = row + min(node, last)
                near = mix(load4(field, at), load4(field, at + step_y), y)
                shift = mix(near, mix(load4(field, at + step_x), load4(field, at + step_x + step_y), y), x)
                store(
                    line,
                    node,
                    apply_columns(columns, shift) - load4(columns, 3),
                )
            origin = apply_columns(columns, first)
            for k in range(width):
                place = min(max(start + step * f32(k), f32(0)), f32(last))
                below = int(place)
                bend = mix(load4(line, below), load4(line, below + 1), place - f32(below))
                store(positions, (i * height + j) * width + k, origin + stride * f32(k) + bend)


@kernel
def _fill_affine(positions: np.ndarray, columns: np.ndarray) -> None:
    row = 0
    for i in range(positions.shape[0]):
        for j in range(positions.shape[1]):
            for k in range(positions.shape[2]):
                store(positions, row, apply_columns(columns, point_at(i, j, k)))
                row += 1


@kernel
def _hop_from(
    positions: np.ndarray, entry: np.ndarray, field: np.ndarray, columns: np.ndarray, further: np.ndarray
) -> None:
    for row in range(len(positions)):
        point = load4(positions, row)
        store(further, row, hop(field, columns, apply_columns(entry, point)))


def _hop_all(positions: np.ndarray, field: np.ndarray, columns: np.ndarray) -> None:
    _hop_from(positions, as_columns(np.eye(4)), field, columns, positions)
