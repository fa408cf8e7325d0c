"""Making as many views as the page has room for. They are kept in the study's cache, since a review redoes few."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from regqa.core.assessment import Assessment
from regqa.core.errors import RegqaError, WriteError
from regqa.core.image import Image
from regqa.core.overlap import restore_labels
from regqa.core.resample import labels_on
from regqa.execution.workers import Failure, Workers
from regqa.io.cohorts import TEMPLATE
from regqa.io.files import fingerprint, stamp_of, write_text
from regqa.io.images import read_image, read_labels, read_scan
from regqa.io.predictions import read_prediction
from regqa.report.results import Results
from regqa.report.views import Stage, View, label_view, registration_view
from regqa.report.wishes import Wish
from regqa.study.facts import CACHE_FOLDER
from regqa.study.finished import edition
from regqa.study.registered import Study
from regqa.study.segment_folder import SegmentFolder
from regqa.study.subjects import Subjects
from regqa.study.template import Template

_FEW_SCANS = 24  # which get finer pictures
_VOXELS = 1_200_000  # in a view. Two scans share them, unless one is the template, which is stored once.
_FIRST_BATCH = 48  # views, which show how large the others will be
_VOTERS = 8  # the best atlases


@dataclass(frozen=True)
class _Order:
    """All that a worker needs to know for one view."""

    wish: Wish
    recipe: str
    voxels: int
    segmentation: Path | None = None
    prediction: Path | None = None
    voters: tuple[int, ...] = ()
    assessment: Assessment | None = None


def draw_views(
    results: Results, subjects: Subjects, wishes: list[Wish], required: int, room: int, workers: Workers
) -> dict[Wish, View]:
    """The first `required`, and then the others in turn until one finds no `room`, which is in bytes."""
    drawer, used, drawn = _Drawer(results, subjects, workers), 0, 0
    views: dict[Wish, View] = {}
    blocks: set[str] = set()
    while drawn < len(wishes):
        likely_to_fit = (room - used) * drawn // used if used else _FIRST_BATCH
        batch = wishes[drawn : drawn + max(likely_to_fit, 0) + workers.jobs]
        for wish, view in zip(batch, drawer.views(batch), strict=True):
            new = {layer["data"] for layer in view.get("layers", {}).values()} - blocks  # a template is stored once
            if (used := used + sum(map(len, new))) > room and len(views) >= required:
                return views
            views[wish] = view
            blocks |= new
        drawn += len(batch)
    return views


@dataclass(frozen=True)
class _Drawer:
    results: Results
    subjects: Subjects
    workers: Workers

    def views(self, wishes: list[Wish]) -> list[View]:
        orders = [self._order(wish) for wish in wishes]
        views = {order.wish: view for order in orders if (view := self._recall(order))}
        pending = [order for order in orders if order.wish not in views]
        for order, outcome in self.workers.attempt("Drawing", _draw, self._artist, pending):
            if isinstance(outcome, Failure):  # the rest of the page is still worth having
                views[order.wish] = {"problem": outcome.message(order.wish)}
                continue
            views[order.wish] = outcome
            with suppress(WriteError):  # the folder may be someone else's
                write_text(self._file(order), json.dumps([order.recipe, outcome]))
        return [views[wish] for wish in wishes]

    @cached_property
    def _artist(self) -> _Artist:
        return _Artist(Study(self.results.registrations), Template.find(self.results.layout.pairs))

    def _order(self, wish: Wish) -> _Order:
        results, registrations = self.results, self.results.registrations
        cohort, template = registrations.survey.cohort, self._artist.template
        voxels = _VOXELS * (2 if len(cohort.scans) <= _FEW_SCANS else 1)
        if wish.moving:
            assessment = results.errors.pairs[wish.moving, wish.fixed]
            made_from = registrations.fingerprint_without_labels, stamp_of(*(template.label_files if template else ()))
            recipe = fingerprint(edition(), made_from, assessment.verdict)
            return _Order(wish, recipe, voxels if wish.fixed == TEMPLATE else voxels // 2, assessment=assessment)
        name, place = wish.fixed, cohort.places[wish.fixed]
        segmentation = SegmentFolder(results.layout.segmentations).file(name) if name in results.segments else None
        subject, review = self.subjects.of(name), self.subjects.reviews.get(name)
        # An atlas that was made of a prediction shows that, and not the copy, since a decision would be on that.
        prediction = subject.file if name in results.scores or (review and review.atlas and not segmentation) else None
        ranking = results.atlases.rankings.get(name) if results.atlases else None
        ranked = [cohort.places.get(row.atlas, place) for row in ranking] if ranking else cohort.atlases
        voters = tuple(atlas for atlas in ranked if registrations.has(atlas, place))[:_VOTERS]
        made_from = registrations.fingerprint, stamp_of(*filter(None, [segmentation]))
        recipe = fingerprint(edition(), made_from, subject.checksum, bool(prediction), voters)
        return _Order(wish, recipe, voxels, segmentation, prediction, voters)

    def _file(self, order: _Order) -> Path:
        return self.results.layout.pairs / CACHE_FOLDER / f".{fingerprint(order.wish)}.view"

    def _recall(self, order: _Order) -> View | None:
        with suppress(OSError, ValueError, TypeError):
            recipe, view = json.loads(self._file(order).read_bytes())
            if recipe == order.recipe:
                return view
        return None


@dataclass(frozen=True)
class _Artist:
    study: Study
    template: Template | None

    def labels(self, order: _Order) -> View:
        survey = self.study.registrations.survey
        place, maps = survey.cohort.places[order.wish.fixed], {}
        scan, storage = read_scan(survey.cohort.scans[place].image)
        if order.segmentation:
            with suppress(RegqaError):  # its rows say why
                maps["labels"] = _on_scan(read_labels(order.segmentation), scan)
        elif survey.cohort.scans[place].labels:
            maps["labels"] = Image(
                restore_labels(self.study.truth(place).voxels, survey.labels).astype(np.int32), scan.grid
            )
        if order.prediction:
            maps["prediction"] = read_prediction(order.prediction, storage, survey.labels, survey.cohort.label_names)
        voters = ((self.study.atlas(atlas), self.study.sketch(atlas, place)) for atlas in order.voters)
        return label_view(scan, storage, maps, voters, order.voxels)

    def registration(self, order: _Order, assessment: Assessment) -> View:
        judging, cohort = self.study.judging, self.study.registrations.survey.cohort
        fixed, moving = (cohort.places[name] for name in order.wish)
        scan, storage = read_scan(cohort.scans[fixed].image)
        content = judging.scan(fixed).pyramid.finest.grid.corners()
        ends = np.sort([scan.grid.nearest(corner) for corner in content], axis=0)[[0, -1]].T.tolist()
        stage = Stage.around(scan, storage, tuple(slice(first, last + 1) for first, last in ends), order.voxels)
        transform = self.study.registrations.load(moving, fixed)
        mapped = replace(assessment, errors=judging.compare(moving, fixed, transform).errors)
        labels = self._template_labels if fixed == 0 else None
        return registration_view(stage, read_image(cohort.scans[moving].image), transform, mapped, labels)

    @cached_property
    def _template_labels(self) -> Image | None:
        return self.template.drawing.labels if self.template and self.template.labels else None


def _draw(artist: _Artist, order: _Order) -> View:
    return artist.registration(order, order.assessment) if order.assessment else artist.labels(order)


def _on_scan(labels: Image, scan: Image) -> Image:
    """An editor may have cropped it."""
    return labels if labels.grid.matches(scan.grid) else labels_on(labels, scan.grid)
