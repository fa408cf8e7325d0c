"""Lessons as plain arrays, for a study's cache and for packs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from regqa.core.choices import Fusion
from regqa.core.errors import RegqaError, WriteError
from regqa.fusion.appearance import FEATURES
from regqa.fusion.calibration import Trials
from regqa.fusion.lessons import Lessons
from regqa.fusion.masks import MaskSigns
from regqa.fusion.network import Committee
from regqa.fusion.scorer import Scorer
from regqa.fusion.signs import LabelSigns, ScanSigns
from regqa.io.archive import open_archive, prefixed, require, unprefixed, write_archive

LESSONS_VERSION = 1  # raise it with any change to what fusion gives
Arrays = dict[str, np.ndarray]
Value = TypeVar("Value")


@dataclass(frozen=True)
class Cached:
    """A file of the study's cache, which counts only while its `key` holds."""

    path: Path
    kind: str
    key: str

    def read(self, decode: Callable[[Arrays], Value]) -> Value | None:
        with suppress(RegqaError), open_archive(self.path, self.kind) as arrays:
            return decode(arrays) if str(arrays["key"]) == self.key else None
        return None

    def write(self, arrays: Arrays) -> None:
        with suppress(WriteError):  # the folder may be someone else's
            write_archive(self.path, self.kind, key=self.key, **arrays)


def scorer_arrays(scorer: Scorer) -> Arrays:
    return {"margin": scorer.margin, "of_truths": scorer.of_truths, **prefixed("network", scorer.committee._asdict())}


def scorer_from(arrays: Arrays) -> Scorer:
    """Inside `open_archive`."""
    signs = len(MaskSigns._fields)
    require(arrays["of_truths"].ndim == 3 and len(arrays["of_truths"]) == signs, "its scorer is malformed")
    return Scorer(_committee(unprefixed("network", arrays), signs), arrays["margin"].reshape(()), arrays["of_truths"])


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
    correction = unprefixed("correction", arrays)
    return Lessons(
        Fusion(str(arrays["fusion"])), _committee(correction, FEATURES) if correction else None, is_whole, trials
    )


def _committee(arrays: Arrays, features: int) -> Committee:
    committee = Committee(**arrays)
    require(np.isfinite(committee.outputs(np.zeros((features, 1), np.float32), 1)).all(), "a network is malformed")
    return committee
