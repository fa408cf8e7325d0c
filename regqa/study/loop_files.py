"""loops.npz, and its parts."""

import numpy as np

from regqa.core import limits
from regqa.io.archive import open_archive, require, write_archive
from regqa.io.files import PathLike
from regqa.quality.loop_table import EVIDENCE, VOTES, BetweenAtlases, Evidence, LoopTable


def write_loops(path: PathLike, table: LoopTable, kind: str = "loops") -> None:
    arrays = {name: getattr(table, name) for name in ("ids", "labels", "loops", "loop_dice", "atlases", "fingerprint")}
    if table.label_names:
        arrays["label_names"] = table.label_names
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
            len(ids) <= limits.SCANS and 0 < len(labels) <= limits.LABELS,
            "it has no label, or too many scans or labels",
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
        names = tuple(np.ravel(arrays.get("label_names", ())).astype(str).tolist())
        require(len(names) in (0, len(labels)), "it has another number of names than of labels")
        return LoopTable(ids, labels, loops, dice, atlases, evidence, str(arrays.get("fingerprint", "")), names)


def _are_indices(array: np.ndarray, count: int) -> bool:
    return array.dtype.kind in "iu" and (not array.size or 0 <= array.min() <= array.max() < count)
