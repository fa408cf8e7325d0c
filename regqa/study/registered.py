"""A registered cohort as the quality stages see it, with bounded memory."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from regqa.core.image import Grid, Image
from regqa.core.transform import Transform
from regqa.io.images import read_image
from regqa.quality.carry import Atlas
from regqa.quality.loops import LoopStart
from regqa.quality.votes import Target, choose_two_hop_paths
from regqa.registration.grey import content_in_grey
from regqa.study.pair_folder import Registrations

Value = TypeVar("Value")


@dataclass
class _Recent:
    """The values used last, up to a budget in bytes."""

    budget: int
    _values: OrderedDict[Hashable, tuple[Any, int]] = field(default_factory=OrderedDict)
    _bytes: int = 0

    def get(self, key: Hashable, make: Callable[[], Value], size: Callable[[Value], int]) -> Value:
        if key not in self._values:
            value = make()
            self._values[key] = value, size(value)
            self._bytes += size(value)
            while self._bytes > self.budget and len(self._values) > 1:
                self._bytes -= self._values.popitem(last=False)[1][1]
        self._values.move_to_end(key)
        return self._values[key][0]

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return _Recent, (self.budget,)  # a worker starts with nothing


@dataclass
class Study:
    registrations: Registrations
    _transforms: _Recent = field(default_factory=lambda: _Recent(100 << 20))
    _atlases: _Recent = field(default_factory=lambda: _Recent(1500 << 20))

    @property
    def labels(self) -> int:
        return len(self.registrations.survey.labels)

    def transform(self, moving: int, fixed: int) -> Transform:
        return self._transforms.get(
            (moving, fixed),
            lambda: self.registrations.load(moving, fixed),
            lambda transform: transform.field.nbytes + 4096,
        )

    def atlas(self, index: int) -> Atlas:
        return self._read_atlas(index)[0]

    def truth(self, index: int) -> Image:
        """An atlas's numbered labels on its whole grid."""
        start = self.loop_start(index)
        after = np.array(start.grid.shape) - start.labels.grid.shape - start.offset
        return Image(np.pad(start.labels.voxels, np.column_stack([start.offset, after])), start.grid)

    def loop_start(self, index: int) -> LoopStart:
        return self._read_atlas(index)[1]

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
        return Target(index, grid, grey, {atlas: self.atlas(atlas) for atlas in atlases}, paths, self.transform)

    def _grid_and_grey(self, index: int, image: Image | None) -> tuple[Grid, Image]:
        scan = self.registrations.survey.cohort.scans[index]
        if scan.labels:
            return self.loop_start(index).grid, self.atlas(index).grey
        image = image or read_image(scan.image)
        return image.grid, content_in_grey(image, cubic=False)[0]

    def _read_atlas(self, index: int) -> tuple[Atlas, LoopStart]:
        def read() -> tuple[Atlas, LoopStart]:
            survey = self.registrations.survey
            image = read_image(survey.cohort.scans[index].image)
            start = LoopStart.of(survey.numbered_labels(index, image), self.labels)
            return Atlas.of(content_in_grey(image, cubic=False)[0], start.labels), start

        return self._atlases.get(
            index, read, lambda both: both[0].grey.voxels.nbytes + 2 * both[1].labels.voxels.nbytes
        )
