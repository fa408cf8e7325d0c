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
    names = _named(
        ids, subjects.ids | subjects.reviews.keys() if decision is Decision.UNDECIDED else subjects.ids, layout
    )
    if subjects.ids.isdisjoint(subjects.cohort.ids):
        raise RegqaError(f"{layout.root}: is not a study of {cohort}")
    rated = _not_superseded(read_ratings(Path(ratings), subjects), subjects, ratings) if ratings else []
    given = {each.id: each for each in rated} | {name: review_of(name, decision, comment, subjects) for name in names}
    given = {name: _with_files(each, subjects) for name, each in given.items()}
    if copied := [each for each in given.values() if _needs_copy(each, subjects, as_atlas)]:
        given |= {each.id: each for each in as_atlases(copied, cohort, subjects)}
    reviews = subjects.keep(subjects.reviews | given)
    _warn([reviews[name] for name in given], subjects)
    _sum_up(reviews, subjects)
    return reviews


def _named(ids: Collection[str], known: set[str], layout: Layout) -> list[str]:
    """With commas between them, as for --atlases, unless the comma is part of an id."""
    names = [name for text in ids for name in ([text] if text in known else map(str.strip, text.split(",")))]
    if unknown := sorted(set(names) - known):
        hint = "; a table of decisions follows --ratings" * unknown[0].lower().endswith(".csv")
        raise RegqaError(f"{layout.root}: has no scan {some_of([*map(repr, unknown)])}{hint}")
    return names


def _not_superseded(rated: list[Review], subjects: Subjects, path: PathLike) -> list[Review]:
    """Old ratings undo neither a later decision, nor one on the scan's present files."""

    def is_superseded(review: Review) -> bool:
        earlier, subject = subjects.reviews.get(review.id), subjects.of(review.id)
        if earlier is None:
            return False
        return review.time < earlier.time or (subject.is_that_of(earlier) and not subject.is_that_of(review))

    superseded = {each.id: each for each in rated if is_superseded(each)}
    if differing := [name for name, each in superseded.items() if not each.says_the_same_as(subjects.reviews[name])]:
        log.warning("%s: the study has later decisions on these, which stay: %s", path, some_of(differing))
    return [each for each in rated if each.id not in superseded]


def _with_files(review: Review, subjects: Subjects) -> Review:
    """The same decision on the same labels leaves an atlas as it is."""
    earlier = subjects.reviews.get(review.id)
    if earlier and (earlier.decision, earlier.subject) == (review.decision, review.subject):
        return earlier._replace(comment=review.comment, time=review.time)
    if not (_is_current(review, subjects) and (file := subjects.of(review.id).file)):
        return review
    return review._replace(file=os.path.relpath(file.parent.resolve() / file.name, subjects.layout.root.resolve()))


def _is_current(review: Review, subjects: Subjects) -> bool:
    return review.id in subjects.ids and subjects.of(review.id).is_that_of(review)


def _needs_copy(review: Review, subjects: Subjects, as_atlas: bool) -> bool:
    """An atlas follows its corrections as they are accepted."""
    earlier = subjects.reviews.get(review.id)
    is_corrected_atlas = bool(earlier and earlier.atlas and earlier.subject != review.subject)
    return review.decision is Decision.ACCEPTED and (as_atlas or is_corrected_atlas) and _is_current(review, subjects)


def _warn(given: list[Review], subjects: Subjects) -> None:
    earlier, scans = subjects.reviews, subjects.cohort.scans
    accepted = [each.id for each in given if each.decision is Decision.ACCEPTED]
    rejected = {each.id for each in given if each.decision is Decision.REJECTED}
    is_all_labelled = all(scan.labels for scan in scans) and not subjects.has_template
    warnings = {
        "these have changed since they were rated, so their decisions are out of date; "
        "to accept them as they are now, give their ids": [each.id for each in given if each.out_of_date and each.mark],
        "these earlier decisions no longer hold": [
            f"{each.id} ({before.decision}{', an atlas' * bool(before.atlas)})"
            for each in given
            if (before := earlier.get(each.id)) and before.mark and before.decision != each.decision
        ],
        "these are edited, but they are not what was accepted, and no table describes them": [
            str(path) for name in accepted for path in subjects.edits_elsewhere(name)
        ],
        "these are rejected but remain atlases; leave them out with --atlases": [
            scan.id
            for scan in scans
            if scan.id in rejected and scan.labels and (is_all_labelled or subjects.of(scan.id).file == scan.labels)
        ],
    }
    for warning, names in warnings.items():
        if names:
            log.warning("%s: %s", warning, some_of(names))


def _sum_up(reviews: Reviews, subjects: Subjects) -> None:
    earlier = subjects.checked(subjects.reviews)
    new = [
        each
        for name, each in reviews.items()
        if name not in earlier or each._replace(time=earlier[name].time) != earlier[name]
    ]
    counts = Counter(each.decision for each in reviews.values() if not each.out_of_date)
    if not new:
        log.warning("the study had all of these decisions already")
    log.info(
        "Changes: %d. Of %d scans, accepted: %d, rejected: %d. regqa run brings the report%s up to date.",
        len(new),
        len(subjects.ids),
        counts[Decision.ACCEPTED],
        counts[Decision.REJECTED],
        " and the other segmentations" * any(each.atlas for each in new),
    )
