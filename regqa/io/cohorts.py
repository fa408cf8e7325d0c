"""Cohorts, from a table or from a folder."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from regqa.core import limits
from regqa.core.errors import RegqaError
from regqa.core.messages import log
from regqa.io.files import PathLike, protect_inputs, read_text
from regqa.io.images import SUFFIXES, stem
from regqa.io.tables import Row, read_table

PLAN_NAME = "plan.json"  # lies in the pairs folder beside the scans' folders, so no id may take it
TEMPLATE = "template"  # its id
_IMAGE_FOLDERS, _LABEL_FOLDERS = ["images", "imagestr", "imagests"], ["labels", "labelstr"]
_OTHER_FORMATS = re.compile(r"\.(mhd|nhdr|hdr|mgz|mgh|mnc|dcm|png|jpe?g|tiff?|npy|npz|h5|zip|nii\.\w+)$", re.IGNORECASE)
_LIKE_LABELS = re.compile(r"lab[el]|lbl|lable|seg|mask|annot|truth|contour|atlas|(^|_)(gt|rois?)($|_)", re.IGNORECASE)
_COLUMNS = {"id", "image", "labels", "label", "registration_mask"}


@dataclass(frozen=True)
class Scan:
    id: str
    image: Path
    labels: Path | None
    mask: Path | None = None  # of the voxels that count in registration

    def files(self) -> list[Path]:
        return [path for path in (self.image, self.labels, self.mask) if path]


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
        outputs = list(outputs)
        protect_inputs(outputs, [*self.files(), *inputs])
        if self.path.is_dir():  # it takes a subfolder for a DICOM series, so nothing may lie anywhere below
            roots, names, depth = {self.path}, _IMAGE_FOLDERS + _LABEL_FOLDERS, None
        else:
            holding = {scan.image.absolute().parent for scan in self.scans}
            roots = {
                folder.parent for folder in holding if folder.name.casefold() in _IMAGE_FOLDERS and folder.is_dir()
            }
            names, depth = _LABEL_FOLDERS, 1
        listed = {
            folder.resolve()
            for root in roots
            for folder in [root / "labels", root / "labelsTr", *visible_entries(root)]
            if folder.name.casefold() in names
        }
        for output in outputs:
            if inside := listed.intersection(Path(output).resolve().parents[:depth]):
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


def read_cohort(path: PathLike) -> Cohort:
    path = Path(path)
    cohort = _read_folder(path) if path.is_dir() else _read_listing(path)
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


def is_cohort(path: Path) -> bool:
    """As against one scan, which is an image file or a folder of DICOM files."""
    if not path.is_dir():
        return path.suffix.lower() in (".csv", ".tsv", ".txt")
    return any(
        entry.name.casefold() in _IMAGE_FOLDERS or any(entry.glob("[cC][tT].*"))
        for entry in visible_entries(path)
        if entry.is_dir()
    )


def relative_to_table(table: PathLike, cell: str) -> Path:
    """A path in a table, which may have been typed on Windows."""
    return Path(table).parent / cell.replace("\\", "/")


def visible_entries(folder: Path) -> list[Path]:
    """A folder's contents without hidden files, such as the `._` companions that macOS leaves."""
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith(".") and entry.name != "__MACOSX")


def _read_listing(path: Path) -> Cohort:
    cohort = Cohort(path, [], _label_names(path.with_name("dataset.json")))
    for row in read_table(path, ("id", "image")):
        optional = row["labels" if "labels" in row.columns else "label"], row["registration_mask"]
        cohort.like_labels.extend(name for name in _columns_like_labels(row) if name not in cohort.like_labels)
        labels, mask = (relative_to_table(path, cell) if cell else None for cell in optional)
        try:
            cohort.scans.append(Scan(row.text("id"), relative_to_table(path, row.text("image")), labels, mask))
        except RegqaError as problem:
            cohort.problems.append(str(problem))
        if len(cohort.scans) > limits.SCANS:
            break
    return cohort


def _columns_like_labels(row: Row) -> list[str]:
    """By their names, or because they name an image file."""
    return [
        typed
        for typed, column, cell in zip(row.header, row.columns, row.values, strict=False)
        if column not in _COLUMNS and cell and (_LIKE_LABELS.search(column) or cell.lower().endswith(SUFFIXES))
    ]


def _read_folder(root: Path) -> Cohort:
    folders = {entry.name.casefold(): entry for entry in visible_entries(root) if entry.is_dir()}

    def named_files(*names: str) -> list[tuple[str, Path]]:
        entries = [entry for name in names if name in folders for entry in visible_entries(folders[name])]
        return [(name, entry) for entry in entries if (name := entry.name if entry.is_dir() else _any_stem(entry))]

    images, labels = named_files(*_IMAGE_FOLDERS), named_files(*_LABEL_FOLDERS)
    if not images:
        return _read_totalsegmentator(root, list(folders.values()))
    if labels or "images" not in folders:
        images = _first_channels(images, {name for name, _ in labels})
    by_name: dict[str, Path] = {}
    problems, known = [], {name.casefold() for name, _ in images}
    for name, path in labels:
        if name.casefold() not in known:
            problems.append(f"{path}: has no image of the same name")
        elif by_name.setdefault(name.casefold(), path) != path:
            problems.append(f"{path}: is a second label map for {name!r}")
    scans = [Scan(name, path, by_name.get(name.casefold())) for name, path in sorted(images)]
    withheld = [path for _, path in named_files("labelsts")]
    like_labels = [
        folder.name for name, folder in folders.items() if _LIKE_LABELS.search(name) and not name.startswith("labels")
    ]
    return Cohort(root, scans, _label_names(root / "dataset.json"), problems, withheld, like_labels)


def _any_stem(path: Path) -> str | None:
    """Images in other formats stay in the cohort, so that they are refused by name and do not just vanish."""
    other = _OTHER_FORMATS.search(path.name)
    return stem(path) or (path.name[: other.start()] if other else None)


def _first_channels(images: list[tuple[str, Path]], labelled: set[str]) -> list[tuple[str, Path]]:
    """nnU-Net adds `_0000` and so on to a scan's id. If label maps carry such numbers too, they are part of the ids."""
    names = {name for name, _ in images}
    if names & labelled or not all(re.search(r"_\d{4}$", name) and f"{name[:-4]}0000" in names for name in names):
        return images
    return [(name.removesuffix("_0000"), path) for name, path in images if name.endswith("_0000")]


def _read_totalsegmentator(root: Path, folders: list[Path]) -> Cohort:
    scans = [
        Scan(folder.name, image, folder / "segmentations" if (folder / "segmentations").is_dir() else None)
        for folder in folders
        for image in visible_entries(folder)
        if (stem(image) or "").casefold() == "ct"
    ]
    if not scans:
        raise RegqaError(f"{root}: is not a cohort: it has no scans in images/, imagesTr/ or <id>/ct.nii.gz")
    return Cohort(root, scans)


def label_names_beside(label_map: Path) -> dict[int, str]:
    """From a dataset.json in its folder, or in the one above if that is a cohort's folder of labels."""
    folder = label_map.parent
    return _label_names((folder.parent if folder.name.casefold() in _LABEL_FOLDERS else folder) / "dataset.json")


def _label_names(path: Path) -> dict[int, str]:
    """The Decathlon maps values to names, and nnU-Net maps names to values or to lists of them."""
    if not path.exists():
        return {}
    try:
        labels = json.loads(read_text(path, 1 << 26)).get("labels", {})
        pairs = [
            (key, value) if isinstance(value, str) and key.isdigit() else (value, key) for key, value in labels.items()
        ]
        return {int(value): name for value, name in pairs if not isinstance(value, list) and int(value)}
    except (ValueError, AttributeError, TypeError) as error:
        raise RegqaError(f"{path}: is not a dataset description: {error}") from error
