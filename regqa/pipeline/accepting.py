"""Keeping a person's decisions in a study."""

import os
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from regqa.core.arguments import checked
from regqa.core.choices import Decision
from regqa.core.errors import RegqaError
from regqa.core.messages import log, some_of
from regqa.io.cohorts import read_cohort
from regqa.io.files import PathLike
from regqa.study.accepted_atlases import as_atlases
from regqa.study.layout import Layout
from regqa.study.ratings import read_ratings, review_of
from regqa.study.reviews import Review, Reviews
from regqa.study.subjects import Subjects


@checked
def accept(
    cohort: PathLike,
    folder: PathLike,
    ids: Collection[str] = (),
    ratings: PathLike | None = None,
    as_atlas: bool = False,
    decision: str = "accepted",
    comment: str | None = None,
) -> dict[str, Review]:
    """Give the `ids` that `decision` and `comment`, and take the report's `ratings`. Returns all the study's decisions.

    `as_atlas` makes an atlas of each scan that is accepted here, from the next run on.
    """
    layout, decision = Layout(Path(folder)), Decision(decision)
    if not ids and not ratings:
        raise RegqaError("give the ids of some scans, or --ratings")
    if not ids and (decision is not Decision.ACCEPTED or comment is not None):
        raise RegqaError("--reject, --withdraw and --comment are for ids; the ratings have their own")
    if as_atlas and decision is not Decision.ACCEPTED:
        raise RegqaError("only an accepted scan can become an atlas")
    subjects = Subjects(layout, read_cohort(cohort))
    if unknown := sorted(set(ids) - set(subjects.ids)):
        raise RegqaError(f"{layout.root}: has no scan {some_of([*map(repr, unknown)])}")
    if not subjects.cohort.places.keys() & set(subjects.ids):
        raise RegqaError(f"{layout.root}: is not a study of {cohort}")
    rated = _not_superseded(read_ratings(Path(ratings), subjects), subjects, ratings) if ratings else []
    given = {each.id: each for each in rated} | {name: review_of(name, decision, comment, subjects) for name in ids}
    given = {name: _with_files(each, subjects) for name, each in given.items()}
    if copied := [each for each in given.values() if _needs_copy(each, subjects, as_atlas)]:
        given |= {each.id: each for each in as_atlases(copied, cohort, subjects)}
    reviews = subjects.keep(subjects.reviews | given)
    _tell(reviews, list(given), subjects)
    return reviews


def _not_superseded(rated: list[Review], subjects: Subjects, path: PathLike) -> list[Review]:
    """Old ratings undo neither a later decision, nor one on the scan's present files."""

    def is_superseded(review: Review) -> bool:
        earlier, subject = subjects.reviews.get(review.id), subjects.of(review.id)
        if earlier is None:
            return False
        return review.time < earlier.time or (subject.is_that_of(earlier) and not subject.is_that_of(review))

    superseded = {each.id: each for each in rated if is_superseded(each)}
    if differing := [name for name, each in superseded.items() if each[:3] != subjects.reviews[name][:3]]:
        log.warning("%s: the study has later decisions on these, which stay: %s", path, some_of(differing))
    return [each for each in rated if each.id not in superseded]


def _with_files(review: Review, subjects: Subjects) -> Review:
    """An atlas stays one for as long as its labels stay accepted."""
    earlier, subject = subjects.reviews.get(review.id), subjects.of(review.id)
    if earlier and earlier._replace(comment=review.comment, time=review.time)[:6] == review[:6]:
        return earlier._replace(comment=review.comment, time=review.time)
    if not (subject.file and subject.is_that_of(review)):
        return review
    return review._replace(
        file=os.path.relpath(subject.file.parent.resolve() / subject.file.name, subjects.layout.root.resolve())
    )


def _needs_copy(review: Review, subjects: Subjects, as_atlas: bool) -> bool:
    if review.decision is not Decision.ACCEPTED or not subjects.of(review.id).is_that_of(review):
        return False
    was_atlas = review.id in subjects.reviews and subjects.reviews[review.id].atlas
    return as_atlas or bool(was_atlas and not review.atlas)


def _tell(reviews: Reviews, given: list[str], subjects: Subjects) -> None:
    if stale := [name for name in given if reviews[name].out_of_date and reviews[name].mark]:
        log.warning(
            "these have changed since they were rated, so their decisions are out of date; "
            "to accept them as they are now, give their ids: %s",
            some_of(stale),
        )
    rejected = [name for name in given if reviews[name].decision is Decision.REJECTED]
    labelled = {scan.id: scan.labels for scan in subjects.cohort.scans if scan.labels}
    if teaching := [name for name in rejected if name in labelled and subjects.of(name).file == labelled[name]]:
        log.warning("these are rejected but remain atlases; leave them out with --atlases: %s", some_of(teaching))
    counts = Counter(each.decision for each in reviews.values() if not each.out_of_date)
    log.info(
        "Of %d scans, %d are accepted and %d rejected. regqa run brings the report%s up to date.",
        len(subjects.ids),
        counts[Decision.ACCEPTED],
        counts[Decision.REJECTED],
        " and the other segmentations" * any(reviews[name].atlas for name in given),
    )
