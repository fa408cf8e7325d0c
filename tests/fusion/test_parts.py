import numpy as np
import pytest
from scipy import ndimage

from regqa.core.box_filter import box_mean
from regqa.core.image import Grid, Image, scale_and_shift
from regqa.core.overlap import quantile_present
from regqa.core.resample import resize
from regqa.fusion.network import Committee, Examples, fit_member
from regqa.fusion.pieces import make_whole, wholeness
from regqa.fusion.probabilities import Probabilities, Tally
from tests.phantoms import smooth_noise

GRID = Grid((14, 16, 12), np.eye(4))
WHOLE = tuple(slice(0, size) for size in GRID.shape)


@pytest.mark.parametrize("seed", range(3))
def test_a_tally_is_each_labels_weighted_share_among_the_atlases_that_draw_it(seed):
    rng = np.random.default_rng(seed)
    boxes = {1: WHOLE, 2: np.s_[3:9, 0:7, 5:12], 3: np.s_[6:14, 4:16, 0:3]}
    drawn = [{1, 2, 3}, {1, 2}, {1, 2, 3}, {1, 2}]
    maps = [rng.choice([0, *own], GRID.shape).astype(np.int32) for own in drawn]
    weights = rng.random((4, *GRID.shape), np.float32) ** 6 + 1e-9
    tally = Tally(GRID, boxes, {1, 2})
    for labels, weight, own in zip(maps, weights, drawn, strict=True):
        tally.add(labels, weight, own)
    for label, share in tally.shares().items():
        voters = [label in own for own in drawn]
        expected = np.average(np.equal(maps, label)[voters], 0, weights[voters])
        np.testing.assert_allclose(share, expected[boxes[label]], atol=1e-5)


def test_labels_on_a_finer_grid_are_those_of_the_resized_probabilities(monkeypatch):
    monkeypatch.setattr("regqa.fusion.probabilities.FINE_SLAB", 9000)
    scores = np.exp(3 * smooth_noise(np.random.default_rng(0), (3, *GRID.shape), (0, 2, 2, 2))).astype(np.float32)
    shares, fine = scores / scores.sum(axis=0), GRID.resized((35, 33, 24))
    found = Probabilities.of(GRID, {1: WHOLE, 2: WHOLE}, {1: shares[1], 2: shares[2]}).decided_on(fine)
    assert np.mean(found != np.argmax([resize(Image(each, GRID), fine).voxels for each in shares], axis=0)) < 1e-3


def speckled():
    labels = np.zeros(GRID.shape, np.int32)
    labels[1:8, 1:9, 1:11], labels[9:13, 1:9, 1:11] = 1, 2
    labels[3:5, 3:5, 3:5], labels[10:12, 4:6, 4:6], labels[10:12, 12:14, 4:6] = 0, 1, 1
    return labels


def test_wholeness_sees_islands_and_empty_holes_only():
    np.testing.assert_array_equal(wholeness(speckled(), 3), [[0, 0], [1, 1], [np.nan, np.nan]])


@pytest.mark.parametrize("is_whole", [True, False])
def test_islands_go_to_the_next_likeliest_label_and_holes_are_filled_unless_the_atlases_have_them(is_whole):
    labels, clean = speckled(), np.zeros(GRID.shape, np.int32)
    clean[1:8, 1:9, 1:11], clean[9:13, 1:9, 1:11] = 1, 2
    maps = {label: (0.6 * (labels == label) + 0.3 * (clean == label)).astype(np.float32) for label in (1, 2)}
    probabilities = Probabilities.of(GRID, {1: WHOLE, 2: WHOLE}, maps)
    make_whole(probabilities, np.full((2, 2), is_whole))
    assert np.array_equal(probabilities.decided(), clean if is_whole else labels)


def test_a_committee_of_plain_arrays_has_learnt_a_rule_that_differs_by_label():
    rng = np.random.default_rng(0)
    features, labels = rng.normal(50, 9, (3, 4000)).astype(np.float32), rng.integers(1, 3, 4000)
    answers = np.abs(features[0] - features[1]) > 4 + 10 * (labels == 2)
    seen = Examples(features[:, :3000], labels[:3000], answers[:3000])
    committee = Committee.joined([fit_member(seen, 12, 2, seed, 1000, 1e-3) for seed in range(2)])
    assert np.mean((committee.outputs(features, labels).mean(axis=0) > 0)[3000:] == answers[3000:]) > 0.95


@pytest.mark.parametrize("radii", [(0, 2, 1), (3, 0, 0), (1, 1, 4)])
def test_a_box_may_have_another_radius_on_each_axis(radii):
    voxels, size = np.random.default_rng(0).random(GRID.shape, np.float32), [2 * radius + 1 for radius in radii]
    sums, counts = (ndimage.uniform_filter(each, size, mode="constant") for each in (voxels, np.ones(GRID.shape)))
    np.testing.assert_allclose(box_mean(voxels, radii), sums / counts, atol=1e-5)


def test_a_grid_is_coarsened_along_its_finest_axes_first():
    grid = Grid((400, 400, 20), scale_and_shift([0.5, 0.5, 5]))
    assert grid.radii(4) == (4, 4, 0)
    assert [grid.coarsened(most).shape for most in (1e9, 800_000, 4000)] == [grid.shape, (200, 200, 20), (20, 20, 10)]


@pytest.mark.parametrize("quantile", [0, 0.5, 0.75])
def test_quantiles_skip_what_is_missing(quantile):
    values = np.random.default_rng(0).random((7, 9))
    values[1:][values[1:] < 0.4] = np.nan
    np.testing.assert_allclose(quantile_present(values, quantile), np.nanquantile(values, quantile, axis=0))
    assert np.isnan(quantile_present(values * np.nan, quantile)).all()
