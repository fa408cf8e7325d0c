import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk

from regqa.core.boxes import Boxes
from regqa.core.image import apply_matrix, scale_and_shift
from regqa.core.resample import warp_image
from regqa.core.transform import Transform
from regqa.io.images import read_image, read_scan, write_image
from regqa.io.itk_transforms import read_linear
from regqa.pipeline.single import register_linear
from regqa.registration.divergence import OrganDivergence
from regqa.registration.energy import Energy, Restraint
from regqa.registration.pyramid import build_pyramid
from tests.commands import regqa
from tests.phantoms import ORIENTATIONS, make_head, rotation, save, voxels_of

SHEAR = np.array([[1.06, 0.04, 0, 0], [0, 0.95, 0.05, 0], [0, 0, 1.03, 0], [0, 0, 0, 1]])
KNOWN = {
    "rigid": rotation([12, -5, 8]),
    "similarity": rotation([-9, 6, 4]) @ scale_and_shift(0.92),
    "affine": rotation([6, 4, -7]) @ SHEAR,
}


def known_pair(folder, model, orientation, shape=(40, 44, 36), shift=(500, -3, 2)):
    """A scan, a copy that is moved and resampled on a far-away grid, and the matrix between them."""
    fixed = save(folder / "fixed.nii.gz", make_head(0, shape)[0], orientation=orientation)
    image, storage = read_scan(fixed)
    change = np.eye(4)
    change[image.grid.axes, image.grid.axes] = (
        KNOWN[model][:3, :3] if len(shape) == 3 else rotation([14, 0, 0])[1:3, 1:3]
    )
    about_centre = scale_and_shift(shift=image.grid.centre) @ change @ scale_and_shift(shift=-image.grid.centre)
    moved = warp_image(image, Transform.from_matrix(np.linalg.inv(about_centre), image.grid), image.grid, 0)
    write_image(folder / "moving.nii.gz", moved.voxels, storage)
    save(folder / "moving.nii.gz", voxels_of(folder / "moving.nii.gz"), scale_and_shift(shift=shift) @ storage.affine)
    inside_shift = shift if len(shape) == 3 else (0, *shift[:2])
    return fixed, folder / "moving.nii.gz", scale_and_shift(shift=inside_shift) @ about_centre


def distance(found, known, fixed):
    grid = read_image(fixed).grid
    points = (grid.corners() + grid.centre) / 2
    return np.linalg.norm(apply_matrix(found, points) - apply_matrix(known, points), axis=1).mean()


@pytest.mark.parametrize("model", KNOWN)
@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_known_transforms_are_recovered_and_simpleitk_warps_alike(tmp_path, model, orientation):
    fixed, moving, known = known_pair(tmp_path, model, orientation)
    found = register_linear(fixed, moving, tmp_path / "t.tfm", model, warped=tmp_path / "w.nii.gz")
    assert distance(found, known, fixed) < 0.3
    assert np.array_equal(read_linear(tmp_path / "t.tfm", 3), found)
    theirs = sitk.Resample(sitk.ReadImage(moving), sitk.ReadImage(fixed), sitk.ReadTransform(tmp_path / "t.tfm"))
    assert np.percentile(np.abs(sitk.GetArrayFromImage(theirs).T - voxels_of(tmp_path / "w.nii.gz")), 99.99) < 0.1
    stretches = np.linalg.svd(found[:3, :3])[1]
    assert model == "affine" or np.allclose(stretches, 1 if model == "rigid" else stretches[0])


def test_a_known_2d_transform(tmp_path):
    fixed, moving, known = known_pair(tmp_path, "rigid", "RAS", (90, 100), (30, -20, 0))
    output = regqa("register-linear", fixed, moving, "-o", tmp_path / "t.tfm", "--warped", tmp_path / "w.nii")
    assert output.count("\n") == 2
    assert "by their images alone" in output
    assert distance(read_linear(tmp_path / "t.tfm", 2), known, fixed) < 0.3
    theirs = sitk.Resample(sitk.ReadImage(moving), sitk.ReadImage(fixed), sitk.ReadTransform(tmp_path / "t.tfm"))
    np.testing.assert_allclose(sitk.GetArrayFromImage(theirs).T, voxels_of(tmp_path / "w.nii"), atol=0.1)


def test_bobyqa_recovers_it_too_and_is_loaded_only_on_request(tmp_path):
    fixed, moving, known = known_pair(tmp_path, "similarity", "LPS")
    assert distance(register_linear(fixed, moving, tmp_path / "t.tfm", "similarity", "bobyqa"), known, fixed) < 0.4
    program = (
        "import sys, regqa.pipeline.single as s; s.register_linear(*sys.argv[1:]); print('pybobyqa' in sys.modules)"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", program, fixed, moving, tmp_path / "t.tfm"], text=True)
        == "False\n"
    )


def some_boxes(rng, shift=0.0):
    low = rng.uniform(-40, 0, (3, 3)) + shift
    return Boxes(
        ("a", "b", "c"),
        np.stack([low, low + 40], axis=2).reshape(3, 6),
        rng.uniform(3, 9, (3, 6)),
        np.array([1, 0.6, 0]),
    )


def divergence(fixed, moving):
    points = np.column_stack([np.random.default_rng(1).uniform(-60, 60, (2000, 3)), np.ones(2000)]).astype(np.float32)
    return OrganDivergence.between(fixed, moving, points, np.eye(4))


@pytest.mark.parametrize("seed", range(5))
def test_the_organ_term_is_a_divergence_that_pulls_from_any_distance(seed):
    rng = np.random.default_rng(seed)
    boxes = some_boxes(rng)
    assert divergence(boxes, boxes).evaluate(np.eye(4), slice(None))[0] == pytest.approx(0, abs=1e-6)
    assert divergence(boxes, some_boxes(rng)).evaluate(np.eye(4), slice(None))[0] > 0
    value, _, slopes = divergence(boxes, some_boxes(rng, shift=1000)).evaluate(np.eye(4), slice(None))
    assert np.isfinite(value)
    assert (slopes.sum(axis=0) < -1e-3).all()


def test_each_terms_gradient_matches_finite_differences(tmp_path):
    rng = np.random.default_rng(0)
    energy = Energy(
        *(build_pyramid(read_image(save(tmp_path / "a.nii", np.pad(make_head(seed)[0], 3)))) for seed in (0, 1))
    )
    start = rotation([3, 2, 1]) @ scale_and_shift(0.6)
    matrices = {"information": scale_and_shift(shift=energy.moving.finest.grid.centre) @ start}
    terms = {
        "information": energy.information(1),
        "organs": divergence(some_boxes(rng), some_boxes(rng)),
        "upright": Restraint(True),
        "free": Restraint(False),
    }
    for name, term in terms.items():
        matrix = matrices.get(name, start)
        _, points, slopes = term.evaluate(matrix, slice(None))
        numeric = np.zeros((3, 4))
        for entry in np.ndindex(3, 4):
            step = np.zeros((4, 4))
            step[entry] = 0.02 if entry[1] == 3 else 1e-3
            numeric[entry] = (
                term.evaluate(matrix + step, slice(None))[0] - term.evaluate(matrix - step, slice(None))[0]
            ) / (2 * step[entry])
        assert np.linalg.norm(slopes.T @ points - numeric) < 0.1 * np.linalg.norm(numeric), name


def test_sliding_apart_gains_no_information(tmp_path):
    energy = Energy(*(build_pyramid(read_image(save(tmp_path / "a.nii", make_head(seed)[0]))) for seed in (0, 1)))
    shifts = np.linspace(0, 60, 31)[:, None] * [1, 0, 0]
    values = energy.information(0).scan_shifts(
        scale_and_shift(shift=energy.moving.finest.grid.centre), shifts, slice(2000)
    )
    assert values.argmin() <= 2
    assert values[12:].min() > values.min() / 2
