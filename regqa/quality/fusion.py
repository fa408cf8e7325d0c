"""One segmentation from many atlases."""

from collections.abc import Callable

import numpy as np

from regqa.core.image import Image
from regqa.core.resample import resize, warp_labels
from regqa.quality.votes import Ballot, Tally, Target, joint_probability, trust_from

_BALLOT_VOXELS = 1_500_000

Scores = dict[int, dict[int, float]]  # for each label, and under 0 for their mean: each atlas's estimated Dice


def fuse(target: Target, labels: int, scores: Scores, fusion: str) -> np.ndarray:
    """The target's numbered labels, on its own grid."""
    if fusion == "best":
        return _best_atlas(target, scores[0])
    return _likeliest(
        target,
        labels,
        _majority if fusion == "majority" else lambda ballot: _weighted(ballot, scores.get(ballot.label, scores[0])),
    )


def _best_atlas(target: Target, scores: dict[int, float]) -> np.ndarray:
    """The first atlas's labels. One that it lacks comes from the next atlas that draws it."""
    fused, done = np.zeros(target.grid.shape, np.int32), set()  # type: ignore[var-annotated]
    for index in sorted(target.atlases, key=lambda index: (-scores[index], list(scores).index(index))):
        atlas = target.atlases[index]
        if new := atlas.landmarks.keys() - done:
            warped = warp_labels(atlas.labels, target.load(index, target.index), target.grid).voxels
            fused = np.where((fused == 0) & np.isin(warped, list(new)), warped, fused) if done else warped
            done |= new
    return fused


def _likeliest(target: Target, labels: int, probability_of: Callable[[Ballot], np.ndarray]) -> np.ndarray:
    """Labels are voted on one at a time, each by the atlases that draw it. What is left over is background."""
    fused = np.zeros(target.grid.shape, np.int32)
    highest, claimed = np.zeros((2, *target.grid.shape), np.float32)
    for label in range(1, labels + 1):
        if ballot := target.ballot(label, _BALLOT_VOXELS):
            probability, region = probability_of(ballot), ballot.region
            fused[region][probability > highest[region]] = label
            highest[region] = np.maximum(highest[region], probability)
            claimed[region] += probability
    for plane, plane_highest, plane_claimed in zip(fused, highest, claimed, strict=True):
        plane[plane_highest < 1 - plane_claimed + 1e-5] = 0
    return fused


def _majority(ballot: Ballot) -> np.ndarray:
    target = ballot.target
    grid = target.grid.cropped(ballot.region)
    votes = np.zeros(grid.shape, np.float32)
    for index in ballot.in_view:
        votes += (
            warp_labels(target.atlases[index].labels, target.load(index, target.index), grid).voxels == ballot.label
        )
    return votes / len(ballot.in_view)


def _weighted(ballot: Ballot, scores: dict[int, float]) -> np.ndarray:
    trust = trust_from({index: scores.get(index, 0.0) for index in ballot.in_view})
    direct, two_hop = Tally(), Tally()
    for index, carried in ballot.direct():
        direct.add(ballot.weigh(carried, search=True), trust[index])
    for index, carried in ballot.two_hop():
        two_hop.add(ballot.weigh(carried), trust[index])
    probability = Image(joint_probability(direct, two_hop), ballot.grey.grid)
    return resize(probability, ballot.target.grid.cropped(ballot.region)).voxels
