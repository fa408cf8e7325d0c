"""Where each frame of a DICOM image lies, and how its values are scaled."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset

from regqa.core import limits
from regqa.io.dicom.headers import DicomError, numbers

_AXIAL = (1, 0, 0, 0, 1, 0)


@dataclass(frozen=True, eq=False)
class Frame:
    path: Path
    header: Dataset
    index: int  # among its file's frames, or a mosaic's tiles
    shape: tuple[int, int]  # columns and rows
    position: np.ndarray  # of its first pixel
    steps: np.ndarray  # 2×3: to the next column, and to the next row
    thickness: float
    slope: float
    intercept: float
    is_placed: bool  # a radiograph is not
    is_localizer: bool
    number: int | None  # the file's instance number
    tiles: int = 1  # along each side of its mosaic

    @property
    def normal(self) -> np.ndarray:
        (a, b, c), (d, e, f) = self.steps.tolist()
        normal = b * f - c * e, c * d - a * f, a * e - b * d  # np.cross would take longer than parsing the header
        return np.array(normal) / math.hypot(*normal)

    @property
    def name(self) -> str:
        """For messages."""
        return f"frame {self.index + 1} of {self.path.name}" if frame_count(self.header) > 1 else self.path.name


def frame_count(header: Dataset) -> int:
    return int(header.get("NumberOfFrames") or 1)


def group_of(header: Dataset, index: int, name: str) -> Dataset:
    """A frame's own functional group, or else the one that all share, or else the file's plain attributes."""
    for groups, at in (("PerFrameFunctionalGroupsSequence", index), ("SharedFunctionalGroupsSequence", 0)):
        if (items := header.get(groups)) and (group := items[at].get(name)):
            return group[0]
    return header


def frames_of(path: Path, header: Dataset) -> list[Frame]:
    count = frame_count(header)
    if not 0 < count <= limits.FRAMES or count * header.Rows * header.Columns > limits.DRAWN_VOXELS:
        raise DicomError(f"claims {count:,} frames of {header.Columns}×{header.Rows} pixels, which is past the limit")
    if count > path.stat().st_size:
        raise DicomError(f"claims {count:,} frames, more than it can hold")
    if len(header.get("PerFrameFunctionalGroupsSequence") or range(count)) != count:
        raise DicomError(f"has {count} frames, but describes {len(header.PerFrameFunctionalGroupsSequence)}")
    frames = [_frame(path, header, index) for index in range(count)]
    if "MOSAIC" in (header.get("ImageType") or ""):
        return _tiles(frames[0])
    return frames if count == 1 or "PerFrameFunctionalGroupsSequence" in header else _spread_out(frames)


def _frame(path: Path, header: Dataset, index: int) -> Frame:
    def stated(group: str, *keywords: str) -> Any:
        places = group_of(header, index, group), header, *(header.get("DetectorInformationSequence") or [])[:1]
        return next((value for keyword in keywords for place in places if (value := place.get(keyword))), None)

    position = stated("PlanePositionSequence", "ImagePositionPatient")
    orientation = stated("PlaneOrientationSequence", "ImageOrientationPatient")
    spacing = stated("PixelMeasuresSequence", "PixelSpacing", "ImagerPixelSpacing", "ImagePlanePixelSpacing")
    spacing = spacing or header.get("NominalScannedPixelSpacing") or (1, 1)
    thickness = stated("PixelMeasuresSequence", "SpacingBetweenSlices", "SliceThickness")
    slope = stated("PixelValueTransformationSequence", "RescaleSlope", "DoseGridScaling")
    scaling = group_of(header, index, "PixelValueTransformationSequence")
    intercept = (scaling if "RescaleIntercept" in scaling else header).get("RescaleIntercept")
    directions, sizes = numbers(orientation or _AXIAL, 6).reshape(2, 3), numbers(spacing, 2)[::-1]
    lengths = np.linalg.norm(directions, axis=1)
    if sizes.min() < 1e-9 or np.abs(lengths - 1).max() > 0.1 or abs(directions[0] @ directions[1]) > 0.1:
        raise DicomError("has a pixel size or an orientation that is impossible")
    scalars = numbers([thickness or 1, slope or 1, intercept or 0], 3).tolist()
    return Frame(
        path,
        header,
        index,
        (int(header.Columns), int(header.Rows)),
        numbers(position or (0, 0, 0), 3),
        directions * (sizes / lengths)[:, None],
        scalars[0],
        scalars[1],
        scalars[2],
        is_placed=bool(position and orientation),
        is_localizer="LOCALIZER" in (header.get("ImageType") or ""),
        number=int(number) if isinstance(number := header.get("InstanceNumber"), int) else None,
    )


def _spread_out(frames: list[Frame]) -> list[Frame]:
    """Doses and nuclear medicine state the first frame's position alone. The frames of a film have none."""
    first, header = frames[0], frames[0].header
    if offsets := header.get("GridFrameOffsetVector"):
        heights = numbers(offsets, len(frames)) - float(offsets[0])
    elif "SliceVector" in header or header.get("SpacingBetweenSlices"):
        places = numbers(header.get("SliceVector") or range(1, len(frames) + 1), len(frames))
        heights = (places - 1) * first.thickness
    else:
        return [replace(frame, is_placed=False) for frame in frames]
    return [
        replace(frame, position=first.position + height * first.normal, is_placed=True)
        for frame, height in zip(frames, heights, strict=True)
    ]


def _tiles(mosaic: Frame) -> list[Frame]:
    """Siemens places the whole picture as if it were one large slice, centred on the first."""
    from nibabel.nicom import csareader  # it warns on import, which only `parsing` keeps quiet

    private = csareader.get_csa_header(mosaic.header)
    count, normal = (csareader.get_n_mosaic(private), csareader.get_slice_normal(private)) if private else (0, None)
    if not count or normal is None:
        raise DicomError("is a Siemens mosaic without the private header that says which way its slices run")
    side = math.ceil(math.sqrt(count))
    if any(size % side for size in mosaic.shape):
        raise DicomError(f"is a Siemens mosaic that cannot be cut into {side}×{side} tiles")
    shape = mosaic.shape[0] // side, mosaic.shape[1] // side
    first = mosaic.position + np.subtract(mosaic.shape, shape) / 2 @ mosaic.steps
    step = mosaic.normal * math.copysign(mosaic.thickness, mosaic.normal @ normal)
    return [replace(mosaic, index=at, shape=shape, position=first + at * step, tiles=side) for at in range(count)]
