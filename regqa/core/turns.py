"""Rotations, as 3×3 matrices. None of them mirrors."""

import itertools

import numpy as np

from regqa.core.image import Grid, Image

LARGE_TURN = 45.0  # degrees; patients lie straighter than this
WRONG_HEADER = "that usually means a wrong orientation in a header"

_SIGNED = (
    np.eye(3)[list(order)] * signs
    for order in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
)
CUBE_TURNS = np.array([turn for turn in _SIGNED if np.linalg.det(turn) > 0])  # the identity first


def turn_about(axis: int, degrees: float) -> np.ndarray:
    plane, angle, turn = [(axis + 1) % 3, (axis + 2) % 3], np.radians(degrees), np.eye(3)
    turn[np.ix_(plane, plane)] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    return turn


def turn_in(matrix: np.ndarray) -> np.ndarray:
    """The rotation that is left of a matrix when its stretches are taken out."""
    left, _, right = np.linalg.svd(matrix[:3, :3])
    return left @ right


def degrees_of(matrix: np.ndarray) -> float:
    return float(np.degrees(np.arccos(np.clip((np.trace(turn_in(matrix)) - 1) / 2, -1, 1))))


def frame_of(grid: Grid) -> np.ndarray:
    """The turn from the coordinate axes to the grid's own."""
    return turn_in(grid.affine[:3, :3] / grid.spacing)


def between_grids(turns: np.ndarray, fixed: Grid, moving: Grid) -> np.ndarray:
    """Turns of one grid's axes onto the other's, in millimetres. They follow the voxels, whatever the headers say."""
    return frame_of(moving) @ turns @ frame_of(fixed).T


def as_matrix(turn: np.ndarray) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3] = turn
    return matrix


def reframed(image: Image, turn: np.ndarray) -> Image:
    """The same voxels under a header that is turned about the origin."""
    return Image(image.voxels, Grid(image.grid.shape, as_matrix(turn) @ image.grid.affine))


def laid_along_axes(image: Image, cube_turn: np.ndarray) -> tuple[Image, np.ndarray]:
    """The image with its axes swapped by one of `CUBE_TURNS` and laid along x, y and z, and how its points turned."""
    order, signs = np.abs(cube_turn).argmax(axis=1), cube_turn.sum(axis=1).astype(int)
    voxels = image.voxels.transpose(order)[:: signs[0], :: signs[1], :: signs[2]]
    to_old, turn = as_matrix(cube_turn.T), cube_turn @ frame_of(image.grid).T
    to_old[:3, 3] = (cube_turn.sum(axis=0) < 0) * (np.array(image.grid.shape) - 1)
    return reframed(Image(voxels, Grid(voxels.shape, image.grid.affine @ to_old)), turn), turn
