"""FSL's coordinates: voxel indices times the voxel size, with x reversed in a right-handed file."""

from __future__ import annotations

from dataclasses import dataclass

import nibabel as nib
import numpy as np

from regqa.core.image import Grid, scale_and_shift
from regqa.io import nifti
from regqa.io.itk_space import ItkSpace
from regqa.io.storage import Storage


@dataclass(frozen=True)
class FslSpace:
    grid: Grid  # in FSL's coordinates and its order of voxels
    to_ras: np.ndarray  # from those coordinates
    is_placed: bool = False  # the file says where it lies, so `to_ras` is no mere default
    is_reversed: bool = False  # FSL's order of voxels along x is not the file's

    @classmethod
    def of(cls, header: nib.Nifti1Header) -> FslSpace:
        """The voxel size is the header's `pixdim`, even where the sform has another."""
        shape = (*header.get_data_shape(), 1)[:3]
        grid = Grid(shape, scale_and_shift(header["pixdim"][1:4]))
        forms = [form for form, code in (header.get_sform(coded=True), header.get_qform(coded=True)) if code]
        signs = {np.sign(np.linalg.det(form)) for form in forms}
        if signs == {-1, 1}:
            raise ValueError(
                "has a qform and an sform of opposite handedness, which FSL's programs do not all read alike; "
                "run fslorient -copysform2qform on the scan, and register again"
            )
        is_reversed = signs == {1}
        to_stored = scale_and_shift([-1, 1, 1], [shape[0] - 1, 0, 0]) if is_reversed else np.eye(4)
        stored = Storage(shape, nifti.affine_in_millimetres(header))
        return cls(grid, stored.full_affine @ to_stored @ grid.inverse, bool(forms), is_reversed)


def space_of(storage: Storage) -> ItkSpace:
    """Raises a `ValueError` for a scan whose coordinates in FSL cannot be known."""
    of_scan(storage)
    return ItkSpace(storage, storage)


def of_scan(storage: Storage) -> FslSpace:
    if storage.header is None:
        raise ValueError(
            "is not NIfTI, and FSL's transforms depend on how the file stores its voxels; "
            "put the NIfTI file that FSL was given in the cohort"
        )
    return FslSpace.of(storage.header)
