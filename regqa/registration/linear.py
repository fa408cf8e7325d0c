"""Linear registration: find a start, then minimise the energy from coarse to fine."""

import itertools
from dataclasses import replace

import numpy as np

from regqa.core.boxes import Boxes
from regqa.core.image import Grid, apply_matrix, scale_and_shift
from regqa.core.transform import MATRIX_DECIMALS
from regqa.core.turns import CUBE_TURNS, as_matrix, between_grids, degrees_of
from regqa.registration.divergence import OUT_OF_VIEW_WEIGHT
from regqa.registration.energy import POOL, Energy
from regqa.registration.optimisers import OPTIMISERS, Motions, Term, descend, total_energy

_STEPS, _BATCH = 30, 1024
_SEARCH_STARTS, _SEARCH_STEPS, _SEARCH_BATCH = 3, 10, 512
# Coarsest voxels between the translations that are tried: within the reach of a descent, and odd enough that round
# extents do not sit on a tie.
_SEARCH_STRIDE = 1.37
_SAME_BODY_GAIN = 1.5  # the factor by which MI must rise when the organs let go
_SAME_BODY = 0.8  # nats of MI that two people's torsos do not reach
_BODIES_DIFFER = 10.0  # mm by which a face strays between people, however well it is found
_RIVAL_BATCH, _RIVAL_SHARE, _RIVAL_DEGREES = 2048, 0.75, 25.0
_CAME_ROUND = 10.0  # degrees from a turn that the headers deny; a descent from the headers may stop short of it
_ORGANS_FOR_A_TURN = 4
_PEOPLE_DIFFER = 0.25  # the distance between two bodies' organs, against their spread, that needs no turn to explain it
_CLEARLY_TURNED = 0.6  # the distance between the organs' centres that the turn leaves, against the headers'


def fit_linear(energy: Energy, model: str = "affine", optimizer: str = "sgd") -> np.ndarray:
    """The 4×4 matrix from fixed to moving points."""
    centre = energy.fixed.finest.grid.centre
    shifts = [organ_shift(*energy.organs) + centre] if energy.organs else _search_shifts(energy)
    matrix = _minimise(energy, [scale_and_shift(shift=shift) for shift in shifts], model, optimizer)
    if energy.organs and energy.use_information:
        # Boxes cannot turn. Two scans of one body match so much better than two people do that MI may overrule them.
        free = _minimise(replace(energy, organs=None), [matrix], model, "sgd")
        information: list[Term] = [energy.information(0)]
        if -total_energy(information, free, POOL) > max(
            -_SAME_BODY_GAIN * total_energy(information, matrix, POOL), _SAME_BODY
        ):
            matrix = free
    return (matrix @ energy.centring).round(MATRIX_DECIMALS)


def refine_linear(energy: Energy, model: str, optimizer: str, matrix: np.ndarray) -> np.ndarray:
    """As `fit_linear`, from a given matrix."""
    centred = matrix @ np.linalg.inv(energy.centring)
    return (_minimise(energy, [centred], model, optimizer) @ energy.centring).round(MATRIX_DECIMALS)


def has_turned_rival(energy: Energy, level: int, matrix: np.ndarray) -> bool:
    """Whether the scans match nearly as well with the axes swapped, as round things do."""
    grids = energy.fixed.finest.grid, energy.moving.finest.grid
    turns = CUBE_TURNS if grids[0].ndim == 3 else CUBE_TURNS[CUBE_TURNS[:, 0, 0] == 1]
    centred, pivot = matrix @ np.linalg.inv(energy.centring), energy.points[:_RIVAL_BATCH, :3].mean(axis=0)
    landing = scale_and_shift(shift=apply_matrix(centred, pivot))
    rivals = [
        landing @ as_matrix(turn) @ scale_and_shift(shift=-pivot)
        for turn in between_grids(turns, *grids)
        if degrees_of(turn.T @ matrix[:3, :3]) > (_RIVAL_DEGREES if degrees_of(turn) < _RIVAL_DEGREES else _CAME_ROUND)
    ]
    if degrees_of(matrix) > _CAME_ROUND:  # it may have settled on the outline, a quarter or a half turn from the truth
        rivals += [
            centred @ scale_and_shift(shift=pivot) @ as_matrix(turn) @ scale_and_shift(shift=-pivot)
            for turn in turns[1:]
        ]
    own, *others = (-total_energy([energy.information(level)], each, _RIVAL_BATCH) for each in [centred, *rivals])
    return max(others) > _RIVAL_SHARE * own


def _minimise(energy: Energy, matrices: list[np.ndarray], model: str, optimizer: str) -> np.ndarray:
    """From each start, and after a while from the best alone."""
    levels, axes = energy.fixed.levels, energy.fixed.finest.grid.axes
    motions = Motions.of(model, energy.points[:2048], axes)
    for level in reversed(range(len(levels))):
        terms, reach = energy.terms(level), levels[level].grid.mean_spacing
        matrices = [
            motions.confine(OPTIMISERS[optimizer](terms, motions, matrix, reach, _STEPS, _BATCH, POOL), axes)
            for matrix in matrices
        ]
        # The coarsest level is too blurred to judge between rival starts.
        if len(matrices) > 1 and (level == 0 or level < len(levels) - 1):
            matrices = [min(matrices, key=lambda matrix: total_energy(terms, matrix, POOL // 2))]
    return matrices[0]


def organ_shift(fixed: Boxes, moving: Boxes) -> np.ndarray:
    """The translation that best lays box on box, trusting each face as far as the forest does."""
    seen = fixed.in_view * moving.in_view + OUT_OF_VIEW_WEIGHT
    weights = (seen[:, None] / (fixed.sd**2 + moving.sd**2 + _BODIES_DIFFER**2)).reshape(-1, 3, 2)
    return ((moving.faces - fixed.faces).reshape(-1, 3, 2) * weights).sum(axis=(0, 2)) / weights.sum(axis=(0, 2))


def organ_turn(organs: tuple[Boxes, Boxes], fixed: Grid, moving: Grid) -> np.ndarray | None:
    """The turn from one scan's organs to the other's, if they clearly do not lie as the headers say."""
    if len(organs[0].organs) < _ORGANS_FOR_A_TURN:
        return None
    first, second = (boxes.centres - boxes.centres.mean(axis=0) for boxes in organs)
    turns, unturned = between_grids(CUBE_TURNS, fixed, moving), np.linalg.norm(first - second)
    misses = np.linalg.norm(turns @ first.T - second.T, axis=(1, 2))
    is_clear = unturned > _PEOPLE_DIFFER * np.linalg.norm(first) and misses.min() < _CLEARLY_TURNED * unturned
    return turns[misses.argmin()] if is_clear else None


def share_anatomy(organs: tuple[Boxes, Boxes], fixed: Grid, moving: Grid) -> bool:
    """Whether both scans show some organ, or else the same stretch of body between organs."""
    if np.minimum(organs[0].in_view, organs[1].in_view).max() > 0.5:
        return True
    fixed_heights, moving_heights = fixed.corners()[:, 2] + organ_shift(*organs)[2], moving.corners()[:, 2]
    common = min(fixed_heights.max(), moving_heights.max()) - max(fixed_heights.min(), moving_heights.min())
    return bool(common > 0.5 * min(np.ptp(fixed_heights), np.ptp(moving_heights)))


def _search_shifts(energy: Energy) -> list[np.ndarray]:
    """Starts: centre on centre, and the best translation over all fair overlaps if that lies somewhere else."""
    coarsest = len(energy.fixed.levels) - 1
    fixed, moving = energy.fixed.levels[coarsest].grid, energy.moving.finest.grid
    span = np.abs(fixed.extent - moving.extent) / 2 + np.minimum(fixed.extent, moving.extent) / 4
    counts = np.where(np.array(fixed.shape) > 1, (span / fixed.mean_spacing / _SEARCH_STRIDE).astype(int).clip(1, 8), 0)
    stride = span / counts.clip(1)
    shifts = np.array(list(itertools.product(*(range(-count, count + 1) for count in counts)))) * stride
    information, centred = energy.information(coarsest), scale_and_shift(shift=moving.centre)
    values = information.scan_shifts(centred, shifts, slice(_SEARCH_BATCH))
    motions = Motions.of("shift", energy.points[:_SEARCH_BATCH], fixed.axes)
    ends = []
    for _ in range(_SEARCH_STARTS):
        shift = shifts[values.argmin()]
        values[(np.abs(shifts - shift) < 1.5 * stride).all(axis=1)] = np.inf
        start = scale_and_shift(shift=moving.centre + shift)
        ends.append(descend([information], motions, start, fixed.mean_spacing, _SEARCH_STEPS, _SEARCH_BATCH, POOL))
    best = min(ends, key=lambda matrix: total_energy([information], matrix, 4096))[:3, 3]
    return [best] if np.linalg.norm(best - moving.centre) < 2 * fixed.mean_spacing else [best, moving.centre]
