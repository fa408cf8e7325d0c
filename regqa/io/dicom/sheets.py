"""From the flat pieces that DICOM draws, each at a height of its own, to structures on a scan's grid."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from regqa.core.image import HEADER_ROUNDING
from regqa.io.blocks import Block
from regqa.io.dicom.headers import DicomError
from regqa.io.legends import Named
from regqa.io.storage import RAS_TO_LPS, Storage
from regqa.io.structures import Structure


class Sheet(NamedTuple):
    height: float  # in the scan's stored indices
    block: Block | None  # one voxel thick, with the axis across the slices last; None if it misses the scan


@dataclass(frozen=True)
class Drawn:
    structures: list[tuple[Named, list[Sheet]]]
    across: int  # the stored axis that crosses the sheets
    gap: float | None = None  # between the slices that were drawn on, if the file says


def to_indices(scan: Storage) -> np.ndarray:
    """From LPS to the scan's stored indices."""
    return np.linalg.inv(RAS_TO_LPS @ (scan.affine if np.linalg.det(scan.affine) else scan.full_affine))


def flat_axis(spans: np.ndarray) -> int:
    """The axis along which no sheet extends. `spans` has a row for each sheet, in voxels."""
    widest = np.abs(spans).max(axis=0, initial=0)
    across = 2 - int(widest[::-1].argmin())
    if widest[across] > 2 * HEADER_ROUNDING:
        raise DicomError("is drawn in planes that cut through the scan's slices, so it may belong to another scan")
    return across


def axis_order(across: int) -> list[int]:
    return [*(axis for axis in range(3) if axis != across), across]


def nearest(heights: np.ndarray, ladder: np.ndarray) -> np.ndarray:
    """For each height, the place of the nearest in a sorted ladder."""
    return np.searchsorted((ladder[1:] + ladder[:-1]) / 2, heights)


def onto_slices(drawn: Drawn, scan: Storage, is_own_series: bool) -> list[Structure]:
    """Each slice of the grid shows the nearest of the planes that could be drawn on, whether that is blank or not."""
    planes = _planes(drawn, scan, is_own_series)
    shown = nearest(np.arange(scan.volume_shape[drawn.across]), planes)
    to_inside = np.linalg.inv(scan.inside_to_stored) @ np.eye(4)[:, [*axis_order(drawn.across), 3]]
    structures = []
    for named, sheets in drawn.structures:
        blocks = [
            Block(block.voxels, np.array([*block.start[:2], at]))
            for (_, block), place in zip(sheets, nearest(np.array([h for h, _ in sheets]), planes), strict=True)
            if block
            for at in np.flatnonzero(shown == place)
        ]
        if blocks and (whole := Block.union(blocks).tight()):
            structures.append(Structure(named, whole.reindexed(to_inside)))
    return structures


def _planes(drawn: Drawn, scan: Storage, is_own_series: bool) -> np.ndarray:
    """The scan's slices as acquired, unless it was drawn on others. One more lies past each end."""
    count = scan.volume_shape[drawn.across]
    own = scan.dicom.heights if scan.dicom and drawn.across == 2 else np.arange(count, dtype=float)
    own = np.concatenate([[-1], own, [count]])
    heights = [np.unique([round(sheet.height, 2) for sheet in sheets]) for _, sheets in drawn.structures]
    gaps = np.concatenate([[], *map(np.diff, heights)])
    gap = drawn.gap or (float(np.median(gaps)) if len(gaps) > 1 else None)
    if is_own_series or not gap or not len(used := np.unique(np.concatenate([[], *heights]))):
        return own
    within = used[(used > -0.5) & (used < count - 0.5)]
    if np.allclose(own[nearest(within, own)], within, atol=HEADER_ROUNDING) and gap < 1.5 * np.diff(own).max():
        return own
    blanks = np.concatenate([used - gap, used + gap])
    return np.union1d(used, blanks[np.abs(used[nearest(blanks, used)] - blanks) > gap / 2])
