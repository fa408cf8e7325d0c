"""Evidence on how well each atlas's label fits a target, gathered without the target's own label."""

import numpy as np

from regqa.core.image import Image, bounding_region
from regqa.core.overlap import dice_from_counts
from regqa.core.resample import box_mean, warp_labels
from regqa.core.transform import Transform
from regqa.io.loop_tables import EVIDENCE
from regqa.quality.carry import Carried
from regqa.quality.votes import Ballot, Tally, Target, expected_dice, joint_probability, trust_from
from regqa.register.contrast import local_correlation

_BALLOT_VOXELS = 100_000


def gather_evidence(target: Target, labels: int) -> np.ndarray:
    """`EVIDENCE` for each of the target's atlases and each label, and NaN where the atlas lacks the label."""
    evidence = np.full((len(target.atlases), labels, len(EVIDENCE)), np.nan, np.float32)
    rows = {atlas: row for row, atlas in enumerate(target.atlases)}
    for label in range(labels):
        if ballot := target.ballot(label + 1, _BALLOT_VOXELS):
            for atlas, values in _judge(ballot).items():
                evidence[rows[atlas], label] = [values[name] for name in EVIDENCE]
    return evidence


def carried_dice(moving: Image, transform: Transform, truth: Image, count: int) -> np.ndarray:
    """The true Dice of each numbered label, and NaN for one that either map lacks."""
    warped = warp_labels(moving, transform, truth.grid).voxels
    region = bounding_region((warped > 0) | (truth.voxels > 0))
    warped, known = warped[region], truth.voxels[region]
    shared, carried, true, drawn = (
        np.bincount(labels.ravel(), minlength=count + 1)[1:]
        for labels in (warped[warped == known], warped, known, moving.voxels)
    )
    return np.where((true > 0) & (drawn > 0), dice_from_counts(shared, carried, true), np.nan)


def _judge(ballot: Ballot) -> dict[int, dict[str, float]]:
    masks, correlations, direct = {}, {}, {}
    for atlas, carried in ballot.direct():
        masks[atlas], direct[atlas] = carried.share > 0.5, ballot.weigh(carried, search=True)
        correlations[atlas] = _edge_correlation(ballot.grey.voxels, carried)
    two_hop = {atlas: Tally() for atlas in direct}
    for atlas, carried in ballot.two_hop():
        two_hop[atlas].add(ballot.weigh(carried))

    # A first vote among equals shows which atlases to trust in the second.
    trust = dict.fromkeys(direct, 1.0)
    for _ in range(2):
        totals = Tally(), Tally()
        for atlas in direct:
            totals[0].add(direct[atlas], trust[atlas])
            totals[1].add(two_hop[atlas], trust[atlas])
        probability = joint_probability(*totals)
        agreement = {atlas: expected_dice(mask, probability) for atlas, mask in masks.items()}
        trust = trust_from(agreement)
    consensus = probability > 0.5
    confidence = expected_dice(consensus, probability)
    return {
        atlas: {
            "soft_vote": agreement[atlas],
            "hard_vote": expected_dice(mask, consensus),
            "correlation": correlations[atlas],
            "confidence": confidence,
            "in_view": ballot.in_view[atlas],
        }
        for atlas, mask in masks.items()
    }


def _edge_correlation(grey: np.ndarray, carried: Carried) -> float:
    """The mean local correlation of target and atlas within two voxels of the carried label's edge."""
    nearby = box_mean(carried.share, 2)
    edge = (nearby > 0.02) & (nearby < 0.98) & carried.covered
    return float(local_correlation(grey, carried.grey, 2)[edge].mean()) if edge.any() else 0.0
