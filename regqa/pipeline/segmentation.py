"""Segmenting every target."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from regqa.core.errors import RegqaError
from regqa.core.overlap import dice as dice_of
from regqa.io.estimates import ALL, Estimate, Estimates, read_estimates
from regqa.io.files import PathLike, protect_inputs, short_fingerprint, sweep_partial
from regqa.io.images import read_scan, write_image
from regqa.io.segment_tables import SegmentRow, write_segment_rows
from regqa.pipeline.measures import true_dice
from regqa.pipeline.pair_folder import Registrations
from regqa.pipeline.progress import log, some_of
from regqa.pipeline.segment_folder import RowsByTarget, SegmentFolder
from regqa.pipeline.study import Study
from regqa.pipeline.survey import survey_cohort
from regqa.pipeline.workers import Failure, Workers
from regqa.quality.flags import ATLAS_FLAGS, OUT_OF_VIEW, quantile_present
from regqa.quality.fusion import fuse

NOT_FOUND = "no voxel was given this label"
_FUSION_VERSION = 1
_TRIAL_ATLASES = 12
_SAVE_SECONDS = 10


@dataclass
class _Segmentation:
    study: Study
    folder: SegmentFolder
    fusion: str
    estimates: dict[str, dict[str, list[Estimate]]]  # by target and label, best first
    fingerprints: dict[str, str]  # of each target's estimates
    earlier: RowsByTarget
    gains: np.ndarray  # for each label

    def recipe(self, target: str) -> str:
        """The fingerprint of all that decides a target's file."""
        registrations = self.study.registrations
        layout = registrations.survey.facts[registrations.survey.cohort.places[target]].layout
        made_from = registrations.fingerprint, self.fingerprints[target], layout
        return short_fingerprint(_FUSION_VERSION, self.fusion, made_from)

    def is_done(self, target: str) -> bool:
        rows = self.earlier.get(target, [])
        return len(rows) == self.study.labels and rows[0].recipe == self.recipe(target)


def segment(
    cohort: PathLike,
    pairs: PathLike,
    dice: PathLike,
    output: PathLike,
    fusion: str = "weighted",
    atlases: Collection[str] | None = None,
    jobs: int | None = None,
) -> list[SegmentRow]:
    """Write each target's labels and the table of volumes. Segmentations that are up to date are left alone."""
    started, folder = time.time(), SegmentFolder(Path(output))
    with Workers(jobs) as workers:
        survey = survey_cohort(cohort, atlases, workers, pairs)
        registrations = Registrations.open(survey, Path(pairs), verify=False)
        estimates = _read_checked(dice, registrations)
        targets, earlier = estimates.by_target(), folder.untouched_rows()
        protect_inputs([folder.table, *map(folder.file, targets)], [dice, *survey.cohort.files()])
        study = Study(registrations)
        work = _Segmentation(
            study, folder, fusion, targets, estimates.target_fingerprints(), earlier, np.ones(study.labels)
        )
        rows = earlier | _segment_all(work, [target for target in targets if not work.is_done(target)], workers)
    # What an earlier run wrote for scans that are no longer targets would pass for current.
    inputs = {path.resolve() for path in survey.cohort.files()}
    for name in earlier.keys() - targets.keys():
        if folder.file(name).resolve() not in inputs:
            folder.file(name).unlink()
    names = survey.cohort.label_names
    listed = [row._replace(name=names.get(row.label, "")) for target in targets for row in rows[target]]
    write_segment_rows(folder.table, listed)
    folder.progress.unlink(missing_ok=True)
    sweep_partial(folder.path, started, deep=False)
    return listed


def _read_checked(path: PathLike, registrations: Registrations) -> Estimates:
    survey, estimates = registrations.survey, read_estimates(path)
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


def _segment_all(work: _Segmentation, pending: list[str], workers: Workers) -> RowsByTarget:
    """Go on past a target that fails, and note the progress now and then for a run that is killed."""
    cohort = work.study.registrations.survey.cohort
    if pending and work.fusion != "best" and len(cohort.atlases) >= 3:
        trials = cohort.atlases[:_TRIAL_ATLASES]
        gains = workers.map("Trying the fusion on atlases", _gain_on_atlas, work, trials, cohort.ids.__getitem__)
        work.gains = np.nan_to_num(quantile_present(np.array(gains), 0.5), nan=1.0)
    done: RowsByTarget = {}
    problems, saved = [], time.monotonic()

    def save_progress() -> None:
        write_segment_rows(work.folder.progress, [row for rows in (work.earlier | done).values() for row in rows])

    for target, outcome in workers.attempt("Segmenting", _segment_one, work, pending):
        if isinstance(outcome, Failure):
            problems.append(outcome.message(target))
            continue
        done[target], set_aside = outcome
        if set_aside:
            log.warning("%s: was not as regqa wrote it, so it was moved here and not overwritten", set_aside)
        if time.monotonic() - saved > _SAVE_SECONDS:
            save_progress()
            saved = time.monotonic()
    if problems:
        save_progress()
        raise RegqaError("\n".join(sorted(set(problems))))
    return done


def _gain_on_atlas(work: _Segmentation, atlas: int) -> np.ndarray:
    """For each label, the fused Dice over the median atlas's, when this atlas plays the target."""
    study, survey = work.study, work.study.registrations.survey
    target = study.target(atlas, survey.cohort.atlases)
    if not target.atlases:
        return np.full(study.labels, np.nan)
    fused = fuse(target, study.labels, {0: dict.fromkeys(target.atlases, 1.0)}, work.fusion)
    single = quantile_present(true_dice(study, atlas, list(target.atlases)), 0.5)
    return dice_of(fused, survey.numbered_labels(atlas).voxels, study.labels) / np.where(single > 0.2, single, np.nan)


def _segment_one(work: _Segmentation, target: str) -> tuple[list[SegmentRow], Path | None]:
    """The target's rows, and where a file that was in the way has gone."""
    study, survey, estimates = work.study, work.study.registrations.survey, work.estimates[target]
    places = survey.cohort.places
    by_label = [estimates[ALL], *(estimates.get(str(value), estimates[ALL]) for value in survey.labels)]
    scores = {number: {places[row.atlas]: row.dice for row in rows} for number, rows in enumerate(by_label)}
    image, storage = read_scan(survey.cohort.scans[places[target]].image)
    fused = fuse(study.target(places[target], sorted(scores[0]), image), study.labels, scores, work.fusion)

    values = np.append(0, survey.labels).astype(np.min_scalar_type(survey.labels.max()))[fused]
    set_aside = None if target in work.earlier else work.folder.set_aside_unless(target, values)
    write_image(work.folder.file(target), values, storage)

    counts = np.bincount(fused[fused > 0], minlength=study.labels + 1)
    stamps = work.fingerprints[target], work.recipe(target), work.folder.checksum(target) or ""
    rows = []
    for number, value in enumerate(survey.labels.tolist(), 1):
        reasons = [row.flag for row in by_label[number] if row.flag and not row.flag.endswith(ATLAS_FLAGS)]
        flag = reasons[0] if reasons else "" if counts[number] else NOT_FOUND
        dice = _fused_dice(work, by_label, number) if counts[number] and flag != OUT_OF_VIEW else 0.0
        millilitres = float(f"{counts[number] * storage.voxel_volume / 1000:.7g}")
        rows.append(SegmentRow(target, value, "", millilitres, round(dice, 4), flag, *stamps))
    return rows, set_aside


def _fused_dice(work: _Segmentation, by_label: list[list[Estimate]], number: int) -> float:
    sound = [row for row in by_label[number] if not row.flag.endswith(ATLAS_FLAGS)] or by_label[number]
    dice = {row.atlas: row.dice for row in sound}
    if work.fusion == "best":
        return next((dice[row.atlas] for row in by_label[0] if row.atlas in dice), 0.0)
    median = float(np.clip(np.median(list(dice.values())), 0, 1))
    return min(median * float(work.gains[number - 1]), 1 - (1 - median) / 3)  # no fusion mends all errors
