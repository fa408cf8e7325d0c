"""Scans and label maps, from any supported file to one clean form."""

import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union, cast

import nibabel as nib
import numpy as np
from nibabel.spatialimages import HeaderDataError, SpatialImage

from regqa.core.errors import RegqaError
from regqa.core.image import Grid, Image
from regqa.core.messages import first_line
from regqa.io import nifti
from regqa.io.files import PathLike
from regqa.io.storage import Storage
from regqa.io.voxels import as_intensities

if TYPE_CHECKING:
    import SimpleITK as sitk

ImageSource = Union[PathLike, SpatialImage, "sitk.Image"]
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


def name_of(source: ImageSource) -> str:
    """For messages."""
    if isinstance(source, PathLike):
        return str(source)
    return (source.get_filename() or "the nibabel image") if isinstance(source, SpatialImage) else "the SimpleITK image"


def read_stored(source: ImageSource) -> tuple[np.ndarray, Storage]:
    """The voxels in the inside layout but the file's own type, and how the file stores them."""
    stored, storage = _decode(source, series=False)
    return storage.to_inside(stored), storage


def read_series(source: ImageSource, labels: bool) -> tuple[list[Image], Storage]:
    """One volume or several, of intensities or of `labels`."""
    stored, storage = _decode(source, series=True)
    volumes = map(storage.to_inside, np.moveaxis(stored.reshape(*storage.volume_shape, -1, order="F"), -1, 0))
    return [
        Image(_as_labels(source, each) if labels else as_intensities(each), storage.grid) for each in volumes
    ], storage


def read_storage(path: PathLike) -> Storage:
    """Of a NIfTI file, from its header alone."""
    with errors_naming(path):
        return nifti.storage_of(nifti.header_of(Path(path))) if nifti.is_nifti(Path(path)) else read_stored(path)[1]


def read_scan(source: ImageSource, allow_constant: bool = False) -> tuple[Image, Storage]:
    return as_scan(source, *read_stored(source), allow_constant)


def as_scan(
    source: ImageSource, stored: np.ndarray, storage: Storage, allow_constant: bool = False
) -> tuple[Image, Storage]:
    voxels = as_intensities(stored)
    if not allow_constant and all(part.min() == part.max() for part in (voxels.ravel()[::1009], voxels)):
        raise RegqaError(f"{name_of(source)}: is constant: every voxel is {voxels.flat[0]:g}")
    return Image(voxels, storage.grid), storage


def read_image(source: ImageSource) -> Image:
    return read_scan(source)[0]


def read_labels(source: ImageSource, image_grid: Grid | None = None) -> Image:
    """A label map, which must lie on `image_grid` if that is given. NaN counts as background."""
    stored, storage = read_stored(source)
    _check_fit(source, storage.grid, image_grid or storage.grid)
    return Image(_as_labels(source, stored), image_grid or storage.grid)


def read_mask(source: ImageSource, image_grid: Grid) -> np.ndarray:
    """Any value but 0 is inside, so a label map will do. In a map of fractions, more than half the highest is."""
    stored, storage = read_stored(source)
    _check_fit(source, storage.grid, image_grid)
    stored = np.nan_to_num(stored)
    is_soft = stored.dtype.kind == "f" and np.abs(stored - np.rint(stored)).max() > _LABEL_ROUNDING
    mask = np.ascontiguousarray(stored > (stored.max() / 2 if is_soft else 0.5))
    if not mask.any():
        raise RegqaError(f"{name_of(source)}: is empty, so no voxel would count")
    return mask


def check_image_output(path: PathLike | None) -> None:
    if path and not nifti.is_nifti(Path(path)):
        raise RegqaError(f"{path}: images are written as NIfTI, so the name must end in .nii.gz or .nii")


def write_image(path: PathLike, voxels: np.ndarray, storage: Storage) -> None:
    """Write voxels that lie on `storage.grid` as that file stores its own. A fourth axis becomes volumes."""
    check_image_output(path)
    nifti.write(Path(path), nifti.to_image(_as_stored(voxels, storage), storage))


def save_image(path: PathLike, image: ImageSource) -> None:
    """Write one that `image_like` made."""
    if not isinstance(image, nib.Nifti1Image):
        image = nifti.to_image(*_decode(image, series=True))
    nifti.write(Path(path), image)


def image_like(source: ImageSource, source_storage: Storage, volumes: np.ndarray, storage: Storage) -> Any:
    """Volumes on `storage.grid` with the timing of `source`: a SimpleITK image if that is one, or else nibabel's."""
    stored = _as_stored(volumes[0] if len(volumes) == 1 else np.moveaxis(volumes, 0, -1), storage)
    if _is_simpleitk(source):
        from regqa.io import itk_images

        return itk_images.to_image(stored, storage, cast(Any, source))
    image = nifti.to_image(stored, storage)
    if len(volumes) > 1 and source_storage.header:
        nifti.copy_timing(source_storage.header, image.header)
    return image


def _is_simpleitk(source: object) -> bool:
    """SimpleITK is slow to import, and whoever has one of its images has imported it."""
    return "SimpleITK" in sys.modules and isinstance(source, sys.modules["SimpleITK"].Image)


def _decode(source: ImageSource, series: bool) -> tuple[np.ndarray, Storage]:
    if not (isinstance(source, PathLike | SpatialImage) or _is_simpleitk(source)):
        raise RegqaError(f"an image must be a path, a nibabel image or a SimpleITK image, not {type(source).__name__}")
    with errors_naming(name_of(source)):
        if isinstance(source, SpatialImage):
            return nifti.from_image(source, series)
        if isinstance(source, PathLike):
            (path := Path(source)).stat()
            if nifti.is_nifti(path):
                return nifti.read(path, series)
            if not path.is_dir() and stem(path) is None:
                raise ValueError(f"is not an image: expected {', '.join(SUFFIXES)} or a DICOM folder")
        from regqa.io import itk_images  # SimpleITK is slow to import, and NIfTI never needs it

        return itk_images.read(path, series) if isinstance(source, PathLike) else itk_images.from_image(source, series)


def _as_labels(source: ImageSource, stored: np.ndarray) -> np.ndarray:
    if stored.dtype.kind == "f":
        stored = np.nan_to_num(stored, posinf=0, neginf=0)
        rounded = np.rint(stored)
        if np.abs(stored - rounded).max() > _LABEL_ROUNDING:
            raise RegqaError(
                f"{name_of(source)}: is blurred: it holds fractions, not whole labels; "
                "resample labels by nearest neighbour"
            )
        stored = rounded
    if stored.min() < 0 or stored.max() >= 2**31:
        raise RegqaError(
            f"{name_of(source)}: is not a label map: its values run from {stored.min():g} to {stored.max():g}"
        )
    return np.array(stored, np.int32, order="C")


def _as_stored(voxels: np.ndarray, storage: Storage) -> np.ndarray:
    if voxels.dtype.kind == "i":
        voxels = voxels.astype(np.min_scalar_type(voxels.max()))
    stored = storage.to_stored(voxels)
    return stored.reshape(storage.shape) if voxels.ndim == 3 else stored


def _check_fit(source: ImageSource, grid: Grid, image_grid: Grid) -> None:
    if not image_grid.matches(grid):
        raise RegqaError(
            f"{name_of(source)}: does not fit its image, so it may belong to another scan: it has {_describe(grid)}, "
            f"and the image {_describe(image_grid)}"
        )


def _describe(grid: Grid) -> str:
    shape, spacing = ("×".join(f"{value:.4g}" for value in values[grid.axes]) for values in (grid.shape, grid.spacing))
    return f"{shape} voxels of {spacing} mm from ({', '.join(f'{value:.1f}' for value in grid.affine[grid.axes, 3])})"
