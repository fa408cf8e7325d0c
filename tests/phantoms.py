"""Small scans with known answers, and ways to save them."""

from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from regqa.core.image import Grid, scale_and_shift
from regqa.core.transform import Transform

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "sample_data"
ORIENTATIONS = ("RAS", "LAS", "LPS", "SPR", "oblique")


def smooth_noise(rng, shape, width):
    noise = ndimage.gaussian_filter(rng.normal(size=shape), width)
    return noise / noise.std()


def make_head(seed, shape=(30, 34, 28), bend=0.9, anatomy=99):
    """An MR-like scan with two labelled structures, in 3D or 2D. Seeds give people, who share one `anatomy`."""
    rng, common = np.random.default_rng(seed), np.random.default_rng(anatomy)
    places = np.indices(shape) + np.array([smooth_noise(rng, shape, 5) * bend + rng.normal() * bend for _ in shape])
    unit = np.moveaxis(places, 0, -1) / shape * 2 - 1
    size = len(shape)
    scan = 400 + 90 * ndimage.map_coordinates(smooth_noise(common, shape, 1.6), places, order=1, mode="nearest")
    labels = np.zeros(shape, np.uint8)
    for value, centre, grey in ((1, (-0.3, 0.25, 0.1), 800), (2, (0.3, -0.25, -0.15), 150)):
        inside = np.linalg.norm((unit - centre[:size]) / rng.uniform(0.28, 0.36, size), axis=-1) < 1
        scan[inside], labels[inside] = grey, value
    scan *= np.linalg.norm(unit, axis=-1) < 0.92
    return np.rint(ndimage.gaussian_filter(scan, 0.5) + rng.normal(0, 8, shape)).clip(0).astype(np.float32), labels


def rotation(degrees):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    return matrix


def nifti(voxels, affine=None, orientation="RAS"):
    """An image in that axis order. "oblique" keeps the voxels and turns the header."""
    affine = scale_and_shift([1.5, 1.25, 2.0], [-20, 7, 31]) if affine is None else affine
    image = nib.Nifti1Image(
        voxels, rotation([9, -6, 14]) @ affine if orientation == "oblique" else affine, dtype=voxels.dtype
    )
    if orientation not in ("RAS", "oblique"):
        image = image.as_reoriented(
            nib.orientations.ornt_transform(nib.io_orientation(affine), nib.orientations.axcodes2ornt(orientation))
        )
    image.set_qform(image.affine, 1)
    image.set_sform(image.affine, 1)
    return image


def save(path, voxels, affine=None, orientation="RAS"):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nifti(voxels, affine, orientation), path)
    return path


def voxels_of(path):
    return np.asarray(nib.load(path).dataobj)


def make_cohort(folder, scans, atlases, shape=(30, 34, 28), **settings):
    """images/, labels/ for the atlases, and truth/ for every scan."""
    for number in range(scans):
        scan, labels = make_head(number, shape, **settings)
        save(folder / "images" / f"s{number}.nii.gz", scan)
        for kind in ("truth", "labels")[: 1 + (number < atlases)]:
            save(folder / kind / f"s{number}.nii.gz", labels)
    return folder


def random_transform(rng, grid: Grid, bend=0.25):
    control = grid.halved().halved()
    field = np.zeros((*control.shape, 4), np.float32)
    field[..., control.axes] = smooth_noise(rng, (*control.shape, control.ndim), (1, 1, 1, 0)) * bend
    linear = np.eye(4)
    linear[grid.axes, grid.axes] += rng.normal(0, 0.02, (grid.ndim, grid.ndim))
    linear[grid.axes, 3] = (grid.centre - linear[:3, :3] @ grid.centre)[grid.axes] + rng.normal(0, 1, grid.ndim)
    return Transform(linear, control, field)


def overlap(first, second):
    return 2 * np.sum(first & second) / (first.sum() + second.sum())


def mean_overlap(first, second):
    return np.mean([overlap(first == label, second == label) for label in np.unique(second[second > 0])])
