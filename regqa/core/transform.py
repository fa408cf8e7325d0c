"""Transforms. Each maps points of a fixed image to points of a moving image."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from regqa.core.compiled import kernel
from regqa.core.image import Grid, apply_matrix
from regqa.core.inversion import undo_field
from regqa.core.lanes import load4, store
from regqa.core.sampling import apply_columns, as_columns, hop

MATRIX_DECIMALS = 10  # fewer than a file holds, so that a saved matrix reads back the same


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

    def trace(self, start: Grid, end: Grid) -> np.ndarray:
        return trace(start, [self], end)

    def columns_to(self, following: Grid) -> np.ndarray:
        """The affine half of a `hop`: from displaced control indices to indices of a grid in the moving space."""
        return as_columns(following.inverse @ self.linear @ self.control.affine)

    def map_points(self, points: np.ndarray) -> np.ndarray:
        """Map points of shape (..., 3) in millimetres."""
        nodes = _in_lanes(self.control.inverse, points)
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
        nodes = undo_field(self.inverse.field, _in_lanes(control.inverse @ self.linear, points))
        return apply_matrix(control.affine, nodes[:, :3]).reshape(points.shape)

    def trace(self, start: Grid, end: Grid) -> np.ndarray:
        control = self.inverse.control
        landed = trace(Grid(start.shape, self.linear @ start.affine), [], control)
        nodes = undo_field(self.inverse.field, landed.reshape(-1, 4))
        _hop_all(nodes, np.zeros((1, 1, 1, 4), np.float32), as_columns(end.inverse @ control.affine))
        return nodes.reshape(landed.shape)


PointMap = Transform | Inverse


def fit_matrix(points: np.ndarray, landed: np.ndarray) -> np.ndarray:
    """The affine map that best takes points to where they land. Across a plane of points it stretches nothing."""
    start, end = points.mean(axis=0), landed.mean(axis=0)
    matrix = np.eye(4)
    matrix[:3, :3] += np.linalg.lstsq(points - start, landed - end - (points - start), rcond=1e-6)[0].T
    matrix[:3, 3] = end - matrix[:3, :3] @ start
    return matrix


def _in_lanes(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    lanes = np.zeros((points.size // 3, 4), np.float32)
    lanes[:, :3] = apply_matrix(matrix, points.reshape(-1, 3))
    return lanes


def trace(start: Grid, path: list[Transform], end: Grid) -> np.ndarray:
    """Where each voxel of `start` lands after the transforms, first to last, as indices of `end` in four lanes."""
    grids = [transform.control for transform in path] + [end]
    positions = np.empty((*start.shape, 4), np.float32)
    _fill_affine(positions, as_columns(grids[0].inverse @ start.affine))
    for transform, following in zip(path, grids[1:], strict=True):
        _hop_all(positions.reshape(-1, 4), transform.field, transform.columns_to(following))
    return positions


@kernel
def _fill_affine(positions: np.ndarray, columns: np.ndarray) -> None:
    row = 0
    for i in range(positions.shape[0]):
        for j in range(positions.shape[1]):
            for k in range(positions.shape[2]):
                store(positions, row, apply_columns(columns, i, j, k))
                row += 1


@kernel
def _hop_all(positions: np.ndarray, field: np.ndarray, columns: np.ndarray) -> None:
    for row in range(len(positions)):
        store(positions, row, hop(field, columns, load4(positions, row)))
