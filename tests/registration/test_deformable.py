import numpy as np
import pytest
import SimpleITK as sitk

from regqa.core.image import Grid, scale_and_shift
from regqa.core.transform import Transform
from regqa.pipeline.single import export_transform, register, warp
from regqa.registration.discrete import choose_shifts
from regqa.registration.folding import unfold, unfolded_share
from tests.phantoms import ORIENTATIONS, make_head, mean_overlap, random_transform, save, voxels_of

(FIXED, FIXED_LABELS), (MOVING, MOVING_LABELS) = make_head(0, bend=1.3), make_head(1, bend=1.3)


def carried_dice(folder, moving=MOVING, labels=MOVING_LABELS, affine=None):
    fixed = save(folder / "f.nii", FIXED)
    pair = register(fixed, save(folder / "m.nii", moving.astype(np.float32), affine), folder / "pair.npz")
    warp(save(folder / "l.nii", labels, affine), folder / "pair.npz", fixed, folder / "w.nii", labels=True)
    assert pair.positive_jacobian >= 0.999
    return mean_overlap(voxels_of(folder / "w.nii"), FIXED_LABELS)


def test_labels_are_carried_between_two_people(tmp_path):
    assert mean_overlap(MOVING_LABELS, FIXED_LABELS) < 0.7
    assert carried_dice(tmp_path) > 0.88


@pytest.mark.parametrize(
    "change",
    [
        lambda grey: 1000 - grey,
        lambda grey: grey**1.8,
        lambda grey: grey * np.linspace(0.75, 1.3, grey.shape[1])[:, None],
        lambda grey: grey * 1e-7,
        lambda grey: grey * 1e4,
    ],
    ids=["inverted", "remapped", "bias field", "tiny", "huge"],
)
def test_another_contrast_costs_little(tmp_path, change):
    assert carried_dice(tmp_path, change(MOVING)) > carried_dice(tmp_path) - 0.02


def test_thick_slices_and_a_far_origin(tmp_path):
    affine = scale_and_shift([1.5, 1.25, 4.0], [1e4, -2000, 0])
    assert carried_dice(tmp_path, MOVING[..., ::2], MOVING_LABELS[..., ::2], affine) > 0.82


@pytest.mark.parametrize(
    ("orientation", "cut"),
    [*((name, ...) for name in ORIENTATIONS), ("RAS", np.s_[:, :, 14]), ("RAS", np.s_[:, 17:18])],
)
def test_simpleitk_warps_alike_with_the_exported_field(tmp_path, orientation, cut):
    fixed, moving = save(tmp_path / "f.nii", FIXED[cut], orientation=orientation), save(tmp_path / "m.nii", MOVING[cut])
    register(fixed, moving, tmp_path / "pair.npz", warped=tmp_path / "w.nii")
    export_transform(tmp_path / "pair.npz", tmp_path / "field.nii.gz")
    field = sitk.DisplacementFieldTransform(sitk.ReadImage(tmp_path / "field.nii.gz", sitk.sitkVectorFloat64))
    theirs = sitk.GetArrayFromImage(sitk.Resample(sitk.ReadImage(moving), sitk.ReadImage(fixed), field)).T
    assert np.percentile(np.abs(theirs - voxels_of(tmp_path / "w.nii")), 99.9) < 0.1


def test_axis_order_does_not_change_the_transform(tmp_path):
    pairs = [
        register(
            save(tmp_path / "f.nii", FIXED, orientation=first),
            save(tmp_path / "m.nii", MOVING, orientation=second),
            tmp_path / "p.npz",
        )
        for first, second in (("RAS", "RAS"), ("SPR", "LPS"))
    ]
    assert np.array_equal(pairs[0].transform.field, pairs[1].transform.field)


def test_the_discrete_search_finds_a_shift():
    moving = np.random.default_rng(0).integers(256, size=(16, 16, 16, 16), dtype=np.uint8)
    field = choose_shifts(np.roll(moving, (-2, 1, 0), (0, 1, 2)), moving, np.ones((16, 16, 16), bool), 2)
    np.testing.assert_allclose(field[2:-2, 2:-2, 2:-2], np.broadcast_to([2, -1, 0, 0], (4, 4, 4, 4)), atol=1e-5)


@pytest.mark.parametrize("shape", [(24, 28, 20), (1, 60, 52)])
@pytest.mark.parametrize("seed", range(3))
def test_folds_are_counted_as_finite_differences_count_them_and_smoothed_away(shape, seed):
    grid = Grid(shape, np.eye(4))
    folded = random_transform(np.random.default_rng(seed), grid, bend=1.5)
    steps = np.eye(3)[grid.axes] * 0.01
    jacobian = np.stack(
        [
            (folded.map_points(grid.points() + step) - folded.map_points(grid.points()))[..., grid.axes]
            for step in steps
        ],
        axis=-1,
    )
    expected = np.mean(np.linalg.det(jacobian) > 0)
    assert expected < 0.95
    assert unfolded_share(folded, grid) == pytest.approx(expected, abs=0.002)
    assert unfolded_share(Transform(folded.linear, folded.control, unfold(folded.field)), grid) == 1
