"""Evidence on how well each atlas's label fits a target, gathered without the target's own label."""

from collections.abc import Sequence

import numpy as np

from regqa.core.box_filter import box_mean
from regqa.core.image import Image
from regqa.core.overlap import dice_from_counts
from regqa.core.resample import warp_labels
from regqa.core.transform import Transform
from regqa.quality.carry import Carried
from regqa.quality.conflicts import counterparts
from regqa.quality.folds import electorates
from regqa.quality.loop_table import EVIDENCE
from regqa.quality.rare_labels import probability_bounds
from regqa.quality.votes import Ballot, Tally, Target, joint_probability, trust_from
from regqa.registration.contrast import local_correlation

_BALLOT_VOXELS = 100_000


def gather_evidence(target: Target, label_count: int, folds: Sequence[Sequence[int]] = ()) -> np.ndarray:
    """`EVIDENCE` by atlas, electorate and label, and NaN where the atlas lacks the label.

    The first electorate is all of the target's atlases, and each of the others leaves out a fold.
    """
    evidence = np.full((len(target.atlases), 1 + len(folds), label_count, len(EVIDENCE)), np.nan, np.float32)
    rows = {atlas: row for row, atlas in enumerate(target.atlases)}
    for label in range(label_count):
        if ballot := target.ballot(label + 1, _BALLOT_VOXELS):
            found = _judge(ballot, electorates(list(ballot.in_view), folds))
            values = np.stack(np.broadcast_arrays(*(found[name] for name in EVIDENCE)), axis=-1)
            evidence[[rows[atlas] for atlas in ballot.in_view], :, label] = values.swapaxes(0, 1)
    return evidence


def compare_labels(
    moving: Image, transform: Transform, truth: Image, label_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The true Dice of each numbered label, with NaN for one that either map lacks, and its `counterparts`."""
    warped = warp_labels(moving, transform, truth.grid).voxels
    either = (warped > 0) | (truth.voxels > 0)
    shared = np.bincount(warped[either] * (label_count + 1) + truth.voxels[either], minlength=(label_count + 1) ** 2)
    shared = shared.reshape(label_count + 1, label_count + 1)
    carried, true = shared.sum(axis=1)[1:], shared.sum(axis=0)[1:]
    dice = np.nan_to_num(dice_from_counts(shared[1:, 1:], carried[:, None], true))
    drawn = np.bincount(moving.voxels.ravel(), minlength=label_count + 1)[1:] > 0
    return np.where(drawn & (true > 0), dice.diagonal(), np.nan), counterparts(dice, drawn, true > 0)


def _judge(ballot: Ballot, voting: np.ndarray) -> dict[str, np.ndarray]:
    """Each kind of evidence, by electorate and atlas."""
    masks, correlations, direct = [], [], []
    for _, carried in ballot.direct():
        masks.append(carried.share.ravel() > 0.5)
        direct.append(ballot.weigh(carried, search=True))
        correlations.append(_edge_correlation(ballot.grey.voxels, carried))
    two_hop = {atlas: Tally() for atlas in ballot.in_view}
    for atlas, carried in ballot.two_hop():
        two_hop[atlas].add(ballot.weigh(carried))
    stacks = [_stacked(tallies, ballot.grey.grid.shape) for tallies in (direct, list(two_hop.values()))]
    carried_labels, bounds = np.array(masks, np.float32), probability_bounds(ballot).reshape(2, -1)

    # A first vote among equals shows which atlases to trust in the second.
    trust = voting
    for _ in range(2):
        totals = (Tally(trust @ votes, trust @ weight, voting @ covered > 0) for votes, weight, covered in stacks)
        probability = joint_probability(*totals).clip(*bounds)
        agreement = _expected_dice(probability, carried_labels)
        trust = trust_from(agreement, voting)
    consensus = (probability > 0.5).astype(np.float32)
    return {
        "soft_vote": agreement,
        "hard_vote": _expected_dice(consensus, carried_labels),
        "correlation": np.array(correlations),
        "confidence": _expected_dice(probability, consensus).diagonal()[:, None],
        "in_view": np.array(list(ballot.in_view.values())),
    }


def _stacked(tallies: list[Tally], shape: tuple[int, ...]) -> np.ndarray:
    """Votes, weights and cover, each with a row for each tally, so that a product of matrices sums them."""
    stack = np.empty((3, len(tallies), *shape), np.float32)
    for row, tally in enumerate(tallies):
        stack[0, row], stack[1, row], stack[2, row] = tally.votes, tally.weight, tally.covered
    return stack.reshape(3, len(tallies), -1)


def _expected_dice(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between each row of one array of soft or hard labels and each row of another."""
    return 2 * (first @ second.T) / (first.sum(axis=1)[:, None] + second.sum(axis=1)).clip(1e-6)


def _edge_correlation(grey: np.ndarray, carried: Carried) -> float:
    """The mean local correlation of target and atlas within two voxels of the carried label's edge."""
    nearby = box_mean(carried.share, 2)
    edge = (nearby > 0.02) & (nearby < 0.98) & carried.covered
    return float(local_correlation(grey, carried.grey, 2)[edge].mean()) if edge.any() else 0.0
