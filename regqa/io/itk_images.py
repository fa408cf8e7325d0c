"""NRRD, MetaImage and images in memory, through SimpleITK."""

import math
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regqa.core.image import scale_and_shift
from regqa.core.messages import some_of
from regqa.io import analyze, nifti
from regqa.io.archive import check_claim
from regqa.io.files import split_part
from regqa.io.image_files import METAIMAGE, NRRD, suffix_of
from regqa.io.itk_errors import itk_failure
from regqa.io.itk_space import ItkSpace, itk_dimension
from regqa.io.storage import RAS_TO_LPS, Storage
from regqa.io.text_headers import check_metaimage, data_files, nrrd_millimetres

_READERS = {
    **dict.fromkeys(NRRD, "NrrdImageIO"),
    **dict.fromkeys(METAIMAGE, "MetaImageIO"),
    **dict.fromkeys(nifti.SUFFIXES + analyze.SUFFIXES, "NiftiImageIO"),
    **dict.fromkeys((".tif", ".tiff"), "TIFFImageIO"),
    ".png": "PNGImageIO",
}


def affine_of(image: sitk.Image | sitk.ImageFileReader) -> np.ndarray:
    """From voxel indices to RAS mm."""
    size = image.GetDimension()
    spatial = min(size, 3)
    lps = np.eye(4)
    lps[:spatial, :spatial] = (np.reshape(image.GetDirection(), (size, size)) * image.GetSpacing())[:spatial, :spatial]
    lps[:spatial, 3] = image.GetOrigin()[:spatial]
    return RAS_TO_LPS @ lps


def space_of(path: Path, storage: Storage) -> ItkSpace:
    """ITK prefers some qforms to the sform, and has its own origins and units, so its reading is asked for."""
    path = split_part(path)[0]
    is_upright_2d_file = len(storage.shape) < itk_dimension(storage)
    if storage.dicom or is_upright_2d_file or suffix_of(path) not in _READERS:
        return ItkSpace.stated(storage)
    if suffix_of(path) in (*METAIMAGE, *NRRD) and (nrrd_millimetres(path) == 1).all():
        return ItkSpace.stated(storage)
    with itk_failure("ITK cannot read it, so no ITK transform refers to it"):
        return ItkSpace(storage, Storage(storage.shape, affine_of(_header(path))))


def stated_affine(path: Path) -> np.ndarray:
    with itk_failure("is cut off or corrupt"):
        return affine_of(_header(path))


def read_fields(path: Path) -> dict[str, str]:
    """A header's keys and values."""
    with itk_failure("is cut off or corrupt"):
        reader = _header(path)
        return {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys() if key.isascii()}


def read(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The voxels and their affine. Several values of a voxel come along a fourth axis."""
    holding = data_files(path) or [path]
    if absent := [file.name for file in holding if not file.is_file()]:
        raise ValueError(f"keeps its voxels in {some_of(absent)}, which is not there")
    with itk_failure("is cut off or corrupt"):
        reader = _header(path)
        size, components = reader.GetSize(), reader.GetNumberOfComponents()
        check_claim(math.prod(size) * components, holding)
        if "complex" in sitk.GetPixelIDValueAsString(reader.GetPixelID()):
            raise ValueError("holds complex numbers; save their magnitude")
        voxels = sitk.GetArrayFromImage(reader.Execute()).T
    if components > 1:
        voxels = np.moveaxis(voxels, 0, -1).reshape(*size, *[1] * (3 - len(size)), components)
    return voxels, scale_and_shift(nrrd_millimetres(path)) @ affine_of(reader)


def from_image(image: sitk.Image, series: bool) -> tuple[np.ndarray, Storage]:
    if (components := image.GetNumberOfComponentsPerPixel()) > 1:
        raise ValueError(f"has {components} values a voxel: an RGB picture or a time series, not a scalar image")
    storage = Storage.of(image.GetSize(), affine_of(image), None, series)
    return sitk.GetArrayFromImage(image).T, storage


def to_image(stored: np.ndarray, storage: Storage, timing: sitk.Image | None) -> sitk.Image:
    """Voxels in the stored axis order. A fourth axis of several volumes is spaced as in `timing`."""
    if timing is not None and stored.ndim == 4 and stored.shape[3] > 1:
        volumes = [to_image(volume, storage, timing) for volume in np.moveaxis(stored, -1, 0)]
        return sitk.JoinSeries(volumes, timing.GetOrigin()[3], timing.GetSpacing()[3])
    ndim = itk_dimension(storage)
    image = sitk.GetImageFromArray(stored.reshape(storage.volume_shape[:ndim]).T, isVector=False)
    stated = ItkSpace.stated(storage).theirs
    lps = RAS_TO_LPS @ (stated.affine if np.linalg.det(stated.affine) else stated.full_affine)
    spacing = np.linalg.norm(lps[:ndim, :ndim], axis=0)
    image.SetOrigin(lps[:ndim, 3])
    image.SetSpacing(spacing)
    image.SetDirection((lps[:ndim, :ndim] / spacing).ravel())
    return image


def _header(path: Path) -> sitk.ImageFileReader:
    if suffix_of(path) in METAIMAGE:
        check_metaimage(path)
    reader = sitk.ImageFileReader()
    reader.SetImageIO(_READERS[suffix_of(path)])
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader
