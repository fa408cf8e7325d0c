"""What needs a look: scans unlike the atlases, structures out of view, and atlases whose labels are wrong."""

import re
from collections.abc import Sequence

import numpy as np

from regqa.core.messages import some_of
from regqa.core.overlap import quantile_present
from regqa.quality.loop_table import Evidence, LoopTable
from regqa.quality.spread import Norm, excess
from regqa.quality.suspects import suspect_labels

OUT_OF_VIEW = "outside the field of view"
PARTLY_IN_VIEW = "partly outside the field of view"
UNLIKE_ATLASES = "does not look like the atlases here: wrong orientation, another body part or noise?"
LACKS_LABEL = "the atlas lacks this label"
SUSPECT_ATLAS = "the atlas's label disagrees with the other atlases': shifted or swapped?"
FEW_ATLASES = "rests on only {} of {} atlases"
NOT_FOUND = "no voxel was given this label"
ABSENT = "does not look like this structure: removed, or replaced by fluid or a tumour?"
ODD_SIZE = "far larger or smaller than in the atlases"
MIRRORED = "the scan seems to have left and right exchanged"
WRONG_SPACING = "the scan is far larger or smaller than the atlases: is its spacing wrong?"

OUT_BELOW, _PARTLY_BELOW = 0.1, 0.8
IN_VIEW = Norm(1, 0.025)
_DOUBTFUL_SHORTFALL = 0.27, 0.45  # on four real cohorts, sound scans stayed under 0.21 and ruined ones passed 0.65
# Of sound scans, when no atlas can play the target to show this cohort's own.
_USUAL_CORRELATION, _USUAL_LOOP_ESTIMATE = 0.7, 0.9
_CHANCE = 0.01  # that a whole structure is taken for a cut one


def is_about_few(flag: str) -> bool:
    return re.search(FEW_ATLASES.format(r"\d+", r"\d+"), flag) is not None


def summary_of(flags: Sequence[str], titles: Sequence[str]) -> list[str]:
    """Each flag of some labels once, after the labels that have it unless all do."""
    parts = []
    for flag in sorted(set(flags) - {""}):
        named = [title for title, own in zip(titles, flags, strict=True) if own == flag]
        parts.append(flag if len(named) == len(titles) else f"{some_of(named)}: {flag}")
    return parts


def per_scan(evidence: Evidence, values: np.ndarray, scans: int, quantile: float) -> np.ndarray:
    """For each scan and label, a quantile over its atlases of one value for each pair. NaN where there is none."""
    summary = np.full((scans, values.shape[1]), np.nan)
    order = np.argsort(evidence.pairs[:, 1], kind="stable")
    present, starts = np.unique(evidence.pairs[order, 1], return_index=True)
    for scan, rows in zip(present, np.split(order, starts[1:]), strict=False):
        summary[scan] = quantile_present(values[rows], quantile)
    return summary


def view_flags(evidence: Evidence, atlases: np.ndarray, scans: int) -> np.ndarray:
    """Some structures, such as the aorta, leave every scan."""
    in_view = per_scan(evidence, evidence["in_view"], scans, 0.5)
    is_cut = (in_view < _PARTLY_BELOW) & (excess(in_view, in_view[atlases], IN_VIEW, _CHANCE) < -1)
    return np.select([in_view < OUT_BELOW, is_cut], [OUT_OF_VIEW, PARTLY_IN_VIEW], "").astype(object)


def soundness(table: LoopTable, evidence: Evidence, loop_estimates: np.ndarray) -> np.ndarray:
    """For each scan, from 1 if it matches the atlases as they match each other to 0 if it is plainly something else.

    Registration can bend any picture until the atlases agree on it, so agreement cannot be the test. But their grey
    then fits badly, and the registrations do not close loops.
    """
    scans = len(table.ids)
    judged = (view_flags(evidence, table.atlases, scans) != OUT_OF_VIEW) & table.common_labels

    def shortfall(values: np.ndarray, usual_alone: float) -> np.ndarray:
        each = np.where(judged, per_scan(evidence, values, scans, 0.5), np.nan)
        usual = np.nan_to_num(quantile_present(each[table.atlases], 0.5), nan=usual_alone)
        # Summed before dividing, so that a label with faint edges counts for little.
        lost, expected = np.nansum(usual - each, axis=1), (usual * np.isfinite(each)).sum(axis=1)
        return (lost / expected.clip(0.05)).clip(0)

    correlation, loops = (
        shortfall(evidence["correlation"], _USUAL_CORRELATION),
        shortfall(loop_estimates, _USUAL_LOOP_ESTIMATE),
    )
    # Loops also break through no fault of the scan, as when its partners show other parts of the body.
    return np.interp(correlation + np.minimum(loops / 2, correlation), _DOUBTFUL_SHORTFALL, (1, 0))


def suspects_in(evidence: Evidence, scans: int) -> np.ndarray:
    """For each scan and label, whether it is an atlas that draws the label wrongly."""
    true_dice, *signs = (
        per_scan(evidence, values, scans, 0.75)
        for values in (evidence.true_dice, evidence["soft_vote"], evidence["correlation"])
    )
    return suspect_labels(true_dice, *np.where(np.isfinite(true_dice), signs, np.nan))


def suspect_atlases(table: LoopTable) -> dict[str, list[int]]:
    """For each atlas whose labels look wrong, those labels."""
    suspect = suspects_in(table.evidence, len(table.ids)) if table.evidence else np.zeros((0, 0), bool)
    return {table.ids[atlas]: table.labels[suspect[atlas]].tolist() for atlas in np.flatnonzero(suspect.any(axis=1))}
