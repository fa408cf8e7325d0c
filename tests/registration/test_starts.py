"""Scans that lie far apart, or under a wrong header."""

import itertools

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

import regqa as api
from regqa.core.boxes import Boxes
from regqa.core.image import Grid, Image, apply_matrix, box_corners, scale_and_shift
from regqa.core.turns import CUBE_TURNS, degrees_of, laid_along_axes
from regqa.registration.linear import organ_turn
from tests.commands import regqa
from tests.phantoms import SAMPLES, make_cohort, make_head, mean_overlap, nifti, rotation, save, voxels_of

TURNS = {"face down": [0, 0, 180], "feet first": [0, 180, 0], "swapped": [90, 0, 0], "oblique": [40, -75, 20]}
TORSOS = [[nib.load(SAMPLES / kind / f"torso_0{number}.nii.gz") for kind in ("images", "labels")] for number in (0, 1)]


def under_header(image, degrees):
    return nib.Nifti1Image(np.asarray(image.dataobj), rotation(degrees) @ image.affine)


def dice_of(fixed, moving):
    registration = api.register(fixed[0], moving[0])
    assert np.linalg.det(registration.pair.transform.linear) > 0
    carried = registration.warp(moving[1], labels=True)
    return mean_overlap(np.asarray(carried.dataobj), np.asarray(fixed[1].dataobj))


def test_the_cube_turns_are_scipys_octahedral_group():
    theirs = Rotation.create_group("O")
    assert sorted(CUBE_TURNS.reshape(-1, 9).tolist()) == sorted(np.rint(theirs.as_matrix()).reshape(-1, 9).tolist())
    assert [degrees_of(1.3 * turn) for turn in theirs.as_matrix()] == pytest.approx(
        np.degrees(theirs.magnitude()), abs=1e-4
    )


def test_laying_an_image_along_the_axes_keeps_each_voxel_with_its_point():
    grid = Grid((3, 4, 5), rotation([10, 20, 30]) @ scale_and_shift([1, 2, 3], [7, 8, 9]))
    image = Image(np.arange(60).reshape(grid.shape), grid)
    for cube_turn in CUBE_TURNS:
        laid, turn = laid_along_axes(image, cube_turn)
        np.testing.assert_allclose(laid.grid.affine[:3, :3], np.diag(laid.grid.spacing), atol=1e-9)
        np.testing.assert_allclose(laid.grid.points(), grid.points().reshape(-1, 3)[laid.voxels] @ turn.T, atol=1e-9)


@pytest.mark.parametrize("degrees", TURNS.values(), ids=TURNS)
def test_a_turned_box_holds_its_turned_corners(degrees):
    faces = np.array([[-3.0, 5, 10, 14, -20, -1]])
    corners = apply_matrix(rotation(degrees), box_corners(faces[0, 0::2], faces[0, 1::2]))
    turned = Boxes(("a",), faces, np.ones((1, 6)), np.ones(1)).turned(rotation(degrees)[:3, :3])
    np.testing.assert_allclose(turned.faces[0], np.ravel([corners.min(axis=0), corners.max(axis=0)], "F"), atol=1e-9)


@pytest.mark.parametrize(("degrees", "side"), list(zip(TURNS.values(), itertools.cycle([0, 1]))), ids=TURNS)
@pytest.mark.parametrize("body", ["head", "torso"])
def test_a_wrong_header_costs_nothing_and_is_reported(caplog, body, degrees, side):
    scans = list(TORSOS) if body == "torso" else [list(map(nifti, make_head(seed))) for seed in (0, 1)]
    upright = dice_of(*scans)
    assert "turned" not in caplog.text
    scans[side] = [under_header(image, degrees) for image in scans[side]]
    assert dice_of(*scans) > upright - 0.02
    assert "wrong orientation in a header" in caplog.text


@pytest.mark.parametrize("name", ["face down", "feet first", "swapped"])
def test_the_forest_finds_the_same_organs_under_a_wrong_header(caplog, name):
    upright = api.localize(TORSOS[0][0])
    assert not caplog.text
    found = api.localize(under_header(TORSOS[0][0], TURNS[name]))
    np.testing.assert_allclose(found.faces, upright.turned(rotation(TURNS[name])[:3, :3]).faces, atol=1)
    assert "the body is turned by" in caplog.text


@pytest.mark.parametrize("degrees", [70, 135, 200])
@pytest.mark.parametrize("shape", [(90, 90), (64, 64, 10)], ids=["slice", "slab"])
def test_a_slice_or_slab_may_lie_at_any_angle_in_its_plane(shape, degrees):
    affine = scale_and_shift([1.5, 1.5, 4])
    fixed, moving = make_head(0, shape), make_head(1, shape)
    turned = [
        ndimage.rotate(voxels, degrees, reshape=False, order=order)
        for voxels, order in zip(moving, (1, 0), strict=True)
    ]
    upright, oblique = (
        dice_of(*([nifti(voxels, affine) for voxels in scan] for scan in (fixed, other))) for other in (moving, turned)
    )
    assert oblique > upright - 0.05


def test_a_mirrored_scan_is_never_mirrored_back():
    scan = make_head(0)[0]
    assert np.linalg.det(api.register_linear(nifti(scan), nifti(scan[::-1].copy()))) > 0


def test_a_cohort_names_the_scan_that_is_turned(tmp_path):
    cohort = make_cohort(tmp_path, 4, 1)
    save(cohort / "images/s2.nii.gz", voxels_of(cohort / "images/s2.nii.gz")[::-1, ::-1])
    assert "6 pairs are turned by more than 45°, most often those of s2;" in regqa(
        "register-all-pairs", cohort, "-o", tmp_path / "pairs"
    )


def test_one_scans_organs_place_a_part_of_the_body_in_another_contrast():
    heights = np.flatnonzero(np.asarray(TORSOS[1][1].dataobj).any(axis=(0, 1)))
    part, labels = (image.slicer[:, :, heights[len(heights) // 3] : heights[-len(heights) // 3]] for image in TORSOS[1])
    far = scale_and_shift(shift=[40, -30, 400]) @ part.affine
    unlike = np.sqrt(np.asarray(part.dataobj, np.float32).clip(-200, 200) + 200)
    as_mr = [nib.Nifti1Image(unlike, far), nib.Nifti1Image(np.asarray(labels.dataobj), far)]
    assert dice_of(as_mr, TORSOS[0]) > dice_of([part, labels], TORSOS[0]) - 0.05


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_a_scan_in_other_units_ends_quickly_and_matches_badly(scale):
    scans = [nifti(make_head(seed)[0], scale_and_shift(size)) for seed, size in enumerate([1, scale])]
    assert api.register(*scans).similarity < 0.5


def test_spines_that_curve_to_either_side_are_not_taken_for_a_turn():
    def vertebrae(side):
        centres = np.column_stack([side * np.array([0, 8, 12, 8, 0]), np.zeros(5), np.arange(5) * 40])
        return Boxes(tuple("abcde"), centres.repeat(2, axis=1) + [-15, 15] * 3, np.ones((5, 6)), np.ones(5))

    grid = Grid((9, 9, 9), np.eye(4))
    assert organ_turn((vertebrae(1), vertebrae(-1)), grid, grid) is None
    assert organ_turn((vertebrae(1), vertebrae(1).turned(CUBE_TURNS[5])), grid, grid) == pytest.approx(CUBE_TURNS[5])
