"""A correction of the vote, taught by the atlases: each plays the target, and shows where the others go wrong.

After Wang et al., NeuroImage 55(3), 2011, with one classifier for all labels, so that a small one learns from the rest.
"""

import math

import numpy as np

from regqa.fusion.appearance import FEATURES, Disputed
from regqa.fusion.network import IDENTITIES, Committee, Examples, fit_member
from regqa.fusion.probabilities import Probabilities
from regqa.fusion.vote import Vote

_EXAMPLES, _MOST_EXAMPLES = 65_000, 250_000  # from all atlases: times the root of the number of labels, and at most
_HIDDEN, _STEPS, _PENALTY = 20, 1000, 0.3
_ENOUGH_EXAMPLES = 50_000  # for that penalty; it is the higher the fewer they are
_PLAIN_SHARE = 0.15  # of the result, which steadies a correction that has little to learn
_AT_ONCE = 16_384  # voxels, whose features then stay in the processor's cache
_SHRINKAGE = 0.07  # of a label's difference in size from the atlases', that even a corrected vote loses
_MOST_DIFFERENCE, _MOST_BIAS = 0.25, 0.5  # in logarithms of the size, and of the odds
_FEWEST_EXAMPLES = 200  # of either answer


def examples_from(vote: Vote, truth: np.ndarray, trials: int) -> Examples:
    """As many from each label, since each counts alike. `truth` lies on the ballot's grid."""
    boxes, rng = vote.ballot.boxes, np.random.default_rng(0)
    count = int(min(_EXAMPLES * math.sqrt(len(boxes)), _MOST_EXAMPLES) / trials / len(boxes)) + 1
    parts = [Examples(np.zeros((FEATURES, 0), np.float32), np.zeros(0, np.int16), np.zeros(0, bool))]
    for label, box in boxes.items():
        answers, disputed = truth[box] == label, Disputed(vote, label)
        if answers.any() and len(disputed.places):  # an atlas that lacks a label may have left it undrawn
            places = np.sort(rng.choice(disputed.places, min(count, len(disputed.places)), replace=False))
            parts.append(
                Examples(disputed.features(places), np.full(len(places), label, np.int16), answers.take(places))
            )
    return Examples.joined(parts)


def fit_correction(examples: Examples, label_count: int, seed: int) -> Committee | None:
    if np.bincount(examples.answers, minlength=2).min() < _FEWEST_EXAMPLES:
        return None
    penalty = _PENALTY * _ENOUGH_EXAMPLES / len(examples.answers)
    return fit_member(examples, _HIDDEN, min(label_count, IDENTITIES), seed, _STEPS, penalty)


def mistakes(member: Committee, examples: Examples) -> np.ndarray:
    """How many of the examples the vote gets wrong, and how many the correction does."""
    guesses = examples.features[0] > 0.5, member.outputs(examples.features, examples.labels)[0] > 0
    return np.not_equal(guesses, examples.answers).sum(axis=1)


def corrected(vote: Vote, committee: Committee) -> Probabilities:
    maps = {}
    for label, probability in vote.weighted.maps.items():
        disputed, maps[label] = Disputed(vote, label), probability.copy()
        for first in range(0, len(disputed.places), _AT_ONCE):
            places = disputed.places[first : first + _AT_ONCE]
            logits = committee.outputs(disputed.features(places), label)
            learnt = (1 + np.tanh(logits / 2).mean(axis=0)) / 2
            maps[label].put(places, learnt + _PLAIN_SHARE * (vote.counted[label].take(places) - learnt))
        if len(disputed.places):
            _undo_shrinkage(maps[label], vote.ballot.target.usual_volume(label) / vote.ballot.grid.voxel_volume)
    return Probabilities.of(vote.ballot.grid, vote.ballot.boxes, maps)


def _undo_shrinkage(probability: np.ndarray, usual_size: float) -> None:
    """Tip the doubtful voxels away from the atlases' size, in place, so that atrophy is not understated."""
    size = float(probability.sum()) + 1
    growth = size * _SHRINKAGE * np.clip(math.log(size / usual_size), -_MOST_DIFFERENCE, _MOST_DIFFERENCE)
    doubt = size - float(np.vdot(probability, probability))  # the size gains this for each unit of the log odds
    odds = math.exp(np.clip(growth / doubt, -_MOST_BIAS, _MOST_BIAS))
    probability *= odds / (1 + probability * (odds - 1))
