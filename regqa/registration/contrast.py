"""Comparing scans whose grey means different things."""

import numpy as np

from regqa.core.compiled import f32, kernel
from regqa.core.resample import box_mean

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
    place = np.rint(source * _BINS).astype(np.intp).clip(0, _BINS)
    counts, sums = np.bincount(place, minlength=_BINS + 1), np.bincount(place, target, _BINS + 1)
    # A straight line fitted around each grey does not flatten at the ends, as a running mean would.
    source_mean, target_mean, square, product = (
        _NEARNESS @ moment / (_NEARNESS @ counts)
        for moment in (counts * _GREYS, sums, counts * _GREYS**2, sums * _GREYS)
    )
    slope = (product - source_mean * target_mean) / (square - source_mean**2 + 1e-5)
    curve = target_mean + slope * (_GREYS - source_mean)
    # Misalignment pulls the curve towards the mean, so give it back the target's spread.
    curve -= counts @ curve / len(source)
    explained = float(counts @ curve**2 / len(source) / (target.var() + 1e-12))
    return curve / max(np.sqrt(explained), 0.25) + target.mean(), explained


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
    return _apply_curve(grey.reshape(-1), curve.astype(np.float32)).reshape(grey.shape)


def local_correlation(first: np.ndarray, second: np.ndarray, radius: int) -> np.ndarray:
    """The correlation in a window around each voxel. It fades to 0 where either image is flat."""
    first_mean, second_mean = box_mean(first, radius), box_mean(second, radius)
    first_variance = box_mean(first * first, radius) - first_mean**2
    second_variance = box_mean(second * second, radius) - second_mean**2
    covariance = box_mean(first * second, radius) - first_mean * second_mean
    return covariance / np.sqrt((first_variance + _FLAT) * (second_variance + _FLAT))


@kernel
def _apply_curve(grey: np.ndarray, curve: np.ndarray) -> np.ndarray:
    mapped = np.empty_like(grey)
    for index in range(len(grey)):
        place = min(max(grey[index], f32(0)), f32(0.99999)) * f32(len(curve) - 1)
        below = np.uintp(place)
        mapped[index] = curve[below] + (curve[below + np.uintp(1)] - curve[below]) * (place - f32(below))
    return mapped
