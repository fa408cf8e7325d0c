"""Which files are images, and which others belong to one."""

import glob
import re
from pathlib import Path

from regqa.io import analyze, nifti
from regqa.io.dicom import sniffing
from regqa.io.files import files_under, split_part
from regqa.io.text_headers import data_files

NRRD, METAIMAGE = (".seg.nrrd", ".seg.nhdr", ".nrrd", ".nhdr"), (".mha", ".mhd")
MGH, MINC, PICTURES = (".mgz", ".mgh"), (".mnc", ".mnc.gz"), (".png", ".tif", ".tiff")
SUFFIXES = (*nifti.SUFFIXES, *NRRD, *METAIMAGE, *analyze.SUFFIXES, *MGH, *MINC, *PICTURES, ".dcm")
_OF_DRAWINGS = re.compile(r"(\.seg|\.rtstruct)?\.dcm$", re.IGNORECASE)
_OTHER_FORMATS = re.compile(r"\.(jpe?g|bmp|npy|npz|h5|zip|nii\.\w+)$", re.IGNORECASE)


def suffix_of(path: Path) -> str:
    """In lower case, or empty if it is no image's."""
    return next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), "")


def stem(path: Path) -> str | None:
    """A file's name without its image suffix, or None if it has none."""
    path = split_part(path)[0]
    if not (suffix := suffix_of(path)):
        return None
    return _OF_DRAWINGS.sub("", path.name) if suffix == ".dcm" else path.name[: -len(suffix)]


def is_dicom_file(path: Path) -> bool:
    """DICOM's files have any name, and some end in .img."""
    return suffix_of(path) in ("", ".dcm", ".img") and sniffing.class_of(path) is not None


def named_images(entries: list[Path]) -> list[tuple[str, Path]]:
    """Each image or subfolder once, with its name. Other formats stay, to be refused by name and not just vanish."""
    headers = {stem(entry) for entry in entries if suffix_of(entry) in (*analyze.HEADERS, ".mhd", ".nhdr")}
    named = []
    for entry in entries:
        other = _OTHER_FORMATS.search(entry.name)
        name = entry.name if entry.is_dir() else stem(entry) or (other and entry.name[: other.start()])
        if name and not (suffix_of(entry) in analyze.VOXELS and name in headers):
            named.append((name, entry))
    return named


def matches_of(pattern: Path) -> list[Path]:
    """The files that a name with `*` stands for. None for any other path."""
    if "*" not in pattern.name or pattern.exists():
        return []
    return sorted(map(Path, glob.glob("*".join(map(glob.escape, str(pattern).rsplit("*", 1))))))


def files_of(source: Path) -> list[Path]:
    """Every file that reading an image or its labels may depend on."""
    path = split_part(source)[0]
    if path.is_dir():
        return files_under(path)
    if not path.is_file():
        return [file for match in matches_of(path) for file in files_of(match)] or [path]
    if is_dicom_file(path):
        from regqa.io.dicom.series import files_around  # pydicom is slow to import

        return files_around(path)
    return [path, *companions_of(path)]


def companions_of(path: Path) -> list[Path]:
    """The other files of a format that keeps the header apart from the voxels."""
    if suffix_of(path) in analyze.SUFFIXES:
        return [file for file in analyze.files_of(path).values() if file != path and file.exists()]
    return data_files(path) if suffix_of(path).endswith((".mhd", ".nhdr")) and path.is_file() else []
