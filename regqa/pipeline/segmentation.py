"""Segmenting every target."""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from regqa.core.errors import RegqaError
from regqa.core.overlap import dice as dice_of
from regqa.io.estimates import Estimate, read_estimates
from regqa.io.files import PathLike, file_fingerprint, protect_inputs, short_fingerprint, sweep_partial
from regqa.io.images import read_labels, read_scan, write_image
from regqa.io.segment_tables import SEGMENT_TABLE, SegmentRow, read_segment_rows, write_segment_rows
from regqa.pipeline.estimate import overall_rows
from regqa.pipeline.measures import true_dice
from regqa.pipeline.pair_folder import Registrations
from regqa.pipeline.progress import log, some_of
from regqa.pipeline.study import Study
from regqa.pipeline.survey import survey_cohort
from regqa.pipeline.workers import Workers
from regqa.quality.flags import ATLAS_FLAGS, OUT_OF_VIEW, quantile_present
from regqa.quality.fusion import Scores, fuse

NOT_FOUND = "no voxel was given this label"
_FUSION_VERSION = 1
_EDITED = "edited"
_TRIAL_ATLASES = 12


@dataclass
class _Segmentation:
    study: Study
    folder: Path
    fusion: str
    estimates: dict[int, dict[int, list[Estimate]]]  # by target and numbered label, with 0 for the mean; best first
    places: dict[str, int]
    gains: np.ndarray | None = None
    replaceable: set[str] = field(default_factory=set)  # ids whose files are exactly as an earlier run wrote them

    def file(self, target: str) -> Path:
        return self.folder / f"{target}.nii.gz"

    def set_aside(self, target: str) -> None:
        (self.folder / _EDITED).mkdir(exist_ok=True)
        self.file(target).replace(self.folder / _EDITED / f"{target}.{self.checksum(target)}.nii.gz")

    def set_aside_files(self) -> list[Path]:
        return list((self.folder / _EDITED).glob("*.nii.gz"))

    def recipe(self, target: int) -> str:
        return short_fingerprint(
            _FUSION_VERSION, self.study.registrations.fingerprint, self.fusion, self.estimates[target]
        )

    def checksum(self, target: str) -> str:
        with suppress(RegqaError):
            return short_fingerprint(file_fingerprint(self.file(target)))
        return ""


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
    started, table = time.time(), Path(output) / SEGMENT_TABLE
    with Workers(jobs) as workers:
        survey = survey_cohort(cohort, atlases, workers, pairs)
        registrations = Registrations.open(survey, Path(pairs), verify=False)
        ids = survey.cohort.ids
        places = {name: place for place, name in enumerate(ids)}
        work = _Segmentation(
            Study(registrations), Path(output), fusion, _read_scores(dice, registrations, places), places
        )
        protect_inputs([table, *(work.file(ids[target]) for target in work.estimates)], [dice, *survey.cohort.files()])
        earlier, already_aside = _untouched_rows(work, table), work.set_aside_files()
        work.replaceable = set(earlier)
        rows = {target: earlier.get(ids[target], []) for target in work.estimates}
        if pending := [
            target
            for target, own in rows.items()
            if len(own) != work.study.labels or own[0].recipe != work.recipe(target)
        ]:
            work.gains = _measure_gains(work, workers)
            fresh = workers.map("Segmenting", _segment_one, work, pending, ids.__getitem__)
            rows.update(zip(pending, fresh, strict=True))
        for path in sorted(set(work.set_aside_files()) - set(already_aside)):
            log.warning("%s: was not as regqa wrote it, so it was moved here and not overwritten", path)
    # What an earlier run wrote for scans that are no longer targets would pass for current.
    inputs = {path.resolve() for path in survey.cohort.files()}
    for name in earlier.keys() - {ids[target] for target in work.estimates}:
        if work.file(name).resolve() not in inputs:
            work.file(name).unlink()
    listed = [
        row._replace(name=survey.cohort.label_names.get(row.label, ""))
        for target in sorted(rows)
        for row in rows[target]
    ]
    write_segment_rows(table, listed)
    sweep_partial(Path(output), started, deep=False)
    return listed


def _read_scores(
    path: PathLike, registrations: Registrations, places: dict[str, int]
) -> dict[int, dict[int, list[Estimate]]]:
    survey, estimates = registrations.survey, read_estimates(path)
    mend = "mend it with regqa compose-loops and then regqa estimate-dice"
    if estimates.fingerprint not in ("", registrations.fingerprint):
        raise RegqaError(f"{path}: is stale: it was made from other pairs, labels or --atlases; {mend}")
    atlases = {survey.cohort.ids[atlas] for atlas in survey.cohort.atlases}
    for row in estimates.rows:
        if (
            row.atlas not in atlases
            or row.target not in places
            or not registrations.has(places[row.atlas], places[row.target])
        ):
            raise RegqaError(
                f"{path}: the cohort has no atlas {row.atlas!r} registered onto a scan {row.target!r}; {mend}"
            )
    numbers = {str(value): number for number, value in enumerate(survey.labels.tolist(), 1)}
    scores = {
        places[target]: {0: overall_rows(path, target, labels)}
        | {numbers[label]: rows for label, rows in labels.items() if label in numbers}
        for target, labels in estimates.by_target().items()
    }
    if absent := [survey.cohort.ids[target] for target in survey.targets if target not in scores]:
        log.warning("%s: has no estimate for these scans, so they are not segmented: %s", path, some_of(absent))
    return scores


def _untouched_rows(work: _Segmentation, table: Path) -> dict[str, list[SegmentRow]]:
    """The earlier table's rows, for the targets whose files are still exactly as they were written."""
    rows: dict[str, list[SegmentRow]] = {}
    with suppress(RegqaError):
        for row in read_segment_rows(table):
            rows.setdefault(row.target, []).append(row)
    return {
        name: own
        for name, own in rows.items()
        if Path(name).name == name and own[-1].checksum == (work.checksum(name) or None)
    }


def _measure_gains(work: _Segmentation, workers: Workers) -> np.ndarray:
    """For each label, the fused Dice over the median atlas's, when atlases play the target."""
    cohort = work.study.registrations.survey.cohort
    if work.fusion == "best" or len(cohort.atlases) < 3:
        return np.ones(work.study.labels)
    gains = workers.map(
        "Trying the fusion on atlases", _try_on_atlas, work, cohort.atlases[:_TRIAL_ATLASES], cohort.ids.__getitem__
    )
    return np.nan_to_num(quantile_present(np.array(gains), 0.5), nan=1.0)


def _try_on_atlas(work: _Segmentation, atlas: int) -> np.ndarray:
    study, survey = work.study, work.study.registrations.survey
    target = study.target(atlas, survey.cohort.atlases)
    if not target.atlases:
        return np.full(study.labels, np.nan)
    fused = fuse(target, study.labels, {0: dict.fromkeys(target.atlases, 1.0)}, work.fusion)
    single = quantile_present(true_dice(study, atlas, list(target.atlases)), 0.5)
    return dice_of(fused, survey.numbered_labels(atlas).voxels, study.labels) / np.where(single > 0.2, single, np.nan)


def _segment_one(work: _Segmentation, index: int) -> list[SegmentRow]:
    study, survey, estimates = work.study, work.study.registrations.survey, work.estimates[index]
    scan = survey.cohort.scans[index]
    image, storage = read_scan(scan.image)
    scores: Scores = {label: {work.places[row.atlas]: row.dice for row in rows} for label, rows in estimates.items()}
    fused = fuse(study.target(index, sorted(scores[0]), image), study.labels, scores, work.fusion)
    values = np.append(0, survey.labels).astype(np.min_scalar_type(survey.labels.max()))[fused]
    if scan.id not in work.replaceable and _holds_other_labels(work.file(scan.id), values):
        work.set_aside(scan.id)
    write_image(work.file(scan.id), values, storage)
    counts = np.bincount(fused[fused > 0], minlength=study.labels + 1)
    stamps = study.registrations.fingerprint, work.recipe(index), work.checksum(scan.id)
    rows = []
    for number, value in enumerate(survey.labels.tolist(), 1):
        own = estimates.get(number, estimates[0])
        flag = next(
            (row.flag for row in own if row.flag and not row.flag.endswith(ATLAS_FLAGS)),
            "" if counts[number] else NOT_FOUND,
        )
        dice = _fused_dice(work, estimates[0], own, number) if counts[number] and flag != OUT_OF_VIEW else 0.0
        millilitres = float(counts[number] * storage.voxel_volume / 1000)
        rows.append(SegmentRow(scan.id, value, "", round(millilitres, 4), round(dice, 4), flag, *stamps))
    return rows


def _holds_other_labels(path: Path, values: np.ndarray) -> bool:
    """Whether a file is someone's work, such as a correction by hand. A missing or damaged one is not."""
    with suppress(RegqaError):
        return not np.array_equal(read_labels(path).voxels, values)
    return False


def _fused_dice(work: _Segmentation, overall: list[Estimate], own: list[Estimate], number: int) -> float:
    sound = {row.atlas: row.dice for row in [row for row in own if not row.flag.endswith(ATLAS_FLAGS)] or own}
    if work.fusion == "best" or work.gains is None:
        return next((sound[row.atlas] for row in overall if row.atlas in sound), 0.0)
    median = float(np.clip(np.median(list(sound.values())), 0, 1))
    return min(median * float(work.gains[number - 1]), 1 - (1 - median) / 3)  # no fusion mends all errors
