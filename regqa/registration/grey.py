"""A scan's content, cropped and on a scale of grey that all scans share."""

from typing import NamedTuple

import numpy as np

from regqa.core.compiled import f32
from regqa.core.image import Grid, Image, Region, bounding_region
from regqa.core.resample import resize_part, slabs
from regqa.organs.hounsfield import HU_RANGE, why_not_hounsfield
from regqa.registration.contrast import apply_curve

MAX_WORKING_VOXELS = 6_000_000
_THICK_SLICE_VOXELS = 1_000_000
_STATISTICS_VOXELS = 200_000
_CURVE_STEPS = 1024
# By Hounsfield unit. Organs then stand out as they do in MR, and alike in lean and obese bodies.
_CT_GREYS = {-1000: 0.0, -120: 0.15, 150: 0.85, 400: 0.95, 1000: 1.0}
_BACKGROUND_BAND = 0.05
_MARGIN = 0.03  # of background, kept around the content


class GreyScan(NamedTuple):
    content: Image  # the scan without its empty margins, with grey in [0, 1]
    background: float  # its grey, or NaN if the scan has none
    scan: Image
    window: tuple[float, float]  # of intensities
    curve: np.ndarray  # from the window to grey

    def part(self, region: Region, grid: Grid) -> Image:
        """A region of the scan on a grid that may be finer than the content's."""
        return Image(apply_curve(_windowed(self.scan, region, grid, *self.window), self.curve), grid)


def content_in_grey(image: Image, to_register: bool, has_border: bool = True) -> GreyScan:
    """Put a scan on the scale of grey that all scans share.

    Voxels are made cubes `to_register` it, and whenever it has to shrink to `MAX_WORKING_VOXELS`. The background is
    told from the border, so there is none if that is masked out.
    """
    step = max(1, int((image.grid.size / _STATISTICS_VOXELS) ** (1 / image.grid.ndim)))
    sparse = image.voxels[::step, ::step, ::step]
    low, high = _grey_range(image, sparse)
    background = _background(sparse.clip(low, high), low, high) if has_border else np.nan
    region = _content_region(image, background, low, high) if np.isfinite(background) else (slice(None),) * 3
    grid = image.grid.cropped(region)
    if to_register or grid.size > MAX_WORKING_VOXELS:
        grid = grid.with_spacing(_working_spacing(grid))
    grey, background = _windowed(image, region, grid, low, high), (background - low) / (high - low)
    if why_not_hounsfield(image) is None:
        curve = np.interp(np.linspace(low, high, _CURVE_STEPS + 1), list(_CT_GREYS), list(_CT_GREYS.values()))
    else:
        curve = _tone_curve(grey, background)
    background = float(np.interp(background, np.linspace(0, 1, len(curve)), curve))
    return GreyScan(Image(apply_curve(grey, curve), grid), background, image, (low, high), curve)


def _windowed(image: Image, region: Region, grid: Grid, low: float, high: float) -> np.ndarray:
    return (resize_part(image, region, grid, lambda voxels: voxels.clip(low, high)).voxels - low) / (high - low)


def _working_spacing(grid: Grid) -> float:
    """Cubes as large as the voxels. Thick slices get smaller ones, as far as that is cheap, to keep their pixels."""

    def holding(voxels: int) -> float:
        return grid.mean_spacing * (grid.size / voxels) ** (1 / grid.ndim)

    pixel = float(np.median(grid.spacing)) if grid.ndim == 3 else grid.mean_spacing
    return max(min(grid.mean_spacing, max(pixel, holding(_THICK_SLICE_VOXELS))), holding(MAX_WORKING_VOXELS))


def is_content(grey: np.ndarray, background: float) -> np.ndarray:
    return ~(np.abs(grey - background) < _BACKGROUND_BAND)


def border_of(voxels: np.ndarray) -> np.ndarray:
    return np.concatenate([voxels.take([0, -1], axis).ravel() for axis in range(3) if voxels.shape[axis] > 1])


def _content_region(image: Image, background: float, low: float, high: float) -> tuple[slice, ...]:
    """What lies beyond the clipped range on the background's side, such as padding, is background too."""
    band = _BACKGROUND_BAND * (high - low)
    above = background + band if background + band < high else np.inf
    below = background - band if background - band > low else -np.inf
    # The content's shadows on two sides bound it, and need no mask as large as the scan.
    shadows = [np.zeros((len(image.voxels), 1, 1), bool), np.zeros((1, *image.grid.shape[1:]), bool)]
    for slab in slabs(image.grid):
        content = (image.voxels[slab] > above) | (image.voxels[slab] < below)
        shadows[0][slab] = content.any(axis=(1, 2), keepdims=True)
        shadows[1] |= content.any(axis=0)
    tight = bounding_region(shadows[0])[:1] + bounding_region(shadows[1])[1:]
    margins = np.ceil(_MARGIN * image.grid.cropped(tight).extent.max() / image.grid.spacing).astype(int).tolist()
    return tuple(slice(max(part.start - pad, 0), part.stop + pad) for part, pad in zip(tight, margins, strict=True))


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
    values = grey.ravel()[:: max(1, grey.size // _STATISTICS_VOXELS) | 1]
    values = values[is_content(values, background)]
    counts = np.histogram(values, _CURVE_STEPS, (0, 1))[0] + 1e-3
    # Spread each count a little, or the gaps between whole-numbered intensities would become steps.
    counts = np.convolve(counts, np.bartlett(19), "same")
    flat, straight = np.append(0, counts.cumsum() / counts.sum()), np.linspace(0, 1, _CURVE_STEPS + 1)
    narrowest_half = (np.interp(flat + 0.5, flat, straight, right=np.inf) - straight).min()
    share = 0.6 * np.clip(2 - narrowest_half / 0.09, 0, 1)
    return share * flat + (1 - share) * straight
