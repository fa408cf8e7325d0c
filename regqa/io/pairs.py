"""Pair files: one registration, as a linear part and a control grid."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regqa.core.image import Grid, Image
from regqa.core.transform import Transform, sketch_step
from regqa.io.archive import open_archive, require, write_archive
from regqa.io.files import PathLike, short_fingerprint
from regqa.io.storage import Storage

_STEPS = np.iinfo(np.int16).max
_FINGERPRINTED_VOXELS = 1_000_000  # tell two scans apart as surely as all would, in milliseconds


@dataclass(frozen=True, eq=False)
class Pair:
    transform: Transform
    fixed: Storage
    fingerprint: str  # of everything that decided the transform
    similarity: float
    positive_jacobian: float
    note: str = ""
    moving: Storage | None = None  # version 1 lacks this and the rest
    fixed_voxels: str = ""  # a `voxel_fingerprint`
    moving_voxels: str = ""


def voxel_fingerprint(image: Image) -> str:
    step = max(1, int((image.grid.size / _FINGERPRINTED_VOXELS) ** (1 / image.grid.ndim)))
    return short_fingerprint(image.grid.shape, image.voxels[::step, ::step, ::step].astype(np.float32).tobytes())


def as_stored(transform: Transform) -> Transform:
    """The transform as a pair file gives it back, which is to 16 bits."""
    return replace(transform, field=_unpack(*_pack(transform)))


def write_pair(path: PathLike, pair: Pair) -> None:
    displacements, scale = _pack(pair.transform)
    write_archive(
        path,
        "pair",
        fingerprint=pair.fingerprint,
        linear=pair.transform.linear,
        control_affine=pair.transform.control.affine,
        displacements=displacements,
        displacement_scale=scale,
        fixed_shape=pair.fixed.shape,
        fixed_affine=pair.fixed.affine,
        similarity=pair.similarity,
        positive_jacobian=pair.positive_jacobian,
        note=pair.note,
        **_arrays_of_scans(pair),
    )


def _arrays_of_scans(pair: Pair) -> dict[str, object]:
    if pair.moving is None:
        return {}
    return {
        "moving_shape": pair.moving.shape,
        "moving_affine": pair.moving.affine,
        "fixed_voxels": pair.fixed_voxels,
        "moving_voxels": pair.moving_voxels,
    }


def read_pair(path: PathLike) -> Pair:
    with open_archive(path, "pair") as arrays:
        fixed = Storage(tuple(arrays["fixed_shape"].tolist()), arrays["fixed_affine"])
        facts = float(arrays["similarity"]), float(arrays["positive_jacobian"]), str(arrays["note"])
        return Pair(_transform(arrays), fixed, str(arrays["fingerprint"]), *facts, **_scans(arrays))


def read_pair_transform(path: PathLike, sketched: bool = False) -> tuple[Transform, str]:
    """Just the transform and the fingerprint, which is all that the loops need of many thousands of files."""
    with open_archive(
        path, "pair", ("linear", "control_affine", "displacements", "displacement_scale", "fingerprint")
    ) as arrays:
        return _transform(arrays, sketched), str(arrays["fingerprint"])


def read_pair_fingerprint(path: PathLike) -> str:
    """Every array is read, so that a damaged byte anywhere is noticed."""
    with open_archive(path, "pair") as arrays:
        return str(arrays["fingerprint"])


def read_pair_similarity(path: PathLike) -> float:
    with open_archive(path, "pair", ("similarity",)) as arrays:
        return float(arrays["similarity"])


def _scans(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    if "moving_shape" not in arrays:
        return {}
    moving = Storage(tuple(arrays["moving_shape"].tolist()), arrays["moving_affine"])
    voxels = {name: str(arrays[name]) for name in ("fixed_voxels", "moving_voxels")}
    return {"moving": moving, **voxels}


def _transform(arrays: dict[str, np.ndarray], sketched: bool = False) -> Transform:
    linear, affine, displacements = (
        arrays["linear"].astype(float),
        arrays["control_affine"].astype(float),
        arrays["displacements"],
    )
    scale = float(arrays["displacement_scale"])
    require(
        linear.shape == affine.shape == (4, 4) and np.isfinite(linear + affine + scale).all(),
        "its matrices are malformed",
    )
    require(
        displacements.ndim == 4 and displacements.size and displacements.dtype == np.int16,
        "its control grid is malformed",
    )
    control = Grid(displacements.shape[1:], affine)
    require(len(displacements) == control.ndim and np.isfinite(control.inverse).all(), "its control grid is malformed")
    step = sketch_step(control) if sketched else 1  # unpacking all nodes would take most of the time
    nodes = (slice(None, None, step),) * 3
    return Transform(linear, control.cropped(nodes), _unpack(displacements[:, *nodes], scale / step))


def _pack(transform: Transform) -> tuple[np.ndarray, float]:
    field, axes = transform.field, range(3)[transform.control.axes]
    # A power of two makes packing what was unpacked exact.
    scale = 2.0 ** np.ceil(np.log2(max(float(field.max()), -float(field.min()), 1e-3) / _STEPS))
    displacements = np.empty((len(axes), *field.shape[:3]), np.int16)
    for component, axis in zip(displacements, axes, strict=True):
        np.rint(field[..., axis] * np.float32(1 / scale), out=component, casting="unsafe")
    return displacements, float(scale)


def _unpack(displacements: np.ndarray, scale: float) -> np.ndarray:
    field = np.zeros((*displacements.shape[1:], 4), np.float32)
    for axis, component in enumerate(displacements, 3 - len(displacements)):
        np.multiply(component, np.float32(scale), out=field[..., axis])
    return field
