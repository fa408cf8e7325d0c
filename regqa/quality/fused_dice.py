"""The model of a fused label's Dice: the median atlas's estimate, times the gain that fusion brings on atlases."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regqa.core.choices import Fusion
from regqa.core.image import Image
from regqa.core.overlap import dice_from_counts, quantile_present
from regqa.core.resample import warp_labels
from regqa.core.transform import Transform
from regqa.quality import flags
from regqa.quality.folds import electorates
from regqa.quality.fusion import label_probabilities
from regqa.quality.rare_labels import is_rare
from regqa.quality.votes import Target

_FAILED_DICE = 0.2  # a gain on less than this says nothing of the gain on a sound result

_TRIAL_VOXELS = 400_000
_UNMENDED_SHARE = 1 / 3  # of the median atlas's error, which no fusion mends


class AtlasEstimate(NamedTuple):
    dice: float
    flag: str


def fusion_gains(
    target: Target, truth: Image, label_count: int, fusion: Fusion, folds: Sequence[Sequence[int]]
) -> np.ndarray:
    """The fused Dice over the median atlas's, by electorate and label, on an atlas that plays the target."""
    gains = np.full((1 + len(folds), label_count), np.nan)
    volumes = np.bincount(truth.voxels.ravel(), minlength=label_count + 1) * truth.grid.voxel_volume
    for label in range(1, label_count + 1):
        if volumes[label] and (ballot := target.ballot(label, _TRIAL_VOXELS)):
            grid, voting = ballot.grey.grid, electorates(list(ballot.in_view), folds)
            true = warp_labels(truth, Transform.from_matrix(np.eye(4), grid), grid).voxels == label
            fused = label_probabilities(ballot, grid, fusion, np.ones(len(ballot.in_view)), voting) > 0.5
            single = np.array([carried.share > 0.5 for _, carried in ballot.direct()])
            fused_dice, single_dice = (
                dice_from_counts(
                    masks[:, true].sum(axis=1), masks.sum(axis=(1, 2, 3)), volumes[label] / grid.voxel_volume
                )
                for masks in (fused, single)
            )
            median = quantile_present(np.where(voting, single_dice, np.nan).T, 0.5)
            gains[:, label - 1] = fused_dice / np.where(median > _FAILED_DICE, median, np.nan)
    return gains


def usual_gains(trials: dict[int, np.ndarray], folds: Sequence[Sequence[int]]) -> np.ndarray:
    """The median of the `fusion_gains` on these atlases. None is scored by its own trial."""
    gains = np.array(list(trials.values()))
    gains[electorates(list(trials), folds).T == 0] = np.nan
    medians = quantile_present(gains.reshape(len(trials), -1), 0.5)
    return np.nan_to_num(medians, nan=1.0).reshape(gains.shape[1:])


def judge_fused_label(
    estimates: list[AtlasEstimate], fusion: Fusion, gain: float, is_given: bool, drawn_by: tuple[int, int]
) -> tuple[float, str]:
    """The estimated Dice and the flag of one label of one target.

    `estimates` has the best atlas overall first. `drawn_by` says how many atlases draw the label, and of how many.
    """
    of_target = [row.flag for row in estimates if row.flag and not flags.is_about_atlases(row.flag)]
    dice, flag = 0.0, of_target[0] if of_target else "" if is_given else flags.NOT_FOUND
    if is_given and flag != flags.OUT_OF_VIEW:
        sound = [row.dice for row in estimates if not row.flag.endswith(flags.ATLAS_FLAGS)]
        single = sound or [row.dice for row in estimates]
        median = float(np.clip(np.median(single), 0, 1))
        dice = single[0] if fusion is Fusion.BEST else min(median * gain, 1 - (1 - median) * _UNMENDED_SHARE)
    if not is_rare(*drawn_by):
        return dice, flag
    few = flags.FEW_ATLASES.format(*drawn_by)
    return dice if is_given else math.nan, f"{flag}; {few}" if flag else few  # it may rightly be absent
