"""The work that belongs to one scan, and registration of two scans so prepared."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from regqa.core.boxes import Boxes
from regqa.core.errors import RegqaError
from regqa.core.image import Image
from regqa.core.transform import MATRIX_DECIMALS, Transform
from regqa.core.turns import as_matrix
from regqa.io.inputs import InputScan
from regqa.io.pairs import Pair, as_stored, voxel_fingerprint
from regqa.io.storage import Storage
from regqa.organs.forest_files import ForestFile
from regqa.organs.hounsfield import why_not_hounsfield
from regqa.organs.localize import NoOrgans, find_organs
from regqa.registration.deformable import fit_finely
from regqa.registration.energy import Energy
from regqa.registration.folding import unfolded_share
from regqa.registration.linear import fit_linear, organ_turn, share_anatomy
from regqa.registration.masks import filled_outside
from regqa.registration.overlay import similarity
from regqa.registration.pyramid import Pyramid, build_pyramid
from regqa.registration.starts import Start, best_start, or_as_scanned

NO_COMMON_ANATOMY = "the scans have no anatomy in common"
_ALONG_AXES = 0.995  # the cosine of 6°
_HOLES_ONLY = 0.75  # a mask that keeps less of the scan may leave the forest too little of the body to go by


@dataclass(frozen=True, eq=False)
class PreparedScan:
    pyramid: Pyramid
    storage: Storage
    voxels: str  # their fingerprint
    boxes: Boxes | None
    why_no_boxes: str = ""


def prepare(scan: InputScan, organs: ForestFile | Boxes | str) -> PreparedScan:
    """`organs` is a forest to find them with, their boxes, or the reason to go without."""
    whole = Image(scan.image.voxels, scan.image.grid.steadied())
    image = whole if scan.mask is None else filled_outside(whole, scan.mask)
    if isinstance(organs, ForestFile):
        seen = image if scan.mask is None or scan.mask.mean() > _HOLES_ONLY else whole
        try:
            organs = why_not_hounsfield(seen) or find_organs(seen, organs.forest)
        except NoOrgans as reason:
            organs = str(reason)
    elif isinstance(organs, Boxes) and image.grid.ndim == 2:
        organs = "it is a 2D image"
    pyramid = build_pyramid(image, scan.mask)
    if pyramid.mask and not pyramid.mask.finest.voxels.any():
        raise RegqaError(f"{scan.name}: its mask keeps too little of it to register")
    known = pyramid, scan.storage, voxel_fingerprint(scan.image)
    return PreparedScan(*known, None, organs) if isinstance(organs, str) else PreparedScan(*known, organs)


def common_organs(fixed: PreparedScan, moving: PreparedScan) -> tuple[Boxes, Boxes] | None:
    if not (fixed.boxes and moving.boxes):
        return None
    organs = sorted(set(fixed.boxes.organs) & set(moving.boxes.organs))
    return (fixed.boxes.only(organs), moving.boxes.only(organs)) if organs else None


def _laid_alike(fixed: PreparedScan, moving: PreparedScan) -> tuple[Energy, np.ndarray]:
    """The pair's energy with the moving scan turned as its organs ask, and the matrix that turns it back."""
    organs, grids = common_organs(fixed, moving), (fixed.pyramid.finest.grid, moving.pyramid.finest.grid)
    if not organs or (turn := organ_turn(organs, *grids)) is None:
        return Energy(fixed.pyramid, moving.pyramid, organs), np.eye(4)
    own, turned = organs[0], organs[1].turned(turn.T)
    if np.abs(turn).max(axis=0).min() < _ALONG_AXES:  # the boxes have swollen, so only their centres count
        turned = replace(
            own, faces=own.faces + (turned.centres - own.centres).repeat(2, axis=1), in_view=turned.in_view
        )
    return Energy(fixed.pyramid, moving.pyramid.reframed(turn.T), (own, turned)), as_matrix(turn)


def _lie_apart(energy: Energy) -> bool:
    return bool(energy.organs and not share_anatomy(energy.organs, energy.fixed.finest.grid, energy.moving.finest.grid))


def anatomy_note(fixed: PreparedScan, moving: PreparedScan) -> str:
    return NO_COMMON_ANATOMY if _lie_apart(_laid_alike(fixed, moving)[0]) else ""


def align(fixed: PreparedScan, moving: PreparedScan, model: str = "affine", optimizer: str = "sgd") -> Start:
    """With no anatomy in common the organs alone decide, since MI would pull unlike parts onto each other."""
    energy, turn = _laid_alike(fixed, moving)
    energy = replace(energy, use_information=not _lie_apart(energy))
    linear = (turn @ fit_linear(energy, model, optimizer)).round(MATRIX_DECIMALS)
    first = Start(fixed.pyramid, moving.pyramid, linear, (fixed.boxes, moving.boxes))
    return first if energy.organs else best_start(first, energy, model, optimizer)


def starting_point(fixed: PreparedScan, moving: PreparedScan, linear: np.ndarray | None = None) -> Start:
    return or_as_scanned(align(fixed, moving)) if linear is None else Start(fixed.pyramid, moving.pyramid, linear)


def register_pair(fixed: PreparedScan, moving: PreparedScan, fingerprint: str, start: Start | None = None) -> Pair:
    start = start or starting_point(fixed, moving)
    return measured_pair(fixed, moving, fit_finely(fixed.pyramid, moving.pyramid, start.rough), fingerprint)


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
        moving.storage,
        fixed.voxels,
        moving.voxels,
    )
