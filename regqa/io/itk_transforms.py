"""regqa's transforms as ITK's linear transforms and displacement fields, which are in LPS."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from regqa.core.errors import RegqaError
from regqa.core.image import apply_matrix
from regqa.core.resample import slabs
from regqa.core.transform import MATRIX_DECIMALS, PointMap
from regqa.io import nifti
from regqa.io.files import PathLike, write_text
from regqa.io.images import check_image_output, stem
from regqa.io.itk_space import TO_LPS, ItkSpace, itk_dimension
from regqa.io.storage import Storage

_TEXT_SUFFIXES = (".tfm", ".txt")
# Without this line, a 2D affine about the origin is in the slices' own planes, as regqa 0.1.0 wrote it.
_LAID_FLAT = "#Between tilted 2D files as ITK reads them"
_TILT_TOLERANCE = 1e-4  # far above a header's rounding, and a tenth of a pixel across 1,000


def is_itk_file(path: Path) -> bool:
    """A transform or a field, as against a pair file."""
    return path.suffix.lower() in (*_TEXT_SUFFIXES, ".mat", ".h5") or stem(path) is not None


def check_linear_output(path: PathLike) -> None:
    if Path(path).suffix not in _TEXT_SUFFIXES:
        raise RegqaError(f"{path}: ITK reads a text transform only if its name ends in .tfm or .txt")


def is_laid_flat(storage: Storage) -> bool:
    """Whether it is a tilted 2D file, whose pixels ITK moves within the plane."""
    to_itk = ItkSpace.stated(storage).to_itk(2)
    return not np.allclose(to_itk[:2, 1:], TO_LPS[2][:2, 1:], rtol=0, atol=_TILT_TOLERANCE)


def write_linear(path: PathLike, matrix: np.ndarray, fixed: Storage, moving: Storage) -> None:
    """In as many dimensions as ITK gives the fixed file."""
    ndim = itk_dimension(fixed)
    start, end = _to_itk((fixed, moving), ndim)
    lps = end @ matrix @ np.linalg.inv(start)
    parameters = [*lps[:ndim, :ndim].ravel().tolist(), *lps[:ndim, 3].tolist()]
    lines = [
        "#Insight Transform File V1.0",
        "#Transform 0",
        f"Transform: AffineTransform_double_{ndim}_{ndim}",
        f"Parameters: {' '.join(repr(value + 0.0) for value in parameters)}",
        f"FixedParameters: {' '.join('0' * ndim)}",
    ]
    if ndim == 2 and (is_laid_flat(fixed) or is_laid_flat(moving)):
        lines.append(_LAID_FLAT)
    write_text(path, "\n".join(lines) + "\n")


def read_linear(path: PathLike, ndim: int, scans: Sequence[Storage] = ()) -> np.ndarray:
    """Any linear ITK transform between images of that dimension, as a 4×4 matrix.

    `scans` are the fixed and the moving one. Slices need them, unless they are axial 2D files.
    """
    from regqa.io.itk_files import matrix_of, read_itk_transform  # SimpleITK is slow to import

    transform = read_itk_transform(Path(path))
    size, slices = transform.GetDimension(), scans if ndim == 2 else ()
    if size != ndim and not slices:
        raise RegqaError(f"{path}: is a {size}D transform, but the images are {ndim}D")
    if not transform.IsLinear():
        raise RegqaError(f"{path}: is not a linear transform; bring it in with regqa import-transforms")
    start, end = _to_itk(slices, size) if slices and not _is_in_plane(Path(path)) else (TO_LPS[size], TO_LPS[size])
    matrix = np.linalg.inv(end) @ matrix_of(path, transform) @ start
    if slices:
        heights = apply_matrix(matrix, slices[0].grid.points()[0])[..., 0]
        if np.ptp(heights) > slices[1].grid.mean_spacing:
            raise RegqaError(f"{path}: is a 3D transform that turns the fixed slice out of the moving slice's plane")
        matrix[0] = matrix[:, 0] = np.eye(4)[0]
    return matrix.round(MATRIX_DECIMALS)


def write_field(path: PathLike, transform: PointMap, fixed: Storage, moving: Storage) -> None:
    """The whole transform as displacements at the fixed file's voxels, in as many dimensions as ITK gives that file."""
    check_image_output(path)
    grid, ndim = fixed.grid, itk_dimension(fixed)
    start, end = _to_itk((fixed, moving), ndim)
    field = np.empty((*grid.shape, ndim), np.float32)
    for slab in slabs(grid):
        points = grid.cropped(slab).points()
        field[slab] = (apply_matrix(end, transform.map_points(points)) - apply_matrix(start, points))[..., :ndim]
    if ndim == 3 and fixed.volume_shape[2] == 1:  # ITK would take a field whose last axis is empty for 2D
        stored, fixed = field, Storage(grid.shape, fixed.placement @ grid.affine)
    else:
        stored = fixed.to_stored(field)
    nifti.write(Path(path), nifti.to_image(stored[:, :, :, None], fixed, is_field=True))


def _to_itk(scans: Sequence[Storage], ndim: int) -> list[np.ndarray]:
    return [ItkSpace.stated(scan).to_itk(ndim) for scan in scans]


def _is_in_plane(path: Path) -> bool:
    if path.suffix.lower() not in _TEXT_SUFFIXES:
        return False
    lines = path.read_text("utf-8").splitlines()
    return {"Transform: AffineTransform_double_2_2", "FixedParameters: 0 0"} <= set(lines) and _LAID_FLAT not in lines
