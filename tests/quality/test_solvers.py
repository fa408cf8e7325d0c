import itertools

import numpy as np
import pytest
from scipy import optimize

from regqa.quality.estimation import estimate_from_loops
from regqa.quality.loop_table import LoopTable
from regqa.quality.solvers import DICE_FLOOR, solve_loops
from regqa.quality.system import CompleteSystem, SparseSystem, build_systems

# Scans, atlases, and the share of the loops that is kept.
SYSTEMS = [(3, 1, 1), (4, 2, 1), (4, 4, 1), (6, 1, 1), (7, 2, 1), (8, 3, 1), (8, 7, 1), (8, 4, 0.7), (7, 3, 0.25)]


def simulate(scans, atlases, kept, seed=0):
    rng = np.random.default_rng(seed)
    pairs = list(itertools.permutations(range(scans), 2))
    loops = np.array(
        [loop for loop in itertools.permutations(range(scans), 3) if loop[0] < atlases and rng.random() < kept]
    )
    design = np.zeros((len(loops), len(pairs)))
    for row, (i, j, k) in enumerate(loops):
        design[row, [pairs.index(leg) for leg in ((i, j), (j, k), (k, i))]] = 1
    dice = np.exp(
        design @ np.log((1.1 - rng.gamma(1, 0.2, len(pairs))).clip(0.02, 1)) + rng.normal(0, 0.1, len(loops))
    ).clip(0, 1)
    dice[0] = 0
    used = design.any(axis=0)
    return loops, dice[:, None], np.array(pairs)[used], design[:, used]


def on_scale(method, dice, estimates):
    dice, estimates = dice[:, 0], estimates[:, 0]
    return (np.log(dice.clip(DICE_FLOOR)), np.log(estimates)) if method.endswith("mul") else (dice, estimates)


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("method", ["alg-add", "alg-mul"])
def test_unbounded_solutions_match_the_pseudo_inverse(system, method):
    loops, dice, pairs, design = simulate(*system)
    values, solution = on_scale(method, dice, solve_loops(system[0], loops, dice, pairs, method))
    np.testing.assert_allclose(solution, np.linalg.pinv(design, rcond=1e-10) @ values, atol=1e-7)


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize(("method", "bounds"), [("opt-add", (0, 1)), ("opt-mul", (-np.inf, 0))])
@pytest.mark.parametrize("seed", range(2))
def test_bounded_solutions_reach_scipys_residual_with_the_least_norm(system, method, bounds, seed):
    loops, dice, pairs, design = simulate(*system, seed)
    values, solution = on_scale(method, dice, solve_loops(system[0], loops, dice, pairs, method))
    assert bounds[0] <= solution.min() <= solution.max() <= bounds[1]
    assert (
        np.sum((design @ solution - values) ** 2) / 2
        <= optimize.lsq_linear(design, values, bounds, tol=1e-12).cost + 1e-6
    )
    # A heavy fit with a light ridge tends to the shortest of the best solutions.
    ridged = optimize.lsq_linear(
        np.vstack([design * 1e3, np.eye(len(pairs))]),
        np.append(values * 1e3, np.zeros(len(pairs))),
        bounds,
        method="bvls",
        tol=1e-14,
    )
    np.testing.assert_allclose(solution, ridged.x, atol=2e-3)


def test_the_closed_form_serves_only_complete_systems():
    loops, dice, _, _ = simulate(6, 3, 1)
    assert isinstance(next(build_systems(6, loops[::-1], dice, np.asarray)), CompleteSystem)
    loops[0] = loops[1]
    assert isinstance(next(build_systems(6, loops, dice, np.asarray)), SparseSystem)


def test_per_target_solves_each_target_with_the_atlases_alone():
    loops, dice, _, _ = simulate(7, 4, 1)
    table = LoopTable(list("abcdefg"), np.array([1]), loops, dice, np.arange(4))
    estimates = estimate_from_loops(table, "alg-add", per_target=True)
    for target in (4, 5, 6):
        kept = np.isin(loops, [0, 1, 2, 3, target]).all(axis=1)
        expected = solve_loops(
            5, loops[kept].clip(max=4), dice[kept], np.array([(atlas, 4) for atlas in range(4)]), "alg-add"
        )
        np.testing.assert_allclose(estimates.dice[estimates.pairs[:, 1] == target, :1], expected)


def test_an_atlas_that_plays_the_target_does_not_use_its_own_loops():
    loops, dice, _, _ = simulate(5, 5, 1)
    before, after = (
        estimate_from_loops(LoopTable(list("abcde"), np.array([1]), loops, values, np.arange(5)), "opt-mul")
        for values in (dice, np.where(loops[:, :1] == 2, 0.1, dice))
    )
    own = before.pairs[:, 1] == 2
    assert np.array_equal(before.dice[own], after.dice[own])
    assert not np.allclose(before.dice[~own], after.dice[~own])


@pytest.mark.parametrize("kept", [1, 0.7])
@pytest.mark.parametrize("method", ["opt-mul", "alg-add"])
def test_labels_and_left_out_atlases_solved_together_give_what_each_gives_alone(kept, method):
    loops, first, pairs, _ = simulate(7, 4, kept)
    dice = np.column_stack([first, first**2, np.where(loops[:, :1] == 1, np.nan, first), first[::-1]])
    together = solve_loops(7, loops, dice, pairs, method, left_out=pairs[:, 1])
    for scan, label in itertools.product((0, 1, 6), range(4)):
        used, own = (loops[:, 0] != scan) & np.isfinite(dice[:, label]), pairs[:, 1] == scan
        alone = solve_loops(7, loops[used], dice[used, label, None], pairs[own], method)
        np.testing.assert_allclose(together[own, label], alone[:, 0], atol=1e-4)
