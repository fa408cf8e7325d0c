"""Paint a large lesion into labelled scans, and compare the Dice outside it with and without a mask.

Each scan is registered onto the next. The lesion is a bright rim around a dark core, deep among the labels.
"""

import itertools
from pathlib import Path
from typing import Any

import click
import nibabel as nib
import numpy as np
from scipy import ndimage

import regqa
from measuring import cohort_argument, print_table
from regqa.core.overlap import dice, number_labels
from regqa.io.cohorts import Scan, read_cohort

SIDES = ("fixed", "moving")


def with_lesion(scan: Scan, radius: float, rng: np.random.Generator) -> tuple[nib.Nifti1Image, nib.Nifti1Image]:
    """The scan and its mask."""
    image, labels = (nib.Nifti1Image.from_filename(str(path)) for path in (scan.image, scan.labels))
    voxels, spacing = image.get_fdata(dtype=np.float32), image.header.get_zooms()
    depth = ndimage.distance_transform_edt(ndimage.binary_fill_holes(labels.get_fdata() > 0), spacing)
    centre = rng.choice(np.argwhere(depth > depth.max() / 2))
    distance = np.linalg.norm((np.moveaxis(np.indices(image.shape), 0, -1) - centre) * spacing, axis=-1) / radius
    usual = np.median(voxels[depth > 0])
    painted = np.select([distance < 0.6, distance < 1], [0.2 * usual, 2.2 * usual], voxels)
    return nib.Nifti1Image(painted, image.affine), nib.Nifti1Image((distance >= 1).astype(np.uint8), image.affine)


def mean_dice(carried: np.ndarray, truth: np.ndarray) -> float:
    values = np.intersect1d(carried, truth)[1:]
    return float(dice(number_labels(carried, values), number_labels(truth, values), len(values)).mean())


@click.command(help=__doc__)
@cohort_argument
@click.option("--pairs", "count", default=6, show_default=True)
@click.option("--radius", default=35.0, show_default=True, help="In millimetres.")
def main(cohort: Path, count: int, radius: float) -> None:
    scans = [scan for scan in read_cohort(cohort).scans if scan.labels][: count + 1]
    rng, results = np.random.default_rng(0), []
    for moving, fixed in itertools.pairwise(scans):
        clean = {"fixed": fixed.image, "moving": moving.image}
        sound, truth = regqa.register(fixed.image, moving.image), nib.Nifti1Image.from_filename(str(fixed.labels))
        for side, scan in zip(SIDES, (fixed, moving), strict=True):
            image, mask = with_lesion(scan, radius, rng)
            outside = (mask if side == "fixed" else sound.warp(mask, labels=True)).get_fdata() > 0
            painted: dict[str, Any] = clean | {side: image}
            masked: dict[str, Any] = painted | {f"{side}_mask": mask}
            for registration in (sound, regqa.register(**painted), regqa.register(**masked)):
                carried = np.asarray(registration.warp(str(moving.labels), labels=True).dataobj)
                results.append(mean_dice(carried[outside], np.asarray(truth.dataobj)[outside]))
    by_side = np.reshape(results, (-1, len(SIDES), 3)).swapaxes(0, 1)
    rows = [
        [side, *each.mean(axis=0), (each[:, 0] - each[:, 2]).max()] for side, each in zip(SIDES, by_side, strict=True)
    ]
    print_table(["lesion in", "clean pair", "lesion", "lesion masked", "most lost by a masked pair"], rows)


if __name__ == "__main__":
    main()
