"""Reading radiotherapy's contours (RTSTRUCT)."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset

from regqa.core.colours import hex_colour
from regqa.core.image import apply_matrix
from regqa.io.dicom import contours
from regqa.io.dicom.headers import DicomError, numbers
from regqa.io.dicom.sheets import Drawn, Sheet, axis_order, flat_axis, to_indices
from regqa.io.legends import Named
from regqa.io.storage import Storage

_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")  # points and open lines, such as an isocentre, enclose nothing
_SAME_PLANE = 0.1  # of a slice


def read(_path: Path, header: Dataset, scan: Storage, wants: Callable[[str], bool]) -> Drawn:
    if "ROIContourSequence" not in header:
        raise DicomError("is cut off, or has no contours")
    names = {int(item.ROINumber): str(item.get("ROIName") or "") for item in header.StructureSetROISequence}
    matrix, outlined = to_indices(scan), []
    for item in header.ROIContourSequence:
        number, colour = int(item.ReferencedROINumber), np.ravel(item.get("ROIDisplayColor") or []) / 255
        named = Named.of(names.get(number, ""), number, colour=hex_colour(colour.tolist()))
        closed = [each for each in item.get("ContourSequence", []) if each.get("ContourGeometricType") in _CLOSED]
        if closed and wants(named.name):
            outlined.append((named, [apply_matrix(matrix, points) for points in map(_points, closed) if len(points)]))
    across = flat_axis(np.reshape([np.ptp(each, axis=0) for _, polygons in outlined for each in polygons], (-1, 3)))
    order = axis_order(across)
    shape = tuple(scan.volume_shape[axis] for axis in order[:2])
    sheets = [(named, _sheets([each[:, order] for each in polygons], shape)) for named, polygons in outlined]
    return Drawn(sheets, across)


def _points(contour: Dataset) -> np.ndarray:
    """From the text itself: pydicom would make an object of each of a million numbers."""
    element: Any = contour.get_item("ContourData")
    texts = element.value.strip(b" \0").split(b"\\") if element and element.value else []
    return numbers(texts, len(texts)).reshape(-1, 3)


def _sheets(polygons: list[np.ndarray], shape: tuple[int, ...]) -> list[Sheet]:
    planes: list[tuple[float, list[np.ndarray]]] = []
    for polygon in sorted(polygons, key=lambda points: points[:, 2].mean()):
        height = float(polygon[:, 2].mean())
        if not planes or height - planes[-1][0] > _SAME_PLANE:
            planes.append((height, []))
        planes[-1][1].append(polygon[:, :2])
    return [Sheet(height, contours.fill(own, shape)) for height, own in planes]
