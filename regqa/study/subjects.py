"""What a decision on each scan is about, and keeping the decisions' marks up to date with that."""

from __future__ import annotations

import os
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from regqa.core.errors import WriteError
from regqa.core.messages import log, some_of
from regqa.io.cohorts import TEMPLATE, Cohort
from regqa.io.exports import SUFFIXES
from regqa.io.files import short_fingerprint, write_text
from regqa.io.image_files import files_of
from regqa.study.export_folder import Export
from regqa.study.facts import CACHE_FOLDER
from regqa.study.finished import still_finished
from regqa.study.layout import Layout
from regqa.study.marked_tables import mark_again, rejections
from regqa.study.plan import Plan
from regqa.study.reviews import Review, Reviews, read_reviews, write_reviews
from regqa.study.score_tables import prediction_of, read_score_rows
from regqa.study.segment_folder import RowsByTarget, SegmentFolder, checksum
from regqa.study.template import Template


class Subject(NamedTuple):
    file: Path | None  # the scan's prediction, or else its segmentation, or else its own labels
    checksum: str
    fingerprint: str

    def is_that_of(self, review: Review) -> bool:
        return review.subject == (self.checksum, self.fingerprint)


@dataclass(frozen=True)
class Subjects:
    """As the last run left them, whatever has been added to the cohort since."""

    layout: Layout
    cohort: Cohort
    _known: dict[str, Subject] = field(default_factory=dict, compare=False)  # each file is hashed once

    @cached_property
    def study(self) -> str:
        """Tells this study from its copies by its place, and from others that were in that place by chance."""
        token = self.layout.pairs / CACHE_FOLDER / ".study"
        with suppress(WriteError):  # the folder may be someone else's
            if not token.exists():
                write_text(token, uuid.uuid4().hex)
        return short_fingerprint(os.fsencode(self.layout.root.resolve()), checksum(token))

    @cached_property
    def reviews(self) -> Reviews:
        return read_reviews(self.layout.root)

    @cached_property
    def has_template(self) -> bool:
        return Template.find(self.layout.pairs) is not None

    @cached_property
    def ids(self) -> set[str]:
        return self._plan.contents.keys() - {TEMPLATE} if self.has_template else set(self._plan.contents)

    @cached_property
    def predictions(self) -> dict[str, Path]:
        table = self.layout.scores
        scored = read_score_rows(table) if table.exists() and not self.has_template else {}
        return {name: prediction_of(table, rows) for name, rows in scored.items()}

    @cached_property
    def segments(self) -> RowsByTarget:
        return SegmentFolder(self.layout.segmentations).recorded_rows()

    def of(self, name: str) -> Subject:
        if name not in self._known:
            file, basis = self._file(name), self._plan.basis(name, self.has_template)
            self._known[name] = Subject(file, checksum(*files_of(file)) if file else "", basis)
        return self._known[name]

    def edits_elsewhere(self, name: str) -> list[Path]:
        """Files of the scan that someone has changed, and that a decision on it is not about."""
        folder = SegmentFolder(self.layout.segmentations)
        exports = [Export(folder.path, name, kind) for kind in SUFFIXES]
        edited = [export.file for export in exports if export.file.exists() and export.own_file() != export.file]
        is_beside = name in self.predictions and name in self.segments and folder.is_edited(self.segments[name])
        return edited + [folder.file(name)] * is_beside

    def checked(self, reviews: Reviews) -> Reviews:
        """Each with whether its subject has changed since."""
        return {
            name: each._replace(out_of_date=name not in self.ids or not self.of(name).is_that_of(each))
            for name, each in reviews.items()
        }

    def refresh(self) -> Reviews:
        """After a run, which may have changed what was decided on."""
        reviews = self.keep(self.reviews)
        if lapsed := [
            f"{name} ({each.decision})"
            for name, each in reviews.items()
            if each.mark and each.out_of_date > self.reviews[name].out_of_date
        ]:
            log.warning("these have changed since they were decided on, so look at them again: %s", some_of(lapsed))
        return reviews

    def keep(self, reviews: Reviews) -> Reviews:
        """Save the decisions as `checked`, and mark the tables with them."""
        reviews = self.checked(reviews)
        if reviews != self.reviews:
            # The tables go first, so that a call that is killed leaves its work to be done again.
            if (marks := rejections(reviews)) != rejections(self.reviews):
                for table, id_column in self.layout.tables.items():
                    if table.exists():
                        with still_finished(self.layout, table):
                            mark_again(table, id_column, marks)
            if self.layout.scans.exists():
                mark_again(self.layout.scans, "id", {name: each.mark for name, each in reviews.items()})
            write_reviews(self.layout.root, reviews)
        return reviews

    @cached_property
    def _plan(self) -> Plan:
        return Plan.read(self.layout.pairs)

    def _file(self, name: str) -> Path | None:
        if name in self.predictions:
            return self.predictions[name]
        if (review := self.reviews.get(name)) and review.atlas:  # an atlas's prediction is no longer scored
            return Path(os.path.normpath(self.layout.root.resolve() / review.file))
        if (segmentation := SegmentFolder(self.layout.segmentations).file(name)).exists():
            return segmentation
        return self.cohort.scan(name).labels if name in self.cohort.places and not self.has_template else None
