"""Estimating Dice and choosing atlases."""

import math

import numpy as np

from regqa.core.arguments import checked
from regqa.core.choices import Method, whole_number
from regqa.core.errors import RegqaError
from regqa.core.messages import log, some_of
from regqa.io.files import PathLike, protect_inputs
from regqa.quality import flags
from regqa.quality.calibration import MIN_ATLASES
from regqa.quality.estimation import PairEstimates, estimate_calibrated, estimate_from_loops
from regqa.quality.flags import suspect_atlases
from regqa.quality.loop_table import LoopTable
from regqa.study.dice_tables import (
    ALL,
    DiceRow,
    DiceTable,
    HeldOutRow,
    held_out_path,
    read_dice_table,
    write_dice_table,
    write_held_out,
    write_selection,
)
from regqa.study.loop_files import read_loops

_DECIMALS = 6


@checked
def estimate_dice(loops: PathLike, output: PathLike, method: str = "calibrated", per_target: bool = False) -> DiceTable:
    """Write the estimated Dice of every atlas on every target, and beside it how that fares on held-out atlases."""
    method = Method(method)
    protect_inputs([output, held_out_path(output)], [loops])
    table = read_loops(loops)
    if method == "calibrated" and table.evidence is None:
        log.warning(
            "%s: holds loops but no other evidence, so these are opt-mul estimates, which overstate Dice", loops
        )
        method = "opt-mul"
    if per_target and len(table.atlases) < 2:
        raise RegqaError(f"{loops}: --per-target closes loops through atlases alone, so it needs at least two")
    estimates = (
        estimate_calibrated(table, per_target)
        if method == "calibrated"
        else estimate_from_loops(table, method, per_target)
    )
    rows = _rows(table, estimates)
    if not rows:
        raise RegqaError(f"{loops}: no loop passes from an atlas to a target")
    if stray := table.labels[~table.common_labels].tolist():
        log.warning("only one atlas draws label %s, so it is left out of the mean", some_of([*map(str, stray)]))
    if method == "calibrated":
        _warn_of_findings(table, estimates, rows)
    if absent := sorted({table.ids[target] for target in table.targets} - {row.target for row in rows}):
        log.warning("no atlas reaches these scans in a loop, so they have no estimate: %s", some_of(absent))
    if method == "calibrated":
        on_atlases = np.isfinite(estimates.true_dice).any() or len(table.atlases) < 2
        held_out = estimates if on_atlases else estimate_calibrated(table, per_target, on_atlases=True)
        write_held_out(held_out_path(output), _held_out_rows(table, held_out), table.fingerprint)
    written = DiceTable(rows, table.fingerprint)
    write_dice_table(output, written, dict(zip(map(str, table.labels), table.label_names, strict=False)))
    return written


@checked
def select_atlas(dice: PathLike, output: PathLike, top: int = 1) -> list[tuple[int, DiceRow]]:
    """Write each target's best atlases by the mean over labels, with their ranks."""
    top = whole_number("top", top)
    protect_inputs([output], [dice])
    targets = read_dice_table(dice).by_target()
    ranked = [entry for labels in targets.values() for entry in enumerate(labels[ALL][:top], 1)]
    write_selection(output, ranked)
    return ranked


def _rows(table: LoopTable, estimates: PairEstimates) -> list[DiceRow]:
    names = [*map(str, table.labels), ALL]
    numbers = np.stack([estimates.dice, estimates.low, estimates.high], axis=-1).round(_DECIMALS) + 0.0
    wanted = np.flatnonzero(np.isin(estimates.pairs[:, 1], table.targets) & np.isfinite(estimates.dice[:, -1]))
    return [
        DiceRow(table.ids[estimates.pairs[row, 0]], table.ids[estimates.pairs[row, 1]], name, dice, low, high, flag)
        for row in wanted
        for name, (dice, low, high), flag in zip(names, numbers[row].tolist(), estimates.flags[row], strict=True)
    ]


def _held_out_rows(table: LoopTable, estimates: PairEstimates) -> list[HeldOutRow]:
    means = np.stack([estimates.true_dice, estimates.dice, estimates.low, estimates.high], axis=-1)[:, -1].round(
        _DECIMALS
    )
    return [
        HeldOutRow(table.ids[atlas], table.ids[scan], *numbers)
        for (atlas, scan), numbers in zip(estimates.pairs.tolist(), means.tolist(), strict=True)
        if not math.isnan(numbers[0])
    ]


def _warn_of_findings(table: LoopTable, estimates: PairEstimates, rows: list[DiceRow]) -> None:
    if uncalibrated := [
        str(label) for label, column in zip(table.labels, estimates.high.T, strict=False) if not (column > 0).any()
    ]:
        log.warning(
            "too few atlases to calibrate label %s (it takes %d sound ones), "
            "so the estimates are rough and have no interval",
            some_of(uncalibrated),
            MIN_ATLASES,
        )
    for atlas, labels in suspect_atlases(table).items():
        log.warning(
            "atlas %s: label %s disagrees with the other atlases'; is it shifted or swapped?",
            atlas,
            ", ".join(map(str, labels)),
        )
    stray = set(map(str, table.labels[~table.common_labels]))
    for reason in (flags.UNLIKE_ATLASES, flags.OUT_OF_VIEW, flags.PARTLY_IN_VIEW):
        if targets := sorted({row.target for row in rows if row.flag == reason and row.label not in stray}):
            log.warning(
                "%s: %s", some_of(targets), reason if reason == flags.UNLIKE_ATLASES else f"a structure lies {reason}"
            )
