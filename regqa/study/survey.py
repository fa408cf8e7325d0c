"""Checking a cohort before any work starts, and what later stages need to know of its scans."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from regqa.core import limits
from regqa.core.errors import RegqaError, WriteError
from regqa.core.image import Grid, Image
from regqa.core.overlap import MASK_VALUE, number_labels
from regqa.execution.workers import Failure, Workers
from regqa.io.cohorts import Cohort, Scan
from regqa.io.drawings import read_drawing
from regqa.io.files import PathLike
from regqa.io.image_files import files_of
from regqa.io.images import is_dicom, read_storage
from regqa.quality.loop_table import targets_among
from regqa.study.facts import Facts, examine, memorise, recall
from regqa.study.label_matching import match_labels, report_drawings
from regqa.study.members import study_cohort
from regqa.study.template import Template

_BYTES_WORTH_WORKERS = 30_000_000


@dataclass(frozen=True)
class Survey:
    """A cohort that has passed its checks."""

    cohort: Cohort
    facts: list[Facts]
    twins: dict[Scan, Facts] = field(default_factory=dict)  # the template as the cohort lists it, which is left out

    @cached_property
    def labels(self) -> np.ndarray:
        """Every label's value. A mask saved as 0 and 255 means the label that the other atlases draw."""
        values = {value for facts in self.facts if facts.label_values != [MASK_VALUE] for value in facts.label_values}
        return np.array(sorted(values) or [MASK_VALUE] * bool(self.cohort.atlases), np.int64)

    @property
    def draws_by_name(self) -> bool:
        return any(facts.structures for facts in self.facts)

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

    def numbered_labels(self, atlas: int, grid: Grid | None = None) -> Image:
        """An atlas's label map, with each label replaced by its place in `labels`, counted from 1."""
        scan = self.cohort.scans[atlas]
        if scan.labels is None:
            raise RegqaError(f"{scan.id}: has no labels")
        on_scan = grid if grid and not is_dicom(scan.labels) else read_storage(scan.image)
        drawing, matched = read_drawing(scan.labels, on_scan, dict(sorted(scan.listed))), self.facts[atlas].label_values
        labels = drawing.labels
        values = self.labels if MASK_VALUE in self.labels or matched != [MASK_VALUE] else np.array([MASK_VALUE])
        if drawing.structures:
            own = np.array([drawing.legend.value_of(each.name) for each in drawing.structures])
            places = number_labels(np.array([0, *matched]), values)
            return Image(places[number_labels(labels.voxels, own)], labels.grid)
        return Image(number_labels(labels.voxels, values), labels.grid)


def survey_cohort(
    path: PathLike, atlases: Collection[str] | None, workers: Workers, pairs: PathLike | None = None
) -> Survey:
    """As `check_cohort`, but trusting what is remembered in a pairs folder about files that have not changed."""
    return survey_scans(
        study_cohort(path, atlases, Template.find(Path(pairs)) if pairs else None, pairs), workers, pairs
    )


def survey_scans(cohort: Cohort, workers: Workers, pairs: PathLike | None) -> Survey:
    found = {
        scan: facts for scan in cohort.scans if pairs and not cohort.problems and (facts := recall(Path(pairs), scan))
    }
    unread = [scan for scan in cohort.scans if scan not in found]
    readers = workers if sum(_bytes_on_disk(scan.image) for scan in unread) > _BYTES_WORTH_WORKERS else Workers(1)
    failures = {}
    for scan, outcome in readers.attempt("Checking scans", examine, None, unread):
        if isinstance(outcome, Failure):
            failures[scan] = outcome.message(scan.image)
        else:
            found[scan] = outcome
    twins = _twins_of_template(cohort, found)
    cohort = replace(cohort, scans=[scan for scan in cohort.scans if scan not in twins])
    cohort, found = match_labels(cohort, found)
    problems = (
        cohort.problems + [failures[scan] for scan in unread if scan in failures] + _problems_between(cohort, found)
    )
    if problems:
        raise RegqaError("\n".join(dict.fromkeys(problems)))
    report_drawings(cohort, [found[scan] for scan in unread])
    return Survey(cohort, [found[scan] for scan in cohort.scans], twins)


def _twins_of_template(cohort: Cohort, found: dict[Scan, Facts]) -> dict[Scan, Facts]:
    if not (cohort.has_template and (template := found.get(cohort.scans[0]))):
        return {}
    return {scan: facts for scan, facts in found.items() if facts is not template and facts.voxels == template.voxels}


def remember(survey: Survey, pairs: Path) -> None:
    with suppress(WriteError):  # the folder may be someone else's
        for scan, facts in [*zip(survey.cohort.scans, survey.facts, strict=True), *survey.twins.items()]:
            memorise(pairs, scan, facts)


def _problems_between(cohort: Cohort, found: dict[Scan, Facts]) -> list[str]:
    problems = []
    if len(cohort.scans) < 3:
        problems.append(f"{cohort.path}: has {len(cohort.scans)} scans, and a loop needs at least three")
    readable = [(scan, found[scan]) for scan in cohort.scans if scan in found]
    usual_ndim = 3 if 2 * sum(facts.ndim == 3 for _, facts in readable) >= len(readable) else 2
    drawn = {value for _, facts in readable if facts.label_values != [MASK_VALUE] for value in facts.label_values}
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
        if facts.label_values == [MASK_VALUE] and len(drawn) > 1 and MASK_VALUE not in drawn:
            problems.append(
                f"{scan.labels}: is a mask of 0 and 255, but the other atlases draw {len(drawn)} labels, "
                "so it is unclear which it means"
            )
    return problems


def _bytes_on_disk(path: Path) -> int:
    with suppress(OSError):
        return sum(file.stat().st_size for file in files_of(path))
    return 0
