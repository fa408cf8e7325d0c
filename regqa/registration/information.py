"""Mutual information between samples of the fixed image and the moving image."""

from dataclasses import dataclass

import numpy as np

from regqa.core.compiled import f32, inlined, kernel
from regqa.core.image import Image
from regqa.core.lanes import load4
from regqa.core.sampling import apply_columns, as_columns, cell_at, is_inside, mix

_BINS = 16
_SEARCH_BINS = 8  # fewer, for the few samples of a wide search
_FAIR_OVERLAP = 0.7


@dataclass(frozen=True)
class MutualInformation:
    """The term −MI. Below a fair overlap it shrinks with the overlap, so that sliding apart gains nothing.

    `points` are homogeneous positions in the fixed image, and `grey` the fixed image's values there.
    """

    points: np.ndarray
    grey: np.ndarray
    moving: Image
    full_overlap: float  # the share of the points that the moving image could cover at best

    def evaluate(self, matrix: np.ndarray, batch: slice) -> tuple[float, np.ndarray, np.ndarray]:
        points = self.points[batch]
        slopes = np.zeros((len(points), 3), np.float32)
        columns = as_columns(self.moving.grid.inverse @ matrix)
        value = _information(
            points, self.grey[batch], self.moving.voxels, columns, _FAIR_OVERLAP * self.full_overlap, _BINS, slopes
        )
        return -value, points, slopes @ -self.moving.grid.inverse[:3, :3]

    def scan_shifts(self, matrix: np.ndarray, shifts: np.ndarray, batch: slice) -> np.ndarray:
        """The term's value with each of many translations added to the matrix."""
        inverse = self.moving.grid.inverse
        columns = np.tile(as_columns(inverse @ matrix), (len(shifts), 1, 1))
        columns[:, 3, :3] += shifts @ inverse[:3, :3].T
        return -_information_of_each(
            self.points[batch],
            self.grey[batch],
            self.moving.voxels,
            columns,
            _FAIR_OVERLAP * self.full_overlap,
            _SEARCH_BINS,
        )


@inlined
def _value_and_slope(flat: np.ndarray, cell: tuple) -> tuple[float, float, float, float]:
    row, step_x, step_y, step_z, x, y, z = cell
    a, b, c, d = flat[row], flat[row + step_z], flat[row + step_y], flat[row + step_y + step_z]
    row += step_x
    e, f, g, h = flat[row], flat[row + step_z], flat[row + step_y], flat[row + step_y + step_z]
    ab, cd, ef, gh = mix(a, b, z), mix(c, d, z), mix(e, f, z), mix(g, h, z)
    near, far = mix(ab, cd, y), mix(ef, gh, y)
    return mix(near, far, x), far - near, mix(cd - ab, gh - ef, x), mix(mix(b - a, d - c, y), mix(f - e, h - g, y), x)


@kernel
def _information(
    points: np.ndarray,
    grey: np.ndarray,
    moving: np.ndarray,
    columns: np.ndarray,
    fair_overlap: float,
    bins: int,
    slopes: np.ndarray,
) -> float:
    """Return the guarded MI, and fill `slopes` with its derivative by each point's index in the moving image.

    The moving grey is spread over three bins by a quadratic spline, which makes the histogram differentiable.
    """
    flat = moving.reshape(-1)
    joint = np.zeros((bins + 1, bins + 3), np.float32)  # with the sums last
    places = np.empty(len(points), np.float32)
    inside = 0
    for index in range(len(points)):
        places[index] = -1
        point = apply_columns(columns, load4(points, index))
        if is_inside(moving.shape, point):
            value, slopes[index, 0], slopes[index, 1], slopes[index, 2] = _value_and_slope(
                flat, cell_at(moving.shape, point)
            )
            if np.isnan(value):  # outside the mask
                slopes[index, 0] = slopes[index, 1] = slopes[index, 2] = 0
                continue
            places[index] = place = min(max(value, 0.0), 0.9999) * bins
            row, column = min(int(grey[index] * bins), bins - 1), int(place)
            part = place - column
            joint[row, column] += (1 - part) * (1 - part) / 2
            joint[row, column + 1] += 0.5 + part * (1 - part)
            joint[row, column + 2] += part * part / 2
            inside += 1
    for row in range(bins):
        for column in range(bins + 2):
            joint[row, bins + 2] += joint[row, column]
            joint[bins, column] += joint[row, column]
    information = 0.0
    for row in range(bins):
        for column in range(bins + 2):
            expected = joint[row, bins + 2] * joint[bins, column] / max(inside, 1)
            # Half a count on both sides keeps thin bins from looking informative by chance.
            log_ratio = np.log(f32((joint[row, column] + 0.5) / (expected + 0.5)))
            information += joint[row, column] * log_ratio
            joint[row, column] = log_ratio
    scale = min(1.0, inside / (len(points) * fair_overlap)) / inside if inside >= 8 else 0.0
    for index in range(len(points)):
        if places[index] >= 0:
            row, column = min(int(grey[index] * bins), bins - 1), int(places[index])
            rise = mix(
                joint[row, column + 1] - joint[row, column],
                joint[row, column + 2] - joint[row, column + 1],
                places[index] - column,
            )
            for axis in range(3):
                slopes[index, axis] *= rise * bins * scale
    return information * scale


@kernel
def _information_of_each(
    points: np.ndarray, grey: np.ndarray, moving: np.ndarray, columns: np.ndarray, fair_overlap: float, bins: int
) -> np.ndarray:
    slopes = np.zeros((len(points), 3), np.float32)
    values = np.empty(len(columns))
    for index in range(len(columns)):
        values[index] = _information(points, grey, moving, columns[index], fair_overlap, bins, slopes)
    return values
