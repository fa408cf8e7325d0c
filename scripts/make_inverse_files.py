"""Make tests/tool_files/inverses: the inverses that ANTs and greedy write, and the field that each makes of a listing.

The scans are the 2D ones beside it, at a third of their resolution. torso_00 is registered onto torso_01.
"""

import os
import shutil
from pathlib import Path

import ants
import picsl_greedy
import SimpleITK as sitk
from ants.internal import get_lib_fn

TOOL_FILES = Path(__file__).resolve().parent.parent / "tests/tool_files"
FIXED, MOVING = "images/torso_01.nii.gz", "images/torso_00.nii.gz"


def main() -> None:
    folder = TOOL_FILES / "inverses"
    for path in [*TOOL_FILES.glob("2d/images/*"), *TOOL_FILES.glob("2d/labels/torso_00.nii.gz")]:
        (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
        sitk.WriteImage(sitk.ReadImage(path)[::3, ::3], folder / path.parent.name / path.name)
    os.chdir(folder)
    run_ants()
    run_greedy()


def run_ants() -> None:
    images = [ants.image_read(name) for name in (FIXED, MOVING)]
    Path("scratch").mkdir()
    for is_composite in (False, True):
        ants.registration(*images, "SyN", outprefix="scratch/", write_composite_transform=is_composite)
    for name in ("0GenericAffine.mat", "1InverseWarp.nii.gz", "InverseComposite.h5"):
        shutil.move(f"scratch/{name}", name)
    shutil.rmtree("scratch")
    for field, listing in (
        ("ants-inverse", "-t [0GenericAffine.mat,1] -t 1InverseWarp.nii.gz"),
        ("ants-composite", "-t InverseComposite.h5"),
    ):
        get_lib_fn("antsApplyTransforms")(f"-d 2 --float 1 -r {MOVING} -o [{field}.nii.gz,1] {listing}".split())


def run_greedy() -> None:
    pair = f"-m WNCC 2x2 -i {FIXED} {MOVING} -n 50x20"
    for command in (
        f"{pair} -a -dof 12 -ia-image-centers -o affine.mat",
        f"{pair} -it affine.mat -sv -wp 0 -oroot root.nii.gz -oinv inverse.nii.gz -o warp.nii.gz",
        f"-rf {FIXED} -rc greedy-root.nii.gz -r root.nii.gz,64 affine.mat",
        f"-rf {MOVING} -rc greedy-root-inverse.nii.gz -r affine.mat,-1 root.nii.gz,-64",
        f"-rf {MOVING} -rc greedy-inverse.nii.gz -r affine.mat,-1 inverse.nii.gz",
    ):
        picsl_greedy.Greedy2D().execute(f"-V 0 -threads 1 {command}")
    Path("warp.nii.gz").unlink()


if __name__ == "__main__":
    main()
