"""Evidence on how well each atlas's label fits a target, gathered without the target's own label."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regqa.core.image import Image
from regqa.core.overlap import dice_between
from regqa.core.resample import warp_labels
from regqa.core.transform import Transform
from regqa.quality.carry import Atlas
from regqa.quality.conflicts import counterparts
from regqa.quality.folds import electorates
from regqa.quality.loop_table import EVIDENCE
from regqa.quality.rare_labels import probability_bounds
from regqa.quality.target import Target
from regqa.quality.votes import Ballot, trust_from

_VOXELS_PER_LABEL, _MOST_VOXELS = 100_000, 450_000
_MOST_VOTES = 50_000_000  # voxels times paths


class _Paths(NamedTuple):
    """A row for each way from an atlas to the target: first the direct ones, and then those of two hops."""

    atlases: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    covered: np.ndarray
    correlations: np.ndarray  # by direct path and label


def gather_evidence(target: Target, folds: Sequence[Sequence[int]] = ()) -> np.ndarray:
    """`EVIDENCE` by atlas, electorate and label, and NaN where the atlas lacks the label.

    The first electorate is all of the target's atlases, and each of the others leaves out a fold.
    """
    evidence = np.full((len(target.atlases), 1 + len(folds), target.label_count, len(EVIDENCE)), np.nan, np.float32)
    if not target.atlases:
        return evidence
    count = len(target.atlases) + len(target.two_hop_paths)
    ballot = Ballot.of(target, min(_VOXELS_PER_LABEL * target.label_count, _MOST_VOXELS, _MOST_VOTES / count))
    paths = _follow(ballot, count)
    for label, landed in target.landed.items():
        rows = np.flatnonzero(np.isin(paths.atlases, list(landed)))
        found = _judge(ballot, label, paths, rows, electorates(list(landed), folds))
        values = np.stack(np.broadcast_arrays(*(found[name] for name in EVIDENCE)), axis=-1)
        evidence[rows[: len(landed)], :, label - 1] = values.swapaxes(0, 1)
    return evidence


def compare_labels(
    atlas: Atlas, transform: Transform, truth: Image, known: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The true Dice of each numbered label, with NaN for one that either map lacks, and its `counterparts`.

    `known` marks the labels that the truth has.
    """
    dice = dice_between(warp_labels(atlas.labels, transform, truth.grid).voxels, truth.voxels, len(known))
    drawn = np.isin(np.arange(1, len(known) + 1), list(atlas.volumes))
    return np.where(drawn & known, dice.diagonal(), np.nan), counterparts(dice, drawn, known)


def _follow(ballot: Ballot, count: int) -> _Paths:
    """Each path is followed once, for all labels."""
    target, shape = ballot.target, (count, *ballot.grid.shape)
    paths = _Paths(
        np.empty(count, int),
        np.empty(shape, np.int16),
        np.empty(shape, np.float32),
        np.empty(shape, bool),
        np.empty((len(target.atlases), target.label_count)),
    )
    direct = ((index, ballot.direct(index)) for index in target.atlases)
    for row, (index, carried) in enumerate(itertools.chain(direct, ballot.two_hop())):
        paths.atlases[row], paths.labels[row], paths.covered[row] = index, carried.labels, carried.covered
        paths.weights[row] = ballot.weigh(carried)
        if row < len(target.atlases):
            paths.correlations[row] = ballot.edge_correlations(carried)
    return paths


def _judge(ballot: Ballot, label: int, paths: _Paths, rows: np.ndarray, voting: np.ndarray) -> dict[str, np.ndarray]:
    """Each kind of evidence, by electorate and atlas, from the `rows` of the atlases that draw the label."""
    box, drawing = ballot.boxes[label], np.array(list(ballot.target.landed[label]))
    hits = (paths.labels[(slice(None), *box)] == label)[rows]
    claimed = np.nonzero(hits.any(axis=0))  # no other voxel bears on a Dice
    places = np.ravel_multi_index([at + part.start for at, part in zip(claimed, box, strict=True)], ballot.grid.shape)
    weights, covered = (each.reshape(len(each), -1).take(places, 1)[rows] for each in (paths.weights, paths.covered))
    hits = hits.reshape(len(hits), -1)[:, np.ravel_multi_index(claimed, hits.shape[1:])].astype(np.float32)
    votes, bounds = hits * weights, probability_bounds(ballot, label)
    direct, two_hop = slice(len(drawing)), slice(len(drawing), None)
    voters = (paths.atlases[rows, None] == drawing).argmax(axis=1)
    has_two_hop = voting[:, voters[two_hop]] @ covered[two_hop].astype(np.float32) > 0

    def share(kind: slice, trust: np.ndarray) -> np.ndarray:
        return trust[:, voters[kind]] @ votes[kind] / (trust[:, voters[kind]] @ weights[kind]).clip(1e-30)

    # A first vote among equals shows which atlases to trust in the second.
    trust = voting
    for _ in range(2):
        # Direct votes are sharper, and two-hop votes get round a registration that failed. Each has half the weight.
        probability = share(direct, trust)
        probability = np.where(has_two_hop, (probability + share(two_hop, trust)) / 2, probability)
        if bounds is not None:
            probability = probability.clip(*(bound[claimed] for bound in bounds))
        agreement = _expected_dice(probability, hits[direct])
        trust = trust_from(agreement, voting)
    consensus = (probability > 0.5).astype(np.float32)
    return {
        "soft_vote": agreement,
        "hard_vote": _expected_dice(consensus, hits[direct]),
        "correlation": paths.correlations[rows[direct], label - 1],
        "confidence": _expected_dice(probability, consensus).diagonal()[:, None],
        "in_view": ballot.target.in_view(label),
    }


def _expected_dice(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between each row of one array of soft or hard labels and each row of another."""
    return 2 * (first @ second.T) / (first.sum(axis=1)[:, None] + second.sum(axis=1)).clip(1e-6)
