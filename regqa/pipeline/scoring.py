"""Scoring another tool's masks."""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from regqa.core.arguments import checked
from regqa.core.choices import Fusion
from regqa.core.errors import RegqaError
from regqa.execution.workers import Failure, Workers
from regqa.fusion.scorer import Scorer
from regqa.io.files import PathLike
from regqa.io.images import read_scan
from regqa.io.predictions import find_predictions, read_prediction
from regqa.quality.calibration import MIN_ATLASES
from regqa.study.dice_tables import ALL
from regqa.study.pair_folder import CohortPairs
from regqa.study.practice import scorers_of
from regqa.study.registered import Study
from regqa.study.score_tables import ScoreRow, read_score_rows, score_fingerprint, score_rows, write_score_rows
from regqa.study.survey import survey_cohort
from regqa.study.teaching import Teachers


class ScoresFailed(RegqaError):
    """Some predictions could not be scored. All the others are in the table."""


@dataclass
class _Scoring:
    teachers: Teachers
    files: dict[str, Path]
    scorers: dict[int, Scorer] = field(default_factory=dict)


@checked
def score(
    cohort: PathLike,
    pairs: PathLike,
    predictions: PathLike,
    output: PathLike,
    atlases: Collection[str] | None = None,
    jobs: int | None = None,
) -> list[ScoreRow]:
    """Write the estimated Dice of each target's `predictions/<id>.nii.gz`, worst first. What is up to date is kept."""
    output, earlier = Path(output), {}
    with Workers(jobs) as workers:
        survey = survey_cohort(cohort, atlases, workers, pairs)
        survey.require_atlases()
        registrations, listing = CohortPairs.open(survey, Path(pairs), verify=False), survey.cohort
        files = find_predictions(Path(predictions), [listing.ids[target] for target in survey.targets])
        listing.protect([output], [*files.values(), *registrations.folder.files_like(output)])
        stamps = {name: score_fingerprint(registrations, path) for name, path in files.items()}
        with suppress(RegqaError):
            earlier = read_score_rows(output)
        scored = {
            name: rows
            for name, rows in earlier.items()
            if (rows[-1].label, rows[-1].fingerprint) == (ALL, stamps.get(name))
        }
        work = _Scoring(Teachers.of(Study(registrations), Fusion.WEIGHTED, survey.targets), files)
        if pending := [name for name in files if name not in scored]:
            work.teachers = work.teachers.taught(workers)
            work.scorers = scorers_of(work.teachers, workers)
        problems = []
        for name, outcome in workers.attempt("Scoring", _score_one, work, pending):
            if isinstance(outcome, Failure):
                problems.append(outcome.message(name))
            else:
                scored[name] = outcome
    listed = [
        row._replace(
            name=listing.label_name(int(row.label)) if row.label != ALL else "",
            prediction=os.path.relpath(files[name].parent.resolve() / files[name].name, output.parent.resolve()),
            fingerprint=stamps[name],
        )
        for name in sorted(scored, key=lambda name: (np.nan_to_num(scored[name][-1].dice, nan=1), name))
        for row in scored[name]
    ]
    written = [row for rows in earlier.values() for row in rows]
    if repr(listed) != repr(written):  # its time tells later stages that nothing is new
        write_score_rows(output, listed)
    if problems:
        raise ScoresFailed("\n".join(sorted(problems)))
    return listed


def _score_one(work: _Scoring, name: str) -> list[ScoreRow]:
    teachers, survey = work.teachers, work.teachers.study.registrations.survey
    cohort, (image, storage) = survey.cohort, read_scan(survey.cohort.scan(name).image)
    masks, place = read_prediction(work.files[name], storage, survey.labels, cohort.label_names), cohort.places[name]
    target = teachers.study.target_to_fuse(place, cohort.atlases, image)
    if not target.atlases:
        raise RegqaError(f"{work.files[name]}: cannot be scored, since no atlas is registered onto {name}")
    scorer = work.scorers.get(teachers.group_for(place)) if len(target.atlases) >= MIN_ATLASES else None
    return score_rows(
        name, masks, storage, teachers.lessons_for(place).segment(target), scorer, survey.labels, cohort.label_name
    )
