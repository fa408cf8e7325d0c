"""Segmenting every target."""

import os
import time
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from regqa.core.arguments import checked
from regqa.core.choices import Fusion
from regqa.core.errors import RegqaError
from regqa.core.messages import log, some_of
from regqa.core.overlap import restore_labels
from regqa.execution.workers import Failure, Workers
from regqa.io.files import PathLike, short_fingerprint
from regqa.io.images import read_scan, write_image
from regqa.pipeline.exporting import check_exports, export_segmentations
from regqa.study.dice_tables import ALL, DiceRow, DiceTable, read_dice_table
from regqa.study.lesson_files import LESSONS_VERSION
from regqa.study.pair_folder import CohortPairs
from regqa.study.registered import Study
from regqa.study.segment_folder import RowsByTarget, SegmentFolder, checksum
from regqa.study.survey import survey_cohort
from regqa.study.teaching import Teachers
from regqa.study.volume_tables import HeldOutLabel, VolumeRow, rename_held_out_labels, rows_from, write_held_out_labels

_FAILED = 0.5  # of the best atlas's estimate; an atlas that is below this on every label gets next to no say


@dataclass
class _Segmentation:
    teachers: Teachers
    folder: SegmentFolder
    estimates: dict[str, dict[str, list[DiceRow]]]  # by target and label, best first
    fingerprints: dict[str, str]  # of each target's estimates
    earlier: RowsByTarget

    def recipe(self, target: str) -> str:
        """The fingerprint of all that decides a target's file."""
        registrations = self.teachers.study.registrations
        layout = registrations.survey.facts[registrations.survey.cohort.places[target]].layout
        made_from = registrations.fingerprint, self.fingerprints[target], layout
        return short_fingerprint(LESSONS_VERSION, self.teachers.fusion.value, made_from)

    @cached_property
    def settled(self) -> set[str]:
        """The scans whose accepted file stays, and its rows with it. Some may be atlases by now."""
        registrations = self.teachers.study.registrations
        listed = self.earlier.keys() & registrations.survey.cohort.places.keys()
        return {name for name in listed if self.folder.is_settled(name, registrations.folder.plan.basis(name, False))}

    def is_done(self, target: str) -> bool:
        if target in self.settled:
            return True
        rows = self.earlier.get(target, [])
        return len(rows) >= self.teachers.study.label_count and self.folder.holds(rows, self.recipe(target))


@checked
def segment(
    cohort: PathLike,
    pairs: PathLike,
    dice: PathLike,
    output: PathLike,
    fusion: str = "weighted",
    atlases: Collection[str] | None = None,
    jobs: int | None = None,
    formats: Collection[str] = (),
) -> list[VolumeRow]:
    """Write each target's labels and the table of volumes. What is up to date, or not regqa's, is left alone."""
    started, folder, fusion = time.time(), SegmentFolder(Path(output)), Fusion(fusion)
    with Workers(jobs) as workers:
        survey = survey_cohort(cohort, atlases, workers, pairs)
        survey.require_atlases()
        registrations = CohortPairs.open(survey, Path(pairs), verify=False)
        estimates = _read_checked(dice, registrations)
        targets, listing = estimates.by_target(), survey.cohort
        listing.protect([*map(folder.file, targets), folder.table, folder.held_out], [dice])
        check_exports(listing, folder.path, formats)
        teachers = Teachers.of(Study(registrations), fusion, [listing.places[name] for name in targets])
        work = _Segmentation(teachers, folder, targets, estimates.target_fingerprints(), folder.recorded_rows())
        if survey.draws_by_name:
            folder.require_same_values(work.earlier, listing.label_names)
        pending = [target for target in targets if not work.is_done(target)]
        if pending or not folder.held_out.exists():
            work.teachers = teachers.taught(workers)
            write_held_out_labels(folder.held_out, _held_out(work.teachers), listing.label_name)
        else:
            rename_held_out_labels(folder.held_out, listing.label_name)
        _segment_all(work, pending, workers)
    recorded = folder.recorded_rows()
    for name in work.settled & targets.keys():
        recorded[name] = [row._replace(fingerprint=work.fingerprints[name]) for row in recorded[name]]
    chosen = {
        *(listing.ids[target] for target in survey.targets),
        *targets,
        *work.settled,
        *filter(folder.is_atlas, recorded),
    }
    wanted = dict.fromkeys(name for name in listing.ids if name in chosen)
    folder.delete_own([rows for name, rows in recorded.items() if name not in wanted], listing.files())
    listed = [
        row._replace(name=listing.label_name(row.label))
        for target in wanted
        if target in recorded and os.path.lexists(folder.file(target))
        for row in folder.described(recorded[target], listing.label_name)
    ]
    folder.finish(listed, recorded, started)
    export_segmentations(survey, folder, [row.target for row in listed], formats, jobs)
    edited = dict.fromkeys(row.target for row in listed if row.edited and row.target not in work.settled)
    _warn_of_edits(folder, list(edited))
    return listed


def _warn_of_edits(folder: SegmentFolder, edited: list[str]) -> None:
    if atlases := [name for name in edited if folder.is_atlas(name)]:
        log.warning(
            "%s: these atlases keep their earlier labels until you accept the edits: %s", folder.path, some_of(atlases)
        )
    if targets := [name for name in edited if name not in atlases]:
        log.warning(
            "%s: these were edited, so they stay, with regqa's own beside them as <id>.automatic.nii.gz: %s",
            folder.path,
            some_of(targets),
        )


def _read_checked(path: PathLike, registrations: CohortPairs) -> DiceTable:
    survey, estimates = registrations.survey, read_dice_table(path)
    mend = "mend it with regqa compose-loops and then regqa estimate-dice"
    if estimates.fingerprint not in ("", registrations.fingerprint):
        raise RegqaError(f"{path}: is stale: it was made from other pairs, labels or --atlases; {mend}")
    places, atlases = survey.cohort.places, set(survey.cohort.atlases)
    for row in estimates.rows:
        atlas, target = places.get(row.atlas, -1), places.get(row.target)
        if atlas not in atlases or target is None or not registrations.has(atlas, target):
            raise RegqaError(f"{path}: the cohort has no atlas {row.atlas!r} registered onto {row.target!r}; {mend}")
    if absent := {survey.cohort.ids[target] for target in survey.targets} - {row.target for row in estimates.rows}:
        log.warning("%s: has no estimate for these scans, so they are not segmented: %s", path, some_of(sorted(absent)))
    return estimates


def _segment_all(work: _Segmentation, pending: list[str], workers: Workers) -> None:
    """Go on past a target that fails."""
    outcomes = workers.attempt("Segmenting", _segment_one, work, pending)
    if problems := {outcome.message(target) for target, outcome in outcomes if isinstance(outcome, Failure)}:
        raise RegqaError("\n".join(sorted(problems)))


def _held_out(teachers: Teachers) -> list[HeldOutLabel]:
    """Each atlas once."""
    rows: dict[tuple[str, int], HeldOutLabel] = {}
    values = teachers.study.registrations.survey.labels.tolist()
    for group, lessons in teachers.lessons.items():
        if calibration := lessons.calibration:
            numbers = np.stack([lessons.trials.dice, *calibration.around(calibration.held_out)[:3]], axis=-1).round(4)
            names = [teachers.name(trial) for trial in teachers.trials(group)]
            for turn, at in np.argwhere(np.isfinite(numbers).all(axis=-1)).tolist():
                key = names[turn], values[at]
                rows.setdefault(key, HeldOutLabel(*key, *numbers[turn, at].tolist()))
    return [rows[key] for key in sorted(rows)]


def _segment_one(work: _Segmentation, target: str) -> None:
    study, estimates = work.teachers.study, work.estimates[target]
    survey, places = study.registrations.survey, study.registrations.survey.cohort.places
    ranking = [places[row.atlas] for row in estimates[ALL]]
    trusted = {places[row.atlas] for rows in estimates.values() for row in rows if row.dice >= _FAILED * rows[0].dice}
    image, storage = read_scan(survey.cohort.scan(target).image)
    scan = study.target_to_fuse(places[target], sorted(ranking), image)
    judged = work.teachers.lessons_for(scan.index).segment(scan, ranking, set(ranking) - trusted)

    write_image(staged := work.folder.staged_file(target), restore_labels(judged.fused.labels, survey.labels), storage)
    stamps = {"fingerprint": work.fingerprints[target], "recipe": work.recipe(target), "checksum": checksum(staged)}
    rows = [row._replace(**stamps) for row in rows_from(judged, target, survey.labels, storage)]  # type: ignore[arg-type]
    work.folder.publish(rows, work.earlier.get(target), places)
