"""What a structure set or a segmentation takes from its scan."""

from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset

from regqa.core.choices import Format
from regqa.io.dicom.frames import frame_count
from regqa.io.dicom.headers import DicomError, parsing
from regqa.io.dicom.series import find_stack
from regqa.io.dicom.stacks import Stack
from regqa.io.legends import Legend

SERIES_NUMBER = 900  # after a scanner's own
DESCRIPTION = "regqa segmentation"
# All that the standard requires: types 1 and 2 of the modules Patient, General Study and Frame of Reference.
_REQUIRED = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyInstanceUID",
    "StudyDate",
    "StudyTime",
    "ReferringPhysicianName",
    "StudyID",
    "AccessionNumber",
    "FrameOfReferenceUID",
    "PositionReferenceIndicator",
)
_IDENTIFIERS = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "SOPClassUID", "SOPInstanceUID")
_NAME_BYTES = 64


def stack_to_refer_to(path: Path, part: str, kind: Format) -> Stack:
    stack = find_stack(path, part)
    if stack.frames[0].tiles > 1 or not stack.frames[0].is_placed:
        raise ValueError("is a mosaic or a radiograph, and has no slices for DICOM's drawings to refer to")
    with parsing():
        first, files = stack.frames[0].header, {frame.path for frame in stack.frames}
        is_one_whole = len(files) == 1 and len(stack.frames) == frame_count(first)
        if kind is Format.DICOM_SEG and is_multi_frame(first) and not is_one_whole:
            raise DicomError(
                f"is not one whole multi-frame file, nor single slices, so --format {kind} cannot refer to it"
            )
        if lacking := [name for name in _IDENTIFIERS if not all(frame.header.get(name) for frame in stack.frames)]:
            raise DicomError(f"has no {lacking[0]} for DICOM's drawings to refer to")
    return stack


def is_multi_frame(header: Dataset) -> bool:
    return frame_count(header) > 1 or "PerFrameFunctionalGroupsSequence" in header


def required_of(stack: Stack, legend: Legend) -> Dataset:
    """In UTF-8 only if it must be, since some planning systems do not take that."""
    header, shared = stack.frames[0].header, Dataset()
    texts = {keyword: str(header.get(keyword) or "") for keyword in _REQUIRED}
    if not "".join([*texts.values(), *legend.names.values()]).isascii():
        shared.SpecificCharacterSet = "ISO_IR 192"
    shared.update(item(**texts))
    return shared


def acquired_planes(stored: np.ndarray, stack: Stack) -> list[np.ndarray]:
    """The labels on each frame, as columns by rows. They are the grid's own slices, unless it was resampled."""
    return [stored[:, :, at] for at in np.rint(stack.heights).astype(int)]


def item(**attributes: Any) -> Dataset:
    made = Dataset()
    for keyword, value in attributes.items():
        setattr(made, keyword, value)
    return made


def short_name(name: str) -> str:
    """A backslash would part two values."""
    return name.replace("\\", "/").encode()[:_NAME_BYTES].decode(errors="ignore")
