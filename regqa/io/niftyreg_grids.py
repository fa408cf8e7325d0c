"""reg_f3d's control point grids: cubic B-splines of positions, or of velocities."""

from pathlib import Path

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from regqa.core.image import HEADER_ROUNDING, Grid, apply_matrix, scale_and_shift
from regqa.io import nifti, niftyreg
from regqa.io.images import errors_naming
from regqa.io.itk_files import affine_transform, among_itk_points, field_image, read_vectors
from regqa.io.itk_space import ItkSpace, itk_geometry
from regqa.io.matrices import checked_affine
from regqa.io.storage import RAS_TO_LPS

_RIM = 4  # nodes added all round: NiftyReg carries the outermost displacements on, where ITK would take none
_MOST_SQUARINGS = 32


def read(path: Path, fixed: ItkSpace, moving: ItkSpace) -> list[sitk.Transform]:
    """A grid holds positions in the moving scan, so the matrix that reg_f3d started from is part of it."""
    with errors_naming(path):
        header, positions = read_vectors(path)
        vectors, affine = niftyreg.as_displacements(header, positions, are_positions=True)
        ndim, nodes, halves = vectors.shape[-1], Grid(vectors.shape[:3], affine), _halves(path)
        if ndim != niftyreg.dimension(fixed):
            raise ValueError(f"is a {ndim}D transform, but the scans are {niftyreg.dimension(fixed)}D")
        before, after = [*halves, np.eye(4), np.eye(4)][:2]
        voxels, others = (Grid(space.theirs.volume_shape, space.theirs.affine) for space in (fixed, moving))
        is_velocity = header["intent_p1"] == niftyreg.VELOCITY_GRID
        if not is_velocity and _starts_at(nodes, others, ndim) and not _starts_at(nodes, voxels, ndim):
            raise ValueError("was made with the moving scan as its reference, so moving and fixed seem to be swapped")
        _check_cover(nodes, Grid(voxels.shape, before @ voxels.affine), ndim)
        first, last = (affine_transform(RAS_TO_LPS @ half @ RAS_TO_LPS, ndim) for half in (before, after))
        spline = _spline(vectors, affine)
        if not is_velocity:
            return [first, spline, last]
        return [_integrated(spline, float(header["intent_p2"]), voxels, before), last]


def _halves(path: Path) -> list[np.ndarray]:
    """A symmetric registration keeps half its matrix in each of two extensions, for before and after the spline."""
    with nifti.open_nifti(path) as stream:
        header = type(nifti.header_of(path)).from_fileobj(stream)
    number, contents = np.dtype(f"{header.endianness}f4"), [_bytes_of(each) for each in header.extensions[:2]]
    return [checked_affine(np.frombuffer(content, number, 16).reshape(4, 4)) for content in contents]


def _bytes_of(extension: nib.nifti1.Nifti1Extension) -> bytes:
    """nibabel drops zeros from the end."""
    content = extension.get_content()
    if extension.get_code() or not isinstance(content, bytes):
        raise ValueError("has an extension that is not one of NiftyReg's matrices; use the file as reg_f3d wrote it")
    return content.ljust(64, b"\0")


def _starts_at(nodes: Grid, scan: Grid, ndim: int) -> bool:
    """reg_f3d lays its grid along the reference's axes, with the second node on the first voxel."""
    in_voxels = (scan.inverse @ nodes.affine @ scale_and_shift(shift=1))[:ndim]
    steps = in_voxels[:, :ndim]
    is_aligned = np.allclose(steps / np.linalg.norm(steps, axis=0), np.eye(ndim), atol=1e-3)
    # The last voxel lies within the last few nodes.
    spare = np.array(nodes.shape[:ndim]) - np.array(scan.shape[:ndim]) / np.linalg.norm(steps, axis=0)
    return is_aligned and np.abs(in_voxels[:, 3]).max() < HEADER_ROUNDING and bool(((spare > 2) & (spare < 6)).all())


def _check_cover(nodes: Grid, scan: Grid, ndim: int) -> None:
    corners = apply_matrix(nodes.inverse, scan.corners())[:, :ndim]
    if (corners < 1 - _RIM).any() or (corners >= np.array(nodes.shape[:ndim]) + _RIM - 2).any():
        raise ValueError("does not cover the fixed scan, so it is for other scans, or moving and fixed are swapped")


def _spline(vectors: np.ndarray, affine: np.ndarray) -> sitk.Transform:
    ndim = vectors.shape[-1]
    rim = _RIM * (np.arange(4) < ndim)
    padded = field_image(np.pad(vectors, np.column_stack([rim, rim]), "edge"), affine @ scale_and_shift(shift=-rim[:3]))
    return sitk.BSplineTransform([sitk.VectorIndexSelectionCast(padded, axis) for axis in range(ndim)])


def _integrated(spline: sitk.Transform, squarings: float, voxels: Grid, before: np.ndarray) -> sitk.Transform:
    """By scaling and squaring on the reference's voxels, as NiftyReg does it. A negative count runs backwards."""
    if not 1 <= abs(squarings) <= _MOST_SQUARINGS:
        raise ValueError(f"does not say in how many steps to integrate it; {niftyreg.MAKE_FIELD}")
    ndim = spline.GetDimension()
    size, origin, spacing, direction = itk_geometry(among_itk_points(voxels.shape, before @ voxels.affine, ndim), ndim)
    flow = sitk.TransformToDisplacementField(spline, sitk.sitkVectorFloat32, size, origin, spacing, direction.ravel())
    velocities = sitk.GetArrayViewFromImage(flow)
    to_lps = RAS_TO_LPS @ voxels.affine
    # In voxels, with the components first.
    shifts = np.tensordot(np.linalg.inv(to_lps)[:3, :ndim], velocities.T.reshape(ndim, *voxels.shape), 1)
    shifts = np.ascontiguousarray(shifts * np.sign(squarings) / 2 ** int(abs(squarings)), np.float32)
    indices = np.indices(voxels.shape, np.float32)
    for _ in range(int(abs(squarings))):
        reached = indices + shifts
        shifts += np.stack([ndimage.map_coordinates(each, reached, order=1, mode="nearest") for each in shifts])
    vectors = np.moveaxis(shifts, 0, -1) @ to_lps[:3, :3].T
    vectors += apply_matrix(RAS_TO_LPS @ (before - np.eye(4)), voxels.points())
    return sitk.DisplacementFieldTransform(field_image(vectors[..., :ndim], voxels.affine))
