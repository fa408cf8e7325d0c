"""Atlases that give one structure different values."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from regqa.quality.loop_table import LoopTable

_SAME_PLACE = 0.4  # Dice; neighbouring structures reach it only where a registration has failed


class Conflict(NamedTuple):
    """`atlases` draw `value` where `other_atlases` draw `other_value`."""

    value: int
    atlases: list[str]
    other_value: int
    other_atlases: list[str]


def counterparts(dice: np.ndarray, drawn: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For each label of one atlas, the other label that a second atlas draws in its place, from 1, or else 0.

    `dice` has a row for each label of the first and a column for each of the second, which draw the labels marked
    in `drawn` and `known`. A failed registration also lays one label on another, but leaves their namesakes with no
    place. So a counterpart counts only if those are not drawn, or have counterparts too.
    """
    own, best = np.arange(len(dice)), dice.argmax(axis=1)
    moved = (best != own) & (dice[own, best] >= _SAME_PLACE) & (dice.argmax(axis=0)[best] == own)
    while True:
        accounted = moved & (moved[best] | ~drawn[best]) & (np.isin(own, best[moved]) | ~known)
        if (accounted == moved).all():
            return np.where(moved, best + 1, 0)
        moved = accounted


def find_conflicts(table: LoopTable) -> list[Conflict]:
    """Those that no vote can settle. One atlas that swaps two labels against several is outvoted, and flagged."""
    if table.evidence is None or table.evidence.between_atlases is None:
        return []
    pairs, found = table.evidence.pairs[table.atlas_rows], table.evidence.between_atlases.counterparts
    clashes: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)  # by labels, who draws which
    for row, label in np.argwhere(found).tolist():
        (atlas, scan), other = pairs[row].tolist(), int(found[row, label]) - 1
        clashes[min(label, other), max(label, other)].append((atlas, scan) if label < other else (scan, atlas))
    conflicts = []
    for (label, other), clashing in sorted(clashes.items()):
        first, second = _sides(clashing)
        across = np.isin(pairs, first).any(axis=1) & np.isin(pairs, second).any(axis=1)
        is_usual = 2 * sum(one in first and two in second for one, two in clashing) > across.sum()
        is_swap = table.draws[np.ix_(first + second, [label, other])].all()
        is_outvoted = is_swap and min(len(first), len(second)) == 1 < len(table.atlases) - 1
        if is_usual and not is_outvoted:
            first_ids, second_ids = ([table.ids[atlas] for atlas in side] for side in (first, second))
            conflicts.append(Conflict(int(table.labels[label]), first_ids, int(table.labels[other]), second_ids))
    return conflicts


def _sides(clashing: list[tuple[int, int]]) -> tuple[list[int], list[int]]:
    """The opponents of the atlas that clashes most, and theirs."""
    leader = int(np.bincount([one for one, _ in clashing]).argmax())
    second = {two for one, two in clashing if one == leader}
    return sorted({one for one, two in clashing if two in second} - second), sorted(second)
