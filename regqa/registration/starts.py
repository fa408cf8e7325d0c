"""Choosing among linear alignments by how well each one does once it is roughly bent.

Mutual information often prefers a wrong overlap, from which no deformation recovers.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from regqa.core.boxes import Boxes
from regqa.core.image import Grid, apply_matrix, box_corners
from regqa.core.threads import spread
from regqa.core.transform import MATRIX_DECIMALS, Transform
from regqa.core.turns import LARGE_TURN, degrees_of
from regqa.registration.deformable import fit_roughly, rough_level
from regqa.registration.energy import Energy
from regqa.registration.linear import has_turned_rival, refine_linear
from regqa.registration.overlay import Overlay
from regqa.registration.pyramid import Pyramid
from regqa.registration.search import Placement, lattice_spacing, search_placements

_CLEARLY_RIGHT = {2: 0.42, 3: 0.6}  # by dimension: an agreement that scans do not reach when one lies back to front
_RIVALS, _RIVAL_VOTES = 4, 0.8  # how many, and their least votes against the best
_UPRIGHT_RIVALS, _UPRIGHT_VOTES, _UPRIGHT = 3, 0.6, 20.0  # those within that many degrees of the headers get more room
_CLOSE_SECOND = 0.9  # the votes that a rival needs when the search confirms the first start
_DISTINCT = {2: 3.0, 3: 1.0}  # lattice voxels from the first start, beyond which a rough fit may end somewhere else
_TURNED = 0.3  # of a large turn's merit, which it forfeits as far as the scans disagree: most headers are right
_WORTH_REFINING = 0.9
_ONE_FRAME = 0.45  # an agreement that two people seldom reach before any alignment
_AGREES_BETTER = 0.005
_OVERLAP_POWER, _ORGAN_POWER = 0.7, 0.25


@dataclass(frozen=True, eq=False)
class Start:
    fixed: Pyramid
    moving: Pyramid
    linear: np.ndarray
    boxes: tuple[Boxes | None, Boxes | None] = (None, None)

    @cached_property
    def rough(self) -> Transform:
        return fit_roughly(self.fixed, self.moving, self.linear)

    @cached_property
    def _overlay(self) -> Overlay:
        return Overlay.of(self.fixed, rough_level(self.fixed), self.moving, self.rough)

    @cached_property
    def agreement(self) -> float:
        return self._overlay.agreement()

    @property
    def is_clear(self) -> bool:
        return self.agreement > _CLEARLY_RIGHT[self.fixed.finest.grid.ndim]

    @cached_property
    def merit(self) -> float:
        """Only to compare the starts of one pair. A small overlap matches more easily, so it counts against a start."""
        overlay = self._overlay
        match = self.agreement * overlay.correlation(4) * float(overlay.judged.mean()) ** _OVERLAP_POWER
        forfeit = _TURNED * (1 - self.agreement) * min(degrees_of(self.linear) / LARGE_TURN, 1)
        return match * self._organs_shown() ** _ORGAN_POWER * (1 - forfeit)

    def _organs_shown(self) -> float:
        """Where only one scan's organs are known, how much of them lies inside the other scan."""
        match self.boxes:
            case Boxes() as boxes, None:
                return _share_inside(boxes, self.linear, self.moving.finest.grid)
            case None, Boxes() as boxes:
                return _share_inside(boxes, np.linalg.inv(self.linear), self.fixed.finest.grid)
        return 1.0


def best_start(first: Start, energy: Energy, model: str, optimizer: str) -> Start:
    """The first, unless it is in doubt and a search finds better."""
    if first.is_clear and not has_turned_rival(energy, rough_level(first.fixed), first.linear):
        return first
    placements = _shortlist(search_placements(first.fixed, first.moving))
    if placements and not _is_distinct(first, placements[0].matrix):
        placements = [each for each in placements if each.votes > _CLOSE_SECOND * placements[0].votes]
    rivals = [
        replace(first, linear=placement.matrix.round(MATRIX_DECIMALS))
        for placement in placements
        if _is_distinct(first, placement.matrix)
    ]
    spread(lambda start: start.merit, rivals)
    best = max(rivals, key=lambda start: start.merit, default=None)
    if best is None or best.merit < _WORTH_REFINING * first.merit:
        return first
    refined = replace(first, linear=refine_linear(energy, model, optimizer, best.linear))
    return max([first, refined, best], key=lambda start: start.merit)


def or_as_scanned(start: Start) -> Start:
    """One body in one frame, such as two phases of breathing, may be better left as its headers have it.

    An affine map follows the organs that move, and takes what lies still out of place.
    """
    unmoved = Transform.from_matrix(np.eye(4), start.fixed.finest.grid)
    if not _is_distinct(start, unmoved.linear):
        return start
    if Overlay.of(start.fixed, rough_level(start.fixed), start.moving, unmoved).agreement() < _ONE_FRAME:
        return start
    rival = replace(start, linear=unmoved.linear)
    # Two people in one scanner's frame overlap more as they lie, and so gain merit, but they agree no better.
    return rival if rival.merit > start.merit and rival.agreement > start.agreement + _AGREES_BETTER else start


def _shortlist(placements: list[Placement]) -> list[Placement]:
    most = max((each.votes for each in placements), default=0)
    leading = [each for each in placements[:_RIVALS] if each.votes > _RIVAL_VOTES * most]
    upright = [each for each in placements if each.votes > _UPRIGHT_VOTES * most and each.tilt < _UPRIGHT]
    return list(dict.fromkeys(leading + upright[:_UPRIGHT_RIVALS]))


def _is_distinct(start: Start, matrix: np.ndarray) -> bool:
    grid = start.fixed.finest.grid
    points = (grid.corners() + grid.centre) / 2
    distance = np.linalg.norm(apply_matrix(matrix, points) - apply_matrix(start.linear, points), axis=1).mean()
    return bool(distance > _DISTINCT[grid.ndim] * lattice_spacing(grid, start.moving.finest.grid))


def _share_inside(boxes: Boxes, matrix: np.ndarray, grid: Grid) -> float:
    """Never 0: the scans may share only what lies between the organs."""
    faces = boxes.faces[boxes.in_view > 0.5]
    if not len(faces):
        return 1.0
    low, high = faces[:, None, 0::2], faces[:, None, 1::2]
    points = apply_matrix(grid.inverse @ matrix, low + (high - low) * box_corners([0.2] * 3, [0.8] * 3))
    return max(float(((points > 0) & (points < grid.shape)).all(axis=-1).mean()), 0.05)
