"""One segmentation from many atlases."""

import numpy as np

from regqa.core.choices import Fusion
from regqa.core.image import Grid, Image
from regqa.core.resample import resize, warp_labels
from regqa.quality.folds import electorates
from regqa.quality.rare_labels import is_rare, probability_bounds
from regqa.quality.votes import Ballot, Tally, Target, joint_probability, trust_from

_BALLOT_VOXELS = 1_500_000

Scores = dict[int, dict[int, float]]  # for each label, and under 0 for their mean: each atlas's estimated Dice


def fuse(target: Target, label_count: int, scores: Scores, fusion: Fusion) -> np.ndarray:
    """The target's numbered labels, on its own grid."""
    if fusion is Fusion.BEST:
        return _best_atlas(target, scores[0])
    # Labels are voted on one at a time, each by the atlases that draw it. What is left over is background.
    fused = np.zeros(target.grid.shape, np.int32)
    highest, claimed = np.zeros((2, *target.grid.shape), np.float32)
    for label in range(1, label_count + 1):
        if ballot := target.ballot(label, _BALLOT_VOXELS):
            region, grid = ballot.region, target.grid.cropped(ballot.region)
            dice = np.array([scores.get(label, scores[0]).get(atlas, 0.0) for atlas in ballot.in_view])
            (probability,) = label_probabilities(ballot, grid, fusion, dice, electorates(list(ballot.in_view), []))
            fused[region][probability > highest[region]] = label
            highest[region] = np.maximum(highest[region], probability)
            claimed[region] += probability
    for plane, plane_highest, plane_claimed in zip(fused, highest, claimed, strict=True):
        plane[plane_highest < 1 - plane_claimed + 1e-5] = 0
    return fused


def _best_atlas(target: Target, scores: dict[int, float]) -> np.ndarray:
    """The first atlas's labels. One that it lacks, and a place that it cannot fill, go to the next atlas."""
    fused, vacant, done = np.zeros(target.grid.shape, np.int32), np.ones(target.grid.shape, bool), set[int]()
    for index in sorted(target.atlases, key=lambda index: (-scores[index], list(scores).index(index))):
        atlas = target.atlases[index]
        if (new := atlas.sample_points.keys() - done) or vacant.any():
            warped = warp_labels(atlas.labels, target.load(index, target.index), target.grid).voxels
            taken = vacant | (fused == 0) & np.isin(warped, list(new))
            withheld = _withheld(target, warped)
            fused[taken & ~withheld] = warped[taken & ~withheld]
            vacant &= withheld
            done |= new
    return fused


def _withheld(target: Target, warped: np.ndarray) -> np.ndarray:
    """The voxels of an atlas's rare labels that the target does not show."""
    withheld = np.zeros(warped.shape, bool)
    for label in np.flatnonzero(np.bincount(warped.ravel()))[1:].tolist():
        drawing = sum(label in atlas.sample_points for atlas in target.atlases.values())
        if is_rare(drawing, len(target.atlases)) and (ballot := target.ballot(label, _BALLOT_VOXELS)):
            absent = warped == label
            absent[ballot.region] &= _bounds_on(ballot, target.grid.cropped(ballot.region))[1] < 0.5
            withheld |= absent
    return withheld


def label_probabilities(ballot: Ballot, grid: Grid, fusion: Fusion, dice: np.ndarray, voting: np.ndarray) -> np.ndarray:
    """For each electorate, the label's probability on a grid that covers the ballot's region."""
    target = ballot.target
    if fusion is Fusion.MAJORITY:
        votes = np.zeros((len(voting), *grid.shape), np.float32)
        for index, is_voting in zip(ballot.in_view, voting.T, strict=True):
            labels = warp_labels(target.atlases[index].labels, target.load(index, target.index), grid).voxels
            votes[is_voting > 0] += labels == ballot.label
        probabilities = votes / voting.sum(axis=1).clip(1)[:, None, None, None]
    else:
        trust = dict(zip(ballot.in_view, trust_from(dice, voting).T, strict=True))
        direct, two_hop = Tally(), Tally()
        for index, carried in ballot.direct():
            direct.add(ballot.weigh(carried, search=True), trust[index])
        for index, carried in ballot.two_hop():
            two_hop.add(ballot.weigh(carried), trust[index])
        probabilities = np.array(
            [resize(Image(each, ballot.grey.grid), grid).voxels for each in joint_probability(direct, two_hop)]
        )
    return probabilities.clip(*_bounds_on(ballot, grid)) if is_rare(len(dice), len(target.atlases)) else probabilities


def _bounds_on(ballot: Ballot, grid: Grid) -> list[np.ndarray]:
    return [resize(Image(bound, ballot.grey.grid), grid).voxels for bound in probability_bounds(ballot)]
