"""A cohort's planned registrations."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from cachetools import LRUCache, cachedmethod

from regqa.core.boxes import Boxes
from regqa.core.errors import RegqaError
from regqa.core.threads import spread
from regqa.execution.shards import Shard
from regqa.io.cohorts import TEMPLATE
from regqa.io.files import PathLike, file_fingerprint, fingerprint
from regqa.io.images import read_storage
from regqa.io.inputs import InputScan
from regqa.io.pairs import Pair, read_pair, write_pair
from regqa.organs.forest_files import ForestFile, forest_path
from regqa.registration.prepared import PreparedScan, measured_pair, prepare, register_pair, starting_point
from regqa.study.corrections import Corrections
from regqa.study.facts import image_facts
from regqa.study.pair_folder import PairFolder, State
from regqa.study.plan import (
    ENGINE_VERSION,
    Plan,
    boxes_fingerprint,
    check_loop_count,
    matrix_fingerprint,
    pair_fingerprint,
    scan_key,
)
from regqa.study.scan_cache import read_prepared, write_prepared
from regqa.study.survey import Facts, Survey, remember
from regqa.study.template import Template

if TYPE_CHECKING:
    from regqa.io.foreign import Listing

PairIds = tuple[str, str]  # moving, fixed


@dataclass
class PairWork:
    """A cohort's planned registrations, with all that a worker needs to do any of them."""

    survey: Survey
    folder: PairFolder
    corrections: Corrections
    template: Template | None = None
    listings: dict[str, Listing | str] = field(default_factory=dict)  # as `users_registrations` gives them
    _recent: LRUCache[str, PreparedScan] = field(default_factory=lambda: LRUCache(2))  # a fixed scan and a moving one

    @classmethod
    def of(
        cls,
        survey: Survey,
        path: Path,
        moving_of: dict[str, list[str]] | None,
        corrections: Corrections,
        template: Template | None,
    ) -> PairWork:
        cohort = survey.cohort
        forest = file_fingerprint(forest_path(corrections.forest))
        scans = dict(zip(cohort.ids, survey.facts, strict=True))
        listings, listed_from = users_registrations(template, survey) if template and template.transforms else ({}, {})
        plan = Plan(
            contents=survey.by_id("content"),
            layouts=survey.by_id("layout"),
            keys={name: key_of(facts, corrections.boxes.get(name, forest)) for name, facts in scans.items()},
            moving_of=moving_of,
            given={pair: matrix_fingerprint(matrix) for pair, matrix in corrections.linear.items()} | listed_from,
            corrected=[
                name
                for name, facts in scans.items()
                if name in corrections.boxes or (corrections.forest and facts.is_hounsfield)
            ],
            imported=list(listings),
            engine=ENGINE_VERSION,
        )
        check_loop_count(cohort.path, len(cohort.atlases), plan.size, len(survey.labels))
        return cls(survey, PairFolder(path, plan), corrections, template, listings)

    def pending(self, shard: Shard) -> list[PairIds]:
        """The shard's pairs that are missing, damaged or stale, or that failed."""
        return [pair for pair in shard.of(list(self.folder.plan.pairs())) if self.folder.state(*pair) is not State.DONE]

    def record(self) -> None:
        self._follow_layouts()
        self.corrections.write(self.folder.path)
        if self.template:
            self.template.write(self.folder.path)
        else:
            Template.forget(self.folder.path)
        self.folder.plan.write(self.folder.path)
        remember(self.survey, self.folder.path)

    def make(self, moving: str, fixed: str) -> Pair:
        """Import the user's registration if the pair has one, and otherwise register it."""
        names, made_from = (fixed, moving), self.folder.plan.fingerprint(moving, fixed)
        first, second = scans = [self.prepared(name) for name in names]
        if fixed != TEMPLATE or moving not in self.listings:
            start = starting_point(first, second, self.corrections.linear.get(f"{moving}/{fixed}"))
            return register_pair(first, second, made_from, start)
        if isinstance(listing := self.listings[moving], str):
            raise RegqaError(listing)
        from regqa.registration.imported import Imported  # SimpleITK is slow to import

        imported = Imported.read(listing, names, [self.survey.cohort.scan(name).image for name in names], scans)
        imported.check_direction()
        return measured_pair(first, second, imported.transform(), made_from)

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
        path, key = self.folder.prepared_file(name), self.folder.prepared_key(name)
        with suppress(RegqaError):
            return read_prepared(path, key)
        listed = self.survey.cohort.scan(name)
        scan = prepare(InputScan.read(listed.image, listed.mask), self.corrections.boxes.get(name) or self._forest)
        write_prepared(path, scan, key)
        return scan


def users_registrations(template: Template, survey: Survey) -> tuple[dict[str, Listing | str], dict[str, str]]:
    """For each scan its files, or why they cannot be had, and for each pair their fingerprint.

    A scan on which the user's tool gave up fails alone, and the others are still judged.
    """
    from regqa.io.transform_tables import entries_to_template, fingerprint_of  # as in `make`

    cohort, source, storage_of = survey.cohort, template.transforms, cache(read_storage)
    images, layouts = {scan.id: scan.image for scan in cohort.scans}, survey.by_id("layout")
    listings: dict[str, Listing | str] = {name: f"{source}: lists no registration of {name}" for name in cohort.ids[1:]}
    made_from = dict.fromkeys(listings, "none")
    for entry in entries_to_template(
        source, template.typed_in or Path(), template.tool, list(listings), [scan.id for scan in survey.twins]
    ):
        try:
            # Another tool reads a header its own way, so the moving file's layout counts too.
            files = fingerprint_of(entry, images, survey.facts[0].ndim, storage_of)
            listings[entry.moving], made_from[entry.moving] = entry.listing, fingerprint(files, layouts[entry.moving])
        except RegqaError as error:
            listings[entry.moving] = str(error)
    if set(made_from.values()) == {"none"}:
        raise RegqaError(f"{listings[cohort.ids[1]]}; no scan's registration was found with --transforms {source}")
    return listings, {f"{name}/{TEMPLATE}": stamp for name, stamp in made_from.items()}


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
