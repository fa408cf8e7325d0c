"""What can be measured of someone's mask of one label, against the fused result and against the scan itself.

Agreement with the fusion cannot tell a mask that is better than it from one that is worse. The scan's edges can.
"""

from typing import NamedTuple

import numpy as np

from regqa.core.box_filter import box_mean
from regqa.fusion.fused import Fused

_PLAUSIBLE = 0.01  # of the votes within two pixels
_FAR = 0.6  # in logarithms; a network is not to be trusted beyond what it has often seen


class MaskSigns(NamedTuple):
    soft_overlap: float  # its Dice with the probabilities
    hard_overlap: float  # and with the fused label
    expected: float  # that label's own
    beyond: float  # the share of it that lies where no atlas comes near
    uncovered: float  # the share of the surest voxels that it lacks
    size: float  # this and the rest are logarithms, against the fused label
    roughness: float
    edge_contrast: float
    edge_contrast_of_smoothed: float
    grey_spread: float
    far_contrast: float  # between the voxels just inside its edge and those just outside


class MaskMeter:
    """For masks on the box of one label."""

    def __init__(self, fused: Fused, label: int) -> None:
        ballot = fused.vote.ballot
        self.box, self._grid = ballot.boxes[label], ballot.grid
        self.probability, self.fused = fused.probabilities.maps[label], fused.on_ballot[self.box] == label
        self.plausible = box_mean(fused.vote.counted[label] + self.probability, self._grid.radii(2)) > _PLAUSIBLE
        self._sure = box_mean(self.probability, self._grid.radii(1)) ** 4
        self._grey = np.ascontiguousarray(ballot.grey.voxels[self.box])
        self._smooth = box_mean(self._grey, self._grid.radii(1))
        self._of_fused, self._expected = self._looks(self.fused), self._soft_overlap(self.fused, self.fused.sum())

    def signs(self, mask: np.ndarray, elsewhere: float) -> MaskSigns:
        """`elsewhere` counts the mask's voxels beyond the box."""
        size, fused_size = np.count_nonzero(mask) + elsewhere, np.count_nonzero(self.fused)
        found = [
            self._soft_overlap(mask, size),
            2 * np.count_nonzero(mask & self.fused) / max(size + fused_size, 1),
            self._expected,
            1 - np.count_nonzero(mask & self.plausible) / max(size, 1),
            1 - self._sure[mask].sum() / (self._sure.sum() + 1e-6),
            np.clip(np.log((size + 1) / (fused_size + 1)), -2, 2),
        ]
        return MaskSigns._make([*found, *np.log(self._looks(mask) / self._of_fused).clip(-_FAR, _FAR)])

    def _soft_overlap(self, mask: np.ndarray, size: float) -> float:
        return 2 * self.probability[mask].sum() / max(self.probability.sum() + size, 1)

    def _looks(self, mask: np.ndarray) -> np.ndarray:
        """Its area for its size, three contrasts across its edge, and the spread of its grey."""
        flat, faces = mask.ravel(), []
        for size, stride in zip(mask.shape, (mask.shape[1] * mask.shape[2], mask.shape[2], 1), strict=True):
            before = np.flatnonzero(flat[:-stride] != flat[stride:]) if size > 1 else np.zeros(0, int)
            before = before[before // stride % size < size - 1]
            outwards = np.where(flat[before], stride, -stride)
            faces.append([before + stride * (outwards < 0), outwards])
        inner, step = np.concatenate(faces, axis=1)
        if not len(inner):
            return np.full(5, 1e-3)

        def contrast(grey: np.ndarray, reach: int) -> float:
            inside, outside = (grey.take(inner + step * steps, mode="clip") for steps in (1 - reach, reach))
            return np.abs(inside - outside).mean()

        inside = self._grey[mask]
        roughness = len(inner) / len(inside) ** (1 - 1 / self._grid.ndim)
        looks = roughness, contrast(self._grey, 1), contrast(self._smooth, 1), inside.std(), contrast(self._smooth, 2)
        return np.array(looks) + 1e-3
