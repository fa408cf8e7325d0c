"""A target's fused labels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regqa.core.choices import Fusion
from regqa.fusion.correction import corrected
from regqa.fusion.network import Committee
from regqa.fusion.pieces import make_whole
from regqa.fusion.plain import best_atlas, majority
from regqa.fusion.probabilities import Probabilities
from regqa.fusion.vote import Vote


@dataclass(frozen=True)
class Fused:
    vote: Vote
    probabilities: Probabilities  # the best that are known, whichever fusion gave the labels
    labels: np.ndarray  # numbered, on the target's own grid

    @cached_property
    def on_ballot(self) -> np.ndarray:
        return self.vote.ballot.sample(self.labels)


def fuse(
    vote: Vote, fusion: Fusion, correction: Committee | None, is_whole: np.ndarray, ranking: Sequence[int] = ()
) -> Fused:
    """`is_whole` is as `make_whole` takes it. A `ranking` of the atlases takes the place of the vote's own."""
    ballot = vote.ballot
    probabilities = corrected(vote, correction) if correction else vote.weighted.copy()
    make_whole(probabilities, is_whole)
    if fusion is Fusion.BEST:
        return Fused(vote, probabilities, best_atlas(vote, ranking or vote.ranking))
    labels, grid = np.zeros(ballot.target.grid.shape, np.int32), ballot.target.grid.cropped(ballot.region)
    if fusion is Fusion.MAJORITY:
        labels[ballot.region] = majority(vote, grid)
    else:
        labels[ballot.region] = (
            probabilities.decided() if grid.shape == ballot.grid.shape else probabilities.decided_on(grid)
        )
    return Fused(vote, probabilities, labels)
