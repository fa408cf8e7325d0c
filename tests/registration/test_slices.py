"""Single slices, out to SimpleITK and back."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from regqa.core.image import scale_and_shift
from regqa.io.pairs import read_pair
from tests.commands import refusal, regqa
from tests.imports import as_version_1, import_rows
from tests.phantoms import make_head, rotation, save, voxels_of

AXIAL, CORONAL, SAGITTAL = (np.eye(4)[:, order] for order in ([0, 1, 2, 3], [0, 2, 1, 3], [1, 2, 0, 3]))
FLIPPED = scale_and_shift([-1, 1, 1], [60, 0, 0])
TILT, OTHER_TILT = rotation([9, -6, 14]), rotation([-5, 12, 3])
# Where the empty axis is, if there is one, and the orientations of the fixed and the moving file.
SLICES = {
    "2D file": (None, AXIAL, AXIAL @ FLIPPED),
    "tilted 2D file": (None, TILT @ FLIPPED, OTHER_TILT @ FLIPPED),
    "axial": (2, AXIAL, AXIAL),
    "coronal, last axis empty": (2, CORONAL, CORONAL @ FLIPPED),
    "sagittal, last axis empty": (2, SAGITTAL, SAGITTAL),
    "coronal": (1, AXIAL, AXIAL),
    "sagittal": (0, AXIAL, AXIAL),
    "oblique axial": (2, TILT, OTHER_TILT @ FLIPPED),
    "oblique coronal": (1, TILT, OTHER_TILT),
    "oblique sagittal": (2, TILT @ SAGITTAL, OTHER_TILT @ SAGITTAL),
}


def slice_cohort(folder, empty_axis, fixed_axes, moving_axes):
    """s1 is the fixed scan, and s0, some way off along every axis, the moving one."""
    for number, axes in enumerate((moving_axes, fixed_axes, fixed_axes)):
        affine = scale_and_shift(shift=np.array([-9, 12, 17]) * (number + 1)) @ axes @ scale_and_shift([1.5, 1.25, 2])
        for kind, voxels in zip(("images", "labels"), make_head(number, (44, 50)), strict=True):
            voxels = voxels[::-1] if axes[:3, 0].sum() < 0 else voxels
            stored = voxels if empty_axis is None else np.expand_dims(voxels, empty_axis)
            save(folder / kind / f"s{number}.nii.gz", stored, affine)
    return folder / "images/s1.nii.gz", folder / "images/s0.nii.gz"


def differ(first, second):
    return np.percentile(np.abs(first - second), 99.5)


def resampled(fixed, moving, transform):
    return sitk.GetArrayFromImage(sitk.Resample(sitk.ReadImage(moving), sitk.ReadImage(fixed), transform)).T


def warped(fixed, moving, transform):
    regqa("warp", moving, transform, "--reference", fixed, "-o", fixed.parent.parent / "warped.nii")
    return voxels_of(fixed.parent.parent / "warped.nii")


def imported(folder, name):
    import_rows(folder, f"s0,s1,itk,{name}")
    return warped(folder / "images/s1.nii.gz", folder / "images/s0.nii.gz", folder / "pairs/s0/s1.npz")


def register_both_ways(folder, fixed, moving):
    """Write linear.tfm and field.nii.gz, and return regqa's own resampling by each."""
    regqa("register-linear", fixed, moving, "-o", folder / "linear.tfm", "--warped", folder / "linear.nii")
    regqa("register", fixed, moving, "-o", folder / "pair.npz", "--warped", folder / "bent.nii")
    regqa("export-transform", folder / "pair.npz", "-o", folder / "field.nii.gz")
    return voxels_of(folder / "linear.nii"), voxels_of(folder / "bent.nii")


def field_of(folder):
    return sitk.DisplacementFieldTransform(sitk.ReadImage(folder / "field.nii.gz", sitk.sitkVectorFloat64))


@pytest.mark.parametrize("kind", SLICES)
def test_a_slice_survives_the_trip_to_itk_and_back(tmp_path, kind):
    fixed, moving = slice_cohort(tmp_path, *SLICES[kind])
    linear, bent = register_both_ways(tmp_path, fixed, moving)
    assert np.corrcoef(bent.ravel(), voxels_of(fixed).ravel())[0, 1] > 0.9
    assert differ(resampled(fixed, moving, sitk.ReadTransform(tmp_path / "linear.tfm")), linear) < 0.1
    assert differ(resampled(fixed, moving, field_of(tmp_path)), bent) < 0.1
    assert differ(warped(fixed, moving, tmp_path / "linear.tfm"), linear) < 0.1
    assert differ(imported(tmp_path, "linear.tfm"), linear) < 0.1
    assert differ(imported(tmp_path, "field.nii.gz"), bent) < 0.1
    regqa("register", fixed, moving, "-o", tmp_path / "again.npz", "--initial", tmp_path / "linear.tfm")
    first, again = (read_pair(tmp_path / name).transform.linear for name in ("pair.npz", "again.npz"))
    np.testing.assert_allclose(again, first, atol=1e-8)


def test_an_upright_2d_file_which_itk_cannot_open_is_taken_for_a_volume(tmp_path):
    linear, bent = register_both_ways(tmp_path, *slice_cohort(tmp_path, None, SAGITTAL, SAGITTAL))
    assert differ(imported(tmp_path, "linear.tfm"), linear) < 0.1
    assert differ(imported(tmp_path, "field.nii.gz"), bent) < 0.1
    volumes = slice_cohort(tmp_path / "volumes", 2, SAGITTAL, SAGITTAL)
    assert differ(resampled(*volumes, field_of(tmp_path))[..., 0], bent) < 0.1


@pytest.mark.parametrize("kind", SLICES)
def test_a_tfm_of_0_1_0_is_in_the_slices_own_planes(tmp_path, kind):
    fixed, moving = slice_cohort(tmp_path, *SLICES[kind])
    (tmp_path / "old.tfm").write_text(
        "#Insight Transform File V1.0\n#Transform 0\nTransform: AffineTransform_double_2_2\n"
        "Parameters: 1.02 0.1 -0.05 0.97 -9.0 12.5\nFixedParameters: 0 0\n"
    )
    regqa("register", fixed, moving, "-o", tmp_path / "pair.npz", "--initial", tmp_path / "old.tfm")
    expected = [[1, 0, 0, 0], [0, 1.02, 0.1, 9], [0, -0.05, 0.97, -12.5], [0, 0, 0, 1]]
    assert np.array_equal(read_pair(tmp_path / "pair.npz").transform.linear, expected)
    if kind != "tilted 2D file":  # which the import reads as ITK does
        assert differ(imported(tmp_path, "old.tfm"), warped(fixed, moving, tmp_path / "old.tfm")) < 0.1


def test_a_field_whose_last_axis_is_empty_is_imported(tmp_path):
    fixed, moving = slice_cohort(tmp_path, 2, SAGITTAL, SAGITTAL)
    shift = (-9, 10, -14)
    field = nib.Nifti1Image(np.full((44, 50, 1, 1, 3), shift, np.float32), nib.load(fixed).affine)
    field.header.set_intent("vector")
    nib.save(field, tmp_path / "field.nii")
    assert differ(imported(tmp_path, "field.nii"), resampled(fixed, moving, sitk.TranslationTransform(3, shift))) < 0.1


def test_a_turn_out_of_the_plane_is_refused(tmp_path):
    fixed, moving = slice_cohort(tmp_path, *SLICES["axial"])
    sitk.WriteTransform(sitk.Euler3DTransform((0, 0, 0), 0.3, 0, 0), tmp_path / "turn.tfm")
    (line,) = refusal("warp", moving, tmp_path / "turn.tfm", "--reference", fixed, "-o", tmp_path / "w.nii")
    assert "turn.tfm: is a 3D transform that turns the fixed slice out of" in line


def test_a_pair_file_without_the_moving_plane_says_so(tmp_path):
    regqa("register", *slice_cohort(tmp_path, *SLICES["axial"]), "-o", tmp_path / "pair.npz")
    export = "export-transform", tmp_path / "pair.npz", "-o", tmp_path / "field.nii"
    assert "plane" not in regqa(*export)
    as_version_1(tmp_path / "pair.npz")
    assert "does not record the moving slice's plane" in regqa(*export)


def test_the_transform_does_not_depend_on_the_moving_slices_axis_order(tmp_path):
    fixed, moving = slice_cohort(tmp_path, *SLICES["coronal"])
    turned = save(tmp_path / "turned.nii", voxels_of(moving), nib.load(moving).affine, "SPL")
    for name, scan in (("first.npz", moving), ("second.npz", turned)):
        regqa("register", fixed, scan, "-o", tmp_path / name)
    first, second = (read_pair(tmp_path / name) for name in ("first.npz", "second.npz"))
    assert first.fingerprint == second.fingerprint
    assert np.array_equal(first.transform.field, second.transform.field)
