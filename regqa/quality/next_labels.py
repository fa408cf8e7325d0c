"""Which scans would be most worth labelling next."""

from typing import NamedTuple

import numpy as np

from regqa.core.overlap import mean_present
from regqa.quality.estimation import loop_estimates
from regqa.quality.loop_table import LoopTable


class Suggestion(NamedTuple):
    scan: int
    best_dice: float  # of today's atlases on it
    also_serves: int  # other targets that it would fit better than any atlas does


def suggest_labels(table: LoopTable, best_dice: dict[int, float], count: int) -> list[Suggestion]:
    """Choose greedily among the scans in `best_dice` by the Dice that the cohort would gain.

    A labelled scan gains all that it lacks now. Each target gains what the loops say the new atlas has over its best.
    """
    candidates = np.array(sorted(best_dice), int)
    legs = np.unique(table.loops[:, 1].astype(np.int64) * len(table.ids) + table.loops[:, 2])
    pairs = np.column_stack(np.divmod(legs, len(table.ids)))
    pairs = pairs[np.isin(pairs[:, 1], candidates)]
    moving, fixed = pairs.T
    fits = np.nan_to_num(mean_present(loop_estimates(table, pairs, rough=True)))
    served, lacking = np.zeros((2, len(table.ids)))
    from_atlas = np.isin(moving, table.atlases)
    np.maximum.at(served, fixed[from_atlas], fits[from_atlas])
    lacking[candidates] = [1 - best_dice[scan] for scan in candidates]
    suggestions = []
    for _ in range(min(count, len(candidates))):
        gains = (fits - served[fixed]).clip(0)
        scan = int(candidates[(lacking + np.bincount(moving, gains, len(table.ids)))[candidates].argmax()])
        own = moving == scan
        suggestions.append(Suggestion(scan, best_dice[scan], int(np.count_nonzero(gains[own]))))
        lacking[fixed[own]] -= gains[own]
        served[fixed[own]] += gains[own]
        served[scan], candidates = 1, candidates[candidates != scan]
    return suggestions
