"""The voxels of a DICOM scan."""

from pathlib import Path

import numpy as np

from regqa.io.dicom.frames import Frame
from regqa.io.dicom.headers import DicomError
from regqa.io.dicom.pixels import read_planes
from regqa.io.dicom.series import find_stack
from regqa.io.storage import Storage


def read_volume(path: Path, part: str) -> tuple[np.ndarray, Storage]:
    """Each frame is scaled by its own slope and intercept. Between uneven slices, values are interpolated."""
    stack = find_stack(path, part)
    volume = _scaled(stack.frames, _stored_planes(stack.frames))
    if not np.array_equal(stack.heights, np.arange(len(volume))):
        volume = _resampled(volume, stack.heights, stack.storage.shape[2])
    return volume.T, stack.storage


def _stored_planes(frames: list[Frame]) -> list[np.ndarray]:
    by_file: dict[Path, np.ndarray] = {}
    for frame in frames:
        if frame.path not in by_file:
            try:
                by_file[frame.path] = read_planes(frame)
            except DicomError as error:
                raise ValueError(f"{frame.path.name} {error}") from None
    return [by_file[frame.path][frame.index] for frame in frames]


def _scaled(frames: list[Frame], planes: list[np.ndarray]) -> np.ndarray:
    """In 16 bits if that loses nothing, as with most CT and MR."""
    is_small = all(
        plane.dtype.kind != "f"
        and frame.slope == 1
        and frame.intercept.is_integer()
        and -(2**15) <= int(plane.min()) + frame.intercept <= int(plane.max()) + frame.intercept < 2**15
        for frame, plane in zip(frames, planes, strict=True)
    )
    volume = np.empty((len(planes), *planes[0].shape), np.int16 if is_small else np.float32)
    for scaled, frame, plane in zip(volume, frames, planes, strict=True):
        scaled[...] = plane + np.int32(frame.intercept) if is_small else plane * frame.slope + frame.intercept
    return volume


def _resampled(volume: np.ndarray, heights: np.ndarray, count: int) -> np.ndarray:
    even = np.empty((count, *volume.shape[1:]), np.float32)
    for plane, place in zip(even, np.interp(np.arange(count), heights, np.arange(len(heights))), strict=True):
        below = min(int(place), len(volume) - 2)
        share = np.float32(place - below)
        plane[...] = (1 - share) * volume[below] + share * volume[below + 1]
    return even
