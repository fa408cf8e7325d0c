"""Comparing scans whose grey means different things."""

import numpy as np

from regqa.core.box_filter import box_mean
from regqa.core.compiled import f32, kernel

_BINS = 64
_GREYS = np.linspace(0, 1, _BINS + 1)
_NEARNESS = np.exp(-0.5 * ((_GREYS[:, None] - _GREYS) * 8) ** 2) + 1e-9
_FLAT = f32(0.02**2)  # variance in grey below which a window has nothing to correlate


def paired_greys(first: np.ndarray, second: np.ndarray, overlap: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A sample of the greys that lie over each other."""
    stride = first.size // 15_000 | 1
    both = overlap.ravel()[::stride]
    return first.ravel()[::stride][both], second.ravel()[::stride][both]


def grey_curve(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, float]:
    """The curve that redraws `source` greys as the `target` greys they lie over, and the variance share explained."""
    if len(source) < 50:
        return _GREYS, 0.0
    counts, sums = moments = np.zeros((2, _BINS + 1))
    variance = _bin_greys(source, target, moments)
    # A straight line fitted around each grey does not flatten at the ends, as a running mean would.
    weight, *totals = np.array([counts, counts * _GREYS, sums, counts * _GREYS**2, sums * _GREYS]) @ _NEARNESS
    source_mean, target_mean, square, product = totals / weight
    slope = (product - source_mean * target_mean) / (square - source_mean**2 + 1e-5)
    curve = target_mean + slope * (_GREYS - source_mean)
    # Misalignment pulls the curve towards the mean, so give it back the target's spread.
    curve -= counts @ curve / len(source)
    explained = float(counts @ curve**2 / len(source) / (variance + 1e-12))
    return curve / max(np.sqrt(explained), 0.25) + sums.sum() / len(source), explained


def texture_ratio(first: np.ndarray, second: np.ndarray, judged: np.ndarray) -> float:
    """How much more grey differs between neighbouring voxels in the first image than in the second, typically."""
    stride, row = first.size // 5_000 | 1, first.shape[2]
    places = np.flatnonzero(judged.ravel()[:-row:stride]) * stride
    if len(places) < 50:
        return 1.0
    first_step, second_step = (
        np.median(np.abs(flat[places + row] - flat[places])) for flat in (first.ravel(), second.ravel())
    )
    return float(np.clip((first_step + 1e-3) / (second_step + 1e-3), 1 / 4, 4))


def apply_curve(grey: np.ndarray, curve: np.ndarray) -> np.ndarray:
    """Map grey in [0, 1] through a curve given at even steps."""
    mapped = np.empty(grey.shape, np.float32)
    _apply_curve(grey.reshape(-1), curve.astype(np.float32), mapped.reshape(-1))
    return mapped


def local_correlation(first: np.ndarray, second: np.ndarray, radius: int | tuple[int, ...]) -> np.ndarray:
    """The correlation in a window around each voxel. It fades to 0 where either image is flat."""
    first_mean, second_mean = box_mean(first, radius), box_mean(second, radius)
    first_variance = box_mean(first * first, radius) - first_mean**2
    second_variance = box_mean(second * second, radius) - second_mean**2
    covariance = box_mean(first * second, radius) - first_mean * second_mean
    return covariance / np.sqrt((first_variance + _FLAT) * (second_variance + _FLAT))


@kernel
def _bin_greys(source: np.ndarray, target: np.ndarray, moments: np.ndarray) -> float:
    """Count the source's greys and sum the target's in each bin. Return the target's variance."""
    summed = squares = 0.0
    for index in range(len(source)):
        place = np.uintp(min(max(source[index] * f32(_BINS) + f32(0.5), f32(0)), f32(_BINS)))
        moments[0, place] += 1
        moments[1, place] += target[index]
        summed += target[index]
        squares += target[index] * target[index]
    return max(squares - summed * summed / len(source), 0.0) / len(source)


@kernel
def _apply_curve(grey: np.ndarray, curve: np.ndarray, mapped: np.ndarray) -> None:
    for index in range(len(grey)):
        place = min(max(grey[index], f32(0)), f32(0.99999)) * f32(len(curve) - 1)
        below = np.uintp(place)
        mapped[index] = curve[below] + (curve[below + np.uintp(1)] - curve[below]) * (place - f32(below))
