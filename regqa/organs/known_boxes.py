"""The boxes to learn from, taken from label maps."""

import numpy as np
from scipy import ndimage

from regqa.core.image import Image, apply_matrix
from regqa.io.boxes import KnownBox


def boxes_of_labels(labels: Image, values: np.ndarray) -> list[KnownBox]:
    """The box around each value's voxels. A face is cut where they touch the edge of the image."""
    numbered = np.searchsorted(values, labels.voxels, side="right").astype(np.int32)
    half_voxel = np.abs(labels.grid.affine[:3, :3]).sum(axis=1) / 2
    boxes = []
    for number, region in enumerate(ndimage.find_objects(numbered), 1):
        mask = numbered[region] == number
        surface = mask & ~ndimage.binary_erosion(mask)
        points = apply_matrix(labels.grid.cropped(region).affine, np.argwhere(surface))
        faces = np.column_stack([points.min(axis=0) - half_voxel, points.max(axis=0) + half_voxel]).ravel()
        cut = [(part.start == 0, part.stop == size) for part, size in zip(region, labels.grid.shape, strict=True)]
        boxes.append(KnownBox(faces, np.ravel(cut)))
    return boxes
