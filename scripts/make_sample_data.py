"""Write the synthetic cohort in sample_data/: torso-like CT scans with nine labelled organs."""

import json
from pathlib import Path

import click
import nibabel as nib
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from regqa.io.tables import write_table

SPACING = np.array([6.0, 6.0, 6.5])
# Hounsfield units, and each ellipsoid's centre and radii in RAS mm. Later organs are drawn over earlier ones.
ORGANS = {
    "lung_left": (-820, [((-72, -5, 205), (52, 72, 100))]),
    "lung_right": (-820, [((72, -5, 208), (56, 74, 98))]),
    "heart": (150, [((-18, 30, 172), (56, 44, 48))]),
    "liver": (105, [((66, 4, 72), (68, 74, 66)), ((0, 40, 92), (62, 34, 30))]),
    "spleen": (125, [((-94, -32, 72), (30, 42, 46))]),
    "kidney_left": (190, [((-62, -38, 8), (27, 27, 50))]),
    "kidney_right": (190, [((66, -40, -16), (27, 27, 50))]),
    "pelvis_left": (430, [((-92, -18, -142), (24, 58, 52)), ((-70, 4, -212), (34, 32, 40))]),
    "pelvis_right": (430, [((92, -18, -142), (24, 58, 52)), ((70, 4, -212), (34, 32, 40))]),
}


def make_torso(seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One person's scan, label map and affine."""
    rng = np.random.default_rng(seed)
    shape = (64, 48, int(rng.integers(96, 104)))
    grid = (np.moveaxis(np.indices(shape), 0, -1) - np.array(shape) / 2) * SPACING
    pose = Rotation.from_rotvec(rng.normal(0, 2, 3), degrees=True).as_matrix() * rng.uniform(0.93, 1.07, 3)
    bend = np.stack([_smooth_noise(rng, shape, 7) * 5 for _ in range(3)], axis=-1)
    body = grid @ pose + bend + [0, 0, 35] + rng.normal(0, [4, 4, 8])
    x, y, z = np.moveaxis(body, -1, 0)

    girth = np.hypot(x / (152 - 14 * np.exp(-(((z + 50) / 80) ** 2))), y / 102)
    scan = np.select([girth < 0.88, girth < 0.98, girth < rng.uniform(1.04, 1.12)], [-85.0, 50.0, -100.0], -1000.0)
    bowel = (girth < 0.8) & (y > -10) & (np.abs(z + 70) < 110)
    scan[bowel & (_smooth_noise(rng, shape, 1.6) > 0.1)] = 35
    labels = np.zeros(shape, np.uint8)
    for value, (hounsfield, parts) in enumerate(ORGANS.values(), 1):
        shift, size, bumps = rng.normal(0, [3, 3, 6]), rng.uniform(0.88, 1.12, 3), _smooth_noise(rng, shape, 2.5) * 0.08
        inside = np.any(
            [np.linalg.norm((body - centre - shift) / (radii * size), axis=-1) < 1 + bumps for centre, radii in parts],
            axis=0,
        )
        inside &= girth < 0.95
        scan[inside], labels[inside] = hounsfield + rng.normal(0, 12), value
    ribs = (np.abs(girth - 0.93) < 0.035) & (z > 40) & (np.sin((z + y / 3) / 5.5) > 0.2)
    spine = (np.hypot(x, y + 52) < 19) & (z > -190)
    scan[ribs & (labels == 0)] = 380
    scan[spine & (labels == 0)] = np.where(np.sin(z / 5) > -0.6, 360, 110)[spine & (labels == 0)]

    scan = ndimage.gaussian_filter(scan, 0.55)
    scan += rng.normal(0, 9, shape) * (scan > -950)
    affine = np.diag([*SPACING, 1.0])
    affine[:3, 3] = np.rint(rng.uniform(-300, 0, 3))
    return (np.rint(scan / 8) * 8).astype(np.int16), labels, affine  # coarse steps keep the files small


def _smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], width: float) -> np.ndarray:
    noise = ndimage.gaussian_filter(rng.normal(size=shape), width, mode="wrap")
    return noise / noise.std()


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path), default="sample_data")
@click.option("--scans", default=10, show_default=True)
@click.option("--atlases", default=5, show_default=True, help="How many of them cohort.csv lists with labels.")
@click.option("--seed", default=0, show_default=True)
def main(folder: Path, scans: int, atlases: int, seed: int) -> None:
    rows = []
    for number in range(scans):
        name = f"torso_{number:02}"
        scan, labels, affine = make_torso(seed * 1000 + number)
        for kind, voxels in (("images", scan), ("labels", labels)):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            image = nib.Nifti1Image(voxels, affine)
            image.set_qform(affine, 1)
            image.set_sform(affine, 1)
            nib.save(image, folder / kind / f"{name}.nii.gz")
        rows.append((name, f"images/{name}.nii.gz", f"labels/{name}.nii.gz" if number < atlases else ""))
    write_table(folder / "cohort.csv", ("id", "image", "labels"), rows)
    names = {"background": 0} | {organ: value for value, organ in enumerate(ORGANS, 1)}
    (folder / "dataset.json").write_text(json.dumps({"labels": names}, indent=2) + "\n")


if __name__ == "__main__":
    main()
