"""Imports are held against their scans, and each format is read as its own tool reads it."""

import json
import re
import shutil

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from regqa.core.image import apply_matrix, scale_and_shift
from regqa.io.files import file_fingerprint, fingerprint
from regqa.io.pairs import read_pair
from regqa.study.plan import Plan
from tests.commands import pair_times, refusal, regqa, rewritten
from tests.imports import TOOL_FILES, as_version_1, field_on, import_rows, miss, refused_row
from tests.phantoms import make_cohort, rotation

FORWARDS, SWAPPED = "torso_00,torso_01", "torso_01,torso_00"
LISTINGS = {
    "ants": "ants,ants/torso_01/0GenericAffine.mat;ants/torso_01/1Warp.nii.gz",
    "composite": "ants,ants-h5/torso_01/Composite.h5",
    "greedy": "greedy,greedy/torso_01/affine.mat;greedy/torso_01/warp.nii.gz",
    "elastix": "elastix,elastix/torso_01/TransformParameters.1.txt",
    "elastix affine": "elastix,elastix/torso_01/TransformParameters.0.txt",
}
TURN = sitk.Euler3DTransform((0, 0, 50), 0.05, 0.02, 0.1, (4, -2, 1))


@pytest.fixture
def files(tmp_path):
    return shutil.copytree(TOOL_FILES / "3d", tmp_path / "3d")


@pytest.fixture(scope="module")
def registered(tmp_path_factory):
    """Scans on one grid, with s0 onto s1 as a matrix and as a field."""
    folder = make_cohort(tmp_path_factory.mktemp("one grid"), scans=3, atlases=1, bend=1.3)
    scans = folder / "images/s1.nii.gz", folder / "images/s0.nii.gz"
    regqa("register-linear", *scans, "-o", folder / "linear.tfm")
    regqa("register", *scans, "-o", folder / "pair.npz")
    regqa("export-transform", folder / "pair.npz", "-o", folder / "field.nii")
    return folder


@pytest.fixture
def one_grid(registered, tmp_path):
    return shutil.copytree(registered, tmp_path / "one grid")


@pytest.mark.parametrize("tool", LISTINGS)
@pytest.mark.parametrize("dimensions", ["2d", "3d"])
def test_a_swapped_row_is_told_by_its_grid(tmp_path, tool, dimensions):
    folder = shutil.copytree(TOOL_FILES / dimensions, tmp_path / "copy")
    assert "made on the grid of the moving scan torso_01" in refused_row(folder, f"{SWAPPED},{LISTINGS[tool]}")
    assert not pair_times(folder / "pairs")


@pytest.mark.parametrize("name", ["linear.tfm", "field.nii"])
def test_on_one_grid_a_swapped_row_is_told_by_the_images(one_grid, name):
    (line,) = import_rows(one_grid, f"s0,s1,itk,{name}", f"s1,s0,itk,{name}", run=refusal)
    assert f"{name}: fits s0 onto s1 far better than the other way round" in line
    assert list(pair_times(one_grid / "pairs")) == ["s0/s1"]


def test_merely_bad_registrations_are_imported(one_grid):
    rng = np.random.default_rng(0)
    for size in (0, 0.3, 0.3, 0.6, 0.6, 5):
        bad = sitk.Euler3DTransform((0, -28, 58), *rng.normal(0, size, 3), rng.normal(0, 30 * size, 3))
        sitk.WriteTransform(bad, one_grid / "bad.tfm")
        import_rows(one_grid, "s0,s1,itk,bad.tfm")
        assert miss(one_grid, "s0,s1", bad).max() < 0.01


@pytest.mark.parametrize("part", [np.s_[::2, ::2, ::2], np.s_[4:15, 3:12, 5:], np.s_[::-1, :, :]])
def test_a_field_may_lie_on_another_grid_of_the_fixed_scan(files, part):
    field = field_on(sitk.ReadImage(files / "images/torso_01.nii.gz")[part], TURN)
    sitk.WriteImage(field, files / "field.nrrd")
    import_rows(files, f"{FORWARDS},itk,field.nrrd")
    assert np.median(miss(files, FORWARDS, sitk.DisplacementFieldTransform(field))) < 0.01


def test_a_field_far_from_the_fixed_scan_is_refused(files):
    elsewhere = sitk.ReadImage(files / "images/torso_01.nii.gz")
    elsewhere.SetOrigin((400, 0, 0))
    sitk.WriteImage(field_on(elsewhere, TURN), files / "field.nii")
    assert "field.nii: was made on a grid wholly outside" in refused_row(files, f"{FORWARDS},itk,field.nii")


def shrink_elastix_grid(files):
    for path in files.glob("elastix/*/*.txt"):
        path.write_text(re.sub(r"\(Size .*\)", "(Size 8 6 6)", path.read_text()))


def test_an_elastix_transform_holds_beyond_its_size(files):
    transformix = sitk.TransformixImageFilter()
    stages = [dict(sitk.ReadParameterFile(str(path))) for path in sorted(files.glob("elastix/*/*.txt"))]
    transformix.SetTransformParameterMaps([{**stage, "InitialTransformParameterFileName": ()} for stage in stages])
    transformix.SetMovingImage(sitk.ReadImage(files / "images/torso_00.nii.gz"))
    transformix.SetOutputDirectory(str(files))
    transformix.ComputeDeformationFieldOn()
    transformix.LogToConsoleOff()
    transformix.Execute()
    theirs = sitk.DisplacementFieldTransform(sitk.Cast(transformix.GetDeformationField(), sitk.sitkVectorFloat64))
    shrink_elastix_grid(files)
    import_rows(files, f"{FORWARDS},{LISTINGS['elastix']}")
    assert miss(files, FORWARDS, theirs).max() < 0.01


@pytest.mark.parametrize("suffix", [".tfm", ".mat"])
def test_several_transforms_in_a_file_need_a_composite(files, suffix):
    shift, several = sitk.TranslationTransform(3, (1, 2, 3)), files / f"several{suffix}"
    for step in (TURN, shift):
        sitk.WriteTransform(step, files / f"step{suffix}")
        with several.open("ab") as stream:
            stream.write((files / f"step{suffix}").read_bytes())
    assert f"{several}: holds several transforms" in refused_row(files, f"{FORWARDS},itk,{several}")
    scans = files / "images/torso_00.nii.gz", "--reference", files / "images/torso_01.nii.gz"
    assert "holds several transforms" in refusal("warp", scans[0], several, *scans[1:], "-o", files / "w.nii")[0]
    composite = sitk.CompositeTransform([TURN, shift])
    sitk.WriteTransform(composite, files / "composite.tfm")
    import_rows(files, f"{FORWARDS},itk,composite.tfm")
    assert miss(files, FORWARDS, composite).max() < 0.01


def test_a_composite_that_is_cut_off_after_its_first_step_is_refused(files):
    sitk.WriteTransform(sitk.CompositeTransform([TURN, sitk.AffineTransform(3)]), files / "cut.tfm")
    (files / "cut.tfm").write_text((files / "cut.tfm").read_text().rpartition("\nParameters")[0])
    assert "cut.tfm: is cut off" in refused_row(files, f"{FORWARDS},itk,cut.tfm")


def save_as_niftyreg(folder, matrix, kind):
    """As reg_transform does: RAS on the fixed scan's sform, with positions for kind 0 and displacements for kind 1."""
    fixed = nib.load(folder / "images/torso_01.nii.gz")
    points = apply_matrix(fixed.affine, np.moveaxis(np.indices((*fixed.shape, 1)[:3]), 0, -1))
    vectors = (apply_matrix(matrix, points) - (points if kind else 0))[:, :, :, None, : fixed.ndim]
    field = nib.Nifti1Image(vectors.astype(np.float32), fixed.affine)
    field.header.set_intent("vector", name="NREG_TRANS")
    field.header["intent_p1"] = kind
    nib.save(field, folder / "nifty.nii.gz")


@pytest.mark.parametrize("kind", [0, 1], ids=["deformation", "displacement"])
@pytest.mark.parametrize("dimensions", ["2d", "3d"])
def test_a_niftyreg_field_is_in_ras_on_the_sform(tmp_path, dimensions, kind):
    folder = shutil.copytree(TOOL_FILES / dimensions, tmp_path / "copy")
    for path in folder.glob("*/torso_01.nii.gz"):
        image = nib.load(path)
        image.header.set_sform(rotation([0, 0, 6]) @ image.affine, 2)  # ITK goes on using the qform
        nib.save(nib.Nifti1Image(np.asarray(image.dataobj), None, image.header), path)
    ndim = int(dimensions[0])
    save_as_niftyreg(folder, scale_and_shift(shift=[-3, 2, 1]) @ rotation([0, 0, 4]), kind)
    import_rows(folder, f"{FORWARDS},itk,nifty.nii.gz")
    in_lps = sitk.AffineTransform(rotation([0, 0, 4])[:ndim, :ndim].ravel(), (3, -2, 1)[:ndim])
    assert miss(folder, FORWARDS, in_lps).max() < 0.01


@pytest.mark.parametrize(("kind", "name"), [(2, "cubic B-spline grid"), (4, "velocity field"), (9, "transform of an")])
def test_niftyregs_other_kinds_are_refused_by_name(files, kind, name):
    save_as_niftyreg(files, np.eye(4), kind)
    assert f"nifty.nii.gz: is a NiftyReg {name}" in refused_row(files, f"{FORWARDS},itk,nifty.nii.gz")


def as_imported_by_0_1_0(folder, scans, listing):
    """Make the folder say that its one pair came from this row. 0.1.0 hashed the tool and the files, and no more."""
    (pair_file,), (moving, fixed) = folder.glob("pairs/*/*.npz"), scans.split(",")
    tool, names = listing.split(",")
    made_from = fingerprint(tool, [file_fingerprint(folder / name) for name in names.split(";")])
    plan = json.loads((folder / "pairs/plan.json").read_text())
    plan.update(given={f"{moving}/{fixed}": made_from}, moving_of={fixed: [moving]})
    (folder / "pairs/plan.json").write_text(json.dumps(plan))
    as_version_1(pair_file, fingerprint=Plan.read(folder / "pairs").fingerprint(moving, fixed))
    (folder / "pairs" / moving).mkdir(exist_ok=True)
    pair_file.rename(folder / "pairs" / moving / f"{fixed}.npz")
    (folder / "pairs/.imported").write_text("")
    return pair_times(folder / "pairs")


ELASTIX_STAGES = "elastix,elastix/torso_01/TransformParameters.0.txt;elastix/torso_01/TransformParameters.1.txt"


@pytest.mark.parametrize("listing", [LISTINGS["ants"], LISTINGS["composite"], LISTINGS["greedy"], ELASTIX_STAGES])
def test_what_0_1_0_imported_rightly_stays_and_a_swapped_row_goes(files, listing):
    import_rows(files, f"{FORWARDS},{listing}")
    before = as_imported_by_0_1_0(files, FORWARDS, listing)
    import_rows(files, f"{FORWARDS},{listing}")
    assert pair_times(files / "pairs") == before
    as_imported_by_0_1_0(files, SWAPPED, listing)
    assert "swapped" in refused_row(files, f"{SWAPPED},{listing}")
    assert not pair_times(files / "pairs")


@pytest.mark.parametrize("listing", ["itk,nifty.nii.gz", ELASTIX_STAGES, "ants,0GenericAffine.mat;1InverseWarp.nii.gz"])
def test_what_0_1_0_misread_is_converted_again(files, listing):
    scans = FORWARDS
    save_as_niftyreg(files, np.eye(4), 1)
    shrink_elastix_grid(files)
    if "Inverse" in listing:
        files, scans = shutil.copytree(TOOL_FILES / "inverses", files / "inverses"), SWAPPED
    import_rows(files, f"{scans},{listing}")
    before = as_imported_by_0_1_0(files, scans, listing)
    import_rows(files, f"{scans},{listing}")
    (pair,) = rewritten(before, files / "pairs")
    assert read_pair(files / f"pairs/{pair}.npz").moving is not None
