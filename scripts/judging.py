"""True errors of any tool's transform. SimpleITK follows the transform, for every tool alike."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from regqa.core.overlap import dice, number_labels
from regqa.core.resample import sample_labels
from regqa.io.points import PointTable
from regqa.io.storage import RAS_TO_LPS


class Overlap(NamedTuple):
    """Means over the labels that both scans have."""

    dice: float
    distance: float  # mm: the 95th percentile between the surfaces


def displacements(transform: sitk.Transform, grid: sitk.Image) -> np.ndarray:
    """In LPS millimetres, with the grid's axes reversed as SimpleITK gives them."""
    geometry = grid.GetSize(), grid.GetOrigin(), grid.GetSpacing(), grid.GetDirection()
    return sitk.GetArrayFromImage(sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat32, *geometry))


def judge_labels(source: sitk.Image, target: sitk.Image, field: np.ndarray, renumbered: dict[int, int]) -> Overlap:
    """`renumbered` gives the target's value for each of the source's. If it is empty, they are the same."""
    drawn, truth = (sitk.GetArrayFromImage(image).astype(np.int32) for image in (source, target))
    if renumbered:
        drawn = np.select([drawn == value for value in renumbered], list(renumbered.values())).astype(np.int32)
    points = np.moveaxis(np.indices(truth.shape, np.float32)[::-1], 0, -1) @ _axes(target).T + target.GetOrigin()
    positions = np.zeros((*truth.shape, 4), np.float32)
    positions[..., 3 - truth.ndim : 3] = ((points + field - source.GetOrigin()) @ np.linalg.inv(_axes(source)).T)[
        ..., ::-1
    ]
    carried = sample_labels(drawn.reshape(-1, *drawn.shape[-2:]), positions.reshape(-1, *positions.shape[-3:]))
    values = np.intersect1d(drawn, truth)[1:]
    carried, truth = (number_labels(labels, values) for labels in (carried.reshape(truth.shape), truth))
    return Overlap(float(dice(carried, truth, len(values)).mean()), _surface_distance(carried, truth, target))


def judge_landmarks(moving: Path, fixed: Path, transform: sitk.Transform) -> float:
    """The mean distance in millimetres."""
    size = transform.GetDimension()
    ends, starts = ((PointTable.read(path, size).points @ RAS_TO_LPS[:3, :3])[:, :size] for path in (moving, fixed))
    return float(np.linalg.norm([transform.TransformPoint(point) for point in starts] - ends, axis=1).mean())


def folded_share(field: np.ndarray, grid: sitk.Image) -> float:
    """By central differences of the whole transform on the fixed grid."""
    size = grid.GetDimension()
    in_voxels = field @ np.linalg.inv(_axes(grid)).T.astype(np.float32)
    jacobian = np.stack(np.gradient(in_voxels, axis=range(size))[::-1], axis=-1) + np.eye(size, dtype=np.float32)
    return float(np.mean(np.linalg.det(jacobian) <= 0))


def _axes(image: sitk.Image) -> np.ndarray:
    return np.reshape(image.GetDirection(), (image.GetDimension(), -1)) * image.GetSpacing()


def _surface_distance(carried: np.ndarray, truth: np.ndarray, grid: sitk.Image) -> float:
    """A label that is lost altogether counts as the image's diagonal."""
    spacing, distances = grid.GetSpacing()[::-1], []
    regions = (ndimage.find_objects(labels, truth.max()) for labels in (carried, truth))
    for label, (one, other) in enumerate(zip(*regions, strict=True), 1):
        if one is None:
            distances.append(np.linalg.norm(np.multiply(truth.shape, spacing)))
            continue
        region = tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(one, other, strict=True))
        edges = [(mask := labels[region] == label) & ~ndimage.binary_erosion(mask) for labels in (carried, truth)]
        gaps = [
            ndimage.distance_transform_edt(~edge, spacing)[far] for edge, far in zip(edges, edges[::-1], strict=True)
        ]
        distances.append(np.percentile(np.concatenate(gaps), 95))
    return float(np.mean(distances))
