"""FNIRT's fields and spline coefficients, as displacements in FSL's coordinates."""

from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import SimpleITK as sitk

from regqa.core.image import Grid, apply_matrix, scale_and_shift
from regqa.io.fsl_space import FslSpace
from regqa.io.images import errors_naming
from regqa.io.itk_files import FSL_INTENTS, field_image, read_vectors
from regqa.io.matrices import checked_affine
from regqa.io.storage import RAS_TO_LPS, Storage

_FIELD, _CUBIC, _COSINES, _QUADRATIC = FSL_INTENTS
_TOPUP = (2016, 2017, 2018)
_DEGREES = {_CUBIC: 3, _QUADRATIC: 2}
_USUAL_STRETCH = 1.5  # positions that are read as displacements stretch a scan about twofold
_RIM = 2  # voxels by which a warp at another resolution may fall short of the fixed scan


@dataclass(frozen=True)
class Warp:
    transform: sitk.Transform  # from the reference's coordinates to the input's
    start: np.ndarray | None  # the FLIRT matrix that it includes, if the file records that


def read(path: Path, convention: str, fixed: FslSpace, moving: FslSpace) -> Warp:
    """`convention` is "abs", "rel", or empty where the field is to tell."""
    with errors_naming(path):
        header, values = read_vectors(path)
        intent, start = int(header["intent_code"]), None
        _check_kind(intent, values)
        if intent in _DEGREES:
            if convention == "abs":
                raise ValueError("holds spline coefficients, which are never absolute; leave out abs=")
            space, start = _reference_of(header), checked_affine(header.get_sform())
            _check_reference(space, fixed, moving)
            vectors = _spline(values, header["pixdim"][1:4], _DEGREES[intent], space.grid.shape)
            # FNIRT adds the spline to where the matrix takes a point. It does not apply one after the other.
            vectors += apply_matrix(np.linalg.inv(start) - np.eye(4), space.grid.points())
        else:
            space = FslSpace.of(header)
            _check_reference(space, fixed, moving)
            vectors = values[::-1] if space.is_reversed else values
            if (convention or _convention(vectors, space.grid, moving.grid, intent == _FIELD)) == "abs":
                vectors = vectors - space.grid.points()
    vectors = np.pad(vectors, [(_RIM, _RIM)] * 3 + [(0, 0)], "reflect", reflect_type="odd")
    field = field_image(vectors, RAS_TO_LPS @ space.grid.affine @ scale_and_shift(shift=-_RIM))
    return Warp(sitk.DisplacementFieldTransform(field), start)


def _check_kind(intent: int, values: np.ndarray) -> None:
    if intent == _COSINES:
        raise ValueError("holds cosine coefficients; make a field of it with fnirtfileutils --ref=FIXED --withaff")
    if intent in _TOPUP:
        raise ValueError("is topup's map of distortion, not a registration; topup --dfout writes warps")
    if values.shape[3:] != (3,):
        raise ValueError(
            "is not an FSL warp, which has three volumes; ITK's and NiftyReg's fields go under their own tools, "
            "and convertwarp --shiftmap makes a warp of a shift map"
        )
    if not np.isfinite(values).all():
        raise ValueError("holds displacements that are not numbers")


def _reference_of(header: nib.Nifti1Header) -> FslSpace:
    """A coefficient file keeps its reference's shape in the qform's offsets, and the voxel size in the intent's."""
    shape = np.array([header[f"qoffset_{axis}"] for axis in "xyz"], float)
    scale = scale_and_shift([header[f"intent_p{axis}"] for axis in "123"])
    if not (np.isfinite(shape) & (shape >= 1)).all():
        raise ValueError("has lost the size of its reference from its header; use the file as FNIRT wrote it")
    checked = Storage(tuple(map(int, shape)), scale)
    return FslSpace(Grid(checked.shape, scale), np.eye(4))


def _check_reference(warp: FslSpace, fixed: FslSpace, moving: FslSpace) -> None:
    """A warp lies on its reference, inverse or not. As in applywarp, that may be the scan at another resolution."""

    def beside(scan: FslSpace) -> Grid:
        """The warp's grid in the scan's coordinates."""
        to_scan = np.linalg.solve(scan.to_ras, warp.to_ras) if warp.is_placed else np.eye(4)
        return Grid(warp.grid.shape, to_scan @ warp.grid.affine)

    if fixed.grid.matches(own := beside(fixed)):
        return
    if moving.grid.matches(beside(moving)):
        raise ValueError("was made with the moving scan as its reference, so moving and fixed seem to be swapped")
    gaps = np.abs(own.corners() - fixed.grid.corners())
    if np.allclose(own.spacing, fixed.grid.spacing, rtol=1e-3) or (gaps > _RIM * own.spacing).any():
        raise ValueError(
            "was made for another reference than the fixed scan; if a matrix leads from there to the fixed scan, "
            "join the two with convertwarp --ref=FIXED --warp1=WARP --postmat=MATRIX --relout"
        )


def _spline(coefficients: np.ndarray, knots: np.ndarray, degree: int, shape: tuple[int, ...]) -> np.ndarray:
    """At each voxel. `knots` is their spacing in voxels."""
    values = coefficients
    for axis, (size, step) in enumerate(zip(shape, np.rint(knots), strict=True)):
        # The first knot lies one step before the scan, unless every voxel has its own.
        centres = (np.arange(coefficients.shape[axis]) - (step > 1)) * step
        if not (step >= 1 and size - 1 <= centres[-1] <= size + 3 * step):
            raise ValueError("has coefficients that do not fit its header; use the file as FNIRT wrote it")
        weights = _basis((np.arange(size)[:, None] - centres) / step, degree)
        values = np.moveaxis(np.tensordot(weights, values, (1, axis)), 0, axis)
    return values


def _basis(offsets: np.ndarray, degree: int) -> np.ndarray:
    """The centred B-spline of degree 2 or 3."""
    to_end = (degree + 1) / 2 - np.abs(offsets)
    return (to_end.clip(0) ** degree - (degree + 1) * (to_end - 1).clip(0) ** degree) / (degree * (degree - 1))


def _convention(vectors: np.ndarray, grid: Grid, moving: Grid, is_marked_relative: bool) -> str:
    """The reading that keeps the scan's size.

    FSL compares the spread of the values, which fails between scans whose axes are stored in different orders.
    The mark alone will not do either, since a program that rewrites a field can leave it in place.
    """
    axes = [axis for axis in range(3) if grid.shape[axis] > 1]
    region = tuple(slice(None, None, max(1, size // 16)) for size in grid.shape)
    sample, spacing = vectors[region], grid.cropped(region).spacing
    slopes = np.array([np.median(np.diff(sample, axis=axis), (0, 1, 2)) / spacing[axis] for axis in axes])
    fits_absolute, fits_relative = (_keeps_size(slopes + own * np.eye(3)[axes]) for own in (0, 1))
    if fits_relative or (is_marked_relative and not fits_absolute):
        return "rel"
    off_centre = np.median(sample, (0, 1, 2)) - moving.centre
    is_nearer = np.linalg.norm(off_centre) < np.linalg.norm(off_centre + grid.centre)
    if fits_absolute and is_nearer and not is_marked_relative:
        return "abs"
    raise ValueError("may hold positions or displacements; write abs= or rel= before its name to say which")


def _keeps_size(slopes: np.ndarray) -> bool:
    stretches = np.linalg.svd(slopes, compute_uv=False)
    return bool(stretches.min() > 1 / _USUAL_STRETCH and stretches.max() < _USUAL_STRETCH)
