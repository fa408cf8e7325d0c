"""Another tool's masks of one scan: each label's estimated Dice, and what is wrong with it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # loads ndimage when it is first used, which a run with nothing to do never does

from regqa.core.image import Grid, Image
from regqa.core.overlap import dice_between, label_sizes
from regqa.core.resample import labels_on
from regqa.fusion.lessons import Judged
from regqa.fusion.masks import MaskMeter, MaskSigns
from regqa.fusion.scorer import Scorer
from regqa.quality import flags
from regqa.quality.conflicts import counterparts
from regqa.quality.spread import Norm, excess

MISSING = "missing from the mask"
SWAPPED = "lies in the place of {}: swapped?"
ISLANDS = "has stray islands"
LEAK = "leaks beyond where any atlas puts it"
INCOMPLETE = "lacks a part that the atlases are sure of"
_NOT_FUSED = "the atlases do not find this label here"
_CHANCE = 0.01
_SIGNS = {LEAK: ("beyond", Norm(0.02, 0.012)), INCOMPLETE: ("uncovered", Norm(0.05, 0.025))}
_LEAST_STRAY, _FEWEST_STRAY = 0.002, 3  # of the mask, and voxels; people leave a stray voxel too


class Score(NamedTuple):
    """Of one label. NaN if it is rightly absent from the mask."""

    dice: float
    low: float
    high: float
    flag: str


def score_masks(masks: np.ndarray, judged: Judged, scorer: Scorer | None, names: Sequence[str]) -> list[Score]:
    """`masks` are numbered and on the target's own grid. With no scorer, the Dice is that with the probabilities."""
    count, doubts = len(names), judged.doubts.flags.tolist()
    numbers, signs, has_islands = _measure(masks, judged, scorer)
    is_drawn, is_fused = label_sizes(masks, count) > 0, judged.volume > 0
    swaps = counterparts(dice_between(masks, judged.fused.labels, count), is_drawn, is_fused).tolist()
    of_truths = scorer.of_truths if scorer else np.zeros((len(signs), 0, count))
    findings = {ISLANDS: has_islands}
    for flag, (name, norm) in _SIGNS.items():
        at = MaskSigns._fields.index(name)
        findings[flag] = excess(signs[at], of_truths[at], norm, _CHANCE) > 1
    scores = []
    for at, (dice, low, high) in enumerate(numbers.tolist()):
        found = [flag for flag, holds in findings.items() if holds[at]]
        if swaps[at]:
            found = [SWAPPED.format(names[swaps[at] - 1])]
        elif not is_drawn[at]:
            is_missing = is_fused[at] and doubts[at] != flags.ABSENT
            dice, found = (0.0, [MISSING]) if is_missing else (np.nan, [])
            low = high = dice if scorer else np.nan
        if doubts[at] in (flags.ABSENT, flags.OUT_OF_VIEW):  # then the mask should not be there
            dice, low, found = dice * judged.doubts.kept[at], low * 0, []
        elif doubts[at] and is_drawn[at]:  # the atlases are then a poor judge
            low, high = low * 0, high * 0 + 1
        caveat = judged.flags[at].replace(flags.NOT_FOUND, _NOT_FUSED)
        scores.append(Score(dice, low, high, "; ".join(filter(None, [*found, caveat]))))
    return scores


def _measure(masks: np.ndarray, judged: Judged, scorer: Scorer | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each label its Dice and interval, its signs without its stray islands, and whether it has any."""
    ballot, count = judged.fused.vote.ballot, len(judged.flags)
    grid, to_ballot = ballot.target.grid, ballot.target.grid.voxel_volume / ballot.grid.voxel_volume
    numbers, signs = np.full((count, 3), np.nan), np.full((len(MaskSigns._fields), count), np.nan)
    has_islands = np.zeros(count, bool)
    for label, around in enumerate(scipy.ndimage.find_objects(masks, count), 1):
        if around and label in ballot.boxes:
            meter, whole = MaskMeter(judged.fused, label), masks[around] == label
            own, box = grid.cropped(around), ballot.grid.cropped(meter.box)
            kept = _without_strays(whole, _moved(meter.plausible, box, own))
            mask, size, stray = _moved(kept, own, box), np.count_nonzero(kept), np.count_nonzero(whole & ~kept)
            signs[:, label - 1] = found = meter.signs(mask, max(size * to_ballot - np.count_nonzero(mask), 0))
            estimate = scorer.estimate(found, label) if scorer else np.array([found.soft_overlap, np.nan, np.nan])
            both = size + judged.volume[label - 1] if judged.volume[label - 1] > 0 else size
            numbers[label - 1] = estimate * both / (both + stray)  # the islands add to its size and overlap nothing
            has_islands[label - 1] = stray >= max(_LEAST_STRAY * size, _FEWEST_STRAY)
    return numbers, signs, has_islands


def _moved(mask: np.ndarray, start: Grid, end: Grid) -> np.ndarray:
    return labels_on(Image(mask.astype(np.int32), start), end).voxels > 0


def _without_strays(mask: np.ndarray, plausible: np.ndarray) -> np.ndarray:
    """Its main piece, and those that lie mostly where some atlas comes near."""
    pieces, _ = scipy.ndimage.label(mask, np.ones((3, 3, 3)))
    sizes, near = (np.bincount(pieces[mask], weights) for weights in (None, plausible[mask]))
    is_kept = 2 * near > sizes
    is_kept[(near if near.any() else sizes).argmax()] = True
    return is_kept[pieces]
