"""Labels that few atlases draw.

The others may have left a common structure undrawn, or may truly lack it, as with a lesion. Their grey tells which.
"""

import numpy as np

from regqa.core.box_filter import box_mean
from regqa.core.resample import sample_intensities, within
from regqa.core.transform import trace
from regqa.quality.votes import Ballot
from regqa.registration.contrast import apply_curve, grey_curve

_CURVE_POINTS = 15_000
# Differences are in units of the usual one between target and atlas around the label. Lesions painted into real scans
# stood out by 1.4 to 8, and nine in ten organs that other atlases left undrawn by less than this.
_STANDS_OUT = 1.3
_LEAST_USUAL = 0.015  # of the range of grey, since flat surroundings say little of the noise in a structure
_LEAST_LIKENESS = 0.45  # from 0 for the other atlases' look to 1 for the lesion's; a real one never fits exactly


def is_rare(drawing: int | np.ndarray, atlases: int) -> bool | np.ndarray:
    return 2 * drawing <= atlases


def probability_bounds(ballot: Ballot) -> np.ndarray:
    """The least and the most that a label's probability can be at each voxel: 0 and 1, unless it is rare.

    If its atlases look unlike the rest there, it is a lesion. That is ruled out where the target does not show it, and
    ruled in where it does, since votes by way of scans without it would lose it.
    """
    target, grey = ballot.target, ballot.grey.voxels
    bounds = np.zeros((2, *grey.shape), np.float32)
    least, most = bounds
    most[:] = 1
    if not is_rare(len(ballot.in_view), len(target.atlases)):
        return bounds
    shares = {atlas: carried.share for atlas, carried in ballot.direct()}
    around = box_mean(np.max(list(shares.values()), axis=0), 1) < 0.01
    if not around.any():
        return bounds
    smooth = box_mean(grey, 1)
    looks = {atlas: _appearance(ballot, atlas, smooth, around) for atlas in target.atlases}
    without = np.median([look for atlas, look in looks.items() if atlas not in shares], axis=0)
    most[:] = 0
    for atlas, share in shares.items():
        inside, look = share > 0.5, looks[atlas]
        usual = max(float(np.abs(smooth - look)[around].mean()), _LEAST_USUAL)
        contrast, found = (look - without)[inside], (smooth - without)[inside]
        if abs(contrast.sum()) <= _STANDS_OUT * usual * len(contrast):
            most[:] = 1
        elif found @ contrast >= _LEAST_LIKENESS * (contrast @ contrast):
            alike = inside & (np.abs(smooth - look) < np.abs(smooth - without))
            shown = box_mean(alike.astype(np.float32), 1) > 1e-3  # smoothing had blurred the structure's rim
            most[shown], least[shown] = 1, np.maximum(least, share)[shown]
    return bounds


def _appearance(ballot: Ballot, atlas: int, smooth: np.ndarray, around: np.ndarray) -> np.ndarray:
    """An atlas's smoothed grey on the ballot, in the target's contrast and levelled `around` the label.

    The contrast is learnt from the whole scan. Learnt on the ballot alone, it would redraw a lesion as whatever the
    target has there.
    """
    target = ballot.target
    source, path = target.atlases[atlas].grey, [target.load(atlas, target.index)]
    step = max(1, round((target.grey.grid.size / _CURVE_POINTS) ** (1 / target.grid.ndim)))
    sparse = target.grey.cropped((slice(None, None, step),) * 3)
    positions = trace(sparse.grid, path, source.grid)
    overlap = within(source.grid.shape, positions)
    curve, _ = grey_curve(sample_intensities(source.voxels, positions)[overlap], sparse.voxels[overlap])
    look = box_mean(
        apply_curve(sample_intensities(source.voxels, trace(ballot.grey.grid, path, source.grid)), curve), 1
    )
    return look + np.median((smooth - look)[around])
