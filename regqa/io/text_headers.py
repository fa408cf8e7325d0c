"""What ITK does not report or check in NRRD's and MetaImage's headers, such as units and detached data files."""

import glob
import re
from pathlib import Path

import numpy as np

_HEADER_BYTES = 1 << 22
_DATA_FILE = re.compile(rb"^(?:data ?file:|ElementDataFile[ \t]*=)[ \t]*(.*)", re.MULTILINE | re.IGNORECASE)
_NUMBERED = re.compile(r"(\S*)%\d*d(\S*)(?: +-?\d+){3,4}")
_UNITS = re.compile(rb"^(?:space )?units: (.*)", re.MULTILINE | re.IGNORECASE)
_MILLIMETRES_PER_UNIT = {
    r"|mm|millimet(er|re)s?|pixels?|voxels?|px": 1.0,
    r"cm|centimet(er|re)s?": 10.0,
    r"m|met(er|re)s?": 1000.0,
    r"[uμ]m|microns?|micromet(er|re)s?": 1e-3,
    r"nm|nanomet(er|re)s?": 1e-6,
}


def data_files(header: Path) -> list[Path]:
    """Those that a detached header names: one, a list, or a numbered series. None if it holds the voxels itself."""
    text = _header_text(header)
    if not (match := _DATA_FILE.search(text)):
        return []
    name, *listed = (line.strip() for line in text[match.start(1) :].decode(errors="surrogateescape").split("\n"))
    if name.upper() == "LOCAL":
        return []
    if numbered := _NUMBERED.fullmatch(name):
        pattern = "[-0-9]*".join(map(glob.escape, (str(header.parent / numbered[1]), numbered[2])))
        return sorted(map(Path, glob.glob(pattern)))
    return [header.parent / each for each in (listed if name.partition(" ")[0] == "LIST" else [name]) if each]


def check_metaimage(header: Path) -> None:
    """ITK trusts the number of dimensions, and a wrong one can crash it."""
    stated = re.findall(rb"^[ \t]*NDims\b(.*)", _header_text(header), re.MULTILINE)
    if not stated or not all(re.fullmatch(rb"\s*=\s*[1-5]\s*", each) for each in stated):
        raise ValueError("is cut off or corrupt: it states no NDims from 1 to 5")


def nrrd_millimetres(header: Path) -> np.ndarray:
    """The length of its unit along each axis of space."""
    text = _header_text(header)
    match = _UNITS.search(text) if text.startswith(b"NRRD") else None
    units = re.findall(r'"([^"]+)"', match[1].decode(errors="replace"))[:3] if match else []
    return np.array([*map(_millimetres, units), 1.0, 1.0, 1.0][:3])


def _millimetres(unit: str) -> float:
    for spelling, length in _MILLIMETRES_PER_UNIT.items():
        if re.fullmatch(spelling, unit.strip().casefold()):
            return length
    raise ValueError(f"has the unit {unit[:20]!r}, which is not one of m, cm, mm, um and nm")


def _header_text(path: Path) -> bytes:
    """NRRD's header ends at its first empty line, and MetaImage's where it says that the voxels follow."""
    with path.open("rb") as stream:
        start = stream.read(_HEADER_BYTES).partition(b"\0")[0]
    end = rb"\n\r?\n" if start.startswith(b"NRRD") else rb"(?i)(?<=\bLOCAL)\r?\n"
    return re.split(end, start, maxsplit=1)[0]
