"""The work that belongs to one scan, and registration of two scans so prepared."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from regqa.core.boxes import Boxes
from regqa.core.errors import RegqaError
from regqa.core.image import Grid, Image
from regqa.core.transform import Transform
from regqa.io.archive import open_archive, write_archive
from regqa.io.pairs import Pair, as_stored, voxel_fingerprint
from regqa.io.storage import Storage
from regqa.organs.forest import Forest
from regqa.organs.localize import NoOrgans, localize
from regqa.registration.deformable import register_deformable, similarity
from regqa.registration.energy import Energy
from regqa.registration.folding import unfolded_share
from regqa.registration.linear import register_linear, share_anatomy
from regqa.registration.pyramid import GREY_LEVELS, Pyramid, build_pyramid, pyramid_from_grey

NO_COMMON_ANATOMY = "the scans have no anatomy in common"


@dataclass(frozen=True, eq=False)
class PreparedScan:
    pyramid: Pyramid
    storage: Storage
    voxels: str  # their fingerprint
    boxes: Boxes | None
    why_no_boxes: str = ""

    @classmethod
    def of(cls, image: Image, storage: Storage, organs: Forest | Boxes | str) -> PreparedScan:
        """`organs` is a forest to find them with, their boxes, or the reason to go without."""
        if isinstance(organs, Forest):
            try:
                organs = localize(image, organs)
            except NoOrgans as reason:
                organs = str(reason)
        elif isinstance(organs, Boxes) and image.grid.ndim == 2:
            organs = "it is a 2D image"
        scan = build_pyramid(image), storage, voxel_fingerprint(image)
        return cls(*scan, None, organs) if isinstance(organs, str) else cls(*scan, organs)

    def write(self, path: Path, key: str) -> None:
        finest, boxes = self.pyramid.finest, self.boxes
        write_archive(
            path,
            "scan",
            key=key,
            grey=np.rint(finest.voxels * GREY_LEVELS).astype(np.uint16),
            affine=finest.grid.affine,
            background=self.pyramid.background,
            stored_shape=self.storage.shape,
            stored_affine=self.storage.affine,
            voxels=self.voxels,
            why_no_boxes=self.why_no_boxes,
            **(
                {"organs": boxes.organs, "faces": boxes.faces, "sd": boxes.sd, "in_view": boxes.in_view}
                if boxes
                else {}
            ),
        )

    @classmethod
    def read(cls, path: Path, key: str) -> PreparedScan:
        with open_archive(path, "scan") as arrays:
            if str(arrays["key"]) != key:
                raise RegqaError(
                    f"{path}: was made from other inputs; is another run using this folder with other settings?"
                )
            pyramid = pyramid_from_grey(
                Image(arrays["grey"], Grid(arrays["grey"].shape, arrays["affine"])), float(arrays["background"])
            )
            boxes = (
                Boxes(tuple(arrays["organs"].tolist()), arrays["faces"], arrays["sd"], arrays["in_view"])
                if "organs" in arrays
                else None
            )
            return cls(
                pyramid,
                Storage(tuple(arrays["stored_shape"].tolist()), arrays["stored_affine"]),
                str(arrays["voxels"]),
                boxes,
                str(arrays["why_no_boxes"]),
            )


def common_organs(fixed: PreparedScan, moving: PreparedScan) -> tuple[Boxes, Boxes] | None:
    if not (fixed.boxes and moving.boxes):
        return None
    organs = sorted(set(fixed.boxes.organs) & set(moving.boxes.organs))
    return (fixed.boxes.only(organs), moving.boxes.only(organs)) if organs else None


def anatomy_note(fixed: PreparedScan, moving: PreparedScan) -> str:
    organs = common_organs(fixed, moving)
    return (
        NO_COMMON_ANATOMY
        if organs and not share_anatomy(organs, fixed.pyramid.finest.grid, moving.pyramid.finest.grid)
        else ""
    )


def align(fixed: PreparedScan, moving: PreparedScan, model: str = "affine", optimizer: str = "sgd") -> np.ndarray:
    """With no anatomy in common the organs alone decide, since MI would pull unlike parts onto each other."""
    energy = Energy(
        fixed.pyramid, moving.pyramid, common_organs(fixed, moving), use_information=not anatomy_note(fixed, moving)
    )
    return register_linear(energy, model, optimizer)


def register_pair(
    fixed: PreparedScan, moving: PreparedScan, fingerprint: str, linear: np.ndarray | None = None
) -> Pair:
    linear = align(fixed, moving) if linear is None else linear
    return measured_pair(fixed, moving, register_deformable(fixed.pyramid, moving.pyramid, linear), fingerprint)


def measured_pair(fixed: PreparedScan, moving: PreparedScan, transform: Transform, fingerprint: str) -> Pair:
    """All that a pair file records, measured on the transform as the file gives it back."""
    transform = as_stored(transform)
    return Pair(
        transform,
        fixed.storage,
        fingerprint,
        similarity(fixed.pyramid, moving.pyramid, transform),
        unfolded_share(transform, fixed.storage.grid),
        anatomy_note(fixed, moving),
        moving.storage.grid,
        moving.storage.placement,
        fixed.voxels,
        moving.voxels,
    )
