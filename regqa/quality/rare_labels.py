"""Labels that few atlases draw.

The others may have left a common structure undrawn, or may truly lack it, as with a lesion. Their grey tells which.
"""

import numpy as np

from regqa.core.box_filter import box_mean
from regqa.core.image import Image
from regqa.core.resample import sample_intensities, warp_labels
from regqa.quality.votes import Ballot
from regqa.registration.contrast import apply_curve

# Differences are in units of the usual one between target and atlas around the label. Lesions painted into real scans
# stood out by 1.4 to 8, and nine in ten organs that other atlases left undrawn by less than this.
_STANDS_OUT = 1.3
_LEAST_USUAL = 0.015  # of the range of grey, since flat surroundings say little of the noise in a structure
_LEAST_LIKENESS = 0.45  # from 0 for the other atlases' look to 1 for the lesion's; a real one never fits exactly


def is_rare(drawing: int | np.ndarray, atlases: int) -> bool | np.ndarray:
    return 2 * drawing <= atlases


def probability_bounds(ballot: Ballot, label: int) -> np.ndarray | None:
    """The least and the most that a rare label's probability can be at each voxel of its box.

    If its atlases look unlike the rest there, it is a lesion. That is ruled out where the target does not show it, and
    ruled in where it does, since votes by way of scans without it would lose it. Other labels have no bounds.
    """
    target = ballot.target
    if not is_rare(len(target.landed[label]), len(target.atlases)):
        return None
    grey = ballot.grey.cropped(ballot.boxes[label])
    shares = {
        index: np.equal(
            warp_labels(target.atlases[index].labels, target.sketch(index, target.index), grey.grid).voxels, label
        ).astype(np.float32)
        for index in target.landed[label]
    }
    around = box_mean(np.max(list(shares.values()), axis=0), 1) < 0.01
    if not around.any():
        return None
    smooth = Image(box_mean(grey.voxels, 1), grey.grid)
    looks = {atlas: _appearance(ballot, atlas, smooth, around) for atlas in target.atlases}
    without = np.median([look for atlas, look in looks.items() if atlas not in shares], axis=0)
    least, most = bounds = np.zeros((2, *grey.grid.shape), np.float32)
    for atlas, share in shares.items():
        inside, look = share > 0.5, looks[atlas]
        misfit = np.abs(smooth.voxels - look)
        usual = max(float(misfit[around].mean()), _LEAST_USUAL)
        contrast, found = (look - without)[inside], (smooth.voxels - without)[inside]
        if abs(contrast.sum()) <= _STANDS_OUT * usual * len(contrast):
            most[:] = 1
        elif found @ contrast >= _LEAST_LIKENESS * (contrast @ contrast):
            alike = inside & (misfit < np.abs(smooth.voxels - without))
            shown = box_mean(alike.astype(np.float32), 1) > 1e-3  # smoothing had blurred the structure's rim
            most[shown], least[shown] = 1, np.maximum(least, share)[shown]
    return bounds


def _appearance(ballot: Ballot, index: int, smooth: Image, around: np.ndarray) -> np.ndarray:
    """An atlas's smoothed grey on the label's box, in the target's contrast and levelled `around` the label."""
    target, source = ballot.target, ballot.target.atlases[index].grey
    grey = sample_intensities(source.voxels, target.sketch(index, target.index).trace(smooth.grid, source.grid))
    look = box_mean(apply_curve(grey, target.likenesses[index].curve), 1)
    return look + np.median((smooth.voxels - look)[around])
