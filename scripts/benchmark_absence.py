"""Spoil real scans, apply a pack of other scans to them, and count what is flagged.

One label of each target is replaced, removed or cut, in turn. Then the whole scan is mirrored or given a wrong spacing.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import click
import nibabel as nib
import numpy as np
from scipy import ndimage

import regqa
from measuring import (
    atlases_option,
    cohort_argument,
    labelled_scans,
    print_table,
    scans_option,
    split_of,
    work_option,
    write_cohort,
)
from regqa.core.image import Grid, Image, scale_and_shift
from regqa.io.images import read_image, read_labels
from regqa.organs.hounsfield import why_not_hounsfield
from regqa.study.volume_tables import VolumeRow

OF_THE_SCAN = ("sound", "mirrored", "spacing × 1.5", "spacing × 0.6", "one axis × 2")


def spoilt(image: Image, mask: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[str, Image]]:
    voxels, grid, is_ct = image.voxels, image.grid, why_not_hounsfield(image) is None
    dark, bright = np.percentile(voxels[ndimage.binary_dilation(mask, iterations=12)], [2, 98])
    noise = ndimage.gaussian_filter(rng.normal(size=grid.shape), 0.7) * np.std(voxels[mask])
    lumps = ndimage.gaussian_filter(rng.normal(size=grid.shape), 3 / grid.spacing * grid.pixel)

    def filled(where: np.ndarray, values: np.ndarray) -> Image:
        share = ndimage.gaussian_filter(where.astype(np.float32), 0.5)
        return Image((voxels * (1 - share) + values * share).astype(np.float32), grid)

    wider = ndimage.binary_dilation(mask)
    nearest = ndimage.distance_transform_edt(wider, grid.spacing, return_distances=False, return_indices=True)
    yield "sound", image
    yield "fluid", filled(mask, (5 if is_ct else dark) + noise)
    yield "tumour", filled(wider, np.median(voxels[mask]) + lumps / lumps.std() * (bright - dark) / 3 + noise)
    yield "removed", filled(wider, ndimage.gaussian_filter(voxels[*nearest], 1) + noise)
    places = np.argwhere(mask)
    axis = int(np.argmax(np.ptp(places, axis=0) * grid.spacing))
    yield "cut", image.cropped(tuple(slice(int(places[:, axis].mean()) if at == axis else 0, None) for at in range(3)))
    if grid.ndim == 3:
        yield "mirrored", Image(voxels[::-1], grid)
    for name, factors in zip(OF_THE_SCAN[2:], [(1.5, 1.5, 1.5), (0.6, 0.6, 0.6), (1, 1, 2)], strict=True):
        yield name, Image(voxels, Grid(grid.shape, grid.affine @ scale_and_shift(factors)))


@click.command(help=__doc__)
@cohort_argument
@work_option
@scans_option
@atlases_option
@click.option("--targets", default=6, show_default=True)
@click.option("--labels", help="The values to spoil, in turn, with commas between them.  [default: all]")
@click.option("--jobs", type=int)
def main(
    cohort: Path, work: Path, count: int, atlases: int, targets: int, labels: str | None, jobs: int | None
) -> None:
    logging.getLogger("regqa").setLevel(logging.ERROR)
    scans = labelled_scans(cohort, count)
    cohort, chosen = write_cohort(work / "cohort.csv", scans), split_of(scans, atlases, 0)
    regqa.register_all_pairs(cohort, work / "pairs", atlases=chosen, partners="all", jobs=jobs)
    regqa.pack(cohort, work / "pairs", work / "atlases.npz", chosen, jobs)
    pack = regqa.Pack.load(work / "atlases.npz")
    rows: dict[str, list[VolumeRow]] = defaultdict(list)
    values = [int(value) for value in labels.split(",")] if labels else pack.values.tolist()
    for number, scan in enumerate([scan for scan in scans if scan.id not in chosen][:targets]):
        value, rng = values[number % len(values)], np.random.default_rng(number)
        for kind, image in spoilt(read_image(scan.image), read_labels(str(scan.labels)).voxels == value, rng):
            found = regqa.apply(pack, nib.Nifti1Image(image.voxels, image.grid.affine), jobs=jobs).volumes
            rows[kind] += [row for row in found if kind in OF_THE_SCAN or row.label == value]
    print_table(
        ["scan", "rows", "flagged", "mean estimate", "commonest flag"],
        [
            [
                kind,
                len(own),
                *np.nanmean([[bool(row.flag), row.dice] for row in own], axis=0).tolist(),
                Counter(row.flag for row in own).most_common(1)[0][0],
            ]
            for kind, own in rows.items()
        ],
    )


if __name__ == "__main__":
    main()
