"""Time and memory on two CT scans blown up to clinical sizes, with noise added, on one CPU and on all."""

import time
from pathlib import Path

import click
import nibabel as nib
import numpy as np
from threadpoolctl import threadpool_limits

from measuring import print_table, regqa, work_option
from regqa.core.resample import resize
from regqa.io.images import read_image
from regqa.io.inputs import InputScan
from regqa.io.pairs import read_pair
from regqa.organs.forest_files import ForestFile
from regqa.organs.localize import find_organs
from regqa.registration.prepared import align, prepare


def enlarge(source: Path, shape: tuple[int, ...], path: Path) -> Path:
    image = read_image(source)
    large = resize(image, image.grid.resized(shape))
    noise = np.random.default_rng(0).standard_normal(shape, np.float32) * 15
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(np.rint(large.voxels + noise).astype(np.int16), large.grid.affine), path)
    return path


@click.command(help=__doc__)
@click.argument("scans", nargs=2, type=click.Path(exists=True, path_type=Path))
@work_option
def main(scans: tuple[Path, Path], work: Path) -> None:
    threadpool_limits(1)
    cubes, full = (
        [enlarge(scan, shape, work / f"{shape[0]}-{number}.nii.gz") for number, scan in enumerate(scans)]
        for shape in ((256, 256, 256), (512, 512, 300))
    )
    read, forest = [InputScan.read(path) for path in cubes], ForestFile()
    steps = {
        "localize, 256³": (
            lambda: find_organs(read[0].image, forest.forest),
            ("localize", cubes[0], "-o", work / "boxes.csv"),
        ),
        "register-linear, 256³": (
            lambda: align(prepare(read[0], forest), prepare(read[1], forest)),
            ("register-linear", *cubes, "-o", work / "linear.tfm", "--jobs", 1),
        ),
    }
    rows: list[list[object]] = []
    for name, (compute, command) in steps.items():
        compute()  # loads the kernels
        started = time.process_time()
        compute()
        seconds, cost = time.process_time() - started, regqa(*command)
        rows.append([name, f"{seconds:.2f}", f"{cost.wall_seconds:.1f}", round(cost.megabytes)])
    for name, options in (("one", ["--jobs", "1"]), ("all", [])):
        costs = [regqa("register", *full, "-o", work / f"{name}.npz", *options) for _ in range(3)]
        cost = min(costs, key=lambda cost: cost.wall_seconds)
        rows.append([f"register, 512×512×300, on {name}", "", f"{cost.wall_seconds:.1f}", round(cost.megabytes)])
    print_table(["step", "seconds, scans in memory", "seconds, whole command", "peak MB"], rows)
    fields = [read_pair(work / f"{name}.npz").transform.field for name in ("one", "all")]
    print("The two results", "are the same." if np.array_equal(fields[0], fields[1]) else "differ.")
    size = (work / "one.npz").stat().st_size
    print(f"The pair file takes {size / 1e6:.1f} MB, 1/{512 * 512 * 300 * 12 // size} of a float32 field.")


if __name__ == "__main__":
    main()
