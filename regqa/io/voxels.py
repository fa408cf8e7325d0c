"""What an image's numbers must be to serve as intensities, or as an atlas's labels."""

import numpy as np

from regqa.core import limits
from regqa.core.errors import RegqaError
from regqa.core.image import Image, bounding_region
from regqa.core.threads import spread
from regqa.io.files import PathLike

_PLANES, _VOXELS_IN_CACHE = 32, 20_000


def label_values(path: PathLike, labels: Image) -> np.ndarray:
    """The labels that an atlas draws. Refuses a map that cannot serve as an atlas."""
    values = np.unique(labels.voxels[labels.voxels != 0])
    if not len(values):
        raise RegqaError(f"{path}: is empty: it has no label but 0")
    if len(values) > limits.LABELS:
        raise RegqaError(f"{path}: has {len(values):,} different values; the limit is {limits.LABELS:,} labels")
    # Blur that was rounded to whole numbers leaves many values, most of them in specks along every axis.
    if len(values) > 8 and np.median(_solid_shares(labels, values).max(axis=0)) < 0.1:
        raise RegqaError(
            f"{path}: is blurred, or is not a label map: most of its {len(values)} values occur only in specks"
        )
    return values


def as_intensities(stored: np.ndarray) -> np.ndarray:
    """A copy, since the caller's own image may be behind it."""
    voxels = np.empty(stored.shape, np.float32)

    # Small blocks stay in the cache, whichever way the file's axes run.
    rows = max(1, _VOXELS_IN_CACHE // (min(_PLANES, len(stored)) * stored.shape[2]))

    def convert(first_plane: int) -> bool:
        source, target = (each[first_plane : first_plane + _PLANES] for each in (stored, voxels))
        with np.errstate(over="ignore"):
            for first in range(0, stored.shape[1], rows):
                target[:, first : first + rows] = source[:, first : first + rows]
        return stored.dtype.kind != "f" or bool(np.isfinite(target).all())

    if not all(spread(convert, range(0, len(stored), _PLANES))):
        _fill_non_finite(voxels)
    return voxels


def _solid_shares(labels: Image, values: np.ndarray) -> np.ndarray:
    """For each axis and label, the share of its voxels whose two neighbours along that axis have the label too."""
    voxels = labels.voxels[bounding_region(labels.voxels != 0)]
    shares = []
    for axis in range(3):
        lines = np.moveaxis(voxels, axis, 0)
        solid = (lines[1:-1] == lines[2:]) & (lines[1:-1] == lines[:-2]) & (lines[1:-1] != 0)
        shares.append(np.bincount(np.searchsorted(values, lines[1:-1][solid]), minlength=len(values)))
    return np.array(shares) / np.unique(voxels[voxels != 0], return_counts=True)[1]


@np.errstate(over="ignore", invalid="ignore")
def _fill_non_finite(voxels: np.ndarray) -> None:
    """A stray voxel takes the mean of its neighbours. A whole region is a mask, and takes the lowest value."""
    bad = ~np.isfinite(voxels)
    lowest = 0 if bad.all() else voxels.min(where=~bad, initial=np.inf)
    voxels[bad] = 0
    sums, counts = np.zeros_like(voxels), np.zeros(voxels.shape, np.uint8)
    wide = np.flatnonzero(np.array(voxels.shape) > 1)
    for axis in wide:
        values, good, into_sums, into_counts = (np.moveaxis(array, axis, 0) for array in (voxels, ~bad, sums, counts))
        for here, there in ((slice(1, None), slice(-1)), (slice(-1), slice(1, None))):
            into_sums[here] += values[there]
            into_counts[here] += good[there]
    voxels[bad] = np.where(counts[bad] > len(wide), np.nan_to_num(sums[bad] / counts[bad].clip(1)), lowest)
