"""All that the earlier stages left in a study's folder, checked to be of one run."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from regqa.core.errors import RegqaError
from regqa.core.messages import log, some_of
from regqa.io.cohorts import Cohort
from regqa.io.legends import Legend
from regqa.io.tables import read_table
from regqa.quality.flags import suspect_atlases
from regqa.quality.loop_table import LoopTable
from regqa.report.held_out import HeldOutScans
from regqa.study.dice_tables import ALL, DiceRow, HeldOutRow, read_dice_table, read_held_out
from regqa.study.error_tables import ErrorTable
from regqa.study.layout import Layout
from regqa.study.loop_files import read_loops
from regqa.study.pair_folder import CohortPairs
from regqa.study.score_tables import ScoreRow, is_current, read_score_rows
from regqa.study.segment_folder import RowsByTarget, SegmentFolder
from regqa.study.template import Template
from regqa.study.volume_tables import HeldOutLabel, read_held_out_labels


class LabelRow(NamedTuple):
    value: int
    volume: float  # in mL
    flag: str
    dice: float
    low: float
    high: float
    error: float = math.nan  # in mm, in a template's region


@dataclass(frozen=True)
class AtlasResults:
    table: LoopTable
    rankings: dict[str, list[DiceRow]]  # for each target its atlases, best first
    suspects: dict[str, list[int]]  # the atlases whose labels look wrong, and those labels
    held_out: list[HeldOutRow] | None
    held_out_labels: list[HeldOutLabel]
    held_out_scans: HeldOutScans


@dataclass(frozen=True)
class Results:
    layout: Layout
    registrations: CohortPairs
    errors: ErrorTable
    legend: Legend = field(default_factory=Legend)
    segments: RowsByTarget = field(default_factory=dict)
    atlases: AtlasResults | None = None
    scores: dict[str, list[ScoreRow]] = field(default_factory=dict)
    regions: dict[tuple[str, int], float] = field(default_factory=dict)  # the error in mm, by id and label
    accepted: frozenset[str] = frozenset()  # the scans whose segmentation a person has accepted as it is

    @classmethod
    def read(cls, layout: Layout, registrations: CohortPairs) -> Results:
        cohort = registrations.survey.cohort
        listed = ErrorTable.read(layout.errors) if layout.errors.exists() else ErrorTable({})
        _require_current(layout.errors, listed.fingerprint, registrations.fingerprint_without_labels, "estimate-error")
        errors = ErrorTable({pair: each for pair, each in listed.pairs.items() if cohort.places.keys() >= set(pair)})
        if cohort.atlases:
            return _with_atlases(layout, registrations, errors)
        if (template := Template.find(layout.pairs)) and template.labels:
            return _with_template_labels(layout, registrations, errors)
        return cls(layout, registrations, errors)

    @property
    def cohort(self) -> Cohort:
        return self.registrations.survey.cohort

    @cached_property
    def label_rows(self) -> dict[str, list[LabelRow]]:
        """Of the labels under review, which are the predictions if the study has any."""
        if self.scores:
            return {
                name: [
                    LabelRow(int(row.label), row.volume_ml, row.flag, row.dice, row.low, row.high) for row in rows[:-1]
                ]
                for name, rows in self.scores.items()
            }
        return {
            name: [
                LabelRow(
                    row.label,
                    row.volume_ml,
                    row.flag,
                    row.dice,
                    row.low,
                    row.high,
                    self.regions.get((name, row.label), math.nan),
                )
                for row in rows
            ]
            for name, rows in self.segments.items()
        }

    def title(self, label: int) -> str:
        return self.legend.names.get(label) or f"label {label}"


def require_stages(layout: Layout, has_atlases: bool) -> None:
    labelled = [(layout.loops, "compose-loops"), (layout.dice, "estimate-dice"), (layout.volumes, "segment")]
    for path, command in labelled if has_atlases else [(layout.errors, "estimate-error")]:
        if not path.exists():
            raise RegqaError(f"{path}: is missing; write it with regqa {command}")


def _with_atlases(layout: Layout, registrations: CohortPairs, errors: ErrorTable) -> Results:
    survey, table, folder = registrations.survey, read_loops(layout.loops), SegmentFolder(layout.segmentations)
    _require_current(layout.loops, table.fingerprint, registrations.fingerprint, "compose-loops")
    estimates = read_dice_table(layout.dice)
    _require_current(layout.dice, estimates.fingerprint, registrations.fingerprint, "estimate-dice")
    if (segments := folder.current_rows(estimates)) is None:
        raise RegqaError(f"{folder.path}: is stale or incomplete beside {layout.dice}; mend it with regqa segment")
    tried = read_held_out_labels(folder.held_out) if folder.held_out.exists() else []
    atlases = AtlasResults(
        table,
        {target: labels[ALL] for target, labels in estimates.by_target().items()},
        suspect_atlases(table),
        read_held_out(layout.held_out, table.fingerprint),
        tried,
        HeldOutScans.of(tried),
    )
    names = {value: survey.cohort.label_name(value) for value in survey.labels.tolist()}
    legend = Legend(names, survey.cohort.label_colours)
    segments = _as_edited(folder, segments, legend, "segment")
    scores, accepted = _read_scores(layout, registrations), frozenset(filter(folder.is_accepted, segments))
    return Results(layout, registrations, errors, legend, segments, atlases, scores, accepted=accepted)


def _with_template_labels(layout: Layout, registrations: CohortPairs, errors: ErrorTable) -> Results:
    folder = SegmentFolder(layout.segmentations)
    segments = folder.recorded_rows()
    legend = Legend({row.label: row.name for rows in segments.values() for row in rows})
    regions = {
        (row.text("id"), int(row.number("label"))): row.number("error_mm")
        for row in (read_table(layout.regions, ("id", "label", "error_mm")) if layout.regions.exists() else ())
        if row["error_mm"]
    }
    return Results(layout, registrations, errors, legend, _as_edited(folder, segments, legend, "run"), regions=regions)


def _as_edited(folder: SegmentFolder, segments: RowsByTarget, legend: Legend, command: str) -> RowsByTarget:
    if outdated := [name for name, rows in segments.items() if not folder.is_described(rows)]:
        log.warning(
            "%s: is older than the edits to %s; bring it up to date with regqa %s",
            folder.table,
            some_of(outdated),
            command,
        )
    return segments | {
        name: folder.described(segments[name], lambda value: legend.names.get(value, "")) for name in outdated
    }


def _read_scores(layout: Layout, registrations: CohortPairs) -> dict[str, list[ScoreRow]]:
    scores = read_score_rows(layout.scores) if layout.scores.exists() else {}
    for name, rows in scores.items():
        if not is_current(layout.scores, rows, registrations):
            raise RegqaError(
                f"{layout.scores}: is stale: {name}'s prediction or the study has changed; mend it with regqa score"
            )
    return {name: [*sorted(rows[:-1], key=lambda row: int(row.label)), rows[-1]] for name, rows in scores.items()}


def _require_current(path: Path, made_from: str, current: str, command: str) -> None:
    if made_from not in ("", current):
        raise RegqaError(
            f"{path}: is stale: it was made from other pairs, labels or --atlases; mend it with regqa {command}"
        )
