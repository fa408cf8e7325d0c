"""Letting a study's atlases play the target, to learn the correction and to calibrate the estimates."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from regqa.core.choices import Fusion
from regqa.core.overlap import dice, label_sizes, mean_present
from regqa.execution.workers import Workers
from regqa.fusion.calibration import Trials
from regqa.fusion.correction import examples_from, fit_correction, mistakes
from regqa.fusion.fused import Fused, fuse
from regqa.fusion.lessons import Lessons
from regqa.fusion.network import MEMBERS, Committee, Examples
from regqa.fusion.pieces import wholeness
from regqa.fusion.signs import LabelSigns, ScanSigns, label_signs, scan_signs
from regqa.fusion.vote import Vote, take_vote
from regqa.io.files import fingerprint
from regqa.quality.calibration import MIN_ATLASES
from regqa.quality.suspects import suspect_labels
from regqa.study.facts import CACHE_FOLDER
from regqa.study.lesson_files import LESSONS_VERSION, Cached, lesson_arrays, lessons_from
from regqa.study.registered import Study

_FEWEST_TRIALS, _MOST_TRIALS, _ENOUGH_ROWS = 6, 20, 800  # with many labels, each trial teaches more and costs more
_HARMFUL = 1.25  # times the vote's mistakes, for one member; the committee makes fewer


class Trial(NamedTuple):
    group: int
    turn: int  # among its group's trials
    atlas: int


@dataclass(frozen=True)
class Teachers:
    """Groups of atlases that each teach apart. There are several if the atlases are targets too, since none may teach
    for itself."""

    study: Study
    fusion: Fusion
    groups: list[list[int]]
    lessons: dict[int, Lessons] = field(default_factory=dict)  # by group, so far

    @classmethod
    def of(cls, study: Study, fusion: Fusion, targets: Collection[int] = ()) -> Teachers:
        cohort = study.registrations.survey.cohort
        # Labels that a program drew are no truth to test against, and echo the atlas that plays the target.
        atlases = [atlas for atlas in cohort.atlases if not cohort.scans[atlas].is_automatic]
        if not set(atlases) & set(targets):
            return cls(study, fusion, [atlases])
        # Each fold costs a whole teaching, so there are as few as leave enough teachers.
        enough = {2: _trials_wanted(study), 3: MIN_ATLASES}
        folds = next(
            (count for count, least in enough.items() if len(atlases) * (count - 1) // count >= least), len(atlases)
        )
        return cls(study, fusion, [sorted(set(atlases) - set(atlases[first::folds])) for first in range(folds)])

    def group_for(self, target: int) -> int:
        return next(number for number, group in enumerate(self.groups) if target not in group)

    def lessons_for(self, target: int) -> Lessons:
        return self.lessons[self.group_for(target)]

    def trials(self, group: int) -> list[Trial]:
        """None, if they would be too few."""
        atlases, has = self.groups[group], self.study.registrations.has
        able = [atlas for atlas in atlases if sum(has(other, atlas) for other in atlases) >= MIN_ATLASES - 1]
        count = min(len(able), _trials_wanted(self.study))
        return [Trial(group, turn, able[turn * len(able) // count]) for turn in range(count * (count >= MIN_ATLASES))]

    def vote(self, trial: Trial) -> Vote:
        return take_vote(replace(self.study.target_to_fuse(trial.atlas, self.groups[trial.group]), two_hop_paths=()))

    def fuse(self, trial: Trial) -> Fused:
        """Corrected by the member of the committee that has not seen this atlas."""
        lessons = self.lessons[trial.group]
        member = lessons.correction and lessons.correction.member(trial.turn % MEMBERS)
        return fuse(self.vote(trial), self.fusion, member, lessons.is_whole)

    def name(self, trial: Trial) -> str:
        return self.study.registrations.survey.cohort.ids[trial.atlas]

    def key(self, group: int) -> str:
        """Of all that decides a group's lessons, which no other scan does."""
        return fingerprint(
            LESSONS_VERSION, self.fusion.value, self.study.registrations.fingerprint_among(self.groups[group])
        )

    def cached(self, group: int, kind: str) -> Cached:
        folder = self.study.registrations.folder.path / CACHE_FOLDER
        return Cached(folder / f".{kind}-{self.fusion.value}-{group}", kind, self.key(group))

    def taught(self, workers: Workers) -> Teachers:
        """With every group's lessons, from the cache or anew."""
        lessons = {}
        for group in range(len(self.groups)):
            if not self.trials(group):
                lessons[group] = Lessons.none(self.fusion, self.study.label_count)
            elif known := self.cached(group, "lessons").read(lessons_from):
                lessons[group] = known
        if pending := [group for group in range(len(self.groups)) if group not in lessons]:
            lessons |= _teach(self, pending, workers)
            for group in pending:
                self.cached(group, "lessons").write(lesson_arrays(lessons[group]))
        return replace(self, lessons=lessons)


def _trials_wanted(study: Study) -> int:
    return int(np.clip(_ENOUGH_ROWS / study.label_count, _FEWEST_TRIALS, _MOST_TRIALS))


class _Lesson(NamedTuple):
    """What one atlas shows of the plain vote."""

    examples: Examples
    wholeness: np.ndarray
    dice: np.ndarray
    agreement: np.ndarray
    correlation: np.ndarray


def _teach(teachers: Teachers, groups: list[int], workers: Workers) -> dict[int, Lessons]:
    trials = [trial for group in groups for trial in teachers.trials(group)]
    shown = dict(zip(trials, workers.map("Voting on atlases", _show, teachers, trials, teachers.name), strict=True))
    untried, suspects = {}, {}
    for group in groups:
        examples, is_whole, *overlaps = zip(*(shown.pop(trial) for trial in teachers.trials(group)), strict=True)
        suspects[group] = suspect_labels(*map(np.array, overlaps))
        sound = [each.without(wrong) for each, wrong in zip(examples, suspects[group], strict=True)]
        untried[group] = replace(
            Lessons.none(teachers.fusion, teachers.study.label_count),
            correction=_fit_committee(sound, teachers.study.label_count, workers),
            is_whole=mean_present(np.array(is_whole), axis=0) > 0.5,
        )
    teachers = replace(teachers, lessons=untried)
    tried = dict(zip(trials, workers.map("Calibrating on atlases", _try, teachers, trials, teachers.name), strict=True))
    lessons = {}
    for group in groups:
        signs, scans, *truths = map(np.array, zip(*map(tried.get, teachers.trials(group)), strict=True))
        known = Trials(
            LabelSigns(*signs.swapaxes(0, 1)),
            ScanSigns(*scans.swapaxes(0, 1)),
            *np.where(suspects[group], np.nan, truths),
        )
        lessons[group] = replace(untried[group], trials=known)
    return lessons


def _show(teachers: Teachers, trial: Trial) -> _Lesson:
    study, vote = teachers.study, teachers.vote(trial)
    truth = vote.ballot.sample(study.truth(trial.atlas).voxels)
    is_whole = wholeness(study.atlas(trial.atlas).labels.voxels, study.label_count)
    return _Lesson(
        examples_from(vote, truth, len(teachers.trials(trial.group))),
        is_whole,
        np.where(np.isnan(is_whole[:, 0]), np.nan, dice(vote.labels, truth, study.label_count)),
        vote.overlaps(vote.counted, vote.labels),
        vote.edge_correlations,
    )


def _fit_committee(examples: list[Examples], label_count: int, workers: Workers) -> Committee | None:
    """None, if it would do harm on the atlases that its members have not seen."""
    members = workers.map(
        "Learning the correction", _fit, (examples, label_count), range(MEMBERS), lambda _: "the atlases"
    )
    fitted = [member for member in members if member]
    if len(fitted) < MEMBERS:
        return None
    of_vote, of_correction = np.sum(
        [mistakes(fitted[turn % MEMBERS], each) for turn, each in enumerate(examples)], axis=0
    )
    return Committee.joined(fitted) if of_correction <= _HARMFUL * of_vote else None


def _fit(context: tuple[list[Examples], int], member: int) -> Committee | None:
    examples, label_count = context
    seen = Examples.joined([each for turn, each in enumerate(examples) if turn % MEMBERS != member])
    return fit_correction(seen, label_count, member)


def _try(teachers: Teachers, trial: Trial) -> tuple[LabelSigns, ScanSigns, np.ndarray, np.ndarray]:
    fused, truth, count = teachers.fuse(trial), teachers.study.truth(trial.atlas).voxels, teachers.study.label_count
    signs, true, found = label_signs(fused), label_sizes(truth, count), label_sizes(fused.labels, count)
    reached = np.where(true > 0, dice(fused.labels, truth, count), np.nan)
    volume = np.log(np.where((true > 0) & (found > 0), true / found.clip(1), np.nan))
    return signs, scan_signs(fused.vote, signs), reached, volume
