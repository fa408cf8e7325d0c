"""dice.csv and selection.csv."""

import math
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from regqa.core.errors import RegqaError
from regqa.io.files import PathLike, short_fingerprint
from regqa.io.tables import read_table, write_table

ALL = "all"  # in the label column: the mean over labels


class Estimate(NamedTuple):
    atlas: str
    target: str
    label: str
    dice: float
    low: float  # NaN if there is no interval
    high: float
    flag: str


@dataclass(frozen=True)
class Estimates:
    rows: list[Estimate]
    fingerprint: str  # of the loops behind them, or empty in a table made elsewhere

    def by_target(self) -> dict[str, dict[str, list[Estimate]]]:
        """For each target and label the atlases' rows, best first. Ties go to the atlas that sorts first."""
        grouped: dict[str, dict[str, list[Estimate]]] = {row.target: {} for row in self.rows}
        for row in sorted(self.rows, key=lambda row: (-row.dice, row.atlas)):
            grouped[row.target].setdefault(row.label, []).append(row)
        return grouped

    def target_fingerprints(self) -> dict[str, str]:
        return {target: short_fingerprint(self.fingerprint, rows) for target, rows in self.by_target().items()}


def write_estimates(path: PathLike, estimates: Estimates) -> None:
    write_table(path, (*Estimate._fields, "fingerprint"), ((*row, estimates.fingerprint) for row in estimates.rows))


def read_estimates(path: PathLike) -> Estimates:
    rows: dict[tuple[str, str, str], Estimate] = {}
    fingerprints: set[str] = set()
    for row in read_table(path, ("atlas", "target", "label", "dice")):
        label = ALL if row.text("label").casefold() == ALL else f"{row.number('label'):.0f}"
        key = row.text("atlas"), row.text("target"), label
        if key in rows:
            raise row.problem(f"atlas {key[0]}, target {key[1]} and label {label} are listed twice")
        if "fingerprint" in row.columns and "fingerprint" not in row.cells and fingerprints - {""}:
            raise row.problem("the table is cut off; write it again with regqa estimate-dice")
        rows[key] = Estimate(
            *key, row.number("dice"), row.number("low", math.nan), row.number("high", math.nan), row["flag"]
        )
        fingerprints.add(row["fingerprint"].casefold())
    if not rows:
        raise RegqaError(f"{path}: lists no estimate")
    if len(fingerprints - {""}) > 1:
        raise RegqaError(
            f"{path}: is cut off, or mixes the rows of several runs; write it again with regqa estimate-dice"
        )
    return Estimates([*rows.values(), *_missing_means(rows.values())], max(fingerprints))


def _missing_means(rows: Iterable[Estimate]) -> Iterator[Estimate]:
    """A table made elsewhere, or cut down to some labels, may lack the mean over labels."""
    by_pair: dict[tuple[str, str], dict[str, Estimate]] = {}
    for row in rows:
        by_pair.setdefault((row.atlas, row.target), {})[row.label] = row
    for pair, labels in by_pair.items():
        if ALL not in labels:
            first, *others = labels.values()
            mean = statistics.fmean(row.dice for row in labels.values())
            yield Estimate(*pair, ALL, mean, math.nan, math.nan, "") if others else first._replace(label=ALL)


def write_selection(path: PathLike, ranked: Iterable[tuple[int, Estimate]]) -> None:
    columns = ("target", "rank", "atlas", "dice", "low", "high", "flag")
    write_table(
        path, columns, ((row.target, rank, row.atlas, row.dice, row.low, row.high, row.flag) for rank, row in ranked)
    )
