import numpy as np
import pytest

from regqa.fusion.calibration import Calibration, Trials, dice_of, lack_of
from regqa.fusion.signs import LabelSigns
from regqa.quality.spread import Norm, excess, mean_with_interval
from regqa.quality.suspects import suspect_labels
from regqa.report.held_out import HeldOutScans
from regqa.study.volume_tables import HeldOutLabel


def simulated(rng, scans, offsets):
    """Signs, true Dice and volume errors of labels that differ in what they usually lack."""
    expected = rng.normal(0.85, 0.03, (scans, len(offsets))).clip(0.5, 0.98)
    lack = 0.8 * lack_of(expected) + offsets + rng.normal(0, 0.2, expected.shape)
    signs = LabelSigns._make([np.zeros(expected.shape)] * len(LabelSigns._fields))
    signs = signs._replace(expected=expected, agreement=expected - 0.05, correlation=expected * 0 + 0.8)
    return Trials(signs, None, dice_of(lack), rng.normal(0, 0.4, lack.shape) * np.exp(lack))


@pytest.mark.parametrize(("atlases", "labels"), [(4, 1), (10, 2), (6, 30)])
def test_intervals_cover_nine_in_ten(atlases, labels):
    rng, covered = np.random.default_rng(0), []
    for _ in range(600 // (labels + 5)):
        offsets = rng.normal(-0.3, 0.15, labels)
        new = simulated(rng, 20, offsets)
        found = Calibration.of(simulated(rng, atlases, offsets)).estimate(new.signs)
        inside = (found.low <= new.dice) & (new.dice <= found.high), np.abs(new.volume) <= np.log(found.volume_factor)
        covered.append(np.mean(inside, axis=(1, 2)))
    assert np.mean(covered, axis=0) == pytest.approx(0.91, abs=0.05)


def test_a_label_that_no_trial_draws_borrows_its_interval():
    trials = simulated(np.random.default_rng(0), 6, np.full(8, -0.3))
    trials.dice[:, 0] = trials.volume[:, 0] = np.nan
    found = Calibration.of(trials).estimate(trials.signs)
    widths = (found.high - found.low).mean(axis=0)
    assert widths[1:].mean() < widths[0] < 1.5 * widths[1:].mean()


def test_a_hard_atlas_widens_the_interval_and_does_not_raise_the_estimates():
    trials = simulated(np.random.default_rng(0), 9, np.full(1, -0.3))
    before = Calibration.of(trials).estimate(trials.signs)
    trials.dice[0] = 0.3
    after = Calibration.of(trials).estimate(trials.signs)
    assert -0.02 < (after.dice - before.dice)[1:].mean() <= 0
    assert (after.high - after.low)[1:].mean() > 1.3 * (before.high - before.low)[1:].mean()


def test_what_is_unusual_depends_on_the_atlases_own_spread():
    rng, norm = np.random.default_rng(0), Norm(0, 0.01)
    tight, loose = (excess(np.array([1.0]), rng.normal(0, sd, (10, 1)), norm, 0.01) for sd in (0.1, 1))
    assert loose < 1 < tight
    passed = [excess(rng.normal(size=(50, 1)), rng.normal(size=(8, 1)), norm, 0.02) > 1 for _ in range(200)]
    assert 0.01 < np.mean(passed) < 0.05


def test_an_atlas_is_accused_of_a_wrong_label_but_not_of_a_poor_registration():
    true, agreement, correlation = np.random.default_rng(0).normal(0.85, 0.015, (3, 8, 2))
    true[2, 0] = true[5, 0] = 0.35
    agreement[5, 0], correlation[5, 0] = 0.7, 0.7
    assert np.argwhere(suspect_labels(true, agreement, correlation)).tolist() == [[2, 0]]


def test_the_interval_of_a_mean_narrows_as_far_as_errors_are_independent():
    rows = np.array([[0.8, 0.7, 0.9]] * 4 + [[np.nan] * 3])
    np.testing.assert_allclose(
        [mean_with_interval(rows, each) for each in (1, 0)], [[0.8, 0.7, 0.9], [0.8, 0.75, 0.85]]
    )


@pytest.mark.parametrize(("noise", "can_order"), [(0.01, True), (1, False)])
def test_held_out_atlases_show_whether_the_estimates_order_scans(noise, can_order):
    rng = np.random.default_rng(1)
    true = rng.normal(0, 0.03, (10, 1)) + np.array([0.6, 0.9])  # the labels' difference must not pass for order
    dice = (true - [0.6, 0.9] + rng.normal(0, noise, true.shape)) / (1 + 30 * noise) + [0.6, 0.9]
    rows = [
        HeldOutLabel(str(scan), label, true[scan, label], each, 0, 1) for (scan, label), each in np.ndenumerate(dice)
    ]
    assert HeldOutScans.of(rows).can_order == can_order
