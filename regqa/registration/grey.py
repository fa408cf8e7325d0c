"""A scan's content, cropped and on a scale of grey that all scans share."""

import numpy as np

from regqa.core.compiled import f32
from regqa.core.image import Image, bounding_region
from regqa.core.resample import resize
from regqa.organs.hounsfield import HU_RANGE, why_not_hounsfield
from regqa.registration.contrast import apply_curve

MAX_WORKING_VOXELS = 6_000_000
_STATISTICS_VOXELS = 200_000
_BACKGROUND_BAND = 0.05
_MARGIN = 0.03  # of background, kept around the content


def content_in_grey(image: Image, cubic: bool, has_border: bool = True) -> tuple[Image, float]:
    """The scan without its empty margins, with grey in [0, 1], and its background's grey (NaN if it has none).

    Voxels are made cubes if asked, and whenever the scan has to shrink to `MAX_WORKING_VOXELS`. The background is
    told from the border, so there is none if that is masked out.
    """
    step = max(1, int((image.grid.size / _STATISTICS_VOXELS) ** (1 / image.grid.ndim)))
    sparse = image.voxels[::step, ::step, ::step]
    low, high = _grey_range(image, sparse)
    background = _background(sparse.clip(low, high), low, high) if has_border else np.nan
    if np.isfinite(background):
        image = _crop_background(image, background, low, high)
    grid = image.grid
    if cubic or grid.size > MAX_WORKING_VOXELS:
        grid = grid.with_spacing(grid.mean_spacing * max(1, grid.size / MAX_WORKING_VOXELS) ** (1 / grid.ndim))
    working = resize(Image(image.voxels.clip(low, high), image.grid), grid)
    grey, background = (working.voxels - low) / (high - low), (background - low) / (high - low)
    curve = _tone_curve(grey, background)
    return Image(apply_curve(grey, curve), grid), float(np.interp(background, np.linspace(0, 1, len(curve)), curve))


def is_content(grey: np.ndarray, background: float) -> np.ndarray:
    return ~(np.abs(grey - background) < _BACKGROUND_BAND)


def border_of(voxels: np.ndarray) -> np.ndarray:
    return np.concatenate([voxels.take([0, -1], axis).ravel() for axis in range(3) if voxels.shape[axis] > 1])


def _crop_background(image: Image, background: float, low: float, high: float) -> Image:
    """What lies beyond the clipped range on the background's side, such as padding, is background too."""
    band = _BACKGROUND_BAND * (high - low)
    content = np.zeros(image.grid.shape, bool)
    if background + band < high:
        content |= image.voxels > background + band
    if background - band > low:
        content |= image.voxels < background - band
    tight = image.grid.cropped(bounding_region(content))
    margin = np.ceil(_MARGIN * tight.extent.max() / image.grid.spacing).astype(int)
    return image.cropped(bounding_region(content, margin))


def _grey_range(image: Image, sparse: np.ndarray) -> tuple[float, float]:
    """The range without outliers: padding and metal in CT, and the rarest values of the content otherwise."""
    values = sparse if sparse.min() < sparse.max() else image.voxels
    if why_not_hounsfield(image) is None:
        values = values.clip(*HU_RANGE)
    lowest, highest = values.min(), values.max()
    between = values[(values > lowest) & (values < highest)]
    low, high = np.percentile(between, [0.2, 99.8]) if between.size > 100 else (lowest, highest)
    # A value that fills much of the image is background or a clipped plateau, and no outlier.
    low = lowest if (np.mean(values == lowest) > 0.05 and low - lowest < 2 * (high - low)) or high <= low else low
    high = highest if (np.mean(values == highest) > 0.05 and highest - high < 2 * (high - low)) or high <= low else high
    return f32(low), f32(high)


def _background(sparse: np.ndarray, low: float, high: float) -> float:
    """The grey that makes up much of the image's border, or NaN if none does."""
    border = border_of(sparse)
    counts, edges = np.histogram(border, round(1 / _BACKGROUND_BAND), (low, high))
    commonest = counts.argmax()
    if counts[commonest] < 0.3 * border.size:
        return np.nan
    return float(np.median(border[(border >= edges[commonest]) & (border <= edges[commonest + 1])]))


def _tone_curve(grey: np.ndarray, background: float) -> np.ndarray:
    """If half the content crowds into a narrow band of grey, go part of the way to a flat histogram.

    That opens up soft tissue in CT, inverted or not, and leaves MR alone, whose edges it would shift.
    """
    bins = 1024
    values = grey.ravel()[:: max(1, grey.size // _STATISTICS_VOXELS) | 1]
    values = values[is_content(values, background)]
    counts = np.histogram(values, bins, (0, 1))[0] + 1e-3
    # Spread each count a little, or the gaps between whole-numbered intensities would become steps.
    counts = np.convolve(counts, np.bartlett(19), "same")
    flat, straight = np.append(0, counts.cumsum() / counts.sum()), np.linspace(0, 1, bins + 1)
    narrowest_half = (np.interp(flat + 0.5, flat, straight, right=np.inf) - straight).min()
    share = 0.6 * np.clip(2 - narrowest_half / 0.09, 0, 1)
    return share * flat + (1 - share) * straight
