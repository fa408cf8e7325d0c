"""From a mask's signs to its Dice, learnt from spoilt and carried masks on the atlases that played the target."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regqa.core.overlap import label_sizes
from regqa.fusion.damage import damaged
from regqa.fusion.fused import Fused
from regqa.fusion.masks import MaskMeter, MaskSigns
from regqa.fusion.network import MEMBERS, Committee, Examples, fit_member
from regqa.quality.calibration import ERRORLESS_DICE
from regqa.quality.spread import COVERAGE

_FEWEST_MASKS, _MOST_MASKS, _VOXELS = 800, 3000, 400_000_000  # on all atlases together
_CARRIED = 3  # other atlases, whose labels stand for those of a registration tool
_HIDDEN, _STEPS, _PENALTY, _LABELS_TOLD_APART = 32, 1000, 1.0, 16
_BLUR = 0.04  # added to the one sign that is the same all over a scan, or the network would know its scans by it


class Practice(NamedTuple):
    """On one atlas."""

    examples: Examples  # whose answers are what the true Dice has over the soft overlap
    of_truth: np.ndarray  # the signs of its own labels, by sign and label


class Scorer(NamedTuple):
    committee: Committee
    margin: np.ndarray  # half an interval, in units of `_error_scale`
    of_truths: np.ndarray  # by sign, atlas and label

    @classmethod
    def of(cls, practice: Sequence[Practice]) -> Scorer:
        label_count = practice[0].of_truth.shape[1]
        members, errors = [], []
        for member in range(MEMBERS):
            seen = Examples.joined([each.examples for turn, each in enumerate(practice) if turn % MEMBERS != member])
            members.append(
                fit_member(
                    seen, _HIDDEN, label_count if label_count <= _LABELS_TOLD_APART else 1, member, _STEPS, _PENALTY
                )
            )
            features, labels, answers = Examples.joined([each.examples for each in practice[member::MEMBERS]])
            dice = _dice(members[-1], features, labels)
            errors.append((features[0] + answers - dice) / _error_scale(dice))
        margin = np.quantile(np.abs(np.concatenate(errors)), COVERAGE)
        return cls(Committee.joined(members), np.array(margin), np.stack([each.of_truth for each in practice], axis=1))

    def estimate(self, signs: MaskSigns, label: int) -> np.ndarray:
        """The Dice, and the ends of its interval."""
        dice = _dice(self.committee, np.array(signs, np.float32)[:, None], label)
        return (dice + np.array([0, -1, 1]) * self.margin * _error_scale(dice)).clip(0, 1)


def practise(fused: Fused, truth: np.ndarray, is_sound: np.ndarray, trials: int, seed: int) -> Practice:
    """`truth` lies on the target's own grid. Only its labels that are sound are used."""
    ballot, rng = fused.vote.ballot, np.random.default_rng(seed)
    sizes = label_sizes(truth, len(is_sound)) * ballot.target.grid.voxel_volume / ballot.grid.voxel_volume
    truth, labels = ballot.sample(truth), [label for label in ballot.boxes if is_sound[label - 1]]
    carried = [ballot.direct(index).labels for index in rng.permutation(fused.vote.ranking)[:_CARRIED].tolist()]
    usual_box = np.mean([each.size for each in fused.probabilities.maps.values()])
    count = int(np.clip(_VOXELS / usual_box, _FEWEST_MASKS, _MOST_MASKS) / trials / max(len(labels), 1)) + 1
    rows, of_truth = [], np.full((len(MaskSigns._fields), len(is_sound)), np.nan)
    for label in labels:
        meter = MaskMeter(fused, label)
        true, grid = truth[meter.box] == label, ballot.grid.cropped(meter.box)
        unseen = max(sizes[label - 1] - np.count_nonzero(true), 0)
        of_truth[:, label - 1] = meter.signs(true, unseen)
        for _ in range(count):
            source = rng.choice(3, p=[0.7, 0.15, 0.15])
            mask = (
                true,
                meter.probability > rng.uniform(0.3, 0.7),
                carried[rng.integers(len(carried))][meter.box] == label,
            )[source]
            for _ in range(rng.choice(3, p=[0.55, 0.35, 0.1] if source else [0.2, 0.62, 0.18])):
                mask = damaged(mask, grid, rng)
            right = 0 if source else unseen
            elsewhere = right + (rng.random() < 0.1) * rng.exponential(0.5) * sizes[label - 1]
            dice = 2 * (np.count_nonzero(mask & true) + right) / (np.count_nonzero(mask) + elsewhere + sizes[label - 1])
            signs = meter.signs(mask, elsewhere)
            rows.append([label, dice - signs.soft_overlap, *signs._replace(expected=rng.normal(signs.expected, _BLUR))])
    table = np.array(rows, np.float32).reshape(-1, 2 + len(MaskSigns._fields)).T
    return Practice(Examples(table[2:], table[0].astype(np.int16), table[1]), of_truth)


def _dice(committee: Committee, features: np.ndarray, labels: np.ndarray | int) -> np.ndarray:
    """A mask that misses the probabilities cannot be good, the less so the surer they are."""
    signs = MaskSigns._make(features)
    most = np.minimum(signs.soft_overlap / np.maximum(signs.expected, 0.1) ** 3, 1)
    return (signs.soft_overlap + committee.outputs(features, labels).mean(axis=0)).clip(0, most)


def _error_scale(dice: np.ndarray) -> np.ndarray:
    return (ERRORLESS_DICE - dice.clip(0.5)) ** 0.25
