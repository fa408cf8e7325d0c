"""A matrix of reg_aladin's, a grid or field of reg_f3d's, or both."""

from collections.abc import Sequence
from pathlib import Path

import SimpleITK as sitk

from regqa.core.errors import RegqaError
from regqa.io import nifti, niftyreg, niftyreg_grids
from regqa.io.images import errors_naming
from regqa.io.itk_files import affine_transform, read_itk_transform
from regqa.io.itk_space import ItkSpace
from regqa.io.listing import Listed, Locate, chain, matrix_and_warp
from regqa.io.matrices import is_built_in, read_matrix
from regqa.io.storage import RAS_TO_LPS


def parse(names: list[str], locate: Locate) -> list[Listed]:
    """The matrix first, in whichever order they are named."""
    return matrix_and_warp([Listed(locate(name)) for name in names], "reg_transform -comp")


def read(files: Sequence[Listed], spaces: Sequence[ItkSpace]) -> list[sitk.Transform]:
    first, last, ndim = files[0].path, files[-1].path, niftyreg.dimension(spaces[0])
    if not nifti.is_nifti(last):
        return [_read_linear(first, ndim)]
    steps = _read_warp(last, *spaces)
    if len(files) == 1:
        return steps
    warp = chain(last, steps)
    linear = _read_linear(first, warp.GetDimension())
    if not is_built_in(linear, warp, spaces[0].placed(warp.GetDimension())):
        raise RegqaError(
            f"{first}: is not clearly part of {last.name}; list that alone if reg_f3d had the matrix as -aff, "
            "or else join the two with reg_transform -ref FIXED -comp WARP MATRIX JOINED"
        )
    return steps


def _read_linear(path: Path, ndim: int) -> sitk.Transform:
    return affine_transform(RAS_TO_LPS @ read_matrix(path, "a NiftyReg matrix") @ RAS_TO_LPS, ndim)


def _read_warp(path: Path, fixed: ItkSpace, moving: ItkSpace) -> list[sitk.Transform]:
    with errors_naming(path):
        header = nifti.header_of(path)
        if not niftyreg.is_transform(header):
            raise ValueError("lacks the mark that NiftyReg gives its transforms; ITK's fields go under the tool itk")
    if header["intent_p1"] in niftyreg.GRIDS:
        return niftyreg_grids.read(path, fixed, moving)
    return [read_itk_transform(path)]
