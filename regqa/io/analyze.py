"""`.hdr` with `.img`: a NIfTI pair, or the older Analyze 7.5."""

import math
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.fileholders import FileHolder

from regqa.io import nifti
from regqa.io.archive import check_claim

HEADERS, VOXELS = (".hdr", ".hdr.gz"), (".img", ".img.gz")
SUFFIXES = (*HEADERS, *VOXELS)


def files_of(path: Path) -> dict[str, Path]:
    """From the name of either. SPM may keep an Analyze file's geometry in a third."""
    name = Path(path.name[:-3] if path.suffix.lower() == ".gz" else path.name)

    def beside(*suffixes: str) -> Path:
        spelt = [path.with_name(name.stem + case(suffix)) for case in (str.lower, str.upper) for suffix in suffixes]
        return path if path in spelt else next(filter(Path.exists, spelt), spelt[0])

    return {"header": beside(*HEADERS), "image": beside(*VOXELS), "mat": beside(".mat")}


def read(path: Path) -> tuple[np.ndarray, np.ndarray, nib.Nifti1Header | None]:
    """The voxels, their affine, and the header if it is NIfTI's. Analyze is placed as SPM places it."""
    files = files_of(path)
    for file in (files["header"], files["image"]):
        if not file.exists():
            raise ValueError(f"is half of a pair, and {file.name} is not beside it")
    with nifti.open_nifti(files["header"]) as stream:
        start = stream.read(nib.Nifti2Header.sizeof_hdr)
    if any(kind.may_contain_header(start) for kind in (nib.Nifti1Header, nib.Nifti2Header)):
        header = nifti.header_of(files["header"])
        check_claim(math.prod(header.get_data_shape()), [files["image"]])
        with nifti.open_nifti(files["image"]) as stream:
            voxels = nifti.read_voxels(stream, header, header.get_data_offset())
        header["magic"], header["vox_offset"] = header.single_magic, 0
        return voxels, nifti.affine_in_millimetres(header), header
    if not nib.AnalyzeHeader.may_contain_header(start):
        raise ValueError("has a header that is neither NIfTI's nor Analyze's")
    image = nib.Spm2AnalyzeImage.from_file_map(
        {role: FileHolder(str(file)) for role, file in files.items()}, mmap=False
    )
    check_claim(math.prod(image.shape), [files["image"]])
    return nifti.voxels_of(image), image.affine, None
