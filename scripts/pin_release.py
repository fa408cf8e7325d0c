"""Write a tiny study with the regqa that Python finds, as test files that every later release must open.

The scans are the sample cohort's first five with every second voxel. Run it in a checkout of the release to pin.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import click
import nibabel as nib

SCANS, ATLASES = 5, 3
COMMANDS = (
    "train-forest cohort.csv -o forest.npz --organs liver,spleen --variations 2",
    "localize images/torso_03.nii.gz -o boxes/torso_03.csv",
    "register-linear images/torso_04.nii.gz images/torso_00.nii.gz -o linear/torso_00/torso_04.tfm --model rigid",
    "run cohort.csv -o out",
    "warp labels/torso_00.nii.gz out/pairs/torso_00/torso_03.npz --reference images/torso_03.nii.gz"
    " -o warped.nii.gz --labels",
    "register-all-pairs three.csv -o corrected --boxes boxes --linear linear",
    "register-all-pairs three.csv -o own-forest --forest forest.npz",
)


@click.command(help=__doc__)
@click.argument("samples", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("folder", type=click.Path(path_type=Path))
def main(samples: Path, folder: Path) -> None:
    rows = []
    for number in range(SCANS):
        name, kinds = f"torso_{number:02}", ["images", "labels"][: 1 + (number < ATLASES)]
        for kind in kinds:
            (folder / kind).mkdir(parents=True, exist_ok=True)
            image = nib.Nifti1Image.from_filename(samples / kind / f"{name}.nii.gz")
            nib.save(image.slicer[::2, ::2, ::2], folder / kind / f"{name}.nii.gz")
        rows.append(f"{name},images/{name}.nii.gz,{f'labels/{name}.nii.gz' * (number < ATLASES)}\n")
    (folder / "cohort.csv").write_text("".join(["id,image,labels\n", *rows]))
    (folder / "three.csv").write_text("".join(["id,image,labels\n", rows[0], *rows[ATLASES:]]))
    shutil.copy(samples / "dataset.json", folder)
    for command in COMMANDS:
        subprocess.run([sys.executable, "-m", "regqa", *command.split()], cwd=folder, check=True)
    # What a cache knows of files' times, and the report, which no stage reads, are of no use in a checkout.
    for unused in [*folder.rglob("*.facts"), folder / "out/report.html"]:
        unused.unlink()
    for cache in (folder / "out/pairs/.scans", folder / "own-forest/.scans"):
        shutil.rmtree(cache)


if __name__ == "__main__":
    main()
