"""Frames in the order of their positions, and the even grid that they make."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from regqa.core.image import HEADER_ROUNDING
from regqa.core.messages import some_of
from regqa.io.dicom.frames import Frame
from regqa.io.dicom.headers import parsing, read_header
from regqa.io.dicom.pixels import PIXEL_KEYWORDS
from regqa.io.storage import RAS_TO_LPS, DicomSeries, Storage

_SAME_PLACE = 1e-3  # mm
_ROUNDING = 0.11  # mm: positions are written with as few as one decimal
_MOST_UPSAMPLING = 10  # so that two slices that nearly coincide cannot make the volume huge
_WIDEST_GAP = 3.5  # of the gaps around it; more is a hole, whatever its cause


@dataclass(frozen=True, eq=False)
class Stack:
    frames: list[Frame]
    storage: Storage
    heights: np.ndarray  # of the frames, in indices along the storage's last axis

    @classmethod
    def of(cls, frames: list[Frame], series: str) -> Stack:
        frames = _without_copies(frames)
        _check_alike(frames)
        normal = frames[0].normal
        frames = sorted(frames, key=lambda frame: frame.position @ normal)
        first, positions = frames[0], np.array([frame.position for frame in frames])
        if len(frames) == 1:
            step, heights = normal * abs(first.thickness), np.zeros(1)
        else:
            along = (positions - positions[0]) @ normal
            _check_gaps(frames, np.diff(along))
            heights = _heights_on_grid(along)
            # Taken from the positions, the step keeps the shear of a tilted gantry.
            step = (positions[-1] - positions[0]) / heights[-1]
            strays = positions - positions[0] - np.outer(along / along[-1], positions[-1] - positions[0])
            if np.abs(strays).max() > max(_ROUNDING, HEADER_ROUNDING * np.linalg.norm(first.steps, axis=1).min()):
                stray = frames[np.abs(strays).max(axis=1).argmax()]
                raise ValueError(f"has slices that are shifted sideways against the others, such as {stray.name}")
        lps = np.vstack([np.column_stack([*first.steps, step, first.position]), [0, 0, 0, 1]])
        with parsing():
            spaces = frozenset(str(frame.header.get("FrameOfReferenceUID") or "") for frame in frames) - {""}
        shape = (*first.shape, round(heights[-1]) + 1)
        return cls(frames, Storage(shape, RAS_TO_LPS @ lps, dicom=DicomSeries(series, spaces, heights)), heights)


def _without_copies(frames: list[Frame]) -> list[Frame]:
    """A file that has another's positions and pixels counts once."""
    by_file: dict[object, list[Frame]] = {}
    for frame in frames:
        by_file.setdefault(frame.path, []).append(frame)
    by_place: dict[bytes, list[list[Frame]]] = {}
    for own in by_file.values():
        place = np.array([[*frame.position, *frame.steps.flat, frame.slope, frame.intercept] for frame in own])
        rivals = by_place.setdefault(place.tobytes(), [])
        if not rivals or _pixel_bytes(rivals[0][0]) != _pixel_bytes(own[0]):
            rivals.append(own)
    return [frame for rivals in by_place.values() for own in rivals for frame in own]


def _pixel_bytes(frame: Frame) -> list[bytes | None]:
    with parsing():
        return list(map(read_header(frame.path).get, PIXEL_KEYWORDS))


def _check_alike(frames: list[Frame]) -> None:
    first = frames[0]
    sizes = np.linalg.norm(first.steps, axis=1)
    slack = HEADER_ROUNDING * sizes.min() / max(first.shape)
    for frame in frames[1:]:
        if not (frame.is_placed and first.is_placed):
            raise ValueError(f"has {len(frames)} pictures with no position in the patient, as in a film: no volume")
        if frame.shape != first.shape:
            raise ValueError(f"holds DICOM slices of different sizes, such as {first.name} and {frame.name}")
        if np.abs(frame.steps - first.steps).max() > slack:
            is_resized = np.abs(np.linalg.norm(frame.steps, axis=1) - sizes).max() > slack
            what = "pixel sizes" if is_resized else "orientations"
            raise ValueError(f"holds DICOM slices of different {what}, such as {first.name} and {frame.name}")


def _check_gaps(frames: list[Frame], gaps: np.ndarray) -> None:
    """A change of thickness lasts. A hole is a multiple of the gaps on both sides, or skips instance numbers."""
    if gaps.min() < _SAME_PLACE:
        raise ValueError(
            f"has several slices at the position of {frames[gaps.argmin()].name}, so it holds several volumes: "
            "echoes, phases or a time series"
        )
    numbers = np.array([math.nan if frame.number is None else frame.number for frame in frames])
    counted = np.abs(np.diff(numbers))
    usual, holes = np.percentile(gaps, 25, method="lower"), []
    thick = np.abs([frame.thickness for frame in frames])
    reach = (thick[1:] + thick[:-1]) / 2
    is_covered = (reach > 1.1 * thick.min()) & (gaps < 1.1 * reach) & ~(counted > 1)  # by slices that are thicker
    for at in np.flatnonzero((gaps > 1.5 * usual) & ~is_covered):
        around = max(np.median(side) for side in (gaps[max(at - 3, 0) : at], gaps[at + 1 : at + 4]) if len(side))
        ratio = gaps[at] / around
        skips_numbers = counted[at] > 1 == counted.min() and abs(gaps[at] / counted[at] / usual - 1) < 0.1
        if skips_numbers or ratio > _WIDEST_GAP or (ratio > 1.5 and abs(ratio / round(ratio) - 1) < 0.1):
            holes.append(f"{gaps[at]:.3g} mm between {frames[at].name} and {frames[at + 1].name}")
    if holes:
        raise ValueError(f"has missing slices: they are {usual:.3g} mm apart, but there is {some_of(holes)}")


def _heights_on_grid(along: np.ndarray) -> np.ndarray:
    """Uneven slices get a grid as fine as their finest, unless their own count of even ones is nearly right."""
    own = np.arange(len(along), dtype=float)
    even_gap = along[-1] / own[-1]
    miss = np.abs(along - own * even_gap).max()
    if miss <= HEADER_ROUNDING * even_gap:
        return own if miss <= _ROUNDING else along / even_gap
    finest = max(np.diff(along).min(), even_gap / _MOST_UPSAMPLING)
    return along / along[-1] * max(round(along[-1] / finest), own[-1])
