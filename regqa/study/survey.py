"""Checking a cohort before any work starts, and what later stages need to know of its scans."""

from __future__ import annotations

import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from regqa.core import limits
from regqa.core.errors import RegqaError, WriteError
from regqa.core.image import Image
from regqa.core.overlap import number_labels
from regqa.execution.workers import Failure, Workers
from regqa.io.cohorts import Cohort, Scan
from regqa.io.files import PathLike, fingerprint, stamp_of, write_text
from regqa.io.images import read_image, read_labels, read_mask, read_scan
from regqa.io.storage import Storage
from regqa.io.voxels import label_values
from regqa.organs.hounsfield import why_not_hounsfield
from regqa.quality.loop_table import targets_among
from regqa.study.template import Template, study_cohort

CACHE_FOLDER = ".scans"  # in the pairs folder; deleting it costs only time
_FACTS_VERSION = 2
_MASK_VALUE = 255
_QFORM_FIELDS = (
    "sform_code",
    "qform_code",
    "quatern_b",
    "quatern_c",
    "quatern_d",
    "qoffset_x",
    "qoffset_y",
    "qoffset_z",
)
_BYTES_WORTH_WORKERS = 30_000_000


@dataclass(frozen=True)
class Facts:
    """One scan, as read. The fingerprints are of the decoded contents, so they survive any way of saving the file."""

    stamp: str  # of the files' sizes and times: while it holds, they need not be read again
    voxels: str
    content: str  # the voxels, where they lie, and the mask
    layout: str  # how the file stores them, which outputs on its grid follow
    ndim: int
    size: int
    is_hounsfield: bool
    label_values: list[int]
    label_content: str


@dataclass(frozen=True)
class Survey:
    """A cohort that has passed its checks."""

    cohort: Cohort
    facts: list[Facts]
    twins: dict[Scan, Facts] = field(default_factory=dict)  # the template as the cohort lists it, which is left out

    @cached_property
    def labels(self) -> np.ndarray:
        """Every label's value. A mask saved as 0 and 255 means the label that the other atlases draw."""
        values = {value for facts in self.facts if facts.label_values != [_MASK_VALUE] for value in facts.label_values}
        return np.array(sorted(values) or [_MASK_VALUE] * bool(self.cohort.atlases), np.int64)

    def by_id(self, fact: str) -> dict[str, str]:
        return {scan.id: getattr(facts, fact) for scan, facts in zip(self.cohort.scans, self.facts, strict=True)}

    @property
    def targets(self) -> list[int]:
        return targets_among(len(self.facts), self.cohort.atlases)

    def require_atlases(self) -> None:
        if self.cohort.has_template:
            raise RegqaError(f"{self.cohort.path}: this study is against a template, so it has no atlas")
        if not self.cohort.atlases:
            raise RegqaError(f"{self.cohort.path}: has no atlas: at least one scan needs a label map")

    def numbered_labels(self, atlas: int, image: Image | None = None) -> Image:
        """An atlas's label map, with each label replaced by its place in `labels`, counted from 1."""
        scan = self.cohort.scans[atlas]
        if scan.labels is None:
            raise RegqaError(f"{scan.id}: has no labels")
        labels = read_labels(scan.labels, (image or read_image(scan.image)).grid)
        values = (
            self.labels
            if _MASK_VALUE in self.labels or self.facts[atlas].label_values != [_MASK_VALUE]
            else np.array([_MASK_VALUE])
        )
        return Image(number_labels(labels.voxels, values), labels.grid)


def survey_cohort(
    path: PathLike, atlases: Collection[str] | None, workers: Workers, pairs: PathLike | None = None
) -> Survey:
    """As `check_cohort`, but trusting what is remembered in a pairs folder about files that have not changed."""
    return survey_scans(study_cohort(path, atlases, Template.find(Path(pairs)) if pairs else None), workers, pairs)


def survey_scans(cohort: Cohort, workers: Workers, pairs: PathLike | None) -> Survey:
    found = {
        scan: facts for scan in cohort.scans if pairs and not cohort.problems and (facts := _recall(Path(pairs), scan))
    }
    unread = [scan for scan in cohort.scans if scan not in found]
    readers = workers if sum(_bytes_on_disk(scan.image) for scan in unread) > _BYTES_WORTH_WORKERS else Workers(1)
    failures = {}
    for scan, outcome in readers.attempt("Checking scans", _examine, None, unread):
        if isinstance(outcome, Failure):
            failures[scan] = outcome.message(scan.image)
        else:
            found[scan] = outcome
    twins = _twins_of_template(cohort, found)
    cohort = replace(cohort, scans=[scan for scan in cohort.scans if scan not in twins])
    problems = (
        cohort.problems + [failures[scan] for scan in unread if scan in failures] + _problems_between(cohort, found)
    )
    if problems:
        raise RegqaError("\n".join(dict.fromkeys(problems)))
    return Survey(cohort, [found[scan] for scan in cohort.scans], twins)


def _twins_of_template(cohort: Cohort, found: dict[Scan, Facts]) -> dict[Scan, Facts]:
    if not (cohort.has_template and (template := found.get(cohort.scans[0]))):
        return {}
    return {scan: facts for scan, facts in found.items() if facts is not template and facts.voxels == template.voxels}


def remember(survey: Survey, pairs: Path) -> None:
    with suppress(WriteError):  # the folder may be someone else's
        for scan, facts in [*zip(survey.cohort.scans, survey.facts, strict=True), *survey.twins.items()]:
            if _recall(pairs, scan) != facts:
                write_text(_memory(pairs, scan), json.dumps(asdict(facts)))


def image_facts(image: Image, storage: Storage, mask: np.ndarray | None = None) -> Facts:
    def rounded(affine: np.ndarray) -> tuple[str, list]:
        """To a thousandth of a voxel, which is past the digits that formats disagree on."""
        return f"{image.grid.mean_spacing:.5g}", ((affine[:3] / image.grid.mean_spacing).round(3) + 0.0).tolist()

    header = storage.header
    qform = [header[name].tolist() for name in _QFORM_FIELDS] if header else None
    voxels = fingerprint(image.grid.shape, image.voxels.data)
    content, layout = (
        fingerprint(voxels, rounded(image.grid.affine), *([] if mask is None else [mask.data])),
        fingerprint(storage.shape, rounded(storage.affine), qform),
    )
    return Facts(
        "", voxels, content, layout, image.grid.ndim, image.grid.size, why_not_hounsfield(image) is None, [], ""
    )


def _examine(_: None, scan: Scan) -> Facts:
    stamp, problems, image = _stamp(scan), [], None
    try:
        image, storage = read_scan(scan.image)
        facts = replace(
            image_facts(image, storage, read_mask(scan.mask, image.grid) if scan.mask else None), stamp=stamp
        )
    except RegqaError as problem:
        problems.append(str(problem))
    try:
        if scan.labels and scan.labels.is_dir():
            raise RegqaError(f"{scan.labels}: is a folder; only train-forest reads one mask for each organ")
        if scan.labels:
            labels = read_labels(scan.labels, image.grid if image else None)
            values = label_values(scan.labels, labels)
            if not problems:
                facts = replace(
                    facts,
                    label_values=values.tolist(),
                    label_content=fingerprint(number_labels(labels.voxels, values).data),
                )
    except RegqaError as problem:
        problems.append(str(problem))
    if problems:
        raise RegqaError("\n".join(problems))
    return facts


def _problems_between(cohort: Cohort, found: dict[Scan, Facts]) -> list[str]:
    problems = []
    if len(cohort.scans) < 3:
        problems.append(f"{cohort.path}: has {len(cohort.scans)} scans, and a loop needs at least three")
    readable = [(scan, found[scan]) for scan in cohort.scans if scan in found]
    usual_ndim = 3 if 2 * sum(facts.ndim == 3 for _, facts in readable) >= len(readable) else 2
    drawn = {value for _, facts in readable if facts.label_values != [_MASK_VALUE] for value in facts.label_values}
    if len(drawn) > limits.LABELS:
        problems.append(f"{cohort.path}: its atlases draw {len(drawn):,} labels; the limit is {limits.LABELS:,}")
    first_with: dict[str, Scan] = {}
    for scan, facts in readable:
        if facts.ndim != usual_ndim:
            problems.append(f"{scan.image}: is {facts.ndim}D, but the other scans are {usual_ndim}D")
        if (twin := first_with.setdefault(facts.voxels, scan)).id != scan.id:
            problems.append(
                f"{scan.image}: {scan.id!r} is the same scan as {twin.id!r} ({twin.image}), "
                "which would flatter the estimates"
            )
        if facts.label_values == [_MASK_VALUE] and len(drawn) > 1 and _MASK_VALUE not in drawn:
            problems.append(
                f"{scan.labels}: is a mask of 0 and 255, but the other atlases draw {len(drawn)} labels, "
                "so it is unclear which it means"
            )
    return problems


def _files_of(path: Path) -> list[Path]:
    return sorted(path.iterdir()) if path.is_dir() else [path]


def _bytes_on_disk(path: Path) -> int:
    with suppress(OSError):
        return sum(file.stat().st_size for file in _files_of(path))
    return 0


def _stamp(scan: Scan) -> str:
    with suppress(OSError):
        return fingerprint(_FACTS_VERSION, bool(scan.mask), [stamp_of(*_files_of(path)) for path in scan.files()])
    return ""


def _memory(pairs: Path, scan: Scan) -> Path:
    return pairs / CACHE_FOLDER / f"{scan.id}.facts"


def _recall(pairs: Path, scan: Scan) -> Facts | None:
    with suppress(OSError, ValueError, TypeError):
        facts = Facts(**json.loads(_memory(pairs, scan).read_bytes()))
        if facts.stamp and facts.stamp == _stamp(scan):
            return facts
    return None
