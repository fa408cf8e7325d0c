"""A registered cohort as the quality stages see it, with bounded memory."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from cachetools import LRUCache, cached

from regqa.core.image import Grid, Image, bounding_region
from regqa.io.images import read_image
from regqa.quality.carry import Atlas
from regqa.quality.loops import LoopStart
from regqa.quality.target import Target, choose_two_hop_paths
from regqa.registration.grey import content_in_grey
from regqa.study.judging import Judging
from regqa.study.pair_folder import CohortPairs
from regqa.study.remembering import remembering

_SKETCH_BYTES, _ATLAS_BYTES, _START_BYTES = 400 << 20, 800 << 20, 300 << 20


@dataclass
class Study:
    registrations: CohortPairs

    def __reduce__(self) -> tuple[object, tuple[CohortPairs]]:
        return _in_worker, (self.registrations,)

    def __post_init__(self) -> None:
        self.judging = Judging(self.registrations)
        self.sketch = remembering(
            partial(self.registrations.load, sketched=True), _SKETCH_BYTES, lambda sketch: sketch.field.nbytes
        )
        self._atlas_and_grid = remembering(
            self._read_atlas, _ATLAS_BYTES, lambda both: both[0].grey.voxels.nbytes + both[0].labels.voxels.nbytes
        )
        self.loop_start = remembering(
            lambda index: LoopStart.of(self.truth(index), self.label_count),
            _START_BYTES,
            lambda start: 2 * start.edge_sums.nbytes,
        )

    @property
    def label_count(self) -> int:
        return len(self.registrations.survey.labels)

    def atlas(self, index: int) -> Atlas:
        return self._atlas_and_grid(index)[0]

    def truth(self, index: int) -> Image:
        """An atlas's numbered labels on its whole grid."""
        atlas, grid = self._atlas_and_grid(index)
        before = np.rint((grid.inverse @ atlas.labels.grid.affine)[:3, 3]).astype(int)
        after = np.subtract(grid.shape, atlas.labels.grid.shape) - before
        return Image(np.pad(atlas.labels.voxels, np.column_stack([before, after])), grid)

    def target_to_fuse(self, index: int, atlases: Iterable[int], image: Image | None = None) -> Target:
        """Fusion needs the memory that loops and their paths took."""
        for cache in (self.sketch, self.loop_start):
            cache.cache_clear()  # type: ignore[union-attr]
        return self.target(index, atlases, image)

    def target(
        self, index: int, atlases: Iterable[int], image: Image | None = None, among: Iterable[int] | None = None
    ) -> Target:
        """Scan `index` with those atlases, itself excepted. Two-hop paths pass through the scans `among`, or any."""
        registrations = self.registrations
        scans = registrations.survey.cohort.scans
        # An atlas whose labels were fused from this scan's own would bring them back.
        is_source = scans[index].labels and not scans[index].is_automatic
        atlases = [
            each for each in atlases if registrations.has(each, index) and not (is_source and scans[each].is_automatic)
        ]
        betweens = (
            registrations.moving_of[index]
            if among is None
            else [scan for scan in among if registrations.has(scan, index)]
        )
        return Target(
            index,
            content_in_grey(image or read_image(scans[index].image), to_register=False),
            {atlas: self.atlas(atlas) for atlas in atlases},
            self.label_count,
            registrations.load,
            self.sketch,
            partial(self.judging.mirror_lead, index, atlases),
            choose_two_hop_paths(atlases, betweens, registrations.has),
        )

    def _read_atlas(self, index: int) -> tuple[Atlas, Grid]:
        survey = self.registrations.survey
        image = read_image(survey.cohort.scans[index].image)
        labels = survey.numbered_labels(index, image.grid)
        cut = labels.cropped(bounding_region(labels.voxels > 0, 1))
        return Atlas.of(content_in_grey(image, to_register=False).content, cut), labels.grid


@cached(LRUCache(1), lambda registrations: (registrations.folder.path, registrations.fingerprint))
def _in_worker(registrations: CohortPairs) -> Study:
    """A worker starts with empty caches, and keeps them from one step to the next."""
    return Study(registrations)
