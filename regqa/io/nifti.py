"""NIfTI files, through nibabel alone, so that the sform wins and shear is kept."""

import gzip
import math
from pathlib import Path
from typing import IO, Any, cast

import nibabel as nib
import numpy as np

from regqa.io.archive import read_exactly
from regqa.io.files import atomic
from regqa.io.storage import RAS_TO_LPS, Storage

SUFFIXES = (".nii.gz", ".nii")
_MILLIMETRES_PER_UNIT = {1: 1000.0, 3: 0.001}
VECTOR_INTENT = 1007


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def open_nifti(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if path.name.lower().endswith(".gz") else path.open("rb")


def read_header(stream: IO[bytes]) -> nib.Nifti1Header:
    start = stream.read(nib.Nifti2Header.sizeof_hdr)
    for kind in (nib.Nifti1Header, nib.Nifti2Header):
        if kind.may_contain_header(start):
            return kind(start[: kind.sizeof_hdr])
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


def read_voxels(stream: IO[bytes], header: nib.Nifti1Header) -> np.ndarray:
    """The scaled voxels. Reading on to the end makes gzip verify its checksum, which nibabel's own reader skips."""
    dtype, shape = header.get_data_dtype(), header.get_data_shape()
    if dtype.fields:
        raise ValueError("is an RGB picture, not a scalar image")
    if dtype.kind == "c":
        raise ValueError("holds complex numbers; save their magnitude")
    stream.seek(max(header.get_data_offset(), header.single_vox_offset))
    voxels = np.frombuffer(read_exactly(stream, math.prod(shape) * dtype.itemsize), dtype).reshape(shape, order="F")
    while stream.read(1 << 20):
        pass
    slope, intercept = header.get_slope_inter()
    if slope is None or (slope, intercept) == (1, 0):
        return voxels
    return voxels * np.float32(slope) + np.float32(intercept)


def storage_of(header: nib.Nifti1Header) -> Storage:
    return Storage(header.get_data_shape(), affine_in_millimetres(header), header)


def read(path: Path) -> tuple[np.ndarray, Storage]:
    with open_nifti(path) as stream:
        header = read_header(stream)
        storage = storage_of(header)
        return read_voxels(stream, header), storage


def write(path: Path, stored: np.ndarray, storage: Storage, is_field: bool = False) -> None:
    """Write voxels in the stored axis order, with the geometry exactly as the original file states it."""
    kind = nib.Nifti2Image if isinstance(storage.header, nib.Nifti2Header) else nib.Nifti1Image
    if storage.header is None or is_field:
        # ITK prefers some qforms, so a field states regqa's reading in both forms.
        image = nib.Nifti1Image(stored, storage.affine, dtype=stored.dtype)
        image.set_sform(storage.affine, 1)
        image.set_qform(storage.affine, 1)
        image.header.set_xyzt_units("mm")
    else:
        image = kind(stored, None, storage.header.as_byteswapped("="), dtype=stored.dtype)
        image.header["cal_min"] = image.header["cal_max"] = 0
    image.header.set_intent(VECTOR_INTENT if is_field else 0)
    with atomic(path) as scratch, scratch.open("wb") as raw:
        # No name and no time in the gzip header, so that the same image gives the same bytes.
        stream: Any = gzip.GzipFile("", "wb", 1, raw, mtime=0) if path.name.lower().endswith(".gz") else raw
        with stream:
            image.to_stream(stream)
