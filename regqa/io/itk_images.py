"""NRRD, MetaImage and DICOM series, through SimpleITK."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regqa.io import nifti
from regqa.io.archive import BEST_DEFLATE_RATIO
from regqa.io.itk_space import ItkSpace, itk_dimension
from regqa.io.storage import RAS_TO_LPS, Storage

_READERS = {".nrrd": "NrrdImageIO", ".mha": "MetaImageIO"}


@contextmanager
def itk_failure(meaning: str) -> Iterator[None]:
    """Turn an ITK error into a `ValueError` of one line. Its libraries also print to descriptor 2, so that is muted."""
    sys.stderr.flush()
    standard_error = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    except RuntimeError as error:
        # Source paths and addresses come first. MetaImage ends on errno's text, even if that is "Success".
        cause = str(error).strip().splitlines()[-1].split("): ")[-1]
        raise ValueError(meaning if cause.startswith("Reason:") else f"{meaning}: {cause}") from error
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)


def affine_of(image: sitk.Image | sitk.ImageFileReader) -> np.ndarray:
    """From voxel indices to RAS mm."""
    size = image.GetDimension()
    spatial = min(size, 3)
    lps = np.eye(4)
    lps[:spatial, :spatial] = (np.reshape(image.GetDirection(), (size, size)) * image.GetSpacing())[:spatial, :spatial]
    lps[:spatial, 3] = image.GetOrigin()[:spatial]
    return RAS_TO_LPS @ lps


def space_of(path: Path, storage: Storage) -> ItkSpace:
    """ITK prefers some qforms to the sform, so its reading of a NIfTI header is asked for, not assumed."""
    is_upright_2d_file = len(storage.shape) < itk_dimension(storage)
    if not nifti.is_nifti(path) or is_upright_2d_file:
        return ItkSpace.stated(storage)
    with itk_failure("ITK cannot read it, so no ITK transform refers to it"):
        return ItkSpace(storage, Storage(storage.shape, affine_of(_header(path, "NiftiImageIO"))))


def read(path: Path, series: bool) -> tuple[np.ndarray, Storage]:
    with itk_failure("is cut off or corrupt"):
        return _read_dicom(path) if path.is_dir() else _read_file(path, series)


def from_image(image: sitk.Image, series: bool) -> tuple[np.ndarray, Storage]:
    _check_scalar(image.GetNumberOfComponentsPerPixel())
    storage = Storage.of(image.GetSize(), affine_of(image), None, series)
    return sitk.GetArrayFromImage(image).T, storage


def to_image(stored: np.ndarray, storage: Storage, timing: sitk.Image) -> sitk.Image:
    """Voxels in the stored axis order. A fourth axis of several volumes is spaced as in `timing`."""
    if stored.ndim == 4 and stored.shape[3] > 1:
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


def _check_scalar(components: int) -> None:
    if components > 1:
        raise ValueError(f"has {components} values a voxel: an RGB picture or a time series, not a scalar image")


def _header(path: Path | str, image_io: str) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    _check_scalar(reader.GetNumberOfComponents())
    return reader


def _read_file(path: Path, series: bool) -> tuple[np.ndarray, Storage]:
    reader = _header(path, _READERS[path.suffix.lower()])
    storage = Storage.of(reader.GetSize(), affine_of(reader), None, series)
    if (size := math.prod(reader.GetSize())) > path.stat().st_size * BEST_DEFLATE_RATIO:
        raise ValueError(f"claims {size:,} voxels, more than it can hold")
    return sitk.GetArrayFromImage(reader.Execute()).T, storage


def _read_dicom(folder: Path) -> tuple[np.ndarray, Storage]:
    series = {
        uid: sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder), uid)
        for uid in sitk.ImageSeriesReader.GetGDCMSeriesIDs(str(folder))
    }
    if not series:
        raise ValueError("is a folder with no DICOM series")
    if len(series) > 1:
        listed = "; ".join(_describe(uid, files) for uid, files in series.items())
        raise ValueError(f"holds {len(series)} DICOM series, so give each its own folder: {listed}")
    (files,) = series.values()
    slices = [_header(name, "GDCMImageIO") for name in files]
    affine, size = affine_of(slices[0]), slices[0].GetSize()
    if any(other.GetSize() != size for other in slices):
        raise ValueError("holds DICOM slices of different sizes")
    if len(slices) > 1:
        # Taken from the positions, the step keeps the shear of a tilted gantry, which ITK would drop.
        affine[:3, 2] = _slice_step(np.array([affine_of(reader)[:3, 3] for reader in slices]), files)
    storage = Storage((*size[:2], size[2] * len(slices)), affine)
    return np.concatenate([sitk.GetArrayFromImage(reader.Execute()) for reader in slices]).T, storage


def _describe(uid: str, files: tuple[str, ...]) -> str:
    reader, description = _header(files[0], "GDCMImageIO"), "0008|103e"
    name = reader.GetMetaData(description).strip() if reader.HasMetaDataKey(description) else ""
    return f"{uid} {name!r} ({len(files)} files)"


def _slice_step(positions: np.ndarray, files: tuple[str, ...]) -> np.ndarray:
    gaps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    if gaps.min() < 1e-3:
        raise ValueError(
            f"has several slices at the position of {Path(files[gaps.argmin()]).name}: a time series or copies"
        )
    usual = np.percentile(gaps, 25, method="lower")
    uneven = [
        f"{gaps[at]:.3g} mm between {Path(files[at]).name} and {Path(files[at + 1]).name}"
        for at in np.flatnonzero(np.abs(gaps / usual - 1) > 0.2)
    ]
    if uneven:
        raise ValueError(f"has missing slices: they are {usual:.3g} mm apart, but there is {', '.join(uneven)}")
    return (positions[-1] - positions[0]) / len(gaps)
