"""The organ term: how far two scans' organ probability maps differ under a transform."""

from dataclasses import dataclass

import numpy as np

from regqa.core.boxes import Boxes
from regqa.core.image import Grid
from regqa.core.resample import slabs

OUT_OF_VIEW_WEIGHT = 0.02
_SUREST = 0.999  # so that the background keeps a logarithm inside a box
_NEGLIGIBLE_LOG = -30  # the CPU is slow on numbers near zero
_POINTS_IN_CACHE = 512
_STRIDE = 4  # the term is smooth, and needs fewer points than MI


def organ_maps(boxes: Boxes, grid: Grid) -> np.ndarray:
    """p(box | x) at every voxel, with the organs along a fourth axis."""
    from scipy.special import expit  # slow to import, and registration never needs it

    maps = np.ones((len(boxes.organs), *grid.shape), np.float32)
    for slab in slabs(grid):
        coordinates = np.moveaxis(grid.cropped(slab).points(), -1, 0).astype(np.float32, order="C")
        for organ, face in np.ndindex(boxes.faces.shape):
            inwards = float((-1) ** face / boxes.sd[organ, face])
            maps[organ][slab] *= expit((coordinates[face // 2] - float(boxes.faces[organ, face])) * inwards)
    return np.moveaxis(maps, 0, -1)


@dataclass(frozen=True)
class OrganDivergence:
    """The term mean KL(p_fixed(· | x) ‖ p_moving(· | T(x))), over the organs and a background class."""

    points: np.ndarray  # every `_STRIDE`th of the pool
    fixed_logs: np.ndarray  # log p(class | x), with a column for each point
    moving: Boxes
    log_weights: np.ndarray

    @classmethod
    def between(cls, fixed: Boxes, moving: Boxes, points: np.ndarray, to_fixed: np.ndarray) -> "OrganDivergence":
        """Both sets list the same organs. An organ that either scan does not show counts for little."""
        log_weights = np.log(np.maximum(fixed.in_view * moving.in_view, OUT_OF_VIEW_WEIGHT)).astype(np.float32)
        points = np.ascontiguousarray(points[::_STRIDE])
        parts = np.array_split(points, -(-len(points) // _POINTS_IN_CACHE))
        logs = np.hstack([_log_classes(to_fixed, part, fixed, log_weights)[0] for part in parts])
        return cls(points, logs, moving, log_weights)

    def evaluate(self, matrix: np.ndarray, batch: slice) -> tuple[float, np.ndarray, np.ndarray]:
        first, last, _ = batch.indices(_STRIDE * len(self.points))
        own = slice(-(-first // _STRIDE), -(-last // _STRIDE))
        points, fixed_logs = self.points[own], self.fixed_logs[:, own]
        logs, slopes, odds = _log_classes(matrix, points, self.moving, self.log_weights)
        fixed = _exp(fixed_logs)
        excess = _exp(logs) - fixed
        pulls = np.einsum("op,oap->pa", excess[:-1] - excess[-1] * odds, slopes) / len(points)
        return float(np.vdot(fixed, fixed_logs - logs)) / len(points), points, pulls


def _log_classes(
    matrix: np.ndarray, points: np.ndarray, boxes: Boxes, log_weights: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Log probabilities of the organs and, last, the background; the slopes of the organs' logs before normalising;
    and each organ's odds, which turn its slope into the background's.

    The background is where no organ is. Working in logarithms, with no floor, keeps a pull from any distance.
    """
    inwards = (np.array([1, -1]) / boxes.sd.reshape(-1, 3, 2))[..., None].astype(np.float32)
    landed = (matrix[:3].astype(np.float32) @ points.T)[:, None]
    depths = (landed - boxes.faces.reshape(-1, 3, 2, 1).astype(np.float32)) * inwards
    divisors = 1 + _exp(-np.abs(depths))
    logs = np.empty((len(boxes.organs) + 1, len(points)), np.float32)
    logs[:-1] = log_weights[:, None] + np.minimum(depths, 0).sum(axis=(1, 2)) - np.log(divisors.prod(axis=(1, 2)))
    slopes = (np.copysign(1 / divisors - 0.5, -depths) + 0.5) * inwards
    inside = _exp(logs[:-1])
    outside = 1 - _SUREST * inside
    logs[-1] = np.log(outside).sum(axis=0)
    logs -= np.log(inside.sum(axis=0) + _exp(logs[-1]))
    return logs, slopes[:, :, 0] + slopes[:, :, 1], _SUREST * inside / outside


def _exp(logs: np.ndarray) -> np.ndarray:
    return np.exp(np.maximum(logs, _NEGLIGIBLE_LOG))
