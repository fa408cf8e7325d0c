"""A FLIRT matrix, a FNIRT warp, or both."""

import re
from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk

from regqa.core.errors import RegqaError
from regqa.io import fnirt, fsl_space, nifti
from regqa.io.fsl_space import FslSpace
from regqa.io.itk_files import affine_transform
from regqa.io.itk_space import ItkSpace
from regqa.io.listing import Listed, Locate, matrix_and_warp
from regqa.io.matrices import is_built_in, read_matrix
from regqa.io.storage import RAS_TO_LPS

_ROLE = re.compile(r"(?:--)?(?P<role>premat|abs|rel)=(?P<name>.+)")  # applywarp's words


def parse(names: list[str], locate: Locate) -> list[Listed]:
    """The matrix first, in whichever order they are named."""
    files = [_parse_one(name, locate) for name in names]
    return matrix_and_warp(files, "convert_xfm -concat or convertwarp")


def _parse_one(text: str, locate: Locate) -> Listed:
    if not (match := _ROLE.fullmatch(text)):
        return Listed(locate(text))
    file = Listed(locate(match["name"]), role=match["role"])
    if (file.role == "premat") == nifti.is_nifti(file.path):
        raise ValueError(f"{text} is not understood: premat= is for a matrix, and abs= and rel= are for a warp")
    return file


def read(files: Sequence[Listed], spaces: Sequence[ItkSpace]) -> list[sitk.Transform]:
    """The steps from the fixed scan's coordinates in FSL to the moving scan's."""
    if not nifti.is_nifti(files[-1].path):
        return [affine_transform(np.linalg.inv(read_matrix(files[0].path, "a FLIRT matrix")))]
    fixed, moving = (fsl_space.of_scan(space.ours) for space in spaces)
    warp = fnirt.read(files[-1].path, files[-1].role, fixed, moving)
    return [warp.transform, *(step for file in files[:-1] for step in _after(warp, file, files[-1], fixed))]


def between(steps: list[sitk.Transform], spaces: Sequence[ItkSpace]) -> list[sitk.Transform]:
    """The same steps, from ITK's points in the first scan to those in the second."""
    fixed, moving = (RAS_TO_LPS @ fsl_space.of_scan(space.ours).to_ras for space in spaces)
    return [affine_transform(np.linalg.inv(fixed)), *steps, affine_transform(moving)]


def _after(warp: fnirt.Warp, file: Listed, warp_file: Listed, fixed: FslSpace) -> list[sitk.Transform]:
    """The matrix as a step if the table asks for that, or no step if the warp has it already."""
    matrix, name = read_matrix(file.path, "a FLIRT matrix"), warp_file.path.name
    linear = affine_transform(np.linalg.inv(matrix))
    if np.allclose(matrix, np.eye(4)):
        return []
    is_start = warp.start is not None and np.allclose(warp.start, matrix, atol=1e-3)
    is_included = is_start or is_built_in(linear, warp.transform, fixed.grid)
    if is_included and file.role:
        raise RegqaError(
            f"{file.path}: is part of {name} already, so premat= would apply it twice; list the warp alone, "
            "or if twice is right, join the two with convertwarp --premat"
        )
    if not (is_included or file.role):
        # A field without its affine is added to the matrix's result, which is not one applied after the other.
        raise RegqaError(
            f"{file.path}: is not clearly part of {name}; list the warp alone if fnirt had the matrix as --aff, "
            f"write premat={file.path.name} if applywarp needs it as --premat, "
            "or add --withaff if fnirtfileutils made the warp"
        )
    return [] if is_included else [linear]
