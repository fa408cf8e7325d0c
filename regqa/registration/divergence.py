"""The organ term: how far two scans' organ probability maps differ under a transform."""

from dataclasses import dataclass

import numpy as np

from regqa.core.boxes import Boxes
from regqa.core.compiled import f32, kernel
from regqa.core.image import Grid
from regqa.core.resample import slabs

OUT_OF_VIEW_WEIGHT = 0.02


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

    points: np.ndarray
    fixed_logs: np.ndarray  # log p(class | x) at each point
    moving: Boxes
    log_weights: np.ndarray

    @classmethod
    def between(cls, fixed: Boxes, moving: Boxes, points: np.ndarray, to_fixed: np.ndarray) -> "OrganDivergence":
        """Both sets list the same organs. An organ that either scan does not show counts for little."""
        log_weights = np.log(np.maximum(fixed.in_view * moving.in_view, OUT_OF_VIEW_WEIGHT))
        logs, _ = _log_classes(points @ to_fixed[:3].T, fixed.faces, fixed.sd, log_weights)
        return cls(points, logs, moving, log_weights)

    def evaluate(self, matrix: np.ndarray, batch: slice) -> tuple[float, np.ndarray, np.ndarray]:
        points, fixed_logs = self.points[batch][::2], self.fixed_logs[batch][::2]
        logs, log_slopes = _log_classes(points @ matrix[:3].T, self.moving.faces, self.moving.sd, self.log_weights)
        fixed = np.exp(fixed_logs)
        value = (fixed * (fixed_logs - logs)).sum() / len(points)
        return float(value), points, np.einsum("pc,pca->pa", np.exp(logs) - fixed, log_slopes) / len(points)


@kernel
def _log_classes(
    points: np.ndarray, faces: np.ndarray, sd: np.ndarray, log_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Log probabilities of the organs and, last, the background, and the slopes of their logs before normalising.

    The background is where no organ is. Working in logarithms, with no floor, keeps a pull from any distance.
    """
    organs = len(faces)
    logs, slopes = np.zeros((len(points), organs + 1)), np.zeros((len(points), organs + 1, 3))
    for row in range(len(points)):
        background, overall = 1.0, 0.0
        for organ in range(organs):
            log_inside, divisor = log_weights[organ], 1.0
            for face in range(6):
                inwards = (1 - 2 * (face & 1)) / sd[organ, face]
                depth = (points[row, face >> 1] - faces[organ, face]) * inwards
                tail = np.exp(f32(-abs(depth))) if abs(depth) < 14 else 0.0
                log_inside += min(depth, 0.0)
                divisor *= 1 + tail
                slopes[row, organ, face >> 1] += inwards * (tail if depth > 0 else 1.0) / (1 + tail)
            logs[row, organ] = log_inside = log_inside - np.log(divisor)
            inside = np.exp(log_inside) * 0.999 if log_inside > -20 else 0.0
            overall += inside / 0.999
            background *= 1 - inside
            for axis in range(3):
                slopes[row, organs, axis] -= slopes[row, organ, axis] * inside / (1 - inside)
        logs[row, organs] = np.log(background)
        log_overall = np.log(overall + background)
        for organ in range(organs + 1):
            logs[row, organ] -= log_overall
    return logs, slopes
