"""Lessons as plain arrays, for a study's cache and for packs."""

from pathlib import Path

import numpy as np

from regqa.core.choices import Fusion
from regqa.fusion.appearance import FEATURES
from regqa.fusion.calibration import Trials
from regqa.fusion.lessons import Lessons
from regqa.fusion.network import Committee
from regqa.fusion.signs import LabelSigns, ScanSigns
from regqa.io.archive import open_archive, prefixed, require, unprefixed, write_archive

LESSONS_VERSION = 1  # raise it with any change to what fusion gives
Arrays = dict[str, np.ndarray]


def write_lessons(path: Path, lessons: Lessons, key: str) -> None:
    write_archive(path, "lessons", key=key, **lesson_arrays(lessons))


def read_lessons(path: Path, key: str) -> Lessons:
    with open_archive(path, "lessons") as arrays:
        require(str(arrays["key"]) == key, "it was made from other atlases")
        return lessons_from(arrays)


def lesson_arrays(lessons: Lessons) -> Arrays:
    trials = lessons.trials
    return {
        "fusion": np.array(lessons.fusion.value),
        "is_whole": lessons.is_whole,
        "true_dice": trials.dice,
        "true_volume": trials.volume,
        **prefixed("label", trials.signs._asdict()),
        **prefixed("scan", trials.scan_signs._asdict()),
        **prefixed("correction", lessons.correction._asdict() if lessons.correction else {}),
    }


def lessons_from(arrays: Arrays) -> Lessons:
    """Inside `open_archive`."""
    signs, scans = LabelSigns(**unprefixed("label", arrays)), ScanSigns(**unprefixed("scan", arrays))
    trials, is_whole = Trials(signs, scans, arrays["true_dice"], arrays["true_volume"]), arrays["is_whole"]
    count, labels = trials.dice.shape
    require(
        {each.shape for each in (*signs, trials.volume)} == {(count, labels)}
        and {each.shape for each in scans} == {(count, 1)}
        and is_whole.shape == (labels, 2),
        "its calibration is malformed",
    )
    return Lessons(
        Fusion(str(arrays["fusion"])), committee_from(unprefixed("correction", arrays), FEATURES), is_whole, trials
    )


def committee_from(arrays: Arrays, features: int) -> Committee | None:
    if not arrays:
        return None
    committee = Committee(**arrays)
    require(np.isfinite(committee.outputs(np.zeros((features, 1), np.float32), 1)).all(), "a network is malformed")
    return committee
