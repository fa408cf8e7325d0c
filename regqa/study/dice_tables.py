"""dice.csv and selection.csv."""

import math
import statistics
from collections import namedtuple
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from regqa.core.errors import RegqaError
from regqa.io.files import PathLike, short_fingerprint
from regqa.io.tables import Row, read_table
from regqa.study.marked_tables import write_marked_table

ALL = "all"  # in the label column: the mean over labels
_SURELY_PERCENT = 2.0  # the unbounded loop methods may pass 1 a little


class DiceRow(NamedTuple):
    atlas: str
    target: str
    label: str
    dice: float
    low: float  # NaN if there is no interval
    high: float
    flag: str


# A row as it enters the fingerprints in volumes.csv, which is by these names and so must never change.
_Hashed = namedtuple("Estimate", "atlas target label dice low high flag")  # type: ignore[name-match]


@dataclass(frozen=True)
class DiceTable:
    rows: list[DiceRow]
    fingerprint: str  # of the loops behind them, or empty in a table made elsewhere

    def by_target(self) -> dict[str, dict[str, list[DiceRow]]]:
        """For each target and label the atlases' rows, best first. Ties go to the atlas that sorts first."""
        grouped: dict[str, dict[str, list[DiceRow]]] = {row.target: {} for row in self.rows}
        for row in sorted(self.rows, key=lambda row: (-row.dice, row.atlas)):
            grouped[row.target].setdefault(row.label, []).append(row)
        return grouped

    def target_fingerprints(self) -> dict[str, str]:
        return {
            target: short_fingerprint(
                self.fingerprint, {label: [_Hashed(*row) for row in rows] for label, rows in own.items()}
            )
            for target, own in self.by_target().items()
        }


def write_dice_table(path: PathLike, estimates: DiceTable, names: dict[str, str] | None = None) -> None:
    """`names` are by the text in the label column."""
    rows = ((*row, estimates.fingerprint, (names or {}).get(row.label, "")) for row in estimates.rows)
    write_marked_table(path, (*DiceRow._fields, "fingerprint", "name"), rows)


def read_dice_table(path: PathLike) -> DiceTable:
    rows: dict[tuple[str, str, str], DiceRow] = {}
    fingerprints: set[str] = set()
    has_stamps = False
    for row in read_table(path, ("atlas", "target", "label", "dice")):
        key = row.text("atlas"), row.text("target"), (label := label_in(row))
        if key in rows:
            raise row.problem(f"atlas {key[0]}, target {key[1]} and label {label} are listed twice")
        if "fingerprint" in row.columns and "fingerprint" not in row.cells and fingerprints - {""}:
            raise row.problem("the table is cut off; write it again with regqa estimate-dice")
        rows[key] = DiceRow(
            *key, row.number("dice"), row.number("low", math.nan), row.number("high", math.nan), row["flag"]
        )
        has_stamps = "fingerprint" in row.columns
        fingerprints.add(row["fingerprint"].casefold())
    if not rows:
        raise RegqaError(f"{path}: lists no estimate")
    if len(fingerprints - {""}) > 1:
        raise RegqaError(
            f"{path}: is cut off, or mixes the rows of several runs; write it again with regqa estimate-dice"
        )
    _check_scale(path, [row.dice for row in rows.values()], has_stamps)
    return DiceTable([*rows.values(), *_missing_means(rows.values())], max(fingerprints))


def label_in(row: Row) -> str:
    if row.text("label").casefold() == ALL:
        return ALL
    if (value := row.number("label")) % 1:
        raise row.problem(f"label is {row['label']!r}, which is neither a whole number nor {ALL}")
    return f"{value:.0f}"


def _check_scale(path: PathLike, dice: list[float], is_own: bool) -> None:
    """In a table from regqa, an unbounded loop method may stray far on a few rows, but never on most."""
    positive = [value for value in dice if value > 0] or [0.0]
    if (statistics.median(positive) if is_own else max(positive)) > _SURELY_PERCENT:
        raise RegqaError(f"{path}: dice reaches {max(positive):g}; if it is in percent, write it from 0 to 1")


def _missing_means(rows: Iterable[DiceRow]) -> Iterator[DiceRow]:
    """A table made elsewhere, or cut down to some labels, may lack the mean over labels."""
    by_pair: dict[tuple[str, str], dict[str, DiceRow]] = {}
    for row in rows:
        by_pair.setdefault((row.atlas, row.target), {})[row.label] = row
    for pair, labels in by_pair.items():
        if ALL not in labels:
            first, *others = labels.values()
            mean = statistics.fmean(row.dice for row in labels.values())
            yield DiceRow(*pair, ALL, mean, math.nan, math.nan, "") if others else first._replace(label=ALL)


def write_selection(path: PathLike, ranked: Iterable[tuple[int, DiceRow]]) -> None:
    columns = ("target", "rank", "atlas", "dice", "low", "high", "flag")
    write_marked_table(
        path, columns, ((row.target, rank, row.atlas, row.dice, row.low, row.high, row.flag) for rank, row in ranked)
    )


class HeldOutRow(NamedTuple):
    """The mean over labels, on an atlas that played the target."""

    atlas: str
    target: str
    true_dice: float
    dice: float
    low: float
    high: float


def held_out_path(dice: PathLike) -> Path:
    return Path(dice).with_name(f"{Path(dice).stem}-held-out.csv")


def write_held_out(path: PathLike, rows: list[HeldOutRow], made_from: str) -> None:
    write_marked_table(path, (*HeldOutRow._fields, "fingerprint"), ((*row, made_from) for row in rows))


def read_held_out(path: Path, made_from: str) -> list[HeldOutRow] | None:
    """None if the table is missing, or comes from other loops."""
    if not path.exists():
        return None
    rows = list(read_table(path, HeldOutRow._fields))
    if any(row["fingerprint"].casefold() != made_from for row in rows):
        return None
    return [
        HeldOutRow(
            row.text("atlas"),
            row.text("target"),
            *map(row.number, ("true_dice", "dice")),
            *(row.number(end, math.nan) for end in ("low", "high")),
        )
        for row in rows
    ]
