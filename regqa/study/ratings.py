"""ratings.csv, as the report downloads it or as someone types it."""

import re
from datetime import UTC, datetime
from pathlib import Path

from regqa.core.choices import Decision
from regqa.core.errors import RegqaError
from regqa.io.tables import Row, read_table
from regqa.study.reviews import Review, decision_in
from regqa.study.subjects import Subjects


def now() -> str:
    return _as_text(datetime.now(UTC))


def review_of(name: str, decision: Decision, comment: str | None, subjects: Subjects) -> Review:
    """Of the scan's files as they are now. With no `comment`, an earlier one stays."""
    earlier = subjects.reviews.get(name)
    if comment is None:
        comment = earlier.comment if earlier else ""
    if name not in subjects.ids:  # its scan has left the cohort
        return Review(name, decision, _one_line(comment), now(), "", "")
    subject = subjects.of(name)
    return Review(name, decision, _one_line(comment), now(), subject.checksum, subject.fingerprint)


def read_ratings(path: Path, subjects: Subjects) -> list[Review]:
    """A row with no fingerprint is about the scan's files as they are now."""
    rows = [row for row in read_table(path, ("id", "decision")) if row["decision"] or row["comment"]]
    ids = {name.casefold(): name for name in subjects.ids}
    _refuse_another_study(rows, ids, subjects)
    reviews: dict[str, Review] = {}
    for row in rows:
        if not (name := ids.get(row.text("id").casefold())):
            raise row.problem(f"{subjects.layout.root} has no scan {row['id']!r}")
        if any(re.split(r"[,;\t|]", line)[0].casefold() in ids for line in row["comment"].splitlines()[1:]):
            raise row.problem("a quote is left open in a comment")
        review = _review_in(row, name, subjects)
        if not reviews.setdefault(name, review).says_the_same_as(review):
            raise row.problem(f"{name} is rated twice, and differently")
    return list(reviews.values())


def _review_in(row: Row, name: str, subjects: Subjects) -> Review:
    if row["decision"]:
        review = review_of(name, decision_in(row), row["comment"] or None, subjects)
        if row["fingerprint"]:
            review = review._replace(checksum=row["checksum"].casefold(), fingerprint=row["fingerprint"].casefold())
    else:  # a comment alone withdraws nothing
        earlier = subjects.reviews.get(name) or review_of(name, Decision.UNDECIDED, None, subjects)
        review = earlier._replace(comment=_one_line(row["comment"]), time=now())
    try:
        return review._replace(time=_as_text(datetime.fromisoformat(row["time"].upper())))
    except (ValueError, OverflowError):  # a spreadsheet has put it into a local form
        return review


def _refuse_another_study(rows: list[Row], ids: dict[str, str], subjects: Subjects) -> None:
    """A study that has only moved still has the files that were rated."""
    others = [row for row in rows if row["decision"] and row["study"].casefold() not in ("", subjects.study)]
    strange = [
        row
        for row in others
        if not (name := ids.get(row["id"].casefold()))
        or not subjects.of(name).is_that_of(_review_in(row, name, subjects))
    ]
    if strange and 2 * len(strange) >= len(others):
        raise RegqaError(f"{strange[0].path}: comes from the report of another study than {subjects.layout.root}")


def _one_line(comment: str) -> str:
    return re.sub(r"[\s\x00-\x1f\ud800-\udfff]+", " ", comment).strip()


def _as_text(time: datetime) -> str:
    """As JavaScript writes it, so that the texts sort as the times do."""
    return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
