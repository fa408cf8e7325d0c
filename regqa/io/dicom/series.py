"""Finding the one scan among the DICOM files of a folder."""

import math
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pydicom import Dataset

from regqa.core.messages import some_of
from regqa.io.dicom import sniffing
from regqa.io.dicom.frames import Frame, frame_count, frames_of
from regqa.io.dicom.headers import DicomError, is_whole, parsing, read_header, referenced_series
from regqa.io.dicom.pixels import PIXEL_KEYWORDS
from regqa.io.dicom.stacks import Stack
from regqa.io.files import files_under, visible_entries

_SURVEY = re.compile(r"locali[sz]er|scout|survey|topogram", re.IGNORECASE)
_ANOTHER_PLANE = math.cos(math.radians(20))  # more than any gantry is tilted within one series


@dataclass
class _Series:
    uid: str
    number: str = ""
    modality: str = ""
    description: str = ""
    is_scan: bool = True  # and no dose, screenshot or colour picture
    frames: list[Frame] = field(default_factory=list)
    faults: dict[Path, str] = field(default_factory=dict)

    @cached_property
    def slices(self) -> list[Frame]:
        """Without localizers, which are marked, or are a few pictures across the slices' plane."""
        frames = [frame for frame in self.frames if not frame.is_localizer] or self.frames
        normals = [frame.normal for frame in frames]
        for usual, _ in Counter(tuple(normal.round(1)) for normal in normals).most_common(1):
            alike = [frame for frame, own in zip(frames, normals, strict=True) if abs(own @ usual) > _ANOTHER_PLANE]
            if len(frames) - len(alike) <= min(3, len(alike) // 3):
                return alike
        return frames

    @property
    def rank(self) -> tuple[bool, ...]:
        """Higher for what is more surely the scan."""
        slices = self.slices
        is_one_stack = all(each.is_placed and abs(each.normal @ slices[0].normal) > _ANOTHER_PLANE for each in slices)
        is_survey = _SURVEY.search(self.description) or any(frame.is_localizer for frame in slices)
        return self.is_scan, not is_survey, is_one_stack, len(slices) + len(self.faults) > 1

    def __str__(self) -> str:
        files = len({frame.path for frame in self.frames}) + len(self.faults)
        return f"#{self.number} {self.modality} {self.description!r} ({files} files)"


def find_stack(path: Path, part: str) -> Stack:
    """`path` is a folder, a DICOMDIR or one file. `part` may pick a series by number, modality or description."""
    kinds = {file: sniffing.class_of(file) for file in files_around(path)}
    found: dict[str, _Series] = {}
    for file, kind in kinds.items():
        _add(found, file, kind)
    if kinds.get(path, sniffing.DIRECTORY) == sniffing.DIRECTORY:
        every = [each for each in found.values() if each.uid or each.frames] or list(found.values())
        series = _choose(every, part, [file for file in kinds if kinds[file] in sniffing.DRAWINGS])
    elif found:
        series = _choose(list(found.values())[:1], part, [])
    else:
        raise ValueError("is a DICOM file that holds no scan")
    faults = series.faults | _lost_slices(series, found, [file for file in kinds if kinds[file] is None])
    for cause in faults.values():
        files = [file for file in faults if faults[file] == cause]
        which = "each of " * (len(files) > 1) + some_of([file.name for file in files])
        raise ValueError(cause if files == [path] else f"{which} {cause}")
    return Stack.of(series.slices, series.uid)


def files_around(path: Path) -> list[Path]:
    """Those that may hold a scan: all below a folder or DICOMDIR, or one file and, for a slice, all beside it."""
    if path.is_dir() or sniffing.class_of(path) == sniffing.DIRECTORY:
        return files_under(path if path.is_dir() else path.parent)
    with suppress(DicomError), parsing():
        header = read_header(path)
        is_slice = frame_count(header) == 1 and [frame.is_placed for frame in frames_of(path, header)] == [True]
        if is_slice or "ConcatenationUID" in header:
            return [path, *(entry for entry in visible_entries(path.parent) if entry != path and not entry.is_dir())]
    return [path]


def _add(found: dict[str, _Series], path: Path, kind: str | None) -> None:
    if kind is None or kind in (*sniffing.DRAWINGS, sniffing.DIRECTORY):
        return
    series = found.get("", _Series(""))  # of the files that are too damaged to name theirs
    try:
        with parsing():
            header = read_header(path)
            has_pixels = any(keyword in header for keyword in PIXEL_KEYWORDS)
            if not has_pixels and not sniffing.is_image_class(kind) and (kind or len(header)):
                return
            if has_pixels or "Rows" in header:
                uid = str(header.get("SeriesInstanceUID") or "")
                series = found.get(uid) or _described(uid, header, kind)
            if not (has_pixels and is_whole(header, path)):
                raise DicomError("is cut off or corrupt")
            if not _is_grey(header):
                raise DicomError("is an RGB picture, not a scalar image")
            series.frames += frames_of(path, header)
    except DicomError as error:
        series.faults[path] = str(error)
    found[series.uid] = series


def _is_grey(header: Dataset) -> bool:
    return header.get("SamplesPerPixel", 1) == 1 and header.get("PhotometricInterpretation") != "PALETTE COLOR"


def _described(uid: str, header: Dataset, kind: str) -> _Series:
    number, modality, description = (
        str(header.get(name, "") or "") for name in ("SeriesNumber", "Modality", "SeriesDescription")
    )
    of_patient = re.findall(r"[^\W_]{3,}", f"{header.get('PatientName', '')} {header.get('PatientID', '')}".casefold())
    if any(word in description.casefold() for word in of_patient):
        description = ""
    return _Series(uid, number, modality[:16], description[:64], _is_grey(header) and kind != sniffing.DOSE)


def _choose(every: list[_Series], part: str, drawings: list[Path]) -> _Series:
    if not every:
        raise ValueError("is a folder with no DICOM series")
    named = [each for each in every if part.casefold() in (each.number, each.modality.casefold())] if part else every
    if not named and not part.isdecimal():
        named = [each for each in every if part.casefold() in each.description.casefold()]
    if not named:
        raise ValueError(f"has no DICOM series {part!r}; it has {'; '.join(map(str, every))}")
    if len(named) > 1:
        ranks = [each.rank for each in named]
        named = [each for each, rank in zip(named, ranks, strict=True) if rank == max(ranks)]
    if len(named) > 1:
        drawn_on = _drawn_on(drawings)
        named = [each for each in named if each.uid in drawn_on] or named
    if len(named) > 1:
        listed = "; ".join(map(str, sorted(named, key=str)[:20]))
        raise ValueError(f"holds {len(named)} DICOM series; add # and one's number or modality to the path: {listed}")
    return named[0]


def _drawn_on(drawings: list[Path]) -> set[str]:
    uids: set[str] = set()
    for path in drawings:
        with suppress(DicomError), parsing():  # a damaged one is refused where it is read as labels
            uids |= referenced_series(read_header(path))
    return uids


def _lost_slices(series: _Series, found: dict[str, _Series], others: list[Path]) -> dict[Path, str]:
    """Files beside the slices that are too damaged to name their series, or even to show that they are DICOM."""

    def pattern(path: Path) -> tuple[Path, str]:
        return path.parent, re.sub(r"\d+", "0", path.name)

    patterns = {pattern(frame.path) for frame in series.frames}
    folders, nameless = {folder for folder, _ in patterns}, found[""].faults if "" in found else {}
    return {file: cause for file, cause in nameless.items() if file.parent in folders} | {
        file: "is cut off or corrupt"
        for file in others
        if pattern(file) in patterns or (file.parent in folders and file.suffix.lower() == ".dcm")
    }
