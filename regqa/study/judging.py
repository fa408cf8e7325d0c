"""A cohort's pairs held against the loops that they lie in, at a fixed cost for each pair."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from cachetools import LRUCache, cached

from regqa.core.errors import RegqaError, WriteError
from regqa.core.transform import PointMap, Transform
from regqa.io.files import fingerprint
from regqa.io.inputs import InputScan
from regqa.io.pairs import Pair
from regqa.organs.forest_files import ForestFile
from regqa.quality.comparison import Comparison, Opinion, Probe
from regqa.quality.verdicts import Examined, faults_of, is_mirrored
from regqa.registration.opinions import MIRROR_TRIALS, mirror_lead_of, second_opinions
from regqa.registration.prepared import PreparedScan, prepare, starting_point
from regqa.study.pair_folder import CohortPairs
from regqa.study.plan import ENGINE_VERSION
from regqa.study.remembering import remembering
from regqa.study.scan_cache import read_prepared, write_prepared

_PATHS = 6  # through third scans, for each pair
_SKETCH_BYTES = 200 << 20


@dataclass
class Judging:
    """Scans are given by their places in the cohort."""

    registrations: CohortPairs

    def __reduce__(self) -> tuple[type, tuple[CohortPairs]]:
        return Judging, (self.registrations,)  # a worker starts with empty caches

    def __post_init__(self) -> None:
        self.scan = cached(LRUCache(3))(self._read_scan)
        self._sketch = remembering(self._read_sketch, _SKETCH_BYTES, lambda sketch: sketch.field.nbytes)

    def examine(self, moving: int, fixed: int, pair: Pair, locally: bool = False) -> Examined:
        faults = faults_of(pair.transform.linear, pair.positive_jacobian, pair.note)
        return Examined(self.compare(moving, fixed, pair.transform, locally), faults)

    def compare(self, moving: int, fixed: int, transform: Transform, locally: bool = False) -> Comparison:
        first, second = self.scan(fixed), self.scan(moving)
        opinions, is_own = list(self._paths(moving, fixed)), self.registrations.folder.plan.engine == ENGINE_VERSION
        if is_own and self.registrations.has(fixed, moving):
            opinions.append([self._sketch(fixed, moving).inverse])
        if not opinions:
            opinions = [[each] for each in second_opinions(first, second, transform, starting_point(first, second))]
        elif not is_own:
            # Loops are blind to a mistake that a tool makes in every pair, and its reverse may be a mere inverse.
            opinions.append([starting_point(first, second).rough])
        return Probe(first.pyramid, second.pyramid).compare(transform, opinions, locally)

    def looks_mirrored(self, fixed: int) -> bool:
        others = self.registrations.moving_of[fixed]
        return len(others) >= MIRROR_TRIALS and is_mirrored(self.mirror_lead(fixed, others))

    def mirror_lead(self, fixed: int, others: list[int]) -> float:
        pairs = ((self.scan(moving), self._sketch(moving, fixed).linear) for moving in others)
        return mirror_lead_of(self.scan(fixed), pairs)

    def _paths(self, moving: int, fixed: int) -> Iterator[Opinion]:
        """The same few scans serve every pair that they can, so that their transforms are read once."""
        for third in sorted(self._neighbours[moving] & self._neighbours[fixed], key=self._ranks.__getitem__)[:_PATHS]:
            yield [self._step(fixed, third), self._step(third, moving)]

    def _step(self, start: int, end: int) -> PointMap:
        return self._sketch(end, start) if self.registrations.has(end, start) else self._sketch(start, end).inverse

    @cached_property
    def _neighbours(self) -> list[set[int]]:
        neighbours = [set(movings) for movings in self.registrations.moving_of]
        for fixed, movings in enumerate(self.registrations.moving_of):
            for moving in movings:
                neighbours[moving].add(fixed)
        return neighbours

    @cached_property
    def _ranks(self) -> list[str]:
        return [fingerprint(name) for name in self.registrations.survey.cohort.ids]

    @cached_property
    def _forest(self) -> ForestFile:
        return ForestFile(None)

    def _read_sketch(self, moving: int, fixed: int) -> Transform:
        return self.registrations.load(moving, fixed, sketched=True).smoothed()

    def _read_scan(self, index: int) -> PreparedScan:
        """As it was registered. Imports and pairs of another engine get a cache of their own."""
        folder, listed = self.registrations.folder, self.registrations.survey.cohort.scans[index]
        key, path = folder.prepared_key(listed.id), folder.prepared_file(listed.id)
        own = path.with_suffix(f".prepared{ENGINE_VERSION}")
        for candidate in [path] * (folder.plan.engine == ENGINE_VERSION) + [own]:
            with suppress(RegqaError):
                return read_prepared(candidate, key)
        scan = prepare(InputScan.read(listed.image, listed.mask), self._forest)
        with suppress(WriteError):  # the folder may be someone else's
            write_prepared(own, scan, key)
        return scan
