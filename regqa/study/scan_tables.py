"""One verdict for each scan of a study."""

from typing import NamedTuple

from regqa.core.choices import Verdict
from regqa.io.files import PathLike
from regqa.io.tables import read_table, write_table
from regqa.study.error_tables import verdict_in
from regqa.study.reviews import Reviews


class ScanRow(NamedTuple):
    id: str
    verdict: Verdict
    dice: float  # estimated: of its prediction if the study has any, and otherwise of its segmentation
    low: float
    high: float
    error_mm: float
    reason: str
    fused_dice: float


def write_scan_rows(path: PathLike, rows: list[ScanRow], reviews: Reviews) -> None:
    cells = (
        (
            row.id,
            row.verdict.value,
            *(round(each, 4) for each in row[2:5]),
            round(row.error_mm, 2),
            row.reason,
            reviews[row.id].mark if row.id in reviews else "",
            round(row.fused_dice, 4),
        )
        for row in rows
    )
    write_table(path, ("id", "verdict", "dice", "low", "high", "error_mm", "reason", "review", "fused_dice"), cells)


def read_scan_verdicts(path: PathLike) -> dict[str, Verdict]:
    return {row.text("id"): verdict_in(row) for row in read_table(path, ("id", "verdict"))}
