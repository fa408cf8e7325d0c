"""Scans and label maps, from any supported file to one clean form."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from nibabel.spatialimages import HeaderDataError

from regqa.core import limits
from regqa.core.errors import RegqaError
from regqa.core.image import Grid, Image, bounding_region
from regqa.core.messages import first_line
from regqa.io import nifti
from regqa.io.files import PathLike
from regqa.io.storage import Storage

SUFFIXES = (*nifti.SUFFIXES, ".nrrd", ".mha")
_LABEL_ROUNDING = 0.02


def stem(path: Path) -> str | None:
    """A file's name without its image suffix, or None if it has none."""
    return next((path.name[: -len(suffix)] for suffix in SUFFIXES if path.name.lower().endswith(suffix)), None)


@contextmanager
def errors_naming(path: PathLike) -> Iterator[None]:
    """Turn what goes wrong while decoding an image into one line that names the file."""
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        raise RegqaError(f"{path}: {first_line(error)}") from error
    except (OSError, EOFError, zlib.error, HeaderDataError) as error:
        raise RegqaError(f"{path}: is cut off or corrupt: {first_line(error)}") from error
    except ValueError as error:
        raise RegqaError(f"{path}: {first_line(error)}") from error


def read_stored(path: PathLike) -> tuple[np.ndarray, Storage]:
    """The voxels in the inside layout but the file's own type, and how the file stores them."""
    path = Path(path)
    with errors_naming(path):
        path.stat()
        if nifti.is_nifti(path):
            stored, storage = nifti.read(path)
        elif path.is_dir() or stem(path) is not None:
            from regqa.io import itk_images  # SimpleITK is slow to import, and NIfTI never needs it

            stored, storage = itk_images.read(path)
        else:
            raise ValueError(f"is not an image: expected {', '.join(SUFFIXES)} or a DICOM folder")
    return storage.to_inside(stored), storage


def read_storage(path: PathLike) -> Storage:
    """Of a NIfTI file, from its header alone."""
    with errors_naming(path):
        return nifti.storage_of(nifti.header_of(Path(path))) if nifti.is_nifti(Path(path)) else read_stored(path)[1]


def read_scan(path: PathLike, allow_constant: bool = False) -> tuple[Image, Storage]:
    stored, storage = read_stored(path)
    with np.errstate(over="ignore"):
        voxels = np.ascontiguousarray(stored, np.float32)
    if not np.isfinite([voxels.min(), voxels.max()]).all():
        _fill_non_finite(voxels)
    if not allow_constant and voxels.min() == voxels.max():
        raise RegqaError(f"{path}: is constant: every voxel is {voxels.flat[0]:g}")
    return Image(voxels, storage.grid), storage


def read_image(path: PathLike) -> Image:
    return read_scan(path)[0]


def read_labels(path: PathLike, image_grid: Grid | None = None) -> Image:
    """A label map, which must lie on `image_grid` if that is given. NaN counts as background."""
    stored, storage = read_stored(path)
    grid = image_grid or storage.grid
    if not grid.matches(storage.grid):
        raise RegqaError(
            f"{path}: does not fit its image, so it may belong to another scan: it has {_describe(storage.grid)}, "
            f"and the image {_describe(grid)}"
        )
    if stored.dtype.kind == "f":
        stored = np.nan_to_num(stored, posinf=0, neginf=0)
        rounded = np.rint(stored)
        if np.abs(stored - rounded).max() > _LABEL_ROUNDING:
            raise RegqaError(
                f"{path}: is blurred: it holds fractions, not whole labels; resample labels by nearest neighbour"
            )
        stored = rounded
    if stored.min() < 0 or stored.max() >= 2**31:
        raise RegqaError(f"{path}: is not a label map: its values run from {stored.min():g} to {stored.max():g}")
    return Image(np.ascontiguousarray(stored, np.int32), grid)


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


def check_image_output(path: PathLike | None) -> None:
    if path and not nifti.is_nifti(Path(path)):
        raise RegqaError(f"{path}: images are written as NIfTI, so the name must end in .nii.gz or .nii")


def write_image(path: PathLike, voxels: np.ndarray, storage: Storage) -> None:
    """Write voxels that lie on `storage.grid` as that file stores its own. A fourth axis becomes volumes."""
    check_image_output(path)
    if voxels.dtype.kind == "i":
        voxels = voxels.astype(np.min_scalar_type(voxels.max()))
    stored = storage.to_stored(voxels)
    nifti.write(Path(path), stored.reshape(storage.shape) if voxels.ndim == 3 else stored, storage)


def _solid_shares(labels: Image, values: np.ndarray) -> np.ndarray:
    """For each axis and label, the share of its voxels whose two neighbours along that axis have the label too."""
    voxels = labels.voxels[bounding_region(labels.voxels != 0)]
    shares = []
    for axis in range(3):
        lines = np.moveaxis(voxels, axis, 0)
        solid = (lines[1:-1] == lines[2:]) & (lines[1:-1] == lines[:-2]) & (lines[1:-1] != 0)
        shares.append(np.bincount(np.searchsorted(values, lines[1:-1][solid]), minlength=len(values)))
    return np.array(shares) / np.unique(voxels[voxels != 0], return_counts=True)[1]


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
    voxels[bad] = np.where(counts[bad] > len(wide), sums[bad] / counts[bad].clip(1), lowest)


def _describe(grid: Grid) -> str:
    shape, spacing = ("×".join(f"{value:.4g}" for value in values[grid.axes]) for values in (grid.shape, grid.spacing))
    return f"{shape} voxels of {spacing} mm from ({', '.join(f'{value:.1f}' for value in grid.affine[grid.axes, 3])})"
