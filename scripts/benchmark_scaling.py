"""Time, memory and disk of regqa run as a cohort grows. Real scans are warped at random to make more."""

import shutil
from pathlib import Path

import click
import numpy as np
from scipy import ndimage

from measuring import cohort_argument, print_table, regqa, work_option, write_cohort
from regqa.core.resample import sample_intensities
from regqa.core.transform import Transform, trace
from regqa.io.cohorts import Scan, read_cohort
from regqa.io.images import read_scan, write_image
from regqa.study.plan import Plan


def warped_copy(source: Scan, path: Path, rng: np.random.Generator) -> Scan:
    image, storage = read_scan(source.image)
    control = image.grid.resized(np.minimum(image.grid.shape, 12))
    field = np.zeros((*control.shape, 4), np.float32)
    field[..., control.axes] = ndimage.gaussian_filter(
        rng.normal(0, 2.5, (*control.shape, control.ndim)), (1.5, 1.5, 1.5, 0)
    )
    write_image(
        path,
        sample_intensities(image.voxels, trace(image.grid, [Transform(np.eye(4), control, field)], image.grid)),
        storage,
    )
    return Scan(path.name.removesuffix(".nii.gz"), path, None)


@click.command(help=__doc__)
@cohort_argument
@work_option
@click.option("--scans", "sizes", type=int, multiple=True, default=(100, 300, 1000), show_default=True)
@click.option("--atlases", default=5, show_default=True)
@click.option("--partners", default=4, show_default=True)
def main(cohort: Path, work: Path, sizes: tuple[int, ...], atlases: int, partners: int) -> None:
    labelled = [scan for scan in read_cohort(cohort).scans if scan.labels]
    sources, rng = labelled[atlases:], np.random.default_rng(0)
    targets = [
        warped_copy(sources[number % len(sources)], work / "images" / f"warped_{number:05}.nii.gz", rng)
        for number in range(max(sizes) - atlases)
    ]
    rows = []
    for size in sizes:
        shutil.rmtree(work / "out", ignore_errors=True)
        listing = write_cohort(work / "cohort.csv", (labelled[:atlases] + targets)[:size])
        cost = regqa("run", listing, "-o", work / "out", "--partners", partners)
        files = [path.stat().st_size for path in (work / "out").rglob("*") if path.is_file()]
        pairs = Plan.read(work / "out" / "pairs").size
        rows.append(
            [
                size,
                pairs,
                round(cost.cpu_seconds),
                round(cost.wall_seconds),
                round(cost.megabytes),
                round(sum(files) / 1e6),
                len(files),
            ]
        )
    print_table(["scans", "pairs", "CPU s", "wall s", "peak MB a process", "disk MB", "files"], rows)


if __name__ == "__main__":
    main()
