"""A registered cohort as the quality stages see it, with bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from cachetools import LRUCache, cached

from regqa.core.image import Grid, Image
from regqa.core.transform import Transform
from regqa.io.images import read_image
from regqa.quality.carry import Atlas
from regqa.quality.loops import LoopStart
from regqa.quality.votes import TWO_HOP_PATHS, Target, choose_two_hop_paths
from regqa.registration.grey import content_in_grey
from regqa.study.pair_folder import CohortPairs

Value = TypeVar("Value")
_TRANSFORM_BYTES, _ATLAS_BYTES = 100 << 20, 1500 << 20
_SKETCH_NODES = 800_000
_OVERHEAD_BYTES = 4096  # of Python's objects around the arrays


@dataclass
class Study:
    registrations: CohortPairs

    def __reduce__(self) -> tuple[type, tuple[CohortPairs]]:
        return Study, (self.registrations,)  # a worker starts with empty caches

    def __post_init__(self) -> None:
        self.transform = remembering(self.registrations.load, _TRANSFORM_BYTES, _counted_bytes)
        self.sketch = remembering(self._read_sketch, _TRANSFORM_BYTES, _counted_bytes)
        self._atlas_and_start = remembering(
            self._read_atlas, _ATLAS_BYTES, lambda both: both[0].grey.voxels.nbytes + 3 * both[1].labels.voxels.nbytes
        )

    @property
    def label_count(self) -> int:
        return len(self.registrations.survey.labels)

    def atlas(self, index: int) -> Atlas:
        return self._atlas_and_start(index)[0]

    def truth(self, index: int) -> Image:
        """An atlas's numbered labels on its whole grid."""
        start = self.loop_start(index)
        after = np.array(start.grid.shape) - start.labels.grid.shape - start.offset
        return Image(np.pad(start.labels.voxels, np.column_stack([start.offset, after])), start.grid)

    def loop_start(self, index: int) -> LoopStart:
        return self._atlas_and_start(index)[1]

    def target(
        self, index: int, atlases: Iterable[int], image: Image | None = None, among: Iterable[int] | None = None
    ) -> Target:
        """Scan `index` with those atlases, itself excepted. Two-hop paths pass through the scans `among`, or any."""
        registrations = self.registrations
        atlases = [atlas for atlas in atlases if registrations.has(atlas, index)]
        betweens = (
            registrations.moving_of[index]
            if among is None
            else [scan for scan in among if registrations.has(scan, index)]
        )
        grid, grey = self._grid_and_grey(index, image)
        paths = choose_two_hop_paths(atlases, betweens, registrations.has)
        return Target(
            index, grid, grey, {atlas: self.atlas(atlas) for atlas in atlases}, paths, self.transform, self.sketch
        )

    def _grid_and_grey(self, index: int, image: Image | None) -> tuple[Grid, Image]:
        scan = self.registrations.survey.cohort.scans[index]
        if scan.labels:
            return self.loop_start(index).grid, self.atlas(index).grey
        image = image or read_image(scan.image)
        return image.grid, content_in_grey(image, to_register=False)[0]

    def _read_sketch(self, moving: int, fixed: int) -> Transform:
        """For paths of several registrations, whose errors are larger than the finest nodes' detail."""
        transform = self.registrations.load(moving, fixed)
        return transform.halved() if transform.control.size > _SKETCH_NODES else transform

    def _read_atlas(self, index: int) -> tuple[Atlas, LoopStart]:
        survey = self.registrations.survey
        image = read_image(survey.cohort.scans[index].image)
        start = LoopStart.of(survey.numbered_labels(index, image), self.label_count)
        return Atlas.of(content_in_grey(image, to_register=False)[0], start.labels), start


def _counted_bytes(transform: Transform) -> int:
    """Large transforms count for as little as an eighth, so that those of one target are not read for every label."""
    size = transform.field.nbytes
    return min(size, max(_TRANSFORM_BYTES // (2 * TWO_HOP_PATHS), size // 8))


def remembering(make: Callable[..., Value], budget: int, size: Callable[[Value], int]) -> Callable[..., Value]:
    """Keep the values used last, up to a budget in bytes, and always the very last."""
    return cached(LRUCache(budget, lambda value: min(size(value) + _OVERHEAD_BYTES, budget)))(make)
