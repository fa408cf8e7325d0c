"""The four estimators of the loop method: additive or multiplicative, unbounded or bounded."""

from collections.abc import Callable, Iterator

import numpy as np

from regqa.quality.system import LoopSystem, build_systems, conjugate_gradients

LOOP_METHODS = ("opt-mul", "opt-add", "alg-mul", "alg-add")
DICE_FLOOR = 1e-3  # a loop Dice of 0 has no logarithm
_MAX_STEPS = 5000
_MOST_UNKNOWNS, _MOST_VALUES = 100_000, 30_000_000  # in one solution for several labels
_TOLERANCE = {False: 1e-8, True: 1e-5}  # by whether a rough solution will do


def solve_loops(
    scans: int,
    loops: np.ndarray,
    dice: np.ndarray,
    pairs: np.ndarray,
    method: str = "opt-mul",
    left_out: np.ndarray | int = -1,
    rough: bool = False,
) -> np.ndarray:
    """Estimate the Dice of `pairs`, rows of (moving, fixed), for each column of loop Dice. NaN for a pair in no loop.

    A pair's estimate uses no loop that starts at its scan `left_out`, so that this scan's label plays no part. A
    `rough` solution is less precise, and is not the shortest where finding that would be slow.
    """
    estimates, left_out = np.full((len(pairs), dice.shape[1]), np.nan), np.broadcast_to(left_out, len(pairs))
    multiplicative, without = method.endswith("mul"), np.unique(left_out).tolist()
    to_value = (lambda values: np.log(values.clip(DICE_FLOOR))) if multiplicative else np.asarray
    low, high = (-np.inf, 0.0) if multiplicative else (0.0, 1.0)
    keys = pairs[:, 0].astype(np.intp) * scans + pairs[:, 1]
    for labels in _label_groups(dice, min(scans * scans, 3 * len(loops))):
        own_dice = dice if len(labels) == dice.shape[1] else dice[:, labels]
        for scan, system in zip(without, build_systems(scans, loops, own_dice, to_value, without), strict=True):
            if not len(system.keys):
                continue
            unknowns = conjugate_gradients(system.normal_product, system.right_side)
            if method.startswith("opt") and (unknowns.min() < low or unknowns.max() > high):
                unknowns = _least_norm(system, _bounded_fit(system, unknowns, low, high, rough), low, high, rough)
            rows = np.flatnonzero(left_out == scan)
            places = np.searchsorted(system.keys, keys[rows]).clip(max=len(system.keys) - 1)
            found = (system.keys[places] == keys[rows]) & (system.loop_counts[places, 0] > 0)
            estimates[np.ix_(rows[found], labels)] = unknowns[places[found]]
    return np.exp(estimates) if multiplicative else estimates


def _label_groups(dice: np.ndarray, unknowns: int) -> Iterator[list[int]]:
    """Labels that the same atlases draw share their system, and are solved together as far as that is quicker."""
    groups: dict[bytes, list[int]] = {}
    for label, column in enumerate(dice.T):
        groups.setdefault(np.packbits(np.isfinite(column)).tobytes(), []).append(label)
    size = max(1, min(_MOST_UNKNOWNS // max(unknowns, 1), _MOST_VALUES // max(len(dice), 1)))
    for labels in groups.values():
        yield from (labels[first : first + size] for first in range(0, len(labels), size))


def _bounded_fit(system: LoopSystem, start: np.ndarray, low: float, high: float, rough: bool) -> np.ndarray:
    """Projected gradient descent. Each loop has three legs, so three times the diagonal bounds AᵀA from above."""
    rate = 1 / (3 * system.loop_counts.clip(1))
    return _accelerate(
        lambda d: (d - rate * (system.normal_product(d) - system.right_side)).clip(low, high),
        start.clip(low, high),
        _TOLERANCE[rough] / 10,
    )


def _least_norm(system: LoopSystem, fit: np.ndarray, low: float, high: float, rough: bool) -> np.ndarray:
    """Among the bounded solutions that give the same loops as `fit`, find the shortest.

    By duality it is clip(z) for some z with no part in the null space, and ascent on z finds that.
    """

    def in_general(unknowns: np.ndarray) -> np.ndarray:
        return conjugate_gradients(system.normal_product, system.normal_product(unknowns))

    def without_potentials(unknowns: np.ndarray) -> np.ndarray:
        return unknowns - system.potential_part(unknowns)

    # The null space is usually the potentials alone, which are quick to remove. A random vector tells.
    probe = np.random.default_rng(0).normal(size=(len(system.keys), 1)) * (system.loop_counts > 0)
    is_quick = np.allclose(in_general(probe), without_potentials(probe), atol=1e-5)
    if rough and not is_quick:
        return fit
    visible_part = without_potentials if is_quick else in_general
    ascent = _accelerate(lambda z: z + visible_part(fit - z.clip(low, high)), visible_part(fit), _TOLERANCE[rough])
    return ascent.clip(low, high)


def _accelerate(step: Callable[[np.ndarray], np.ndarray], start: np.ndarray, tolerance: float) -> np.ndarray:
    """Iterate a gradient step with Nesterov's momentum, dropping the momentum whenever it points uphill."""
    current = ahead = start
    run = 0
    for _ in range(_MAX_STEPS):
        following = step(ahead)
        change, advance = following - ahead, following - current
        current = following
        if np.abs(change).max() < tolerance:
            break
        run = 0 if np.vdot(change, advance) < 0 else run + 1
        ahead = current + run / (run + 3) * advance
    return current
