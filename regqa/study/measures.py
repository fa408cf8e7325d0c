"""Loops, evidence and true Dice, measured on a study."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from regqa.core.overlap import label_sizes
from regqa.quality.evidence import compare_labels, gather_evidence
from regqa.quality.folds import split_into_folds
from regqa.quality.loop_table import EVIDENCE, VOTES, BetweenAtlases, Evidence
from regqa.quality.loops import BATCH, loop_dice
from regqa.study.registered import Study

_TILE_BYTES = 400 << 20

Loops = tuple[np.ndarray, np.ndarray]  # (i, j, k) for each loop, and its Dice for each label


def loops_through(study: Study, last_scans: Sequence[int], atlases: Sequence[int]) -> Loops:
    """The loops (i, j, k) with i among the atlases and k among `last_scans`.

    They are taken in tiles of a few i, j and k, so that each transform that is read serves many loops.
    """
    side = _tile_side(study, last_scans)
    batches = [(np.zeros((0, 3), np.int32), np.zeros((0, study.label_count), np.float32))]
    for ks, starts in itertools.product(chunks(last_scans, side), chunks(atlases, side)):
        batches += _tile_loops(study, starts, ks, side)
    return sorted_loops(batches)


def sorted_loops(batches: list[Loops]) -> Loops:
    loops = np.concatenate([batch[0] for batch in batches])
    order = np.lexsort(loops.T[::-1])
    return loops[order], np.concatenate([batch[1] for batch in batches])[order]


def evidence_on(study: Study, scan: int, atlases: Sequence[int], among: Sequence[int] | None = None) -> Evidence:
    """The evidence on each atlas's registration onto a scan, with the true Dice if the scan is one of the atlases."""
    target, folds = study.target(scan, atlases, among=among), split_into_folds(atlases)
    pairs = np.array([(atlas, scan) for atlas in target.atlases], np.int32).reshape(-1, 2)
    values = gather_evidence(target, folds if scan in atlases else [])
    true_dice = np.full((len(pairs), study.label_count), np.nan, np.float32)
    if scan not in atlases:
        return Evidence(pairs, values[:, 0], true_dice)
    truth, counterparts = study.truth(scan), np.zeros(true_dice.shape, np.int16)
    known = label_sizes(truth.voxels, study.label_count) > 0
    for row, (index, atlas) in enumerate(target.atlases.items()):
        true_dice[row], counterparts[row] = compare_labels(atlas, study.registrations.load(index, scan), truth, known)
    if study.registrations.survey.cohort.scans[scan].is_automatic:
        true_dice[:] = np.nan  # its labels were fused from these atlases, and would flatter them
    votes = values[:, 1:][..., [EVIDENCE.index(name) for name in VOTES]]
    return Evidence(pairs, values[:, 0], true_dice, BetweenAtlases(votes, counterparts))


def chunks(items: Sequence[int], size: int) -> list[tuple[int, ...]]:
    return [tuple(items[first : first + size]) for first in range(0, len(items), size)]


def _tile_loops(study: Study, starts: Sequence[int], ks: Sequence[int], side: int) -> Iterator[Loops]:
    has, moving_of = study.registrations.has, study.registrations.moving_of
    first = {(i, k): study.sketch(k, i) for i in starts for k in ks if has(k, i)}
    for js in chunks(sorted({j for _, k in first for j in moving_of[k]}), side):
        second = {(j, k): study.sketch(j, k) for j in js for k in ks if has(j, k)}
        for i in starts:
            third = {j: study.sketch(i, j) for j in js if has(i, j)}
            for k in ks:
                if (i, k) in first and (middle := [j for j in third if (j, k) in second]):
                    dice = loop_dice(study.loop_start(i), first[i, k], [(second[j, k], third[j]) for j in middle])
                    yield np.array([(i, j, k) for j in middle], np.int32), dice.astype(np.float32)


def _tile_side(study: Study, scans: Sequence[int]) -> int:
    """A tile holds a little over twice its side squared in transforms."""
    samples = [(moving, scan) for scan in scans for moving in study.registrations.moving_of[scan][:1]]
    largest = max((study.sketch(*pair).field.nbytes for pair in samples), default=1)
    return int(np.clip(np.sqrt(_TILE_BYTES / (2.5 * largest)), 2, BATCH))
