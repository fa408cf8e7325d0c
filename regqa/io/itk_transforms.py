"""ITK's linear transforms and displacement fields, which are in LPS."""

from pathlib import Path

import numpy as np

from regqa.core.errors import RegqaError
from regqa.core.resample import slabs
from regqa.core.transform import MATRIX_DECIMALS, Transform
from regqa.io import nifti
from regqa.io.files import PathLike, write_text
from regqa.io.images import check_image_output
from regqa.io.storage import Storage


def check_linear_output(path: PathLike) -> None:
    if Path(path).suffix not in (".tfm", ".txt"):
        raise RegqaError(f"{path}: ITK reads a text transform only if its name ends in .tfm or .txt")


def write_linear(path: PathLike, matrix: np.ndarray, ndim: int) -> None:
    lps = swap_ras_lps(matrix[3 - ndim :, 3 - ndim :])
    parameters = " ".join(repr(value + 0.0) for value in [*lps[:-1, :-1].ravel().tolist(), *lps[:-1, -1].tolist()])
    lines = [
        "#Insight Transform File V1.0",
        "#Transform 0",
        f"Transform: AffineTransform_double_{ndim}_{ndim}",
        f"Parameters: {parameters}",
        f"FixedParameters: {' '.join('0' * ndim)}",
    ]
    write_text(path, "\n".join(lines) + "\n")


def read_linear(path: PathLike, ndim: int) -> np.ndarray:
    """Any linear ITK transform between images of that dimension, as a 4×4 matrix."""
    from regqa.io.foreign import read_itk_transform  # SimpleITK is slow to import

    transform = read_itk_transform(Path(path))
    if transform.GetDimension() != ndim:
        raise RegqaError(f"{path}: is a {transform.GetDimension()}D transform, but the images are {ndim}D")
    if not transform.IsLinear():
        raise RegqaError(f"{path}: is not a linear transform; bring it in with regqa import-transforms")
    origin, *ends = (np.array(transform.TransformPoint(point)) for point in np.eye(ndim + 1, ndim, -1))
    lps = np.eye(ndim + 1)
    lps[:-1, :-1], lps[:-1, -1] = (ends - origin).T, origin
    if not np.isfinite(lps).all() or abs(np.linalg.det(lps)) < 1e-9:
        raise RegqaError(f"{path}: holds a matrix that cannot be inverted")
    matrix = np.eye(4)
    matrix[3 - ndim :, 3 - ndim :] = swap_ras_lps(lps)
    return matrix.round(MATRIX_DECIMALS)


def write_field(path: PathLike, transform: Transform, fixed: Storage) -> None:
    """The whole transform as displacements on the fixed file's own grid."""
    check_image_output(path)
    grid = fixed.grid
    to_lps = np.diag([-1.0, -1.0, 1.0]) @ (fixed.affine @ fixed.inside_to_stored @ grid.inverse)[:3, :3]
    if len(fixed.shape) == 2:
        to_lps = to_lps[:2]
    field = np.empty((*grid.shape, len(to_lps)), np.float32)
    for slab in slabs(grid):
        points = grid.cropped(slab).points()
        field[slab] = (transform.map_points(points) - points) @ to_lps.T
    nifti.write(Path(path), fixed.to_stored(field)[:, :, :, None], fixed, is_field=True)


def swap_ras_lps(matrix: np.ndarray) -> np.ndarray:
    """Between RAS and LPS, for a homogeneous matrix of two or three dimensions."""
    signs = np.where(np.arange(len(matrix)) < 2, -1.0, 1.0)
    return matrix * np.outer(signs, signs)
