"""tests/tool_files holds what the real tools wrote for small copies of the sample scans, and their own warps.

scripts/compare_tool_warps.py makes it.
"""

import shutil

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from regqa.io.pairs import read_pair
from regqa.study.coverage import missing_for_loops
from tests.commands import pair_times, refusal, regqa, rewritten, rows_of
from tests.imports import TOOL_FILES
from tests.phantoms import mean_overlap, overlap, rotation, voxels_of


def warped_labels(folder, table):
    regqa("import-transforms", folder / "cohort.csv", table, "-o", folder / "pairs")
    regqa(
        "warp",
        folder / "labels/torso_00.nii.gz",
        folder / "pairs/torso_00/torso_01.npz",
        "--reference",
        folder / "images/torso_01.nii.gz",
        "-o",
        folder / "w.nii",
        "--labels",
    )
    return voxels_of(folder / "w.nii")


def table_of(folder, *rows):
    (folder / "t.csv").write_text("\n".join(["moving,fixed,tool,file1,file2", *rows]))
    return folder / "t.csv"


@pytest.fixture
def files(tmp_path):
    return shutil.copytree(TOOL_FILES / "3d", tmp_path / "3d")


@pytest.mark.parametrize("tool", ["ants", "ants-h5", "greedy", "elastix"])
@pytest.mark.parametrize("dimensions", ["2d", "3d"])
def test_labels_land_where_the_tool_itself_puts_them(tmp_path, tool, dimensions):
    folder = shutil.copytree(TOOL_FILES / dimensions, tmp_path / "moved")
    assert (
        mean_overlap(
            warped_labels(folder, folder / f"{tool}.csv"), voxels_of(folder / tool / "torso_01/own-labels.nii.gz")
        )
        >= 0.98
    )


@pytest.mark.parametrize(
    ("tool", "row"),
    [
        ("ants", "ANTs,ants/torso_01/1Warp.nii.gz,ants/torso_01/0GenericAffine.mat"),
        ("elastix", "elastix,elastix/torso_01/TransformParameters.1.txt"),
    ],
)
def test_the_other_ways_to_list_a_pairs_files(files, tool, row):
    labels = warped_labels(files, table_of(files, f"torso_00,torso_01,{row}"))
    assert mean_overlap(labels, voxels_of(files / tool / "torso_01/own-labels.nii.gz")) >= 0.98


def test_a_transform_refers_to_itks_reading_of_a_header(files):
    for kind in ("images", "labels"):
        image = nib.load(files / kind / "torso_01.nii.gz")
        image.header.set_sform(rotation([0, 0, 25]) @ image.affine, 2)  # ITK goes on using the qform
        nib.save(nib.Nifti1Image(np.asarray(image.dataobj), None, image.header), files / kind / "torso_01.nii.gz")
    assert (
        mean_overlap(warped_labels(files, files / "ants.csv"), voxels_of(files / "ants/torso_01/own-labels.nii.gz"))
        >= 0.98
    )


def test_itk_transforms_are_applied_in_the_order_listed(files):
    fixed, labels = (sitk.ReadImage(files / name) for name in ("images/torso_01.nii.gz", "labels/torso_00.nii.gz"))
    spline = sitk.BSplineTransformInitializer(fixed, [2, 2, 2])
    spline.SetParameters(np.random.default_rng(0).normal(0, 4, spline.GetNumberOfParameters()))
    euler = sitk.Euler3DTransform((5, 0, 50), 0.1, 0, 0.2, (4, -2, 1))
    sitk.WriteTransform(spline, files / "spline.tfm")
    sitk.WriteTransform(euler, files / "euler.h5")
    theirs = sitk.Resample(labels, fixed, sitk.CompositeTransform([euler, spline]), sitk.sitkLabelLinear)
    ours = warped_labels(files, table_of(files, "torso_00,torso_01,itk,spline.tfm,euler.h5"))
    assert overlap(ours > 0, sitk.GetArrayFromImage(theirs).T > 0) >= 0.98
    warped_labels(files, table_of(files, "torso_00,torso_01,itk,euler.h5"))
    assert read_pair(files / "pairs/torso_00/torso_01.npz").transform.control.shape == (2, 2, 2)


def test_bad_rows_and_files_are_named(files):
    table = table_of(
        files,
        "torso_00,nobody,ants,a.mat",
        "torso_00,torso_01,spm,a.mat",
        "torso_01,torso_00,ants,gone.mat",
        "torso_02,torso_00,ants",
    )
    lines = refusal("import-transforms", files / "cohort.csv", table, "-o", files / "pairs")
    assert [
        cause in line for cause, line in zip(("'nobody'", "'spm'", "gone.mat", "names no file"), lines, strict=True)
    ] == [True] * 4
    warp = files / "ants/torso_01/1Warp.nii.gz"
    warp.write_bytes(warp.read_bytes()[:3000])
    (files / "cut.tfm").write_text(
        "#Insight Transform File V1.0\n#Transform 0\nTransform: AffineTransform_double_3_3\n"
    )
    rows = [
        f"torso_00,torso_01,ants,{warp}",
        "torso_01,torso_00,itk,images/torso_00.nii.gz",
        "torso_02,torso_00,itk,cut.tfm",
        "torso_00,torso_02,greedy,cohort.csv",
    ]
    lines = "\n".join(refusal("import-transforms", files / "cohort.csv", table_of(files, *rows), "-o", files / "pairs"))
    for cause in (
        "1Warp.nii.gz: is cut off",
        "torso_00.nii.gz: is an image",
        "cut.tfm: is cut off",
        "cohort.csv: is not a greedy matrix",
    ):
        assert cause in lines


def test_too_few_loops_name_the_registrations_to_add(files):
    regqa("import-transforms", files / "cohort.csv", files / "ants.csv", "-o", files / "pairs")
    (line,) = refusal(
        "compose-loops", files / "cohort.csv", files / "pairs", "-o", files / "loops.npz", "--atlases", "torso_00"
    )
    assert "add 5 (moving -> fixed): torso_01 -> torso_02, torso_02 -> torso_00" in line


@pytest.mark.parametrize("seed", range(5))
def test_the_advised_registrations_close_a_loop_for_every_atlas_and_target(seed):
    rng, ids = np.random.default_rng(seed), list("abcdefg")
    pairs = {(moving, fixed) for moving in ids for fixed in ids if moving != fixed and rng.random() < 0.3}
    pairs |= set(missing_for_loops(ids[:3], ids[3:], pairs))
    assert all(
        any({(atlas, target), (target, third), (third, atlas)} <= pairs for third in ids)
        for atlas in ids[:3]
        for target in ids[3:]
    )
    assert missing_for_loops(ids[:3], ids[3:], pairs) == []


def test_the_whole_chain_runs_on_imported_fields(study, finished):
    rows = []
    for pair in pair_times(study / "out/pairs"):
        regqa("export-transform", study / f"out/pairs/{pair}.npz", "-o", study / f"fields/{pair}.nii")
        rows.append(f"{pair.replace('/', ',')},itk,fields/{pair}.nii")
    out = study / "imported"
    regqa("import-transforms", study, table_of(study, *rows), "-o", out / "pairs")
    before = pair_times(out / "pairs")
    regqa("import-transforms", study, study / "t.csv", "-o", out / "pairs")
    assert rewritten(before, out / "pairs") == set()
    regqa("run", study, "-o", out)
    assert rewritten(before, out / "pairs") == set()
    ours, theirs = ([float(row["dice"]) for row in rows_of(folder / "dice.csv")] for folder in (out, finished / "out"))
    np.testing.assert_allclose(ours, theirs, atol=0.01)
    (out / "pairs/plan.json").write_text("{")
    assert "plan.json: is damaged" in refusal("run", study, "-o", out)[0]
    assert "would overwrite" in refusal("register-all-pairs", study, "-o", out / "pairs")[0]
    assert "would overwrite" in refusal("import-transforms", study, study / "t.csv", "-o", study / "out/pairs")[0]
