"""NiftyReg's fields. They look like ITK's, but are in RAS, and may hold positions in place of displacements."""

from contextlib import suppress
from pathlib import Path

import nibabel as nib
import numpy as np

from regqa.core.errors import RegqaError
from regqa.core.image import Grid
from regqa.io import nifti
from regqa.io.images import errors_naming
from regqa.io.itk_space import ItkSpace, seen_along_z
from regqa.io.storage import RAS_TO_LPS, Storage

# The values of `intent_p1`, from NiftyReg's NREG_TRANS_TYPE.
_DEFORMATION, _DISPLACEMENT, _SPLINE_GRID, VELOCITY_GRID = 0, 1, 2, 5
GRIDS = (_SPLINE_GRID, VELOCITY_GRID)
MAKE_FIELD = "make a field of it with reg_transform -ref FIXED -disp"
_OTHER_KINDS = {
    _SPLINE_GRID: "cubic B-spline grid",
    3: "velocity field of positions",
    4: "velocity field of displacements",
    VELOCITY_GRID: "B-spline grid of velocities",
    6: "linear B-spline grid",
}


def is_transform(header: nib.Nifti1Header) -> bool:
    return header["intent_name"].item().partition(b"\0")[0] == b"NREG_TRANS"


def wrote(path: Path) -> bool:
    """A damaged file is left for its reader to name."""
    with suppress(RegqaError), errors_naming(path):
        return nifti.is_nifti(path) and is_transform(nifti.header_of(path))
    return False


def displacements(header: nib.Nifti1Header, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """LPS vectors of shape (X, Y, Z, 2 or 3), and their affine to RAS."""
    kind = float(header["intent_p1"])
    if kind not in (_DEFORMATION, _DISPLACEMENT):
        advice = f"import it under the tool niftyreg, or {MAKE_FIELD}" if kind in GRIDS else MAKE_FIELD
        raise ValueError(f"is a NiftyReg {_OTHER_KINDS.get(int(kind), 'transform of an unknown kind')}; {advice}")
    return as_displacements(header, vectors, are_positions=kind == _DEFORMATION)


def as_displacements(
    header: nib.Nifti1Header, vectors: np.ndarray, are_positions: bool
) -> tuple[np.ndarray, np.ndarray]:
    """`displacements`, of a field or a grid of any kind."""
    if vectors.shape[3:] != (1, 3) and vectors.shape[2:] != (1, 1, 2):
        raise ValueError("has NiftyReg's mark, but not the shape of its fields")
    vectors, ndim, affine = vectors[:, :, :, 0], vectors.shape[-1], _affine(header)
    if are_positions:
        vectors = vectors - Grid(vectors.shape[:3], affine).points()[..., :ndim]
    return vectors * RAS_TO_LPS.diagonal()[:ndim], affine


def space_of(storage: Storage) -> ItkSpace:
    """NiftyReg takes the sform as regqa does, whatever ITK would prefer."""
    return ItkSpace(storage, Storage(storage.shape, _affine(storage.header) if storage.header else storage.affine))


def dimension(space: ItkSpace) -> int:
    return 2 if space.theirs.volume_shape[2] == 1 else 3


def _affine(header: nib.Nifti1Header) -> np.ndarray:
    is_oriented = header["sform_code"] or header["qform_code"]
    affine = header.get_best_affine() if is_oriented else np.diag([*header["pixdim"][1:4], 1.0])
    return seen_along_z(affine) if (*header.get_data_shape(), 1)[2] == 1 else affine
