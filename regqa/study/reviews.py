"""What people have decided about a study's scans. Nothing here can be computed again, so it has a folder of its own."""

from pathlib import Path
from typing import NamedTuple

from regqa.core.choices import Decision
from regqa.io.tables import Row, read_table, write_table

REVIEW_FOLDER = "review"
DECISION_TABLE = Path(REVIEW_FOLDER, "decisions.csv")
OUT_OF_DATE = ", out of date"
_SPELLINGS = {"accept": Decision.ACCEPTED, "reject": Decision.REJECTED}
_YES = "yes"


class Review(NamedTuple):
    id: str
    decision: Decision
    comment: str
    time: str  # in UTC, as ISO 8601 writes it
    checksum: str  # of the labels that were judged, if there were any
    fingerprint: str  # of the scan, and of its registration to a template
    file: str = ""  # of those labels, from the study's folder
    atlas: str = ""  # their copy, if it serves as an atlas
    automatic: bool = False  # whether a program drew most of that copy's labels
    out_of_date: bool = False

    @property
    def subject(self) -> tuple[str, str]:
        return self.checksum, self.fingerprint

    def says_the_same_as(self, other: "Review") -> bool:
        return (self.decision, self.comment) == (other.decision, other.comment)

    @property
    def mark(self) -> str:
        """For the column `review`."""
        return "" if self.decision is Decision.UNDECIDED else self.decision + OUT_OF_DATE * self.out_of_date


Reviews = dict[str, Review]


def read_reviews(study: Path) -> Reviews:
    if not (study / DECISION_TABLE).is_file():
        return {}
    return {
        row.text("id"): Review(
            row.text("id"),
            decision_in(row),
            row["comment"],
            row["time"],
            row["checksum"],
            row["fingerprint"],
            row["file"],
            row["atlas"],
            row["automatic"].casefold() == _YES,
            row["out_of_date"].casefold() == _YES,
        )
        for row in read_table(study / DECISION_TABLE, Review._fields)
    }


def write_reviews(study: Path, reviews: Reviews) -> None:
    rows = ([_YES * cell if isinstance(cell, bool) else cell for cell in reviews[name]] for name in sorted(reviews))
    write_table(study / DECISION_TABLE, Review._fields, rows)


def decision_in(row: Row) -> Decision:
    typed = row.text("decision").casefold()
    if typed not in (*_SPELLINGS, *Decision):
        raise row.problem(f"the decision {row['decision']!r} is not one of {', '.join(Decision)}")
    return _SPELLINGS.get(typed) or Decision(typed)
