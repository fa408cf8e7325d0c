"""Labels in the forms that Slicer, viewers and planning systems open."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from regqa.core.choices import Format
from regqa.io.decoding import ImageSource, errors_naming, is_dicom, name_of
from regqa.io.extras import require_extra
from regqa.io.files import PathLike, split_part
from regqa.io.legends import Legend
from regqa.io.storage import Storage

if TYPE_CHECKING:
    from regqa.io.dicom.stacks import Stack

SUFFIXES = {Format.SLICER: ".seg.nrrd", Format.DICOM_SEG: ".seg.dcm", Format.RTSTRUCT: ".rtstruct.dcm"}
OF_DICOM = (Format.DICOM_SEG, Format.RTSTRUCT)


def check_libraries(formats: list[Format]) -> None:
    if Format.DICOM_SEG in formats:
        with errors_naming(f"--format {Format.DICOM_SEG}"):
            require_extra("dicom-seg", "highdicom", "writing it")


def check_scan(scan: ImageSource, formats: list[Format]) -> None:
    """Refuse, before any work, a scan that one of the formats could not refer to."""
    for kind in filter(OF_DICOM.__contains__, formats):
        _stack_of(scan, kind)


def write_labels(
    path: Path, kind: Format, voxels: np.ndarray, scan: ImageSource, storage: Storage, legend: Legend
) -> None:
    """`voxels` lie on the scan's grid, and the `legend` has a name and a colour for each of their labels."""
    stored = storage.to_stored(voxels)
    if kind is Format.SLICER:
        from regqa.io.slicer import write_segmentation  # each format's library is slow to import

        with errors_naming(path):
            return write_segmentation(path, stored, storage, legend)
    from regqa.io.dicom.headers import parsing

    if kind is Format.DICOM_SEG:
        from regqa.io.dicom.segmentation_writer import build
    else:
        from regqa.io.dicom.structure_set_writer import build
    stack = _stack_of(scan, kind)
    with errors_naming(name_of(scan)), parsing(f"has a header from which --format {kind} cannot be made"):
        drawing = build(stored, stack, legend)
    drawing.save_as(path, enforce_file_format=True)


def _stack_of(scan: ImageSource, kind: Format) -> "Stack":
    from regqa.io.dicom.derived import stack_to_refer_to

    with errors_naming(name_of(scan)):
        if not (isinstance(scan, PathLike) and split_part(scan)[0].stat() and is_dicom(scan)):
            raise ValueError(f"is not DICOM, so --format {kind} has no series to refer to")
        return stack_to_refer_to(*split_part(scan), kind)
