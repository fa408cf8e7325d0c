"""The fusions that go by the labels alone: a majority vote, and the best atlas."""

from collections.abc import Sequence

import numpy as np

from regqa.core.image import Grid, Image
from regqa.core.resample import resize, slabs, warp_labels
from regqa.fusion.probabilities import FINE_SLAB, Probabilities, boxes_within
from regqa.fusion.vote import Vote
from regqa.quality.votes import boxes_on, shape_of


def majority(vote: Vote, grid: Grid) -> np.ndarray:
    """Each label is voted on by the atlases that draw it. What is left over is background."""
    target, fused = vote.ballot.target, np.empty(grid.shape, np.int32)
    boxes = boxes_on(target, grid)
    for slab in slabs(grid, FINE_SLAB):
        part, inside = grid.cropped(slab), boxes_within(boxes, slab)
        shares = {label: np.zeros(shape_of(box), np.float32) for label, box in inside.items()}
        for index, atlas in target.atlases.items():
            labels = warp_labels(atlas.labels, target.load(index, target.index), part).voxels
            for label, box in inside.items():
                shares[label] += (labels[box] == label) / np.float32(len(target.landed[label]))
        for label in inside.keys() & vote.bounds.keys():
            shares[label] = shares[label].clip(*_bounds_on(vote, label, part.cropped(inside[label])))
        fused[slab] = Probabilities.of(part, inside, shares).decided()
    return fused


def best_atlas(vote: Vote, ranking: Sequence[int]) -> np.ndarray:
    """The first atlas's labels. One that it lacks, and a place that it cannot fill, go to the next atlas."""
    target = vote.ballot.target
    fused, vacant, done = np.zeros(target.grid.shape, np.int32), np.ones(target.grid.shape, bool), set[int]()
    for index in ranking:
        atlas = target.atlases[index]
        if (new := atlas.volumes.keys() - done) or vacant.any():
            warped = warp_labels(atlas.labels, target.load(index, target.index), target.grid).voxels
            taken = vacant | (fused == 0) & np.isin(warped, list(new))
            withheld = _withheld(vote, warped)
            fused[taken & ~withheld] = warped[taken & ~withheld]
            vacant &= withheld
            done |= new
    return fused


def _withheld(vote: Vote, warped: np.ndarray) -> np.ndarray:
    """The voxels of an atlas's rare labels that the target does not show."""
    withheld, grid = np.zeros(warped.shape, bool), vote.ballot.target.grid
    for label, box in boxes_on(vote.ballot.target, grid).items():
        if label in vote.bounds:
            absent = warped == label
            absent[box] &= _bounds_on(vote, label, grid.cropped(box))[1] < 0.5
            withheld |= absent
    return withheld


def _bounds_on(vote: Vote, label: int, grid: Grid) -> list[np.ndarray]:
    own = vote.ballot.grid.cropped(vote.ballot.boxes[label])
    return [resize(Image(bound, own), grid).voxels for bound in vote.bounds[label]]
