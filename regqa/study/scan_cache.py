"""Prepared scans on disk, so that each is prepared once for all its pairs."""

from pathlib import Path
from typing import Any

import numpy as np

from regqa.core.boxes import Boxes
from regqa.core.errors import RegqaError
from regqa.core.image import Grid, Image
from regqa.io.archive import open_archive, require, write_archive
from regqa.io.storage import Storage
from regqa.registration.prepared import PreparedScan
from regqa.registration.pyramid import GREY_LEVELS, pyramid_from_grey


def write_prepared(path: Path, scan: PreparedScan, key: str) -> None:
    write_archive(path, "scan", key=key, **prepared_arrays(scan))


def read_prepared(path: Path, key: str) -> PreparedScan:
    with open_archive(path, "scan") as arrays:
        if str(arrays["key"]) != key:
            raise RegqaError(
                f"{path}: was made from other inputs; is another run using this folder with other settings?"
            )
        return prepared_from(arrays)


def prepared_arrays(scan: PreparedScan) -> dict[str, Any]:
    finest, boxes = scan.pyramid.finest, scan.boxes
    return dict(
        grey=np.rint(finest.voxels * GREY_LEVELS).astype(np.uint16),
        affine=finest.grid.affine,
        background=scan.pyramid.background,
        has_fine_detail=scan.pyramid.has_fine_detail,
        stored_shape=scan.storage.shape,
        stored_affine=scan.storage.affine,
        voxels=scan.voxels,
        why_no_boxes=scan.why_no_boxes,
        **(
            {name: getattr(boxes, name) for name in ("organs", "faces", "sd", "in_view", "mirror_lead")}
            if boxes
            else {}
        ),
        **({"inside": scan.pyramid.mask.finest.voxels > 0} if scan.pyramid.mask else {}),
    )


def prepared_from(arrays: dict[str, np.ndarray]) -> PreparedScan:
    """Inside `open_archive`."""
    grey, inside = image_from(arrays["grey"], arrays["affine"]), arrays.get("inside")
    require(inside is None or inside.shape == grey.grid.shape, "a mask does not fit its scan")
    pyramid = pyramid_from_grey(grey, float(arrays["background"]), inside, bool(arrays["has_fine_detail"]))
    boxes = None
    if "organs" in arrays:
        found = tuple(arrays["organs"].tolist()), arrays["faces"], arrays["sd"], arrays["in_view"]
        boxes = Boxes(*found, mirror_lead=float(arrays["mirror_lead"]))
    storage = Storage(tuple(arrays["stored_shape"].tolist()), arrays["stored_affine"])
    return PreparedScan(pyramid, storage, str(arrays["voxels"]), boxes, str(arrays["why_no_boxes"]))


def image_from(voxels: np.ndarray, affine: np.ndarray) -> Image:
    """Inside `open_archive`."""
    require(voxels.ndim == 3 and voxels.size and voxels.dtype.kind == "u", "an image is malformed")
    require(affine.shape == (4, 4) and np.isfinite(np.linalg.inv(affine)).all(), "a grid is malformed")
    return Image(np.ascontiguousarray(voxels), Grid(voxels.shape, affine.astype(float)))
