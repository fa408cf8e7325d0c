"""A cohort's planned registrations."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from cachetools import LRUCache, cachedmethod

from regqa.core.boxes import Boxes
from regqa.core.errors import RegqaError
from regqa.execution.shards import Shard
from regqa.io.files import file_fingerprint
from regqa.io.images import read_scan
from regqa.organs.forest_files import ForestFile, forest_path
from regqa.registration.prepared import PreparedScan
from regqa.study.corrections import Corrections
from regqa.study.pair_folder import PairFolder, State
from regqa.study.plan import Plan, boxes_fingerprint, check_loop_count, matrix_fingerprint, scan_key
from regqa.study.scan_cache import read_prepared, write_prepared
from regqa.study.survey import Facts, Survey, remember

PairIds = tuple[str, str]  # moving, fixed


@dataclass
class PairWork:
    """A cohort's planned registrations, with all that a worker needs to do any of them."""

    survey: Survey
    folder: PairFolder
    corrections: Corrections
    _recent: LRUCache[str, PreparedScan] = field(default_factory=lambda: LRUCache(2))  # a fixed scan and a moving one

    @classmethod
    def of(
        cls, survey: Survey, path: Path, moving_of: dict[str, list[str]] | None, corrections: Corrections
    ) -> PairWork:
        cohort = survey.cohort
        forest = file_fingerprint(forest_path(corrections.forest))
        scans = dict(zip(cohort.ids, survey.facts, strict=True))
        plan = Plan(
            contents=survey.by_id("content"),
            layouts=survey.by_id("layout"),
            keys={name: key_of(facts, corrections.boxes.get(name, forest)) for name, facts in scans.items()},
            moving_of=moving_of,
            given={pair: matrix_fingerprint(matrix) for pair, matrix in corrections.linear.items()},
            corrected=[
                name
                for name, facts in scans.items()
                if name in corrections.boxes or (corrections.forest and facts.is_hounsfield)
            ],
        )
        check_loop_count(cohort.path, len(cohort.atlases), plan.size, len(survey.labels))
        return cls(survey, PairFolder(path, plan), corrections)

    def pending(self, shard: Shard) -> list[PairIds]:
        """The shard's pairs that are missing, damaged or stale, or that failed."""
        return [pair for pair in shard.of(list(self.folder.plan.pairs())) if self.folder.state(*pair) is not State.DONE]

    def record(self) -> None:
        self.corrections.write(self.folder.path)
        self.folder.plan.write(self.folder.path)
        remember(self.survey, self.folder.path)

    @cached_property
    def _forest(self) -> ForestFile:
        return ForestFile(self.corrections.forest)

    @cachedmethod(lambda self: self._recent)
    def prepared(self, name: str) -> PreparedScan:
        """From memory, from the folder's cache, or anew."""
        path, key = self.folder.prepared_file(name), self.folder.plan.keys[name] + self.folder.plan.layouts[name]
        with suppress(RegqaError):
            return read_prepared(path, key)
        cohort = self.survey.cohort
        scan = PreparedScan.of(
            *read_scan(cohort.scans[cohort.places[name]].image), self.corrections.boxes.get(name) or self._forest
        )
        write_prepared(path, scan, key)
        return scan


def key_of(facts: Facts, organs: Boxes | str) -> str:
    """`organs` is the scan's given boxes or the forest's fingerprint. A forest matters only to CT."""
    if isinstance(organs, Boxes):
        return scan_key(facts.content, boxes_fingerprint(organs))
    return scan_key(facts.content, organs if facts.is_hounsfield else "")
