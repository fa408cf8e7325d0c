"""Parsing a DICOM file. No message quotes pydicom, whose errors and warnings may quote the file, and so a patient."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, dcmread, uid

_DEFERRED_BYTES = 1 << 14  # larger values, such as the pixels, are read only if they are used
_SYNTAXES = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
_FILTERING = threading.RLock()  # the filters of warnings are shared by all threads


class DicomError(ValueError):
    """A cause in regqa's own words."""


@contextmanager
def parsing(failure: str = "is cut off or corrupt") -> Iterator[None]:
    """pydicom converts each value when it is first used, so damage shows anywhere, and as any kind of error."""
    with _FILTERING, warnings.catch_warnings(action="ignore"):
        try:
            yield
        except (DicomError, MemoryError, PermissionError):
            raise
        except Exception:
            raise DicomError(failure) from None


def read_header(path: Path) -> Dataset:
    header = dcmread(path, _DEFERRED_BYTES, force=True)
    if not header.file_meta.get("TransferSyntaxUID"):
        is_implicit, is_little_endian = header.original_encoding
        header.file_meta.TransferSyntaxUID = _SYNTAXES[bool(is_implicit), bool(is_little_endian)]
    return header


def is_whole(header: Dataset, path: Path) -> bool:
    """pydicom stops at the end of a file without a word, even inside a value."""
    last: Any = header.get_item(max(header.keys()), keep_deferred=True)
    if not last.is_raw or last.length == 0xFFFFFFFF or header.file_meta.TransferSyntaxUID.endswith(".99"):
        return True  # these are parsed or inflated at once, which fails if they are cut off
    return bool(last.value_tell + last.length <= path.stat().st_size)


def numbers(value: Any, count: int) -> np.ndarray:
    values = np.array(value, float).reshape(count)
    if not (np.abs(values) < 1e12).all():
        raise DicomError("has a position, size or scale that is not a number")
    return values


def study_of(path: Path) -> str:
    with suppress(DicomError), parsing():
        return str(read_header(path).get("StudyInstanceUID", ""))
    return ""


def referenced_series(header: Dataset) -> set[str]:
    """The series that a structure set or a segmentation was drawn on."""
    items = [*header.get("ReferencedSeriesSequence", [])]
    for frame in header.get("ReferencedFrameOfReferenceSequence", []):
        for study in frame.get("RTReferencedStudySequence", []):
            items += study.get("RTReferencedSeriesSequence", [])
    return {str(item.get("SeriesInstanceUID") or "") for item in items} - {""}
