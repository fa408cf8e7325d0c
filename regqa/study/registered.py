"""A registered cohort as the quality stages see it, with bounded memory."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from cachetools import LRUCache, cached

from regqa.core.image import Image
from regqa.io.images import read_image
from regqa.quality.carry import Atlas
from regqa.quality.loops import LoopStart
from regqa.quality.target import Target, choose_two_hop_paths
from regqa.registration.grey import content_in_grey
from regqa.study.judging import Judging
from regqa.study.pair_folder import CohortPairs
from regqa.study.remembering import remembering

_SKETCH_BYTES, _ATLAS_BYTES = 320 << 20, 1000 << 20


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
        self._atlas_and_start = remembering(
            self._read_atlas, _ATLAS_BYTES, lambda both: both[0].grey.voxels.nbytes + 2 * both[1].labels.voxels.nbytes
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
        return Target(
            index,
            content_in_grey(image or read_image(registrations.survey.cohort.scans[index].image), to_register=False),
            {atlas: self.atlas(atlas) for atlas in atlases},
            self.label_count,
            registrations.load,
            self.sketch,
            partial(self.judging.mirror_lead, index, atlases),
            choose_two_hop_paths(atlases, betweens, registrations.has),
        )

    def _read_atlas(self, index: int) -> tuple[Atlas, LoopStart]:
        survey = self.registrations.survey
        image = read_image(survey.cohort.scans[index].image)
        start = LoopStart.of(survey.numbered_labels(index, image), self.label_count)
        return Atlas.of(content_in_grey(image, to_register=False).content, start.labels), start


@cached(LRUCache(1), lambda registrations: (registrations.folder.path, registrations.fingerprint))
def _in_worker(registrations: CohortPairs) -> Study:
    """A worker starts with empty caches, and keeps them from one step to the next."""
    return Study(registrations)
