"""Cohorts, from a table or from a folder."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from regqa.core import limits
from regqa.core.errors import RegqaError
from regqa.core.messages import log
from regqa.io.bids import is_bids, read_bids
from regqa.io.cohort_folders import LIKE_LABELS, holds_several_scans, read_folder
from regqa.io.descriptions import IMAGE_FOLDERS, LABEL_FOLDERS, label_names_in
from regqa.io.files import PathLike, protect_inputs, split_part, visible_entries, with_part
from regqa.io.image_files import SUFFIXES, suffix_of
from regqa.io.scans import Found, Scan
from regqa.io.tables import Row, read_table

PLAN_NAME = "plan.json"  # lies in the pairs folder beside the scans' folders, so no id may take it
TEMPLATE = "template"  # its id
_COLUMNS = {"id", "image", "labels", "label", "registration_mask"}


@dataclass(frozen=True)
class Cohort:
    """`problems` are the faults in the listing itself. They wait here to be reported with those of the files."""

    path: Path
    scans: list[Scan]
    label_names: dict[int, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    withheld: list[Path] = field(default_factory=list)  # label maps that no stage reads, and none may overwrite
    like_labels: list[str] = field(default_factory=list)  # the columns or folders that were not read, but look it
    has_template: bool = False  # as its first scan
    label_colours: dict[int, str] = field(default_factory=dict)  # as the atlases have them

    @cached_property
    def ids(self) -> list[str]:
        return [scan.id for scan in self.scans]

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.ids)}

    @cached_property
    def atlases(self) -> list[int]:
        return [index for index, scan in enumerate(self.scans) if scan.labels]

    def scan(self, name: str) -> Scan:
        return self.scans[self.places[name]]

    def label_name(self, label: int) -> str:
        return self.label_names.get(label, "")

    def files(self) -> list[Path]:
        return [self.path, *self.withheld, *(path for scan in self.scans for path in scan.files())]

    def protect(self, outputs: Iterable[PathLike], inputs: Iterable[PathLike | None] = ()) -> None:
        """Refuse to write over the cohort's files or other `inputs`, or where an output would join the cohort."""
        outputs, files = list(outputs), self.files()
        protect_inputs(outputs, [*files, *inputs])
        if self.path.is_dir():  # it takes a subfolder for a DICOM series, so nothing may lie anywhere below
            roots, names, depth = {self.path}, IMAGE_FOLDERS + LABEL_FOLDERS, None
        else:
            holding = {scan.image.absolute().parent for scan in self.scans}
            roots = {folder.parent for folder in holding if folder.name.casefold() in IMAGE_FOLDERS and folder.is_dir()}
            names, depth = LABEL_FOLDERS, 1
        listed = {
            folder.resolve()
            for root in roots
            for folder in [root / "labels", root / "labelsTr", *visible_entries(root)]
            if folder.name.casefold() in names
        }
        of_scans = {path.resolve() for path in files if path != self.path and path.is_dir()}  # DICOM's, or of masks
        for output in outputs:
            parents, suffix = Path(output).resolve().parents, suffix_of(Path(output))
            read_as_labels = parents if suffix == ".dcm" else parents[: bool(suffix)]
            if inside := listed.intersection(parents[:depth]) or of_scans.intersection(read_as_labels):
                raise RegqaError(
                    f"{output}: would be taken for one of the cohort's own scans or atlas labels in {min(inside)}; "
                    "choose another output"
                )

    def with_atlases(self, atlases: Collection[str] | None) -> Cohort:
        """Forget the labels of every other scan."""
        if atlases is None:
            return self
        labelled = {scan.id for scan in self.scans if scan.labels}
        problems = [
            f"{self.path}: has no labelled scan {name!r} to use as an atlas" for name in atlases if name not in labelled
        ]
        scans = [scan if scan.id in atlases else replace(scan, labels=None) for scan in self.scans]
        withheld = [scan.labels for scan in self.scans if scan.labels and scan.id not in atlases]
        return replace(self, scans=scans, problems=self.problems + problems, withheld=self.withheld + withheld)

    def with_template(self, image: Path) -> Cohort:
        """Put it first, and forget all labels."""
        bare = self.with_atlases([])
        scans = [scan for scan in bare.scans if scan.id != TEMPLATE or scan.image.resolve() != image.resolve()]
        problems = [
            f"{self.path}: the id {scan.id!r} is kept for the template"
            for scan in scans
            if scan.id.casefold() == TEMPLATE
        ]
        scans.insert(0, Scan(TEMPLATE, image, None))
        return replace(bare, scans=scans, problems=bare.problems + problems, has_template=True)

    def report_if_unlabelled(self) -> None:
        """A mistyped header would pass for a cohort without labels."""
        if self.atlases or self.has_template:
            return
        outcome = f"{self.path}: no labels were found, so registrations are judged but nothing is segmented"
        if not self.like_labels:
            log.info("%s", outcome)
        else:
            kind = "folder" if self.path.is_dir() else "column"
            names = " or ".join(map(repr, self.like_labels))
            log.warning("%s; if the %s %s holds labels, name it labels", outcome, kind, names)


def read_cohort(source: PathLike) -> Cohort:
    """The names of structures that atlases draw one by one come later, when their files are read."""
    path, part = split_part(source)
    reader = _read_listing if not path.is_dir() else read_bids if is_bids(path) else read_folder
    found, names = reader(path, part), label_names_in(path if path.is_dir() else path.parent)
    listed = frozenset(names.items())
    scans = [replace(scan, listed=listed) if scan.labels else scan for scan in found.scans]
    cohort = Cohort(path, scans, found.label_names | names, found.problems, found.withheld, found.like_labels)
    if len(cohort.scans) > limits.SCANS:
        raise RegqaError(f"{path}: lists more than the limit of {limits.SCANS:,} scans")
    seen: dict[str, str] = {}
    for name in cohort.ids:
        folded = unicodedata.normalize("NFC", name).casefold()
        if folded in seen:
            clash = (
                "is used twice"
                if seen[folded] == name
                else f"collides with {seen[folded]!r} on file systems that ignore case"
            )
            cohort.problems.append(f"{path}: the id {name!r} {clash}")
        elif (
            re.search(r"^\.|[/\\\x00-\x1f\ud800-\udfff]", name)
            or folded == PLAN_NAME
            or len(name.encode()) > limits.ID_BYTES
        ):
            cohort.problems.append(
                f"{path}: the id {name!r} cannot be a file name: it must not start with a dot, hold a slash or a "
                f"control character, pass {limits.ID_BYTES} bytes or be {PLAN_NAME}"
            )
        seen.setdefault(folded, name)
    return cohort


def is_cohort(source: Path) -> bool:
    """As against one scan, which is an image file or a folder of DICOM files."""
    path = split_part(source)[0]
    if not path.is_dir():
        return path.suffix.lower() in (".csv", ".tsv", ".txt")
    return is_bids(path) or holds_several_scans(path)


def relative_to_table(table: PathLike, cell: str) -> Path:
    """A path in a table, which may have been typed on Windows."""
    return Path(table).parent / cell.replace("\\", "/")


def _read_listing(path: Path, part: str) -> Found:
    found = Found()
    for row in read_table(path, ("id", "image")):
        optional = row["labels" if "labels" in row.columns else "label"], row["registration_mask"]
        found.like_labels.extend(name for name in _columns_like_labels(row) if name not in found.like_labels)
        labels, mask = (relative_to_table(path, cell) if cell else None for cell in optional)
        try:
            name, image = row.text("id"), with_part(relative_to_table(path, row.text("image")), part)
            found.scans.append(Scan(name, image, labels, mask))
        except RegqaError as problem:
            found.problems.append(str(problem))
        if len(found.scans) > limits.SCANS:
            break
    return found


def _columns_like_labels(row: Row) -> list[str]:
    """By their names, or because they name an image file."""
    return [
        typed
        for typed, column, cell in zip(row.header, row.columns, row.values, strict=False)
        if column not in _COLUMNS and cell and (LIKE_LABELS.search(column) or cell.lower().endswith(SUFFIXES))
    ]
