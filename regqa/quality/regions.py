"""The mean of a coarse map in each labelled region."""

from dataclasses import dataclass

import numpy as np

from regqa.core.image import Image, apply_matrix
from regqa.core.resample import sample_intensities
from regqa.core.transform import in_lanes

_POINTS = 200  # in a region, at most about


@dataclass(frozen=True, eq=False)
class Regions:
    points: np.ndarray  # in millimetres
    numbers: np.ndarray  # of their labels, from 0

    @classmethod
    def of(cls, labels: Image) -> "Regions":
        """From labels that are numbered from 1, with none left out."""
        voxels = np.flatnonzero(labels.voxels)
        numbers = labels.voxels.ravel()[voxels] - 1
        kept = np.random.default_rng(0).random(len(voxels)) * np.bincount(numbers)[numbers] < _POINTS
        indices = np.column_stack(np.unravel_index(voxels[kept], labels.grid.shape))
        return cls(apply_matrix(labels.grid.affine, indices), numbers[kept])

    def means(self, values: Image) -> np.ndarray:
        """Of what is not NaN, and NaN where nothing is left."""
        positions = in_lanes(values.grid.inverse, self.points)
        summed, share = (
            np.bincount(self.numbers, sample_intensities(each.astype(np.float32), positions, outside=0))
            for each in (np.nan_to_num(values.voxels), np.isfinite(values.voxels))
        )
        return summed / np.where(share > 0, share, np.nan)
