"""Whether a scan is a CT volume in Hounsfield units."""

import numpy as np

from regqa.core.image import Image

HU_RANGE = (-1000.0, 1500.0)


def why_not_hounsfield(image: Image) -> str | None:
    """None for CT. Some archives clip CT to a soft-tissue window, so air need only lie below fat."""
    if image.grid.ndim == 2:
        return "it is a 2D image"
    step = max(1, round((image.grid.size / 100_000) ** (1 / 3)))
    values = image.voxels[::step, ::step, ::step]
    darkest = values.min()
    body = values[values > max(darkest, -500)]
    if darkest <= -100 and body.size > 100:
        lower, median, upper = np.percentile(body, [25, 50, 75])
        if lower > -200 and -130 < median < 130 and 0 < upper < 300 and upper - lower > 15:
            return None
    return "its intensities are not Hounsfield units"
