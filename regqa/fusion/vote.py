"""The atlases' vote on all of a target's labels, in one pass."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regqa.core.overlap import dice, label_sizes, mean_present
from regqa.core.turns import turn_in
from regqa.fusion.probabilities import Maps, Probabilities, Tally
from regqa.quality.carry import Carried
from regqa.quality.rare_labels import probability_bounds
from regqa.quality.target import Target
from regqa.quality.votes import LEAST_TRUST, Ballot, trust_from

_FIRST_VOXELS, _BALLOT_VOXELS = 60_000, 5_000_000
_MOST_VOTERS = 16  # the least trusted of more add nothing but time
_TWO_HOP_SAY = 3  # of all such votes together, against the direct ones


@dataclass(frozen=True)
class Vote:
    ballot: Ballot
    ranking: list[int]  # all atlases, the most trusted first
    counted: Maps  # each label's share of the votes
    weighted: Probabilities  # the same, with each vote weighted by how well its grey matches
    bounds: Maps  # on the probabilities of rare labels
    look: np.ndarray  # the atlases' mean grey, in the target's contrast
    covered: np.ndarray  # by any of them

    @cached_property
    def turn(self) -> np.ndarray:
        """From the target's voxel axes to the atlases' usual pose, so that a direction means the same in every scan."""
        target, grid = self.ballot.target, self.ballot.grid
        turns = [turn_in(target.sketch(index, target.index).linear) for index in self.ranking]
        return turn_in(np.sum(turns, axis=0)) @ (grid.affine[:3, :3] / grid.spacing)

    @cached_property
    def leaders(self) -> tuple[np.ndarray, np.ndarray]:
        """The highest and the second highest of the labels' probabilities."""
        first, second = np.zeros((2, *self.ballot.grid.shape), np.float32)
        for label, probability in self.weighted.maps.items():
            box = self.ballot.boxes[label]
            np.maximum(second[box], np.minimum(first[box], probability), out=second[box])
            np.maximum(first[box], probability, out=first[box])
        return first, second

    @cached_property
    def labels(self) -> np.ndarray:
        return self.weighted.decided()

    def overlaps(self, maps: Maps, labels: np.ndarray) -> np.ndarray:
        """For each label, the Dice of its map of probabilities with a label map on the ballot's grid."""
        sizes = label_sizes(labels, self.ballot.target.label_count)
        found = np.full(len(sizes), np.nan)
        for label, box in self.ballot.boxes.items():
            found[label - 1] = (
                2 * maps[label].sum(where=labels[box] == label) / max(maps[label].sum() + sizes[label - 1], 1)
            )
        return found

    @cached_property
    def edge_correlations(self) -> np.ndarray:
        return self.ballot.edge_correlations(Carried(self.labels, self.look, self.covered))


def take_vote(target: Target, distrusted: Collection[int] = ()) -> Vote:
    """A first vote, on large voxels, shows which atlases to trust in the second."""
    trust = _first_vote(target) | dict.fromkeys(distrusted, LEAST_TRUST)
    ranking = sorted(trust, key=lambda index: -trust[index])
    # For each label, the most trusted atlas that draws it votes in any case.
    voters = {*ranking[:_MOST_VOTERS], *(max(landed, key=trust.__getitem__) for landed in target.landed.values())}
    ballot = Ballot.of(target, _BALLOT_VOXELS)
    counted, weighted = _tally(ballot), _tally(ballot)
    look, seen = np.zeros((2, *ballot.grid.shape), np.float32)

    def cast(index: int, carried: Carried, say: float) -> None:
        drawn, say = set(target.atlases[index].volumes), say * trust[index]
        presence = carried.presence * say
        counted.add(carried.labels, presence, drawn)
        weighted.add(carried.labels, ballot.weigh(carried) * say, drawn)
        np.add(look, carried.grey * presence, out=look)
        np.add(seen, presence, out=seen)
        np.logical_or(covered, carried.covered, out=covered)

    covered = np.zeros(ballot.grid.shape, bool)
    for index in sorted(voters):
        cast(index, ballot.direct(index, target.load(index, target.index)), 1)
    for index, carried in ballot.two_hop():
        cast(index, carried, min(1, _TWO_HOP_SAY * len(voters) / len(target.two_hop_paths)))
    bounds = {label: found for label in ballot.boxes if (found := probability_bounds(ballot, label)) is not None}
    shares = {
        label: each.clip(*bounds[label]) if label in bounds else each for label, each in weighted.shares().items()
    }
    probabilities = Probabilities.of(ballot.grid, ballot.boxes, shares)
    return Vote(ballot, ranking, counted.shares(), probabilities, bounds, look / seen, covered)


def _first_vote(target: Target) -> dict[int, float]:
    """Each atlas's trust, from how well it agrees with a vote among equals on the labels that it draws."""
    ballot = Ballot.of(target, _FIRST_VOXELS)
    tally, carried_labels = _tally(ballot), []
    for index, atlas in target.atlases.items():
        carried = ballot.direct(index)
        tally.add(carried.labels, ballot.weigh(carried), set(atlas.volumes))
        carried_labels.append(carried.labels)
    consensus, count = Probabilities.of(ballot.grid, ballot.boxes, tally.shares()).decided(), target.label_count
    is_given = label_sizes(consensus, count) > 0
    agreement = [
        mean_present(dice(labels, consensus, count)[[label - 1 for label in atlas.volumes if is_given[label - 1]]])
        for labels, atlas in zip(carried_labels, target.atlases.values(), strict=True)
    ]
    (trust,) = trust_from(np.nan_to_num(agreement), np.ones((1, len(agreement)))).tolist()
    return dict(zip(target.atlases, trust, strict=True))


def _tally(ballot: Ballot) -> Tally:
    target = ballot.target
    drawn_by_all = {label for label, landed in target.landed.items() if len(landed) == len(target.atlases)}
    return Tally(ballot.grid, ballot.boxes, drawn_by_all)
