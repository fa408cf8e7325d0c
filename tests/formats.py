"""Reading the files in tests/tool_files/formats, and edited copies of them."""

import shutil

import nibabel as nib
import numpy as np

from regqa.core.image import Grid
from regqa.io.foreign import TOOLS, Listing
from regqa.io.images import read_storage
from tests.imports import TOOL_FILES

FORMATS = TOOL_FILES / "formats"


def copy_of(tmp_path, dimensions="3d"):
    return shutil.copytree(FORMATS / dimensions, tmp_path / dimensions)


def listing_of(folder, tool, names):
    return Listing(tool, tuple(TOOLS[tool](names.split(";"), folder.joinpath)))


def landed(folder, row):
    """The RAS point to which a table's row takes each stored voxel of its fixed scan."""
    moving, fixed, tool, names = row.split(",")
    listing = listing_of(folder, tool, names)
    scans = [folder / f"images/{name}.nii.gz" for name in (fixed, moving)]
    spaces = [listing.space_of(scan, read_storage(scan)) for scan in scans]
    foreign, storage = listing.read(spaces), spaces[0].ours
    points = Grid(storage.volume_shape, storage.affine).points()
    mapping, signs = foreign.over(spaces[0].placed(foreign.ndim)), np.array([-1, -1, 1])[: foreign.ndim]
    flat = points.reshape(-1, 3)[:, : foreign.ndim]
    flat[:] = np.array([mapping.TransformPoint(point) for point in flat * signs]) * signs
    return points


def recorded(points):
    """At the voxels that landed.npz has."""
    return points[np.ix_(*(sorted({*range(0, size, 3), size - 1}) for size in points.shape[:3]))]


def distance(first, second):
    return np.linalg.norm(first - second, axis=-1).max()


def rewrite(path, change=lambda values: values, **fields):
    """Change a NIfTI file's values and header fields, and leave the rest of the header as it is."""
    image = nib.load(path)
    edited = nib.Nifti1Image(change(image.get_fdata()), None, image.header)
    for name, value in fields.items():
        edited.header[name] = value
    nib.save(edited, path)
