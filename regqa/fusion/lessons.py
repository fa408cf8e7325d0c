"""What a set of atlases teaches by playing the target, and its use on a target."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regqa.core.choices import Fusion
from regqa.core.overlap import label_sizes
from regqa.fusion.calibration import Calibration, Estimates, Trials
from regqa.fusion.doubts import Doubts, find_doubts
from regqa.fusion.fused import Fused, fuse
from regqa.fusion.network import Committee
from regqa.fusion.signs import LabelSigns, ScanSigns, label_signs, scan_signs
from regqa.fusion.vote import take_vote
from regqa.quality import flags
from regqa.quality.calibration import MIN_ATLASES, uncalibrated
from regqa.quality.rare_labels import is_rare
from regqa.quality.target import Target

_GOOD_CORRELATION = 0.6  # along a fused edge; sound hearts reach no more


class Judged(NamedTuple):
    """A target's labels, and for each label what is said of it. Volumes are in voxels, and NaN out of view."""

    fused: Fused
    doubts: Doubts
    flags: list[str]
    dice: np.ndarray
    low: np.ndarray
    high: np.ndarray
    volume: np.ndarray
    volume_low: np.ndarray
    volume_high: np.ndarray


@dataclass(frozen=True)
class Lessons:
    fusion: Fusion
    correction: Committee | None
    is_whole: np.ndarray  # as `make_whole` takes it
    trials: Trials

    @classmethod
    def none(cls, fusion: Fusion, label_count: int) -> Lessons:
        """Of too few atlases."""
        nothing = np.zeros((0, label_count))
        signs = LabelSigns(*[nothing] * len(LabelSigns._fields)), ScanSigns(*np.zeros((len(ScanSigns._fields), 0, 1)))
        return cls(fusion, None, np.zeros((label_count, 2), bool), Trials(*signs, nothing, nothing))

    @cached_property
    def calibration(self) -> Calibration | None:
        is_known = np.isfinite(self.trials.dice + self.trials.signs.expected).any(axis=1)
        return Calibration.of(self.trials) if is_known.sum() >= MIN_ATLASES else None

    def segment(self, target: Target, ranking: Sequence[int] = (), distrusted: Collection[int] = ()) -> Judged:
        """Paths of two hops make up for too few atlases. With more they add little, so a scan stands by itself."""
        if len(target.atlases) < MIN_ATLASES:
            return Lessons.none(self.fusion, target.label_count)._segment(target, ranking, distrusted)
        return self._segment(replace(target, two_hop_paths=()), ranking, distrusted)

    def _segment(self, target: Target, ranking: Sequence[int], distrusted: Collection[int]) -> Judged:
        fused = fuse(take_vote(target, distrusted), self.fusion, self.correction, self.is_whole, ranking)
        signs = label_signs(fused)
        doubts = find_doubts(signs, scan_signs(fused.vote, signs), self.trials)
        is_out = signs.in_view < flags.OUT_BELOW
        if is_out.any():
            fused.labels[np.append(False, is_out)[fused.labels]] = 0
        volume = np.where(is_out, np.nan, label_sizes(fused.labels, target.label_count))
        found, is_given = self._estimate(signs), volume > 0
        # The estimate is for the whole structure, of which a scan may show only a part.
        dice = np.where(is_given, found.dice * doubts.kept * 2 * doubts.in_view / (1 + doubts.in_view), 0)
        is_trusted, has_interval = np.where(is_given & (doubts.flags == ""), 1, 0), 1 if self.calibration else np.nan
        low, high = (np.where(is_given, end, 0) * has_interval for end in (found.low * is_trusted, found.high))
        factor = np.where(is_trusted, found.volume_factor, np.nan)
        reasons = doubts.flags.tolist()
        for at in range(target.label_count):
            if is_rare(drawing := len(target.landed.get(at + 1, ())), len(target.atlases)):
                reasons[at] = "; ".join(
                    filter(None, [reasons[at], flags.FEW_ATLASES.format(drawing, len(target.atlases))])
                )
                if not is_given[at]:  # it may rightly be absent
                    dice[at] = low[at] = high[at] = np.nan
        return Judged(fused, doubts, reasons, dice, low, high, volume, volume / factor, volume * factor)

    def _estimate(self, signs: LabelSigns) -> Estimates:
        if self.calibration:
            return self.calibration.estimate(signs)
        dice = uncalibrated(signs.agreement, signs.correlation, _GOOD_CORRELATION)
        return Estimates(dice, *np.full((3, len(signs.size)), np.nan))
