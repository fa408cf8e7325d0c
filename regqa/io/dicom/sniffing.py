"""What a file's first bytes show. Listing a cohort looks at every file, and parsing each would take too long."""

import re
from pathlib import Path

_STORAGE = "1.2.840.10008.5.1.4.1.1."
STRUCTURE_SET, DOSE = f"{_STORAGE}481.3", f"{_STORAGE}481.2"
SEGMENTATIONS = (f"{_STORAGE}66.4", f"{_STORAGE}66.7")
DRAWINGS = (STRUCTURE_SET, *SEGMENTATIONS)
DIRECTORY = "1.2.840.10008.1.3.10"
_OWN_CLASS = re.compile(rb"1\.2\.840\.10008\.(?:5\.1\.4\.1\.1(?:\.\d+)+|1\.3\.10)")
# Radiographs, CT, MR, ultrasound, captures, angiography, nuclear medicine, maps, PET and radiotherapy's images.
_IMAGE_CLASS = re.compile(rf"{_STORAGE}(?:(?:[12367]|12|13|20|30|128|130)(?:\.\d+)*|4|4\.[134]|481\.[12])")
_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00", b"\x00\x08")  # of a file without the preamble


def class_of(path: Path) -> str | None:
    """The SOP class's UID: empty if it is a private one, and None if the file is not DICOM."""
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        start = stream.read(1024)
    match = _OWN_CLASS.search(start)
    if start[128:132] == b"DICM" or (match and start.startswith(_FIRST_GROUPS)):
        return match[0].decode() if match else ""
    return None


def is_image_class(uid: str | None) -> bool:
    return bool(uid and _IMAGE_CLASS.fullmatch(uid))
