"""Small exercises that compile the kernels of a run.

Workers that met the kernels in the course of their work would all compile the same one at the same moment. Shared out
as tasks, each is compiled once.
"""

from collections.abc import Callable

import numpy as np

from regqa.core.image import Grid, Image
from regqa.core.resample import resize, warp_labels
from regqa.core.transform import Transform
from regqa.execution.workers import Workers
from regqa.organs.features import Appearance, find_leaves
from regqa.quality.carry import Atlas, carry
from regqa.quality.loops import LoopStart, loop_dice
from regqa.registration.descriptors import describe
from regqa.registration.discrete import choose_shifts
from regqa.registration.energy import Energy
from regqa.registration.folding import unfold, unfolded_share
from regqa.registration.linear import fit_linear
from regqa.registration.overlay import similarity
from regqa.registration.pyramid import build_pyramid
from regqa.registration.refine import refine

_GRID = Grid((16, 16, 16), np.eye(4))


def warm_up(workers: Workers, has_ct: bool) -> None:
    """Longest first. Where the kernels are compiled already, this only loads them."""
    if workers.jobs > 1:
        exercises = [_bend, _align, _judge, *[_find_organs] * has_ct]
        for _ in workers.attempt("Loading kernels", _take, None, exercises):
            pass  # a fault will show in the real work, under the name of its scan


def _take(_: None, exercise: Callable[[], object]) -> None:
    exercise()


def _noise(seed: int) -> Image:
    return Image(np.random.default_rng(seed).random(_GRID.shape, np.float32), _GRID)


def _bend() -> None:
    field = np.zeros((8, 8, 8, 4), np.float32)
    described = describe(_noise(0).voxels, _noise(1).voxels)
    scans = described, described, np.ones(_GRID.shape, bool)
    refine(*scans, choose_shifts(*scans, 1), field, 1, 1.0)
    field[3, 3, 3, 0] = 5
    unfold(field)


def _align() -> None:
    fixed, moving = build_pyramid(_noise(0)), build_pyramid(_noise(1))
    transform = Transform.from_matrix(fit_linear(Energy(fixed, moving)), _GRID)
    similarity(fixed, moving, transform)
    unfolded_share(transform, _GRID)


def _judge() -> None:
    same, labels = Transform.from_matrix(np.eye(4), _GRID), Image(np.ones(_GRID.shape, np.int32), _GRID)
    loop_dice(LoopStart.of(labels, 1), same, [(same, same)])
    carry(Atlas.of(_noise(0), labels), same.inverse.trace(_GRID, _GRID), _noise(1))
    warp_labels(labels, same, _GRID)


def _find_organs() -> None:
    resize(_noise(0), _GRID.halved())
    one_leaf = np.zeros(1, np.int32), np.full(1, -1, np.int16), np.zeros(1, np.uint8), np.zeros(1, np.int32)
    find_leaves(one_leaf, Appearance.of(_noise(0)).integrals, np.zeros((1, 3), np.intp), np.zeros((1, 2, 7), np.int32))
