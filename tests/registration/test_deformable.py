import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from regqa.core.image import Grid, Image, scale_and_shift
from regqa.core.transform import Transform
from regqa.pipeline.single import export_transform, register, warp
from regqa.registration.discrete import choose_shifts
from regqa.registration.folding import unfold, unfolded_share
from regqa.registration.pyramid import build_pyramid
from tests.phantoms import ORIENTATIONS, make_head, mean_overlap, nifti, random_transform, save, smooth_noise, voxels_of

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


def folded_cortex(seed):
    """Narrow bright and dark bands, bent a little differently for each seed."""
    rng, shape = np.random.default_rng(seed), (76, 76, 72)
    places = np.indices(shape) + np.array([smooth_noise(rng, shape, 2.5) * 0.6 for _ in shape])
    bands = (
        ndimage.map_coordinates(smooth_noise(np.random.default_rng(9), shape, 2), places, order=1, mode="nearest") > 0
    )
    return ndimage.gaussian_filter(bands * 100.0, 0.5).astype(np.float32), bands.astype(np.uint8)


def test_fine_detail_gets_a_node_for_each_voxel_which_follows_it_better(monkeypatch):
    (fixed, truth), (moving, labels) = ([nifti(voxels, np.eye(4)) for voxels in folded_cortex(seed)] for seed in (0, 1))

    def result():
        registration = register(fixed, moving)
        assert registration.positive_jacobian == 1
        wrong = np.asarray(registration.warp(labels, labels=True).dataobj) != np.asarray(truth.dataobj)
        return registration.pair.transform.control.shape, wrong.mean()

    fine = result()
    monkeypatch.setattr("regqa.registration.pyramid.DETAILED_FROM", np.inf)
    coarse = result()
    assert (fine[0], coarse[0]) == ((76, 76, 72), (38, 38, 36))
    assert fine[1] < coarse[1]


@pytest.mark.parametrize("detailed_from", [0, np.inf])
def test_threads_and_tiles_change_nothing(monkeypatch, detailed_from):
    monkeypatch.setattr("regqa.registration.pyramid.DETAILED_FROM", detailed_from)
    monkeypatch.setattr("regqa.pipeline.single.allowed_jobs", lambda jobs: jobs)
    scans = [nifti(folded_cortex(seed)[0], np.eye(4)) for seed in (0, 1)]
    monkeypatch.setattr("regqa.registration.tiles._HALVED_FROM", ())
    whole = register(*scans, jobs=1).transform
    monkeypatch.setattr("regqa.registration.tiles._HALVED_FROM", (100_000,) * 3)
    one, three = (register(*scans, jobs=jobs).transform for jobs in (1, 3))
    assert np.array_equal(one.field, three.field)
    assert 0 < np.abs(one.field - whole.field).mean() < 0.01


def test_thick_slices_keep_their_pixels():
    slab = Image(make_head(0, (80, 80, 8))[0], Grid((80, 80, 8), scale_and_shift([1.5, 1.5, 10])))
    np.testing.assert_allclose(build_pyramid(slab).finest.grid.spacing, 1.5, rtol=0.03)
