"""Masks that are spoilt at random, from which the scorer learns what a given Dice looks like."""

import numpy as np

from regqa.core.box_filter import box_mean
from regqa.core.image import Grid, Image
from regqa.core.resample import resize


def damaged(mask: np.ndarray, grid: Grid, rng: np.random.Generator) -> np.ndarray:
    """In one of a few ways, mostly lightly."""
    if not mask.any():
        return mask
    girth = (np.count_nonzero(mask) * grid.voxel_volume) ** (1 / grid.ndim)
    spoil = (_misdrawn, _misdrawn, _shifted, _cut, _swollen, _pitted)[rng.integers(6)]
    return spoil(mask, grid, girth, rng.random() ** 1.5, rng)


def _misdrawn(mask: np.ndarray, grid: Grid, girth: float, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Its edge wanders, and lies too far in or out."""
    blurred = box_mean(mask.astype(np.float32), grid.radii(1 + int(strength * girth / grid.pixel / 4)))
    noise = _noise(grid, girth / rng.uniform(1, 5), rng)
    return blurred > (0.5 + rng.uniform(-0.5, 0.5) * strength**0.5 + noise * rng.uniform(0, 0.6)).clip(0.02, 0.98)


def _shifted(mask: np.ndarray, grid: Grid, girth: float, strength: float, rng: np.random.Generator) -> np.ndarray:
    steps = np.rint(_direction(grid, rng) * (grid.pixel + strength * girth * 0.8) / grid.spacing).astype(int)
    return np.roll(mask, steps, (0, 1, 2))


def _cut(mask: np.ndarray, grid: Grid, _girth: float, strength: float, rng: np.random.Generator) -> np.ndarray:
    height = sum(along * share for along, share in zip(_axes(grid), _direction(grid, rng), strict=True))
    return mask & (height >= np.quantile(np.broadcast_to(height, mask.shape)[mask][::7], 0.05 + 0.9 * strength))


def _swollen(mask: np.ndarray, grid: Grid, girth: float, strength: float, rng: np.random.Generator) -> np.ndarray:
    """By a ball around one of its voxels."""
    centre = np.unravel_index(rng.choice(np.flatnonzero(mask)), mask.shape) * grid.spacing
    distances = sum(np.square(along - np.float32(at)) for along, at in zip(_axes(grid), centre, strict=True))
    return mask | (distances < (girth * (0.3 + 0.7 * strength)) ** 2)


def _pitted(mask: np.ndarray, grid: Grid, girth: float, strength: float, rng: np.random.Generator) -> np.ndarray:
    return mask & (_noise(grid, girth / rng.uniform(2, 12), rng) < 1.2 - 1.5 * strength)


def _noise(grid: Grid, width: float, rng: np.random.Generator) -> np.ndarray:
    knots = grid.resized(np.minimum(grid.shape, np.ceil(grid.extent / width) + 1))
    return resize(Image(rng.standard_normal(knots.shape, np.float32), knots), grid).voxels


def _direction(grid: Grid, rng: np.random.Generator) -> np.ndarray:
    direction = rng.normal(size=3).astype(np.float32) * (np.array(grid.shape) > 1)
    return direction / np.linalg.norm(direction)


def _axes(grid: Grid) -> list[np.ndarray]:
    """Millimetres along each axis, shaped to broadcast."""
    return [
        (along * size).astype(np.float32)
        for along, size in zip(np.indices(grid.shape, sparse=True), grid.spacing, strict=True)
    ]
