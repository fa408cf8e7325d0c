"""Whether a scan is a CT volume in Hounsfield units."""

import numpy as np

from regqa.core.image import Image

HU_RANGE = (-1000.0, 1500.0)
TISSUE_HU = -400  # above air and lung, and below fat


def why_not_hounsfield(image: Image) -> str | None:
    """None for CT: it has air, most of the rest lies between fat and soft tissue with contrast, and some is not fat."""
    if image.grid.ndim == 2:
        return "it is a 2D image"
    values = _sample(image)
    body = values[values > max(clipped_air(image), -500)]
    if values.min() <= -100 and body.size > 100:
        lower, median, upper, dense = np.percentile(body, [25, 50, 75, 97])
        if lower > -200 and -130 < median < 130 and upper < 300 and dense > 0 and dense - lower > 15:
            return None
    return "its intensities are not Hounsfield units"


def clipped_air(image: Image) -> float:
    """Some archives clip CT to a window. Its floor then fills much of the scan and stands for air. Otherwise −∞."""
    values = _sample(image)
    values = values[values > TISSUE_HU]
    floor = values.min(initial=np.inf)
    return float(floor) if floor <= -100 and np.mean(values == floor) > 0.1 else -np.inf


def _sample(image: Image) -> np.ndarray:
    step = max(1, round((image.grid.size / 100_000) ** (1 / 3)))
    return image.voxels[::step, ::step, ::step]
