"""The Dice of every loop, and the other evidence on each atlas's registration onto each scan."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

EVIDENCE = ("soft_vote", "hard_vote", "correlation", "confidence", "in_view")
VOTES = ("soft_vote", "hard_vote", "confidence")  # the evidence that depends on other atlases' labels


def targets_among(scans: int, atlases: Collection[int]) -> list[int]:
    """The scans without labels. If there is none, every atlas plays the target."""
    return sorted(set(range(scans)).difference(atlases) or atlases)


class BetweenAtlases(NamedTuple):
    """More on the q pairs whose scan is an atlas too, in their order among all pairs."""

    fold_votes: np.ndarray  # (q, folds, labels, len(VOTES)): as if that fold's atlases had no labels
    counterparts: np.ndarray  # (q, labels): the other label that the scan draws in a label's place, from 1, or 0


@dataclass(frozen=True, eq=False)
class Evidence:
    pairs: np.ndarray  # (p, 2): atlas and scan
    values: np.ndarray  # (p, labels, len(EVIDENCE)); NaN where the atlas lacks the label
    true_dice: np.ndarray  # (p, labels); NaN unless the scan is an atlas too
    between_atlases: BetweenAtlases | None = None  # not in format version 1

    @classmethod
    def joined(cls, parts: list["Evidence"]) -> "Evidence":
        arrays = zip(*((part.pairs, part.values, part.true_dice) for part in parts), strict=True)
        pairs, values, true_dice = map(np.concatenate, arrays)
        more = [part.between_atlases for part in parts if part.between_atlases]
        return cls(
            pairs, values, true_dice, BetweenAtlases(*map(np.concatenate, zip(*more, strict=True))) if more else None
        )

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[..., EVIDENCE.index(name)].astype(float)


@dataclass(frozen=True, eq=False)
class LoopTable:
    ids: list[str]
    labels: np.ndarray
    loops: np.ndarray  # (m, 3): scans i, j and k
    loop_dice: np.ndarray  # (m, labels); NaN where atlas i lacks the label
    atlases: np.ndarray
    evidence: Evidence | None = None
    fingerprint: str = ""
    label_names: tuple[str, ...] = ()  # one for each label, or none at all

    @property
    def targets(self) -> np.ndarray:
        return np.array(targets_among(len(self.ids), self.atlases.tolist()))

    @property
    def atlas_rows(self) -> np.ndarray:
        """The rows of the evidence whose scan is an atlas too."""
        return np.flatnonzero(np.isin(self.evidence.pairs[:, 1], self.atlases) if self.evidence else [])

    @cached_property
    def draws(self) -> np.ndarray:
        """For each scan and label, whether it is an atlas that draws the label."""
        draws = np.zeros((len(self.ids), len(self.labels)), bool)
        for label, column in enumerate(self.loop_dice.T):
            draws[self.loops[np.isfinite(column), 0], label] = True
            if self.evidence:
                draws[self.evidence.pairs[np.isfinite(self.evidence.values[:, label, 0]), 0], label] = True
        return draws

    @property
    def common_labels(self) -> np.ndarray:
        """The labels that enter a mean. One that a single atlas of several draws may be a slip of the brush."""
        shared = self.draws.sum(axis=0) > 1
        return shared if shared.any() else ~shared
