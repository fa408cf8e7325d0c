"""A scan in which nothing is left of the voxels outside its mask."""

import numpy as np

from regqa.core.image import Image, bounding_region
from regqa.core.resample import resize

_RIM = 8  # voxels around the masked part, from which it is filled


def filled_outside(image: Image, mask: np.ndarray) -> Image:
    """Continue the inside smoothly. Smoothing and descriptors reach past a mask, and must meet no edge there."""
    region, voxels = bounding_region(~mask, _RIM), image.voxels.copy()
    grid, inside = image.grid.cropped(region), mask[region]
    voxels[region] = _fill(Image(np.where(inside, voxels[region], np.float32(0)), grid), inside.astype(np.float32))
    return Image(voxels, image.grid)


def _fill(weighted: Image, weights: np.ndarray) -> np.ndarray:
    """Each voxel without weight takes its value from an image of half the size, filled in the same way."""
    values = weighted.voxels / weights.clip(1e-20)
    if weights.all():
        return values
    half = weighted.grid.halved()
    coarse = _fill(resize(weighted, half), resize(Image(weights, weighted.grid), half).voxels)
    return np.where(weights > 0, values, resize(Image(coarse, half), weighted.grid).voxels)
