"""Segmenting every target."""

import os
import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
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
from regqa.quality.calibration import MIN_ATLASES
from regqa.quality.folds import split_into_folds
from regqa.quality.fused_dice import AtlasEstimate, fusion_gains, judge_fused_label, usual_gains
from regqa.quality.fusion import fuse
from regqa.study.dice_tables import ALL, DiceRow, DiceTable, read_dice_table
from regqa.study.pair_folder import CohortPairs
from regqa.study.registered import Study
from regqa.study.segment_folder import RowsByTarget, SegmentFolder, checksum
from regqa.study.survey import survey_cohort
from regqa.study.volume_tables import VolumeRow, millilitres

_FUSION_VERSION = 2
_TRIAL_ATLASES = 12


@dataclass
class _Segmentation:
    study: Study
    folder: SegmentFolder
    fusion: Fusion
    estimates: dict[str, dict[str, list[DiceRow]]]  # by target and label, best first
    fingerprints: dict[str, str]  # of each target's estimates
    earlier: RowsByTarget
    folds: list[list[int]]  # of the atlases, if any of them is a target
    gains: np.ndarray  # by electorate and label

    def recipe(self, target: str) -> str:
        """The fingerprint of all that decides a target's file."""
        registrations = self.study.registrations
        layout = registrations.survey.facts[registrations.survey.cohort.places[target]].layout
        made_from = registrations.fingerprint, self.fingerprints[target], layout
        return short_fingerprint(_FUSION_VERSION, self.fusion.value, made_from)

    def is_done(self, target: str) -> bool:
        rows, named = self.earlier.get(target, []), self.folder.file(target)
        if len(rows) < self.study.label_count or rows[-1].recipe != self.recipe(target) or not os.path.lexists(named):
            return False
        own = self.folder.own_file(rows)
        return own is not None and not (own == named and rows[0].edited)  # rows on an edit hold no estimates

    def gain(self, scan: int, number: int) -> float:
        electorate = next((at for at, fold in enumerate(self.folds, 1) if scan in fold), 0)
        return float(self.gains[electorate, number - 1])


@checked
def segment(
    cohort: PathLike,
    pairs: PathLike,
    dice: PathLike,
    output: PathLike,
    fusion: str = "weighted",
    atlases: Collection[str] | None = None,
    jobs: int | None = None,
) -> list[VolumeRow]:
    """Write each target's labels and the table of volumes. What is up to date, or not regqa's, is left alone."""
    started, folder, fusion = time.time(), SegmentFolder(Path(output)), Fusion(fusion)
    with Workers(jobs) as workers:
        survey = survey_cohort(cohort, atlases, workers, pairs)
        survey.require_atlases()
        registrations = CohortPairs.open(survey, Path(pairs), verify=False)
        estimates = _read_checked(dice, registrations)
        targets, listing, study = estimates.by_target(), survey.cohort, Study(registrations)
        listing.protect([*map(folder.file, targets), folder.table], [dice])
        folds = split_into_folds(listing.atlases if any(listing.scan(name).labels for name in targets) else [])
        gains = np.ones((1 + len(folds), study.label_count))
        work = _Segmentation(
            study, folder, fusion, targets, estimates.target_fingerprints(), folder.recorded_rows(), folds, gains
        )
        _segment_all(work, [target for target in targets if not work.is_done(target)], workers)
    recorded = folder.recorded_rows()
    wanted = dict.fromkeys([*(listing.ids[target] for target in survey.targets), *targets])
    folder.delete_own([rows for name, rows in recorded.items() if name not in wanted], listing.files())
    listed = [
        row._replace(name=listing.label_name(row.label))
        for target in wanted
        if target in recorded and os.path.lexists(folder.file(target))
        for row in folder.described(recorded[target], listing.label_name)
    ]
    folder.finish(listed, recorded, started)
    if edited := list(dict.fromkeys(row.target for row in listed if row.edited)):
        log.warning(
            "%s: these were edited, so they stay, with regqa's own beside them as <id>.automatic.nii.gz: %s",
            folder.path,
            some_of(edited),
        )
    return listed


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
    cohort = work.study.registrations.survey.cohort
    if pending and work.fusion is not Fusion.BEST and len(cohort.atlases) >= MIN_ATLASES:
        trials = cohort.atlases[:_TRIAL_ATLASES]
        gains = workers.map("Trying the fusion on atlases", _gains_on_atlas, work, trials, cohort.ids.__getitem__)
        work.gains = usual_gains(dict(zip(trials, gains, strict=True)), work.folds)
    outcomes = workers.attempt("Segmenting", _segment_one, work, pending)
    if problems := {outcome.message(target) for target, outcome in outcomes if isinstance(outcome, Failure)}:
        raise RegqaError("\n".join(sorted(problems)))


def _gains_on_atlas(work: _Segmentation, atlas: int) -> np.ndarray:
    study = work.study
    target = study.target(atlas, study.registrations.survey.cohort.atlases)
    return fusion_gains(target, study.truth(atlas), study.label_count, work.fusion, work.folds)


def _segment_one(work: _Segmentation, target: str) -> None:
    study, survey, estimates = work.study, work.study.registrations.survey, work.estimates[target]
    places = survey.cohort.places
    by_label = [estimates[ALL], *(estimates.get(str(value), estimates[ALL]) for value in survey.labels)]
    scores = {number: {places[row.atlas]: row.dice for row in rows} for number, rows in enumerate(by_label)}
    image, storage = read_scan(survey.cohort.scan(target).image)
    scan = study.target(places[target], sorted(scores[0]), image)
    fused = fuse(scan, study.label_count, scores, work.fusion)

    write_image(staged := work.folder.staged_file(target), restore_labels(fused, survey.labels), storage)

    counts = np.bincount(fused[fused > 0], minlength=study.label_count + 1)
    stamps = work.fingerprints[target], work.recipe(target), checksum(staged)
    drawing = Counter(label for atlas in scan.atlases.values() for label in atlas.sample_points)
    ranks = {row.atlas: rank for rank, row in enumerate(estimates[ALL])}
    rows = []
    for number, value in enumerate(survey.labels.tolist(), 1):
        ranked = sorted(by_label[number], key=lambda row: ranks[row.atlas])
        dice, flag = judge_fused_label(
            [AtlasEstimate(row.dice, row.flag) for row in ranked],
            work.fusion,
            work.gain(places[target], number),
            bool(counts[number]),
            (drawing[number], len(scan.atlases)),
        )
        volume = millilitres(counts[number], storage.voxel_volume)
        rows.append(VolumeRow(target, value, "", volume, round(dice, 4), flag, *stamps))
    work.folder.publish(rows, work.earlier.get(target), places)
