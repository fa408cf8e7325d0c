"""Islands and holes, which a label may have only if the atlases draw it with them."""

import numpy as np
import scipy  # loads ndimage when it is first used, which a run with nothing to do never does

from regqa.core.image import Region, bounding_region
from regqa.fusion.probabilities import Probabilities

_ISLAND = 0.1  # of the largest piece; a larger one may be the other of a pair
_TRIFLE = 0.005  # of a label: slips of the brush


def islands_of(mask: np.ndarray) -> np.ndarray:
    pieces, count = scipy.ndimage.label(mask, np.ones((3, 3, 3)))
    if count < 2:
        return np.zeros_like(mask)
    sizes = np.bincount(pieces[mask])
    return mask & (sizes < _ISLAND * sizes.max())[pieces]


def holes_in(mask: np.ndarray) -> np.ndarray:
    rim = [(int(size > 1),) * 2 for size in mask.shape]
    pieces, _ = scipy.ndimage.label(np.pad(~mask, rim, constant_values=True))
    inner = tuple(slice(before, before + size) for (before, _), size in zip(rim, mask.shape, strict=True))
    return ~mask & (pieces[inner] != pieces.flat[0])


def wholeness(labels: np.ndarray, label_count: int) -> np.ndarray:
    """For each label, whether it is free of islands, and whether of empty holes. NaN where it is not drawn."""
    found = np.full((label_count, 2), np.nan)
    for label, box in enumerate(scipy.ndimage.find_objects(labels, label_count), 1):
        if box:
            mask = labels[box] == label
            flaws = islands_of(mask), holes_in(mask) & (labels[box] == 0)
            found[label - 1] = [flaw.sum() <= _TRIFLE * mask.sum() for flaw in flaws]
    return found


def make_whole(probabilities: Probabilities, is_whole: np.ndarray) -> None:
    """Give islands to the next likeliest label, and fill holes, for the labels whose `wholeness` is usually so."""
    labels = probabilities.decided()
    for label, probability in probabilities.maps.items():
        box = probabilities.boxes[label]
        tight: Region = bounding_region(labels[box] == label)
        around, (no_islands, no_holes) = labels[box][tight], is_whole[label - 1]
        if no_islands:
            probability[tight][islands_of(around == label)] = 0
        if no_holes and (around == 0).any():
            holes = holes_in(around == label) & (around == 0)
            probability[tight][holes] = np.maximum(probabilities.background[box][tight][holes], 0.5) + 1e-3
