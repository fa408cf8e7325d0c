"""ITK's transform files and displacement fields, read into SimpleITK transforms."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import nibabel as nib
import numpy as np
import SimpleITK as sitk

from regqa.core.errors import RegqaError
from regqa.core.image import Grid
from regqa.io import nifti, niftyreg
from regqa.io.files import PathLike, read_text
from regqa.io.images import errors_naming, stem
from regqa.io.itk_errors import itk_failure
from regqa.io.itk_space import itk_geometry, itk_grid
from regqa.io.storage import RAS_TO_LPS, Storage

FSL_INTENTS = (2006, 2007, 2008, 2009)  # FNIRT's field, and its cubic, cosine and quadratic coefficients


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    with errors_naming(path), itk_failure(f"is not {what}"):
        path.stat()
        yield


class _Warnings(sitk.LoggerBase):
    """Collects what SimpleITK would only print."""

    def __init__(self) -> None:
        super().__init__()
        self.text = ""

    def DisplayWarningText(self, text: str) -> None:
        self.text += text

    def __enter__(self) -> Self:
        self._earlier = self.SetAsGlobalITKLogger()
        return self

    def __exit__(self, *_: object) -> None:
        self._earlier.SetAsGlobalITKLogger()


def read_itk_transform(path: Path) -> sitk.Transform:
    """A transform file, or a displacement field stored as an image."""
    if stem(path) is not None:
        return sitk.DisplacementFieldTransform(read_field(path))
    with reading(path, "an ITK transform"), _Warnings() as warnings:
        # ITK reads a text transform that stops early as if the rest were the identity.
        is_text = path.suffix.lower() in (".tfm", ".txt")
        if is_text and "FixedParameters:" not in read_text(path, 1 << 31).rpartition("Transform:")[2]:
            raise ValueError("is cut off, or is not an ITK transform")
        transform = sitk.ReadTransform(str(path))
        if "more than one transform" in warnings.text:
            raise ValueError(
                "holds several transforms, and no CompositeTransform that says how they combine; "
                "save them as one, or each in a file of its own"
            )
        return transform


def read_field(path: Path) -> sitk.Image:
    """Displacements in LPS millimetres."""
    with reading(path, "a displacement field"):
        field = _read_nifti_field(path) if nifti.is_nifti(path) else sitk.ReadImage(str(path))
        if field.GetNumberOfComponentsPerPixel() != field.GetDimension():
            raise ValueError("is an image, not a displacement field")
        return sitk.Cast(field, sitk.sitkVectorFloat64)


def read_vectors(path: Path) -> tuple[nib.Nifti1Header, np.ndarray]:
    """A NIfTI file as it is stored, with any number of values a voxel."""
    with nifti.open_nifti(path) as stream:
        header = nifti.read_header(stream)
        Storage(header.get_data_shape()[:3], np.eye(4))
        return header, nifti.read_voxels(stream, header)


def _read_nifti_field(path: Path) -> sitk.Image:
    header, vectors = read_vectors(path)  # ITK would fill a file that is cut off with zeros
    shape = vectors.shape
    if header["intent_code"] in FSL_INTENTS:
        raise ValueError("is one of FSL's warps; import it under the tool fsl")
    if niftyreg.is_transform(header):
        return field_image(*niftyreg.displacements(header, vectors))
    if shape[3:] == (1, 3) and header["intent_code"] == nifti.VECTOR_INTENT:
        storage = Storage(shape[:3], nifti.affine_in_millimetres(header))
        if shape[2] == 1 or storage.is_sheared:  # ITK would drop the third axis, or the shear
            return field_image(vectors[:, :, :, 0], storage.full_affine)
    del vectors
    return sitk.ReadImage(str(path))


def field_image(vectors: np.ndarray, affine: np.ndarray) -> sitk.Image:
    """From LPS vectors of shape (X, Y, Z, 2 or 3), and their affine to RAS."""
    ndim = vectors.shape[-1]
    size, origin, spacing, direction = itk_geometry(among_itk_points(vectors.shape, affine, ndim), ndim)
    last_axis_first = vectors.transpose(2, 1, 0, 3).reshape(*size[::-1], ndim)
    field = sitk.GetImageFromArray(last_axis_first.astype(float), isVector=True)
    field.SetOrigin(origin)
    field.SetSpacing(spacing)
    field.SetDirection(direction.ravel())
    return field


def among_itk_points(shape: tuple[int, ...], affine: np.ndarray, ndim: int) -> Grid:
    """The grid of a file with that affine to RAS. In 2D, its third axis is the empty one."""
    order = [0, 1, 2] if ndim == 3 else [2, 0, 1]
    return Grid(tuple(shape[axis] for axis in order), (RAS_TO_LPS @ affine)[:, [*order, 3]])


def grid_of_field(step: sitk.Transform) -> Grid | None:
    """The grid of a displacement field among ITK's points, or None for another kind of transform."""
    if step.GetTransformEnum() != sitk.sitkDisplacementField:
        return None
    size, origin, spacing, *direction = np.reshape(step.GetFixedParameters(), (-1, step.GetDimension()))
    return itk_grid(size, origin, spacing, np.array(direction))


def matrix_of(path: PathLike, linear: sitk.Transform) -> np.ndarray:
    """4×4, also for a 2D transform, which leaves z alone."""
    ndim = linear.GetDimension()
    origin, *ends = (np.array(linear.TransformPoint(point)) for point in np.eye(ndim + 1, ndim, -1))
    matrix = np.eye(4)
    matrix[:ndim, :ndim], matrix[:ndim, 3] = (ends - origin).T, origin
    if not np.isfinite(matrix).all() or abs(np.linalg.det(matrix)) < 1e-9:
        raise RegqaError(f"{path}: holds a matrix that cannot be inverted")
    return matrix


def inverse_of(path: Path, linear: sitk.Transform) -> sitk.Transform:
    return affine_transform(np.linalg.inv(matrix_of(path, linear)), linear.GetDimension())


def affine_transform(matrix: np.ndarray, ndim: int = 3) -> sitk.Transform:
    """The reverse of `matrix_of`."""
    return sitk.AffineTransform(matrix[:ndim, :ndim].ravel(), matrix[:ndim, 3])
