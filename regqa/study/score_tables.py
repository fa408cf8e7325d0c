"""scores.csv."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from regqa.core.image import Image
from regqa.core.overlap import label_sizes, number_labels
from regqa.fusion.lessons import Judged
from regqa.fusion.scorer import Scorer
from regqa.fusion.scoring import score_masks
from regqa.io.files import PathLike, short_fingerprint
from regqa.io.predictions import prediction_fingerprint
from regqa.io.storage import Storage
from regqa.io.tables import read_table
from regqa.quality.flags import ABSENT, summary_of
from regqa.quality.spread import mean_with_interval
from regqa.study.dice_tables import ALL, label_in
from regqa.study.lesson_files import LESSONS_VERSION
from regqa.study.marked_tables import write_marked_table
from regqa.study.pair_folder import CohortPairs
from regqa.study.volume_tables import millilitres

UNKNOWN_LABEL = "no atlas draws this label"
_CORRELATION = 0.5  # of the errors on one scan's labels


class ScoreRow(NamedTuple):
    target: str
    label: str  # its value, or `ALL` for the mean over the labels that have an estimate
    dice: float
    low: float
    high: float
    flag: str
    name: str = ""
    prediction: str = ""  # its file, from the table's folder
    fingerprint: str = ""
    volume_ml: float = math.nan


def score_rows(
    target: str,
    mask: Image,
    storage: Storage,
    judged: Judged,
    scorer: Scorer | None,
    values: np.ndarray,
    name_of: Callable[[int], str],
) -> list[ScoreRow]:
    """The row for all labels comes last."""
    titles = [name_of(value) or f"label {value}" for value in values.tolist()]
    numbered = number_labels(mask.voxels, values)
    volumes = [millilitres(size, storage.voxel_volume) for size in label_sizes(numbered, len(values)).tolist()]
    scores = score_masks(numbered, judged, scorer, titles)
    rows = [
        ScoreRow(target, str(value), round(dice, 4), round(low, 4), round(high, 4), flag, name_of(value), volume_ml=ml)
        for value, (dice, low, high, flag), ml in zip(values.tolist(), scores, volumes, strict=True)
    ]
    unknown = np.setdiff1d(mask.voxels[mask.voxels != 0], values).tolist()
    rows += [ScoreRow(target, str(value), math.nan, math.nan, math.nan, UNKNOWN_LABEL) for value in unknown]
    dice, low, high = mean_with_interval(np.array([score[:3] for score in scores]), _CORRELATION).round(4).tolist()
    # A structure that seems absent needs a look, whatever the mask says of it.
    raised = [row.flag * (not math.isnan(row.dice) or row.flag.startswith((ABSENT, UNKNOWN_LABEL))) for row in rows]
    titles += [f"label {value}" for value in unknown]
    return [*rows, ScoreRow(target, ALL, dice, low, high, "; ".join(summary_of(raised, titles)))]


def score_fingerprint(registrations: CohortPairs, prediction: Path) -> str:
    names = sorted(registrations.survey.cohort.label_names.items())  # named structures are matched by them
    return short_fingerprint(LESSONS_VERSION, registrations.fingerprint, names, prediction_fingerprint(prediction))


def write_score_rows(path: PathLike, rows: list[ScoreRow]) -> None:
    write_marked_table(path, ScoreRow._fields, rows)


def read_score_rows(path: PathLike) -> dict[str, list[ScoreRow]]:
    """By target, with the row for all labels last however the table was sorted."""
    rows: dict[str, list[ScoreRow]] = {}
    for row in read_table(path, ScoreRow._fields[:6]):
        numbers = [row.number(column, math.nan) for column in ("dice", "low", "high")]
        texts = [row[column] for column in ScoreRow._fields[5:-1]]
        rows.setdefault(row.text("target"), []).append(
            ScoreRow._make([row.text("target"), label_in(row), *numbers, *texts, row.number("volume_ml", math.nan)])
        )
    return {target: sorted(own, key=lambda row: row.label == ALL) for target, own in rows.items()}


def prediction_of(table: Path, rows: list[ScoreRow]) -> Path:
    return Path(os.path.normpath(table.parent.resolve() / rows[0].prediction))


def is_current(table: Path, rows: list[ScoreRow], registrations: CohortPairs) -> bool:
    """Whether one target's rows are whole, and about its prediction and the study as they are now."""
    path, last = prediction_of(table, rows), rows[-1]
    is_whole = len(rows) > 1 and last.label == ALL and last.target in registrations.survey.cohort.places
    return is_whole and path.exists() and last.fingerprint == score_fingerprint(registrations, path)
