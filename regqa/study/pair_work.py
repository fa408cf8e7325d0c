"""A cohort's planned registrations."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from cachetools import LRUCache, cachedmethod

from regqa.core.boxes import Boxes
from regqa.core.errors import RegqaError
from regqa.core.threads import spread
from regqa.execution.shards import Shard
from regqa.io.files import PathLike, file_fingerprint
from regqa.io.images import read_storage
from regqa.io.inputs import InputScan
from regqa.io.pairs import read_pair, write_pair
from regqa.organs.forest_files import ForestFile, forest_path
from regqa.registration.prepared import PreparedScan, prepare
from regqa.study.corrections import Corrections
from regqa.study.pair_folder import PairFolder, State
from regqa.study.plan import Plan, boxes_fingerprint, check_loop_count, matrix_fingerprint, pair_fingerprint, scan_key
from regqa.study.scan_cache import read_prepared, write_prepared
from regqa.study.survey import Facts, Survey, image_facts, remember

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
        self._follow_layouts()
        self.corrections.write(self.folder.path)
        self.folder.plan.write(self.folder.path)
        remember(self.survey, self.folder.path)

    def _follow_layouts(self) -> None:
        """A moving scan that is saved another way needs no new registrations, but its inverses lie on its new grid."""
        plan, earlier = self.folder.plan, Plan.find(self.folder.path)
        for scan in self.survey.cohort.scans:
            if (
                earlier
                and earlier.keys.get(scan.id) == plan.keys[scan.id]
                and earlier.layouts[scan.id] != plan.layouts[scan.id]
            ):
                storage = read_storage(scan.image)
                for fixed in plan.keys:
                    if self.folder.state(scan.id, fixed) is State.DONE:
                        path = self.folder.file(scan.id, fixed)
                        write_pair(path, replace(read_pair(path), moving=storage))

    @cached_property
    def _forest(self) -> ForestFile:
        return ForestFile(self.corrections.forest)

    @cachedmethod(lambda self: self._recent)
    def prepared(self, name: str) -> PreparedScan:
        """From memory, from the folder's cache, or anew."""
        path, key = self.folder.prepared_file(name), self.folder.plan.keys[name] + self.folder.plan.layouts[name]
        with suppress(RegqaError):
            return read_prepared(path, key)
        listed = self.survey.cohort.scans[self.survey.cohort.places[name]]
        scan = prepare(InputScan.read(listed.image, listed.mask), self.corrections.boxes.get(name) or self._forest)
        write_prepared(path, scan, key)
        return scan


def key_of(facts: Facts, organs: Boxes | str) -> str:
    """`organs` is the scan's given boxes or the forest's fingerprint. A forest matters only to CT."""
    if isinstance(organs, Boxes):
        return scan_key(facts.content, boxes_fingerprint(organs))
    return scan_key(facts.content, organs if facts.is_hounsfield else "")


def single_fingerprint(fixed: InputScan, moving: InputScan, forest: PathLike | None, linear: np.ndarray | None) -> str:
    """What a plan would give the pair, so that its file can take the place of a cohort's."""
    facts = spread(lambda scan: image_facts(scan.image, scan.storage, scan.mask), [fixed, moving])
    organs = file_fingerprint(forest_path(forest)) if any(each.is_hounsfield for each in facts) else ""
    fixed_key, moving_key = (key_of(each, organs) for each in facts)
    return pair_fingerprint(
        moving_key, fixed_key, facts[0].layout, "" if linear is None else matrix_fingerprint(linear)
    )
