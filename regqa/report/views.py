"""What the page's viewer shows: a scan with its labels, or a registration. All layers of a view share one grid."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from regqa.core.assessment import Assessment
from regqa.core.box_filter import box_mean
from regqa.core.choices import Verdict
from regqa.core.image import IDENTITY, Grid, Image, bounding_region
from regqa.core.resample import labels_on, resize, warp_image, within
from regqa.core.transform import Transform
from regqa.io.storage import Storage
from regqa.organs.hounsfield import why_not_hounsfield
from regqa.quality.carry import Atlas
from regqa.report.layers import Layer, grey_layer, heat_layer, label_layer

View = dict[str, Any]
_MARGINS = 0.3, 0.15, 0.06  # of the labels' longest extent: the widest that costs them no detail
_SLICE_VOXELS = 1_000_000  # more than a screen shows


@dataclass(frozen=True)
class Stage:
    """The part of a scan that is shown, in as many voxels as there is room for."""

    scan: Image
    storage: Storage
    grid: Grid

    @classmethod
    def around(cls, scan: Image, storage: Storage, region: tuple[slice, ...], voxels: int) -> "Stage":
        most = voxels if scan.grid.ndim == 3 else _SLICE_VOXELS
        return cls(scan, storage, scan.grid.cropped(region).coarsened(most))

    def grey(self, voxels: np.ndarray, source: Image) -> Layer:
        return grey_layer(self.laid_out(voxels), why_not_hounsfield(source) is None)

    def labels(self, labels: Image) -> Layer:
        return label_layer(self.laid_out(labels_on(labels, self.grid).voxels))

    def laid_out(self, voxels: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(voxels.transpose(self._order))

    def view(self, layers: dict[str, Layer], point: np.ndarray) -> View:
        """Axes run to the right, the front and the top. `strides` say how far apart neighbours lie in a layer."""
        sizes, strides = np.array(self.grid.shape), np.zeros(3, int)
        strides[self._order] = np.cumprod([1, *sizes[self._order][:0:-1]])[::-1]
        cursor = self.grid.nearest(point)
        axes = np.abs(self.storage.placement[:3, :3]).argmax(axis=1)  # a slice goes back into its own plane
        along = {"shape": sizes, "strides": strides, "spacing": self.grid.spacing.round(4), "cursor": cursor}
        return {name: values[axes].tolist() for name, values in along.items()} | {
            "hasSides": self._has_sides,
            "line": int(sizes[self._order[2]]),
            "layers": {"grey": self.grey(resize(self.scan, self.grid).voxels, self.scan), **layers},
        }

    @property
    def _has_sides(self) -> bool:
        """A picture or a radiograph says nothing of its place in the body."""
        dicom = self.storage.dicom
        return self.grid.ndim == 3 or self.storage.header is not None or bool(dicom and dicom.frames_of_reference)

    @cached_property
    def _order(self) -> list[int]:
        """Thick slices one after the other, which packs best."""
        first = 0 if self.grid.ndim == 2 else 2 - int(self.grid.spacing[::-1].round(3).argmax())
        return [first, *(axis for axis in (2, 1, 0) if axis != first)]


def label_view(
    scan: Image, storage: Storage, maps: dict[str, Image], voters: Iterable[tuple[Atlas, Transform]], voxels: int
) -> View:
    """`maps` lie on the scan's grid."""
    drawn = np.zeros(scan.grid.shape, bool)
    for labels in maps.values():
        drawn |= labels.voxels != 0
    reach = scan.grid.cropped(bounding_region(drawn)).extent[scan.grid.axes].max() / scan.grid.spacing
    regions = [bounding_region(drawn, np.ceil(margin * reach).astype(int)) for margin in _MARGINS]
    region = next((each for each in regions if scan.grid.cropped(each).size <= voxels), regions[-1])
    stage = Stage.around(scan, storage, region, voxels)
    layers = {name: stage.labels(labels) for name, labels in maps.items()}
    votes = [_vote(atlas, transform, stage.grid) for atlas, transform in voters]
    if len(votes) > 1:
        layers["disagreement"] = label_layer(stage.laid_out(disagreement(votes)))
    return stage.view(layers, stage.grid.centre)


def disagreement(votes: list[np.ndarray]) -> np.ndarray:
    """The percentage of the votes that are not for the commonest label, in steps of ten. A vote of −1 abstains."""
    most, cast = np.zeros((2, *votes[0].shape), np.uint8)
    for first, vote in enumerate(votes):
        alike = np.zeros_like(most)
        for other in votes[first:]:
            alike += other == vote
        np.maximum(most, alike * (vote >= 0), out=most)
        cast += vote >= 0
    return np.rint(np.float32(10) * (cast - most) / cast.clip(1)).astype(np.int32) * 10


def registration_view(
    stage: Stage, moving: Image, transform: Transform, assessment: Assessment, labels: Image | None
) -> View:
    """`labels` are the fixed scan's."""
    reduced = resize(moving, moving.grid.coarsened(moving.grid.size, stage.grid.pixel))
    warped = warp_image(reduced, transform, stage.grid, float(reduced.voxels.min()))
    layers = {"moving": stage.grey(warped.voxels, moving)}
    if errors := assessment.errors:
        known = Image(np.nan_to_num(errors.voxels), errors.grid)
        same = Transform.from_matrix(IDENTITY, stage.grid)
        layers["error"] = heat_layer(stage.laid_out(warp_image(known, same, stage.grid, 0).voxels))
    if labels:
        layers["labels"] = stage.labels(labels)
    return stage.view(layers, where_to_look(stage.grid, assessment))


def where_to_look(grid: Grid, assessment: Assessment) -> np.ndarray:
    """A point in the middle of the content or, where the verdict is in doubt, in the largest error well inside it."""
    errors = assessment.errors
    if not (errors and (known := np.isfinite(errors.voxels)).any()):
        return grid.centre
    points = errors.grid.points()
    middle = points[known].mean(axis=0)
    if assessment.verdict is not Verdict.CHECK:
        return middle
    squared_radii = np.sum((points - middle) ** 2, axis=-1)
    central = np.exp(-squared_radii / (squared_radii[known].mean() + 1e-9))
    sizes = box_mean(np.where(known, errors.voxels, np.float32(0)), 1) * central
    return points.reshape(-1, 3)[sizes.argmax()]


def _vote(atlas: Atlas, transform: Transform, grid: Grid) -> np.ndarray:
    positions = transform.trace(grid, atlas.grey.grid)
    in_view = within(atlas.grey.grid.shape, positions)
    return np.where(in_view, atlas.labels_at(positions).astype(np.int16), np.int16(-1))
