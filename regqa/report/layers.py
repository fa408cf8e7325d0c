"""Volumes in forms that a browser unpacks by itself: grey as JPEG, and labels without loss."""

import base64
import io
import zlib
from typing import Any

import numpy as np
from PIL import Image as Picture

from regqa.core.overlap import number_labels

Layer = dict[str, Any]
_CT_KNOTS = [(0, -1024.0), (45, -220.0), (215, 320.0), (255, 1600.0)]  # a byte and its HU: finest in soft tissue
_SOFT_TISSUE = [-180.0, 280.0]
_GREY_QUALITY, _HEAT_QUALITY = 80, 60
_BAND_LINES = 4096  # keeps a picture within what every browser's canvas takes


def grey_layer(voxels: np.ndarray, is_ct: bool) -> Layer:
    if is_ct:
        return _lossy(voxels, _CT_KNOTS, _GREY_QUALITY) | {"window": _SOFT_TISSUE, "unit": "HU"}
    sample = voxels.ravel()[:: voxels.size // 100_000 | 1]
    content = sample[sample > sample.min()]
    lowest, low, high, highest = np.percentile(content if content.size else sample, [0.05, 0.5, 99, 99.95]).tolist()
    if np.mean(sample < lowest) > 0.05 and lowest - sample.min() < high - low:  # a background, and no padding
        lowest = low = float(sample.min())
    knots = [(0, lowest), (255, highest if highest > lowest else lowest + 1)]
    return _lossy(voxels, knots, _GREY_QUALITY) | {"window": [low, high if high > low else knots[1][1]], "unit": ""}


def heat_layer(voxels: np.ndarray) -> Layer:
    """Of values from 0, finest where they are small."""
    top = max(float(voxels.max()), 1e-3)
    return _lossy(voxels, [(0, 0.0), (128, top / 4), (255, top)], _HEAT_QUALITY)


def label_layer(voxels: np.ndarray) -> Layer:
    """Each voxel is the place of its value in `values`."""
    values = np.unique(voxels[voxels != 0])
    numbered = number_labels(voxels, values) if values.size else voxels
    packed = zlib.compress(numbered.astype("<u1" if values.size < 256 else "<u2").tobytes(), 6)
    return {"data": base64.b64encode(packed).decode(), "values": [0, *values.tolist()]}


def _lossy(voxels: np.ndarray, knots: list[tuple[int, float]], quality: int) -> Layer:
    """The lines along the last axis, one under the other, in bands side by side."""
    levels, intensities = zip(*knots, strict=True)
    lines = np.rint(np.interp(voxels, intensities, levels)).astype(np.uint8).reshape(-1, voxels.shape[2])
    bands = -(-len(lines) // _BAND_LINES)
    padded, stream = np.pad(lines, [(0, -len(lines) % bands), (0, 0)], "edge"), io.BytesIO()
    Picture.fromarray(np.hstack(np.split(padded, bands))).save(stream, "jpeg", quality=quality, optimize=True)
    return {"data": base64.b64encode(stream.getvalue()).decode(), "knots": knots}
