"""Making atlases of accepted labels. Each is a copy inside the study, so that no later edit reaches it unseen."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from regqa.core.choices import Format
from regqa.core.errors import RegqaError
from regqa.core.image import Image
from regqa.core.messages import log, some_of
from regqa.execution.workers import Workers
from regqa.io.exports import SUFFIXES, write_labels
from regqa.io.files import PathLike, atomic
from regqa.io.images import read_storage, write_image
from regqa.io.legends import Legend
from regqa.io.predictions import read_prediction
from regqa.io.storage import Storage
from regqa.io.voxels import label_values
from regqa.study.loop_files import read_loops
from regqa.study.reviews import Review
from regqa.study.segment_folder import SegmentFolder
from regqa.study.subjects import Subjects
from regqa.study.survey import Survey, survey_cohort


def as_atlases(reviews: list[Review], cohort: PathLike, subjects: Subjects) -> list[Review]:
    """The same reviews, each with its copy. Nothing is written unless all the labels can serve."""
    layout = subjects.layout
    if subjects.has_template or not layout.loops.exists():
        raise RegqaError(f"{layout.root}: has segmented nothing from atlases, so --as-atlas has no labels to take")
    loops, labelled = read_loops(layout.loops), {scan.id for scan in subjects.cohort.scans if scan.labels}
    in_use = {loops.ids[atlas] for atlas in loops.atlases} & labelled
    own = {name for name in in_use if name not in subjects.reviews or not subjects.reviews[name].atlas}
    if already := [each.id for each in reviews if each.id in own]:
        log.warning("these are atlases already, with the cohort's own labels: %s", some_of(already))
    with Workers(None) as workers:
        copier = _Copier(subjects, survey_cohort(cohort, sorted(own), workers, layout.pairs))
    wanted = [each for each in reviews if each.id not in own]
    for review in wanted:
        copier.read(review)
        if edited := subjects.edits_elsewhere(review.id):
            raise RegqaError(
                f"{edited[0]}: is edited, but the atlas would be made of {copier.source(review)}; "
                "save the correction there, or move the edited file away"
            )
    folder, recorded = SegmentFolder(layout.segmentations), subjects.segments
    predicted = [each.id for each in wanted if copier.source(each).resolve() != folder.file(each.id).resolve()]
    segmented = [each.id for each in wanted if each.id not in predicted and each.id in recorded]
    untouched = [name for name in segmented if folder.is_mostly_own(recorded[name])]
    _warn_of_teaching(untouched, [name for name in segmented if name not in untouched], predicted)
    if {scan.id for scan in copier.survey.cohort.scans if not scan.labels} <= {each.id for each in wanted}:
        log.warning("no scan is left to segment, so until you add some, your own atlases will play the target in turn")
    copied = {each.id: copier.copy(each)._replace(automatic=each.id in untouched + predicted) for each in wanted}
    return [copied.get(each.id, each) for each in reviews]


def _warn_of_teaching(untouched: list[str], corrected: list[str], predicted: list[str]) -> None:
    if untouched:
        log.warning(
            "labels that regqa made are about to teach regqa, which will repeat their mistakes; "
            "if you can, correct most labels of these and accept them again: %s",
            some_of(untouched),
        )
    if corrected:
        log.info("What you left uncorrected in these is regqa's own, and will teach it too: %s", some_of(corrected))
    if predicted:
        log.warning(
            "another tool's masks are about to teach regqa, which will then overlook their mistakes: %s",
            some_of(predicted),
        )


@dataclass(frozen=True)
class _Copier:
    subjects: Subjects
    survey: Survey

    def source(self, review: Review) -> Path:
        if not review.file or review.id not in self.survey.cohort.places:
            raise RegqaError(f"{self.subjects.layout.root}: has no labels of {review.id} to make an atlas of")
        return self.subjects.layout.root.resolve() / review.file

    def read(self, review: Review) -> tuple[Image, Storage, list[int]]:
        source, cohort = self.source(review), self.survey.cohort
        storage = read_storage(cohort.scan(review.id).image)
        labels = read_prediction(source, storage, self.survey.labels, cohort.label_names)
        return labels, storage, label_values(source, labels).tolist()

    def copy(self, review: Review) -> Review:
        """Where the atlases draw by name, so does the copy, since another atlas may change the names' values."""
        (labels, storage, values), layout, cohort = self.read(review), self.subjects.layout, self.survey.cohort
        if self.survey.draws_by_name:
            legend = Legend(cohort.label_names, cohort.label_colours).completed(values)
            with atomic(path := layout.accepted_atlases / f"{review.id}{SUFFIXES[Format.SLICER]}") as scratch:
                write_labels(scratch, Format.SLICER, labels.voxels, cohort.scan(review.id).image, storage, legend)
        else:
            write_image(path := layout.accepted_atlases / f"{review.id}.nii.gz", labels.voxels, storage)
        return review._replace(atlas=path.relative_to(layout.root).as_posix())
