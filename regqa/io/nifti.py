"""NIfTI files, through nibabel alone, so that the sform wins and shear is kept."""

import gzip
import math
from pathlib import Path
from typing import IO, Any, cast

import nibabel as nib
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.spatialimages import SpatialImage

from regqa.io.archive import read_exactly
from regqa.io.files import atomic
from regqa.io.storage import RAS_TO_LPS, Storage, check_size

SUFFIXES = (".nii.gz", ".nii")
_QUATERNION = ("quatern_b", "quatern_c", "quatern_d")
_FREE_TEXT = ("descrip", "aux_file", "db_name")  # where converters leave a patient's name or a comment
_MILLIMETRES_PER_UNIT = {1: 1000.0, 3: 0.001}
VECTOR_INTENT = 1007


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def open_nifti(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if path.suffix.lower() in (".gz", ".mgz") else path.open("rb")


def read_header(stream: IO[bytes]) -> nib.Nifti1Header:
    start = stream.read(nib.Nifti2Header.sizeof_hdr)
    for kind in (nib.Nifti1Header, nib.Nifti2Header):
        if kind.may_contain_header(start):
            return _mended(kind(start[: kind.sizeof_hdr]))
    raise ValueError("is not a NIfTI file")


def header_of(path: Path) -> nib.Nifti1Header:
    with open_nifti(path) as stream:
        return read_header(stream)


def affine_in_millimetres(header: nib.Nifti1Header) -> np.ndarray:
    affine = header.get_best_affine()
    if not header["sform_code"] and not header["qform_code"]:  # with no orientation at all, agree with ITK
        affine = RAS_TO_LPS @ np.diag([*header["pixdim"][1:4], 1])
    affine[:3] *= _MILLIMETRES_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    return affine


def read_voxels(stream: IO[bytes], header: nib.Nifti1Header, offset: int | None = None) -> np.ndarray:
    """The scaled voxels. Only those of a pair, in a file of their own, need an `offset`."""
    dtype, shape = header.get_data_dtype(), header.get_data_shape()
    _check_scalar(dtype)
    stream.seek(max(header.get_data_offset(), header.single_vox_offset) if offset is None else offset)
    voxels = np.frombuffer(read_exactly(stream, math.prod(shape) * dtype.itemsize), dtype).reshape(shape, order="F")
    read_to_end(stream)
    return _scaled(voxels, *header.get_slope_inter())


def read_to_end(stream: IO[bytes]) -> None:
    """That makes gzip verify its checksum, which nibabel's own readers skip."""
    while stream.read(1 << 20):
        pass


def read(path: Path) -> tuple[np.ndarray, np.ndarray, nib.Nifti1Header]:
    """The voxels, their affine and the header."""
    with open_nifti(path) as stream:
        header = read_header(stream)
        check_size(header.get_data_shape())
        return read_voxels(stream, header), affine_in_millimetres(header), header


def from_image(image: SpatialImage, series: bool) -> tuple[np.ndarray, Storage]:
    """Any of nibabel's images, as its NIfTI file would be read."""
    if isinstance(image, nib.Nifti1Pair):
        # A new image takes a copy of the header, and brings its geometry up to date.
        header = _kind_of(image.header)(image.dataobj, image.affine, image.header).header
        storage = Storage.of(header.get_data_shape(), affine_in_millimetres(header), header, series)
    else:
        storage = Storage.of(tuple(map(int, image.shape)), image.affine, None, series)
    return voxels_of(image), storage


def voxels_of(image: SpatialImage) -> np.ndarray:
    data: Any = image.dataobj
    _check_scalar(data.dtype)
    return _scaled(data.get_unscaled(), data.slope, data.inter) if isinstance(data, ArrayProxy) else np.asarray(data)


def to_image(stored: np.ndarray, storage: Storage, is_field: bool = False) -> nib.Nifti1Image:
    """Voxels in the stored axis order, with the geometry exactly as the original file states it."""
    if storage.header is None or is_field:
        # ITK prefers some qforms, so a field states regqa's reading in both forms.
        image = nib.Nifti1Image(stored, storage.affine, dtype=stored.dtype)
        image.set_sform(storage.affine, 1)
        image.set_qform(storage.affine, 1)
        image.header.set_xyzt_units("mm")
    else:
        header = storage.header.as_byteswapped("=")
        header.set_data_shape(stored.shape)
        image = _kind_of(header)(stored, header.get_best_affine(), header, dtype=stored.dtype)
        image.header["cal_min"] = image.header["cal_max"] = 0
        for name in set(_FREE_TEXT).intersection(header):
            image.header[name] = b""
    image.header.set_intent(VECTOR_INTENT if is_field else 0)
    return image


def copy_timing(source: nib.Nifti1Header, series: nib.Nifti1Header) -> None:
    series["pixdim"][4], series["toffset"] = source["pixdim"][4], source["toffset"]
    series["xyzt_units"] = series["xyzt_units"] % 8 + source["xyzt_units"] // 8 * 8


def write(path: Path, image: nib.Nifti1Image) -> None:
    with atomic(path) as scratch, scratch.open("wb") as raw:
        # No name and no time in the gzip header, so that the same image gives the same bytes.
        stream: Any = gzip.GzipFile("", "wb", 1, raw, mtime=0) if path.name.lower().endswith(".gz") else raw
        with stream:
            image.to_stream(stream)


def _mended(header: nib.Nifti1Header) -> nib.Nifti1Header:
    """Two faults that nibabel refuses are read as ITK reads them."""
    if np.isfinite(header["scl_slope"]) and not np.isfinite(header["scl_inter"]):
        header["scl_inter"] = 0
    length = math.hypot(*(float(header[name]) for name in _QUATERNION))
    if not header["sform_code"] and length**2 > 1 + abs(header.quaternion_threshold):
        for name in _QUATERNION:
            header[name] /= length
    return header


def _kind_of(header: object) -> type[nib.Nifti1Image]:
    return nib.Nifti2Image if isinstance(header, nib.Nifti2Header) else nib.Nifti1Image


def _check_scalar(dtype: np.dtype) -> None:
    if dtype.fields:
        raise ValueError("is an RGB picture, not a scalar image")
    if dtype.kind == "c":
        raise ValueError("holds complex numbers; save their magnitude")


def _scaled(voxels: np.ndarray, slope: float | None, intercept: float | None) -> np.ndarray:
    if slope is None or (slope, intercept) == (1, 0):
        return voxels
    return voxels * np.float32(slope) + np.float32(intercept)
