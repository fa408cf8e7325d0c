"""loops.npz: the Dice of every loop, and the other evidence on each atlas's registration onto each scan."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regqa.io.archive import open_archive, require, write_archive
from regqa.io.files import PathLike

EVIDENCE = ("soft_vote", "hard_vote", "correlation", "confidence", "in_view")
VOTES = ("soft_vote", "hard_vote", "confidence")  # the evidence that depends on other atlases' labels
_MAX_SCANS, _MAX_LABELS = 100_000, 2_000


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

    @property
    def targets(self) -> np.ndarray:
        """The scans without labels. If there is none, every atlas plays the target."""
        everyone = np.arange(len(self.ids))
        return np.setdiff1d(everyone, self.atlases) if len(self.atlases) < len(everyone) else everyone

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


def write_loops(path: PathLike, table: LoopTable, kind: str = "loops") -> None:
    arrays = {name: getattr(table, name) for name in ("ids", "labels", "loops", "loop_dice", "atlases", "fingerprint")}
    if evidence := table.evidence:
        arrays |= {
            "evidence_names": EVIDENCE,
            "evidence_pairs": evidence.pairs,
            "evidence": evidence.values,
            "true_dice": evidence.true_dice,
        }
        arrays |= evidence.between_atlases._asdict() if evidence.between_atlases else {}
    write_archive(path, kind, **arrays)


def read_loops(path: PathLike, kind: str = "loops") -> LoopTable:
    """Only `ids`, `labels`, `loops` and `loop_dice` are required, so a table made elsewhere will do."""
    with open_archive(path, kind) as arrays:
        ids, labels, loops, dice = (
            arrays["ids"].astype(str).tolist(),
            arrays["labels"].astype(np.int64),
            arrays["loops"],
            arrays["loop_dice"],
        )
        require(
            len(ids) <= _MAX_SCANS and 0 < len(labels) <= _MAX_LABELS, "it has no label, or too many scans or labels"
        )
        require(loops.shape[1:] == (3,) and _are_indices(loops, len(ids)), "its loops are not triples of scans")
        require(
            not any((loops[:, leg] == loops[:, leg - 1]).any() for leg in range(3)),
            "a loop passes through one scan twice",
        )
        require(
            dice.shape == (len(loops), len(labels)) and not ((dice < 0) | (dice > 1)).any(),
            "loop_dice does not hold a Dice for each loop and label",
        )
        atlases = arrays["atlases"] if "atlases" in arrays else np.flatnonzero(np.bincount(loops[:, 0]))
        require(atlases.ndim == 1 and _are_indices(atlases, len(ids)), "its atlases are not scans")
        more = BetweenAtlases(arrays["fold_votes"], arrays["counterparts"]) if "fold_votes" in arrays else None
        evidence = None
        if "evidence" in arrays:
            evidence = Evidence(arrays["evidence_pairs"], arrays["evidence"], arrays["true_dice"], more)
            shape = (len(evidence.pairs), len(labels))
            require(
                evidence.pairs.shape[1:] == (2,) and _are_indices(evidence.pairs, len(ids)),
                "its evidence is not about pairs of scans",
            )
            require(
                evidence.values.shape == (*shape, len(EVIDENCE)) and evidence.true_dice.shape == shape,
                "its evidence is malformed",
            )
            if more:
                rows = np.isin(evidence.pairs[:, 1], atlases).sum(), len(labels)
                require(
                    more.counterparts.shape == rows == more.fold_votes.shape[::2]
                    and more.fold_votes.shape[3:] == (len(VOTES),)
                    and _are_indices(more.counterparts, len(labels) + 1),
                    "its evidence between atlases is malformed",
                )
        return LoopTable(ids, labels, loops, dice, atlases, evidence, str(arrays.get("fingerprint", "")))


def _are_indices(array: np.ndarray, count: int) -> bool:
    return array.dtype.kind in "iu" and (not array.size or 0 <= array.min() <= array.max() < count)
