"""Every estimator, from a loop table to a Dice for each atlas on each scan."""

from dataclasses import dataclass, replace

import numpy as np

from regqa.core.overlap import mean_present
from regqa.quality import flags
from regqa.quality.calibration import MIN_ATLASES, calibrate
from regqa.quality.folds import split_into_folds
from regqa.quality.loop_table import EVIDENCE, VOTES, Evidence, LoopTable
from regqa.quality.rare_labels import is_rare
from regqa.quality.solvers import solve_loops

_SHARED = -1  # in place of a scan: for all targets
_BEARS_ON_MEAN = 0.1  # the share of the labels that must have a flag


@dataclass(frozen=True, eq=False)
class PairEstimates:
    """Arrays with a row for each pair, a column for each label and a last column for the mean over labels."""

    pairs: np.ndarray  # (p, 2): atlas and scan
    dice: np.ndarray  # NaN for a pair in no loop
    low: np.ndarray
    high: np.ndarray
    flags: np.ndarray
    true_dice: np.ndarray  # NaN unless the scan is an atlas that played the target


def loop_estimates(
    table: LoopTable,
    pairs: np.ndarray,
    method: str = "opt-mul",
    per_target: bool = False,
    rough: bool = False,
    own_loops: bool = False,
) -> np.ndarray:
    """A loop method's Dice for each pair and label. An atlas gets a system without its `own_loops`."""
    is_atlas = np.isin(np.arange(len(table.ids)), table.atlases)
    if not per_target:
        left_out = np.where(is_atlas[pairs[:, 1]] & (not own_loops), pairs[:, 1], _SHARED)
        return solve_loops(len(table.ids), table.loops, table.loop_dice, pairs, method, left_out, rough)
    estimates, loops_of = np.full((len(pairs), len(table.labels)), np.nan), _loops_by_target(table.loops, is_atlas)
    for owner in np.unique(pairs[:, 1]).tolist():
        rows, members = pairs[:, 1] == owner, np.union1d(table.atlases, [owner])
        chosen = np.concatenate([loops_of[_SHARED], loops_of.get(owner, loops_of[_SHARED][:0])])
        loops, wanted, own = (np.searchsorted(members, scans) for scans in (table.loops[chosen], pairs[rows], [owner]))
        estimates[rows] = solve_loops(len(members), loops, table.loop_dice[chosen], wanted, method, own, rough)
    return estimates


def estimate_from_loops(table: LoopTable, method: str, per_target: bool = False) -> PairEstimates:
    pairs = np.array([(atlas, scan) for scan in table.targets for atlas in table.atlases if atlas != scan], int)
    pairs = pairs.reshape(-1, 2)
    dice = loop_estimates(table, pairs, method, per_target)
    lacking = (~table.draws & table.draws.any(axis=1, keepdims=True))[pairs[:, 0]]
    dice[lacking] = 0
    dice = np.column_stack([dice, dice[:, table.common_labels].mean(axis=1)])
    reasons = _with_summary(np.where(lacking, flags.LACKS_LABEL, "").astype(object), table)
    unknown = np.full_like(dice, np.nan)
    return PairEstimates(pairs, dice, unknown, unknown, reasons, unknown)


def estimate_calibrated(table: LoopTable, per_target: bool = False, on_atlases: bool = False) -> PairEstimates:
    """Estimates on the targets, or else `on_atlases`. An atlas's come from a calibration that never saw its labels."""
    if table.evidence is None:
        raise ValueError("the table holds no evidence")
    evidence = table.evidence
    suspect = flags.suspects_in(evidence, len(table.ids))
    folds = split_into_folds(table.atlases)
    if on_atlases or np.isin(table.targets, table.atlases).any():
        parts = [
            _calibrated(_without_fold(table, evidence, folds, at), per_target, suspect, fold)
            for at, fold in enumerate(folds)
        ]
    else:
        parts = [_calibrated(table, per_target, suspect, [])]
    pairs, dice, low, high, reasons = map(np.concatenate, zip(*parts, strict=True))
    rows = np.flatnonzero(np.isin(evidence.pairs[:, 1], pairs[:, 1]))
    order = np.lexsort(pairs.T)
    true_dice = evidence.true_dice[rows[np.lexsort(evidence.pairs[rows].T)]]
    return PairEstimates(
        pairs[order],
        dice[order],
        low[order],
        high[order],
        _with_summary(reasons[order], table),
        np.column_stack([true_dice, mean_present(true_dice)]),
    )


def _without_fold(table: LoopTable, evidence: Evidence, folds: list[list[int]], number: int) -> LoopTable:
    """The table as if that fold's atlases were targets, with the evidence on them as it is."""
    fold, values, true_dice = folds[number], evidence.values.copy(), evidence.true_dice.copy()
    from_fold, on_fold = np.isin(evidence.pairs, fold).T
    if evidence.between_atlases and evidence.between_atlases.fold_votes.shape[1] == len(folds):
        rows = table.atlas_rows
        for column, name in enumerate(VOTES):
            votes = evidence.between_atlases.fold_votes[~on_fold[rows], number, :, column]
            values[rows[~on_fold[rows]], :, EVIDENCE.index(name)] = votes
    true_dice[on_fold] = np.nan
    kept, loops = (
        on_fold | (~from_fold & np.isin(evidence.pairs[:, 1], table.atlases)),
        ~np.isin(table.loops[:, 0], fold),
    )
    return replace(
        table,
        loops=table.loops[loops],
        loop_dice=table.loop_dice[loops],
        atlases=np.setdiff1d(table.atlases, fold),
        evidence=Evidence(evidence.pairs[kept], values[kept], true_dice[kept]),
    )


def _calibrated(table: LoopTable, per_target: bool, accused: np.ndarray, fold: list[int]) -> tuple[np.ndarray, ...]:
    """Pairs, Dice, interval and flags on the scans that are not atlases. `accused` serves for the `fold`'s labels."""
    evidence, scans = table.evidence, len(table.ids)
    assert evidence is not None
    atlas, scan = evidence.pairs.T
    from_loops = loop_estimates(table, evidence.pairs, per_target=per_target, rough=True, own_loops=True)
    view = flags.view_flags(evidence, table.atlases, scans)[scan]
    soundness = flags.soundness(table, evidence, from_loops)
    suspect = flags.suspects_in(evidence, scans)
    suspect[fold] = accused[fold]
    counted, lacking = view != flags.OUT_OF_VIEW, np.isnan(evidence["soft_vote"])
    # Hard cases stay in: without them the estimates would be too hopeful.
    usable = counted & ~suspect[atlas] & ~suspect[scan] & (soundness[atlas] * soundness[scan] > 0)[:, None]
    fitted = calibrate(evidence, from_loops, usable, counted & table.common_labels, MIN_ATLASES - bool(fold))

    # Nothing like an unsound scan was seen in calibration, so its interval reaches down to 0.
    kept = soundness[scan, None] * np.column_stack([counted & ~lacking, (counted & table.common_labels).any(axis=1)])
    dice = np.nan_to_num(fitted.dice) * kept
    margin = fitted.margin.copy()
    margin[:, :-1][lacking] = 0
    low, high = (dice - margin).clip(0) * (kept == 1), (dice + margin).clip(max=1)
    drawing, voters = table.draws[table.atlases].sum(axis=0), len(table.atlases)
    few = np.where(is_rare(drawing, voters), [flags.FEW_ATLASES.format(count, voters) for count in drawing], "")
    reasons = np.select(
        [~counted, np.broadcast_to(soundness[scan, None] < 1, view.shape), view != "", lacking, suspect[atlas]],
        [view, flags.UNLIKE_ATLASES, view, flags.LACKS_LABEL, flags.SUSPECT_ATLAS],
        few.astype(object),
    )
    wanted = ~np.isin(scan, table.atlases)
    return evidence.pairs[wanted], dice[wanted], low[wanted], high[wanted], reasons[wanted]


def _with_summary(reasons: np.ndarray, table: LoopTable) -> np.ndarray:
    """Append each pair's flag for the mean: those of its labels, unless they are too few to bear on it."""
    summaries = np.full(len(reasons), "", object)
    in_mean, labels = reasons[:, table.common_labels], table.labels[table.common_labels]
    for row in np.flatnonzero((in_mean != "").mean(axis=1) >= _BEARS_ON_MEAN):
        summaries[row] = "; ".join(flags.summary_of(in_mean[row].tolist(), [f"label {value}" for value in labels]))
    return np.column_stack([reasons, summaries])


def _loops_by_target(loops: np.ndarray, is_atlas: np.ndarray) -> dict[int, np.ndarray]:
    """The rows of the loops through exactly one target, by target. Loops of atlases alone are `_SHARED`."""
    second_is_atlas, third_is_atlas = is_atlas[loops[:, 1]], is_atlas[loops[:, 2]]
    rows = np.flatnonzero(second_is_atlas | third_is_atlas)
    second, third = loops[rows, 1:].astype(int).T
    owners = np.select([~second_is_atlas[rows], ~third_is_atlas[rows]], [second, third], _SHARED)
    order = np.argsort(owners, kind="stable")
    present, starts = np.unique(owners[order], return_index=True)
    return {_SHARED: rows[:0]} | dict(zip(present.tolist(), np.split(rows[order], starts[1:]), strict=False))
