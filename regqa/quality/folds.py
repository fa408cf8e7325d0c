"""Groups of atlases that are held out together, so that none has a part in what is learnt for it."""

from collections.abc import Sequence

import numpy as np

MOST_FOLDS = 10  # up to this each atlas is held out alone; beyond it the cost would grow for little gain


def split_into_folds(atlases: Sequence[int] | np.ndarray) -> list[list[int]]:
    ordered = sorted(map(int, atlases))
    return [ordered[first::MOST_FOLDS] for first in range(min(len(ordered), MOST_FOLDS))]


def electorates(voters: Sequence[int], folds: Sequence[Sequence[int]]) -> np.ndarray:
    """A row of ones for all voters, and then for each fold a row with zeros for its members."""
    return np.array([[voter not in fold for voter in voters] for fold in ([], *folds)], np.float32)
