"""Scans and label maps, from any supported file to one clean form."""

from pathlib import Path
from typing import Any, cast

import nibabel as nib
import numpy as np

from regqa.core.errors import RegqaError
from regqa.core.image import Image
from regqa.core.messages import log
from regqa.io import nifti
from regqa.io.blocks import Block
from regqa.io.decoding import ImageSource, decode, errors_naming, is_dicom, is_simpleitk, name_of
from regqa.io.decoding import read_storage as read_storage
from regqa.io.descriptions import label_names_beside
from regqa.io.drawings import OnScan, read_drawing, read_named, read_structures
from regqa.io.files import PathLike
from regqa.io.image_files import stem as stem
from regqa.io.label_maps import as_labels, as_mask, read_fitted
from regqa.io.storage import Storage
from regqa.io.voxels import as_intensities


def read_stored(source: ImageSource) -> tuple[np.ndarray, Storage]:
    """The voxels in the inside layout but the file's own type, and how the file stores them."""
    stored, storage = decode(source)
    return storage.to_inside(stored), storage


def read_series(source: ImageSource, labels: bool, scan: Storage | None = None) -> tuple[list[Image], Storage]:
    """One volume or several, of intensities or of `labels`. Those in DICOM or in a folder lie on their `scan`."""
    if labels and isinstance(source, PathLike):
        on_scan, listed = (scan, label_names_beside(Path(source))) if is_dicom(source) else (None, {})
        if named := read_named(source, on_scan, listed):
            drawing, storage = named
            log.info("%s has %s", source, ", ".join(f"{n} ({name})" for n, name in drawing.legend.names.items()))
            return [drawing.labels], storage
    stored, storage = decode(source, series=True, labels=labels)
    volumes = map(storage.to_inside, np.moveaxis(stored.reshape(*storage.volume_shape, -1, order="F"), -1, 0))
    with errors_naming(name_of(source)):
        return [Image(as_labels(each) if labels else as_intensities(each), storage.grid) for each in volumes], storage


def read_scan(source: ImageSource, allow_constant: bool = False) -> tuple[Image, Storage]:
    return as_scan(source, *read_stored(source), allow_constant)


def as_scan(
    source: ImageSource, stored: np.ndarray, storage: Storage, allow_constant: bool = False
) -> tuple[Image, Storage]:
    voxels = as_intensities(stored)
    if not allow_constant and all(part.min() == part.max() for part in (voxels.ravel()[::1009], voxels)):
        raise RegqaError(f"{name_of(source)}: is constant: every voxel is {voxels.flat[0]:g}")
    return Image(voxels, storage.grid), storage


def read_image(source: ImageSource) -> Image:
    return read_scan(source)[0]


def read_labels(source: ImageSource, scan: OnScan = None) -> Image:
    """A label map, which must fit the `scan` if that is given. `read_drawing` also gives the structures' names."""
    return read_drawing(source, scan).labels


def read_mask(source: ImageSource, scan: Storage) -> np.ndarray:
    """All that is drawn is inside, so labels in any form will do."""
    with errors_naming(name_of(source)):
        if found := read_structures(source, scan):
            blocks = [structure.block for structure in found[0]]
            mask = Block.union(blocks).padded(scan.grid) if blocks else np.zeros(0, bool)
        else:
            # Most masks fill their whole box, so another scan's could not be told from a crop.
            mask = np.ascontiguousarray(as_mask(read_fitted(source, scan.grid, may_be_cropped=False).voxels))
        if not mask.any():
            raise ValueError("is empty, so no voxel would count")
    return mask


def check_image_output(path: PathLike | None) -> None:
    if path and not nifti.is_nifti(Path(path)):
        raise RegqaError(f"{path}: images are written as NIfTI, so the name must end in .nii.gz or .nii")


def write_image(path: PathLike, voxels: np.ndarray, storage: Storage) -> None:
    """Write voxels that lie on `storage.grid` as that file stores its own. A fourth axis becomes volumes."""
    check_image_output(path)
    nifti.write(Path(path), nifti.to_image(_as_stored(voxels, storage), storage))


def save_image(path: PathLike, image: ImageSource) -> None:
    """Write one that `image_like` made."""
    if not isinstance(image, nib.Nifti1Image):
        image = nifti.to_image(*decode(image, series=True))
    nifti.write(Path(path), image)


def image_like(source: ImageSource, source_storage: Storage, volumes: np.ndarray, storage: Storage) -> Any:
    """Volumes on `storage.grid` with the timing of `source`: a SimpleITK image if that is one, or else nibabel's."""
    stored = _as_stored(volumes[0] if len(volumes) == 1 else np.moveaxis(volumes, 0, -1), storage)
    if is_simpleitk(source):
        from regqa.io import itk_images

        return itk_images.to_image(stored, storage, cast(Any, source))
    image = nifti.to_image(stored, storage)
    if len(volumes) > 1 and source_storage.header:
        nifti.copy_timing(source_storage.header, image.header)
    return image


def _as_stored(voxels: np.ndarray, storage: Storage) -> np.ndarray:
    if voxels.dtype.kind == "i":
        voxels = voxels.astype(np.min_scalar_type(voxels.max()))
    stored = storage.to_stored(voxels)
    return stored.reshape(storage.shape) if voxels.ndim == 3 else stored
