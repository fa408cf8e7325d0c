"""From any source of an image to its stored voxels."""

import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Union

import nibabel as nib
import numpy as np
from nibabel.spatialimages import HeaderDataError, SpatialImage

from regqa.core.errors import RegqaError
from regqa.core.messages import first_line
from regqa.io import analyze, image_files, mgh, minc, nifti
from regqa.io.descriptions import IMAGE_FOLDERS, channel_names_near, choose_channel
from regqa.io.files import PathLike, split_part
from regqa.io.storage import Storage

if TYPE_CHECKING:
    import SimpleITK as sitk

ImageSource = Union[PathLike, SpatialImage, "sitk.Image"]


@contextmanager
def errors_naming(path: PathLike) -> Iterator[None]:
    """Turn what goes wrong while decoding an image into one line that names the file."""
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        raise RegqaError(f"{path}: {first_line(error)}") from error
    except (OSError, EOFError, OverflowError, zlib.error, HeaderDataError) as error:
        raise RegqaError(f"{path}: is cut off or corrupt: {first_line(error)}") from error
    except ValueError as error:
        raise RegqaError(f"{path}: {first_line(error)}") from error


def name_of(source: ImageSource) -> str:
    """For messages."""
    if isinstance(source, PathLike):
        return str(source)
    return (source.get_filename() or "the nibabel image") if isinstance(source, SpatialImage) else "the SimpleITK image"


def is_simpleitk(source: object) -> bool:
    """SimpleITK is slow to import, and whoever has one of its images has imported it."""
    return "SimpleITK" in sys.modules and isinstance(source, sys.modules["SimpleITK"].Image)


def is_dicom(source: ImageSource) -> bool:
    if not isinstance(source, PathLike):
        return False
    path = split_part(source)[0]
    return path.is_dir() or image_files.is_dicom_file(path)


@np.errstate(over="ignore", invalid="ignore")  # a header of wild numbers is refused for what they come to
def decode(source: ImageSource, series: bool = False, labels: bool = False) -> tuple[np.ndarray, Storage]:
    """The voxels as the file lays them out. Only a `series` may have several volumes."""
    if not (isinstance(source, PathLike | SpatialImage) or is_simpleitk(source)):
        raise RegqaError(f"an image must be a path, a nibabel image or a SimpleITK image, not {type(source).__name__}")
    with errors_naming(name_of(source)):
        if isinstance(source, SpatialImage):
            return nifti.from_image(source, series)
        if not isinstance(source, PathLike):
            from regqa.io import itk_images

            return itk_images.from_image(source, series)
        path, part = split_part(source)
        path.stat()
        if is_dicom(path):
            from regqa.io.dicom.volumes import read_volume  # pydicom is slow to import

            return read_volume(path, part)
        voxels, affine, header = _read_file(path, labels)
        if (voxels.size > np.prod(voxels.shape[:3]) and not (series or labels)) or part:
            voxels = _channel_of(voxels, path, part)
        return voxels, Storage.of(voxels.shape, affine, header, series)


def read_storage(source: PathLike) -> Storage:
    """From the headers alone, if it is NIfTI or DICOM."""
    path, part = split_part(source)
    with errors_naming(source):
        if nifti.is_nifti(path):
            header = nifti.header_of(path)
            return Storage(_volume_shape(header.get_data_shape()), nifti.affine_in_millimetres(header), header)
        if is_dicom(path):
            from regqa.io.dicom.series import find_stack

            return find_stack(path, part).storage
    return decode(source)[1]


def _read_file(path: Path, labels: bool) -> tuple[np.ndarray, np.ndarray, nib.Nifti1Header | None]:
    suffix = image_files.suffix_of(path)
    if suffix in nifti.SUFFIXES:
        return nifti.read(path)
    if suffix in analyze.SUFFIXES:
        return analyze.read(path)
    if suffix in image_files.MGH:
        return *mgh.read(path), None
    if suffix in image_files.MINC:
        return *minc.read(path), None
    if suffix in ("", ".dcm"):
        raise ValueError("is not an image: expected NIfTI, DICOM, NRRD, MetaImage, Analyze, MGH, MINC, PNG or TIFF")
    from regqa.io import itk_images, pictures  # SimpleITK is slow to import, and NIfTI never needs it

    return *(pictures.read(path, labels) if suffix in image_files.PICTURES else itk_images.read(path)), None


def _volume_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[:3] if any(size > 1 for size in shape[3:]) else shape


def _channel_of(voxels: np.ndarray, path: Path, part: str) -> np.ndarray:
    """Unasked, the first is taken only where the data set shows that the volumes are channels, and no time series."""
    names, count = channel_names_near(path), int(np.prod(voxels.shape[3:]))
    if not part and len(names) != count and path.absolute().parent.name.casefold() not in IMAGE_FOLDERS[1:]:
        raise ValueError(
            f"holds {count} volumes: a time series or several channels, not one image; choose one, as in {path.name}#0"
        )
    if (channel := choose_channel(part or "0", names)) >= count:
        raise ValueError(f"has no channel {channel}: it has {count}, counted from 0")
    return voxels if count == 1 else voxels.reshape(*voxels.shape[:3], count, order="F")[..., channel]
