"""FreeSurfer's LTA files. One maps points of its source, the moving scan, to its destination, the fixed scan."""

import re
from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk

from regqa.core.image import Grid, apply_matrix
from regqa.io.files import read_text
from regqa.io.images import errors_naming
from regqa.io.itk_files import affine_transform
from regqa.io.itk_space import ItkSpace, are_one_grid
from regqa.io.listing import Listed, Locate
from regqa.io.matrices import checked_affine, parse_matrix
from regqa.io.storage import RAS_TO_LPS

_VOX_TO_VOX, _RAS_TO_RAS = "0", "1"
_SECTION = re.compile(r"^\s*(?:src|dst) volume info\s*$", re.MULTILINE)
_MATRIX = re.compile(r"^\s*\d+\s+4\s+4\s*\n((?:.*\n?){4})", re.MULTILINE)
_SETTING = re.compile(r"^\s*(\w+)[ \t]*=([^#\n]*)", re.MULTILINE)
_GEOMETRY = ("volume", "voxelsize", "xras", "yras", "zras", "cras")
_REWRITE = "lta_convert --inlta OLD --outlta NEW --src MOVING --trg FIXED"


def parse(names: list[str], locate: Locate) -> list[Listed]:
    if len(names) > 1:
        raise ValueError("lists several files, but FreeSurfer's row takes one; join LTAs with mri_concatenate_lta")
    if (path := locate(names[0])).suffix.lower() != ".lta":
        raise ValueError(
            f"{names[0]} is not an .lta file; lta_convert --outlta makes one of a linear transform, "
            "and mri_warp_convert --outitk makes a field of a warp, for the tool itk"
        )
    return [Listed(path)]


def read(files: Sequence[Listed], spaces: Sequence[ItkSpace]) -> list[sitk.Transform]:
    text = read_text(files[0].path, 1 << 20)
    with errors_naming(files[0].path):
        kind, matrix, (source, destination) = _parse(text)
        fixed, moving = (Grid(space.ours.volume_shape, space.ours.full_affine) for space in spaces)
        _check_scans(source, destination, fixed, moving)
        if kind == _VOX_TO_VOX:
            if not (source and destination):
                raise ValueError(f"maps voxels, but does not say of which scans; add them with {_REWRITE}")
            matrix = destination.affine @ matrix @ source.inverse
    return [affine_transform(RAS_TO_LPS @ np.linalg.inv(matrix) @ RAS_TO_LPS)]


def _parse(text: str) -> tuple[str, np.ndarray, list[Grid | None]]:
    head, *volumes = _SECTION.split(text)
    settings, matrices = _settings(head), _MATRIX.findall(head)
    if not (matrices and settings.get("type") and len(volumes) in (0, 2)):
        raise ValueError("is cut off, or is not an LTA")
    if len(matrices) > 1:
        raise ValueError("holds several transforms, not one")
    if (kind := settings["type"][0]) not in (_VOX_TO_VOX, _RAS_TO_RAS):
        raise ValueError(f"has the type {kind}, not RAS to RAS or voxel to voxel; convert it with {_REWRITE}")
    return kind, parse_matrix(matrices[0].splitlines(), "an LTA"), [*map(_recorded_grid, volumes)] or [None, None]


def _settings(text: str) -> dict[str, list[str]]:
    return {key: value.split() for key, value in _SETTING.findall(text)}


def _recorded_grid(text: str) -> Grid | None:
    settings = _settings(text)
    if settings.get("valid") == ["0"]:
        return None
    if any(len(settings.get(key, ())) != 3 for key in _GEOMETRY):
        raise ValueError("is cut off, or is not an LTA")
    shape, spacing, *axes, centre = np.array([settings[key] for key in _GEOMETRY], float)
    affine = np.eye(4)
    affine[:3, :3] = np.transpose(axes) * spacing
    affine[:3, 3] = centre - affine[:3, :3] @ shape / 2
    affine = checked_affine(affine)
    return Grid(tuple(map(int, shape)), affine)


def _check_scans(source: Grid | None, destination: Grid | None, fixed: Grid, moving: Grid) -> None:
    """The recorded grids may be those of conformed or cropped copies, which share the scans' RAS points."""
    as_listed = _likeness(source, moving) + _likeness(destination, fixed)
    if _likeness(source, fixed) + _likeness(destination, moving) > as_listed:
        raise ValueError(
            "records the scans the other way round, so moving and fixed seem to be swapped; "
            "for the opposite direction, use lta_convert --invert"
        )
    for recorded, scan, end, side in ((source, moving, "source", "moving"), (destination, fixed, "target", "fixed")):
        if recorded and not are_one_grid(recorded, scan) and not _may_be_copy(recorded, scan):
            raise ValueError(
                f"records a {end} that does not lie where the {side} scan does, "
                "so it is for another scan, or the scan's header has changed since"
            )


def _likeness(recorded: Grid | None, scan: Grid) -> int:
    """2 for the same grid, and 1 for the same centre, which FreeSurfer keeps when it conforms a scan."""
    if not recorded:
        return 0
    first, second = (apply_matrix(grid.affine, np.array(grid.shape) / 2) for grid in (recorded, scan))
    return 2 if are_one_grid(recorded, scan) else int(np.allclose(first, second, atol=0.01))


def _may_be_copy(recorded: Grid, scan: Grid) -> bool:
    """One with just the scan's size that lies elsewhere is none."""
    if recorded.shape == scan.shape and np.allclose(recorded.spacing, scan.spacing, rtol=1e-3):
        return False
    return _holds(recorded, scan.centre) or _holds(scan, recorded.centre)


def _holds(grid: Grid, point: np.ndarray) -> bool:
    place = apply_matrix(grid.inverse, point) + 0.5
    return bool(((place >= 0) & (place <= grid.shape)).all())
