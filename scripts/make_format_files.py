"""Make tests/tool_files/formats: NiftyReg's, FSL's and FreeSurfer's files, and where each tool says points land.

Needs NiftyReg's programs on the path, fslpy and surfa. NiftyReg registers. FSL's and FreeSurfer's own libraries write
its results in their formats, but for FNIRT's coefficients, which are random, and which fslpy evaluates.
"""

import os
import shutil
import subprocess
from pathlib import Path

import nibabel as nib
import numpy as np
import surfa
from fsl.data.image import Image
from fsl.transform import flirt, fnirt, nonlinear

TOOL_FILES = Path(__file__).resolve().parent.parent / "tests/tool_files"
PAIRS = {"3d": [("left", "right"), ("right", "turned")], "2d": [("left", "right")]}  # moving and fixed
STRIDE = 3  # between the voxels that are recorded, which also take in the last along each axis

Landed = dict[str, np.ndarray]  # RAS points, by the table's row


def main() -> None:
    for dimensions, pairs in PAIRS.items():
        folder = TOOL_FILES / "formats" / dimensions
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        os.chdir(folder)
        make_scans(TOOL_FILES / dimensions)
        landed: Landed = {}
        for moving, fixed in pairs:
            os.chdir(folder)
            Path(fixed).mkdir()
            os.chdir(fixed)
            scans = f"../images/{moving}.nii.gz", f"../images/{fixed}.nii.gz"
            rows = run_niftyreg(*scans)
            rows |= write_linear(*scans, rows["niftyreg,aladin.txt"])
            if dimensions == "3d":
                rows |= write_fnirt(*scans, rows["niftyreg,cpp.nii.gz"])
            for row, points in rows.items():
                kept = [sorted({*range(0, size, STRIDE), size - 1}) for size in points.shape[:3]]
                landed[f"{moving},{fixed},{row.replace(',', f',{fixed}/')}"] = points[np.ix_(*kept)].astype("f4")
        np.savez_compressed(folder / "landed.npz", allow_pickle=False, **landed)


def make_scans(source: Path) -> None:
    """Oblique, on three grids: left-handed, right-handed, and with the axes in another order."""
    for kind in ("images", "labels"):
        Path(kind).mkdir()
        left, right, turned = (nib.Nifti1Image.from_filename(source / f"{kind}/torso_0{each}.nii.gz") for each in "012")
        scans = {"left": left.slicer[::-1], "right": right.slicer[::-2, 1:], "turned": turned.slicer[1:, ::2]}
        if turned.ndim == 3:
            scans["turned"] = scans["turned"].as_reoriented(np.array([[2, 1], [0, 1], [1, 1]]))
        for name, scan in scans.items():
            scan.set_qform(scan.affine, 1)
            scan.set_sform(scan.affine, 1)
            nib.save(scan, f"{kind}/{name}.nii.gz")


def run(command: str) -> None:
    subprocess.run([*command.split(), "-omp", "1"], check=True, capture_output=True)


def run_niftyreg(moving: str, fixed: str) -> Landed:
    pair, spline = f"-ref {fixed} -flo {moving} -res result.nii", "-ln 1 -maxit 30 -sx -4"
    run(f"reg_aladin {pair} -ln 1 -aff aladin.txt")
    run(f"reg_f3d {pair} {spline} -aff aladin.txt -cpp cpp.nii.gz")
    run(f"reg_f3d {pair} {spline} -aff aladin.txt -vel -cpp velocity.nii.gz")
    run(f"reg_f3d {pair} {spline} -vel -cpp unstarted.nii.gz")
    rows = {}
    for name in ("aladin.txt", "velocity.nii.gz", "unstarted.nii.gz", "cpp.nii.gz"):
        run(f"reg_transform -ref {fixed} -def {name} positions.nii.gz")
        points = nib.Nifti1Image.from_filename("positions.nii.gz").get_fdata()[:, :, :, 0]
        rows[f"niftyreg,{name}"] = np.pad(points, [(0, 0)] * 3 + [(0, 3 - points.shape[-1])])
    for path in {*Path().glob("result*"), *Path().glob("*_backward*")}:
        path.unlink()
    return {**rows, "niftyreg,positions.nii.gz": rows["niftyreg,cpp.nii.gz"]}


def write_linear(moving: str, fixed: str, landed: np.ndarray) -> Landed:
    onto_fixed = np.linalg.inv(np.loadtxt("aladin.txt"))
    flirt.writeFlirt(flirt.toFlirt(onto_fixed, Image(moving), Image(fixed), "world", "world"), "flirt.mat")
    lta = surfa.Affine(onto_fixed, surfa.load_volume(moving), surfa.load_volume(fixed), "world")
    lta.save("ras.lta")
    lta.convert(space="voxel").save("voxels.lta")
    return dict.fromkeys(("fsl,flirt.mat", "freesurfer,ras.lta", "freesurfer,voxels.lta"), landed)


def write_fnirt(moving: str, fixed: str, landed: np.ndarray) -> Landed:
    source, reference = Image(moving), Image(fixed)
    in_world = nonlinear.DeformationField(
        landed, source, reference, srcSpace="world", refSpace="world", defType="absolute", header=reference.header
    )
    field = fnirt.toFnirt(in_world)
    rows = {}
    for convention, intent in (("relative", 2006), ("absolute", 0)):  # as fnirt --fout and convertwarp mark them
        values = field.data if convention == field.deformationType else nonlinear.convertDeformationType(field)
        image = nib.Nifti1Image(values.astype("f4"), reference.voxToWorldMat)
        image.header["intent_code"] = intent
        nib.save(image, f"{convention}.nii.gz")
        rows[f"fsl,{convention}.nii.gz"] = landed
    write_coefficients(reference)
    # FNIRT lays its knots on a left-handed copy of the reference, which fslpy leaves to its caller.
    order = slice(None, None, -1 if reference.isNeurological() else 1)
    spline = fnirt.readFnirt("coefficients.nii.gz", source, Image(reference.nibImage.slicer[order]))
    voxels = np.moveaxis(np.indices(reference.shape), 0, -1)
    points = spline.asDeformationField().transform(voxels.reshape(-1, 3), "voxel", "world")
    return {**rows, "fsl,coefficients.nii.gz": points.reshape(voxels.shape)[order]}


def write_coefficients(reference: Image) -> None:
    """With the header of fnirt --cout."""
    knots = np.array([3, 4, 5])
    shape = np.ceil((np.array(reference.shape) + 1) / knots).astype(int) + 2
    image = nib.Nifti1Image(np.random.default_rng(0).normal(0, 1.5, (*shape, 3)).astype("f4"), None)
    image.header.set_qform(nib.affines.from_matvec(np.diag(knots), reference.shape), 1)
    image.header.set_sform(flirt.readFlirt("flirt.mat"), 1)
    image.header["intent_code"] = 2007
    for axis, size in enumerate(reference.pixdim, 1):
        image.header[f"intent_p{axis}"] = size
    nib.save(image, "coefficients.nii.gz")


if __name__ == "__main__":
    main()
