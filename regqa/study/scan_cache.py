"""Prepared scans on disk, so that each is prepared once for all its pairs."""

from pathlib import Path

import numpy as np

from regqa.core.boxes import Boxes
from regqa.core.errors import RegqaError
from regqa.core.image import Grid, Image
from regqa.io.archive import open_archive, write_archive
from regqa.io.storage import Storage
from regqa.registration.prepared import PreparedScan
from regqa.registration.pyramid import GREY_LEVELS, pyramid_from_grey


def write_prepared(path: Path, scan: PreparedScan, key: str) -> None:
    finest, boxes = scan.pyramid.finest, scan.boxes
    write_archive(
        path,
        "scan",
        key=key,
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


def read_prepared(path: Path, key: str) -> PreparedScan:
    with open_archive(path, "scan") as arrays:
        if str(arrays["key"]) != key:
            raise RegqaError(
                f"{path}: was made from other inputs; is another run using this folder with other settings?"
            )
        pyramid = pyramid_from_grey(
            Image(arrays["grey"], Grid(arrays["grey"].shape, arrays["affine"])),
            float(arrays["background"]),
            arrays.get("inside"),
            bool(arrays["has_fine_detail"]),
        )
        boxes = None
        if "organs" in arrays:
            found = tuple(arrays["organs"].tolist()), arrays["faces"], arrays["sd"], arrays["in_view"]
            boxes = Boxes(*found, mirror_lead=float(arrays["mirror_lead"]))
        return PreparedScan(
            pyramid,
            Storage(tuple(arrays["stored_shape"].tolist()), arrays["stored_affine"]),
            str(arrays["voxels"]),
            boxes,
            str(arrays["why_no_boxes"]),
        )
