"""Reading DICOM's segmentations (SEG): binary, fractional, and label maps."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid
from scipy import ndimage

from regqa.core.image import apply_matrix, box_corners
from regqa.io.blocks import Block
from regqa.io.dicom.frames import Frame, frames_of, group_of
from regqa.io.dicom.headers import DicomError
from regqa.io.dicom.pixels import read_planes
from regqa.io.dicom.sheets import Drawn, Sheet, axis_order, flat_axis, to_indices
from regqa.io.legends import Named
from regqa.io.storage import Storage


def read(path: Path, header: Dataset, scan: Storage, wants: Callable[[str], bool]) -> Drawn:
    frames, matrix = frames_of(path, header), to_indices(scan)
    is_label_map = header.get("SegmentationType") == "LABELMAP"
    segments: dict[int, tuple[Named, list[Sheet]]] = {}
    for item in header.SegmentSequence:
        number = int(item.SegmentNumber)
        named = Named.of(str(item.get("SegmentLabel") or ""), number, number if is_label_map else None)
        if number and wants(named.name):
            segments[number] = named, []
    if not frames[0].is_placed and frames[0].shape != scan.volume_shape[:2]:
        raise DicomError("does not say where its frames lie")
    placements = [matrix @ _placement(frame) if frame.is_placed else np.eye(4) for frame in frames]
    across = flat_axis(np.abs(placements)[:, :3, :2] @ frames[0].shape)
    order = axis_order(across)
    shape = [scan.volume_shape[axis] for axis in order[:2]]
    for frame, placement, plane in zip(frames, placements, _planes(frames), strict=True):
        for number, inside in _segments_in(frame, plane, is_label_map):
            if number in segments and (block := Block(inside.T[..., None], np.zeros(3, int)).tight()):
                segments[number][1].append(_sheet(block, placement[[*order, 3]], shape))
    measures = group_of(header, 0, "PixelMeasuresSequence")
    is_spaced = measures.get("SpacingBetweenSlices") or measures.get("SliceThickness")
    return Drawn(list(segments.values()), across, abs(placements[0][across, 2]) if is_spaced else None)


def _placement(frame: Frame) -> np.ndarray:
    """From its columns, rows and thickness to LPS."""
    return np.vstack([np.column_stack([*frame.steps, frame.normal * frame.thickness, frame.position]), [0, 0, 0, 1]])


def _planes(frames: list[Frame]) -> Iterator[np.ndarray]:
    """Bits are unpacked a frame at a time, since a hundred segments would fill gigabytes."""
    header, (columns, rows) = frames[0].header, frames[0].shape
    if header.BitsAllocated != 1 or header.file_meta.TransferSyntaxUID not in uid.UncompressedTransferSyntaxes:
        yield from read_planes(frames[0])
        return
    packed, size = np.frombuffer(header.PixelData, np.uint8), rows * columns
    for first in range(0, size * len(frames), size):
        bits = np.unpackbits(packed[first // 8 : (first + size + 7) // 8], bitorder="little")
        yield bits[first % 8 :][:size].reshape(rows, columns)


def _segments_in(frame: Frame, plane: np.ndarray, is_label_map: bool) -> Iterator[tuple[int, np.ndarray]]:
    if is_label_map:
        yield from ((number, plane == number) for number in np.unique(plane[plane != 0]).tolist())
    else:
        number = group_of(frame.header, frame.index, "SegmentIdentificationSequence").ReferencedSegmentNumber
        yield int(number), plane > int(frame.header.get("MaximumFractionalValue") or 1) // 2


def _sheet(block: Block, placement: np.ndarray, shape: list[int]) -> Sheet:
    """Each of the scan's pixels takes the nearest of the frame's, which may be finer, cropped or flipped."""
    corners = apply_matrix(placement, box_corners([*block.start[:2] - 0.5, 0], [*block.stop[:2] - 0.5, 0]))
    start, stop = (np.ceil(end[:2]).clip(0, shape).astype(int) for end in (corners.min(axis=0), corners.max(axis=0)))
    if (stop <= start).any():
        return Sheet(float(corners[:, 2].mean()), None)
    back = np.linalg.inv(placement[:2, :2])
    offset = back @ (start - placement[:2, 3]) - block.start[:2]
    pixels = ndimage.affine_transform(block.voxels[..., 0], back, offset, stop - start, order=0, mode="grid-constant")
    return Sheet(float(corners[:, 2].mean()), Block(pixels[..., None], np.append(start, 0)))
