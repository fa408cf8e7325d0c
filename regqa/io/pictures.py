"""Grey PNG and TIFF. Pillow reads the pixels, because ITK would turn a label map's palette into colours."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from regqa.io.itk_images import stated_affine
from regqa.io.storage import RAS_TO_LPS

_SCREEN_PIXELS = 25.4 / np.array([72, 96])  # mm: what programs write when they know no size


def read(path: Path, labels: bool) -> tuple[np.ndarray, np.ndarray]:
    """The pixels as (columns, rows), and their affine. A palette gives its indices as `labels`, and else its greys."""
    try:
        with Image.open(path, formats=["PNG", "TIFF"]) as picture:
            if (pages := getattr(picture, "n_frames", 1)) > 1:
                raise ValueError(f"has {pages} pages and no slice spacing; save the volume as NIfTI or NRRD")
            pixels = np.asarray(picture.convert("RGB") if picture.mode == "P" and not labels else picture)
    except UnidentifiedImageError as error:
        raise ValueError("is not a PNG or TIFF picture") from error
    except (Image.DecompressionBombError, SyntaxError, TypeError, KeyError) as error:
        raise ValueError(f"is corrupt or too large: {error}") from error
    if pixels.ndim == 3:
        if pixels.shape[2] > 2 and (pixels[..., 1:3] != pixels[..., :1]).any():
            raise ValueError("is an RGB picture, not a scalar image")
        pixels = pixels[..., 0]
    return pixels.T.astype(np.uint8) if pixels.dtype == bool else pixels.T, _affine(path)


def _affine(path: Path) -> np.ndarray:
    """As ITK reads it. Pixels of no stated size count as 1 mm."""
    with suppress(ValueError):  # it knows fewer kinds of pixel than Pillow does
        affine = stated_affine(path)
        if not np.isclose(abs(affine[0, 0]), _SCREEN_PIXELS, rtol=1e-3).any():
            return affine
    return RAS_TO_LPS
