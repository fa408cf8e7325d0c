"""Letting the atlases teach the scorer of other tools' masks."""

import numpy as np

from regqa.execution.workers import Workers
from regqa.fusion.scorer import Practice, Scorer, practise
from regqa.study.lesson_files import scorer_arrays, scorer_from
from regqa.study.teaching import Teachers, Trial


def scorers_of(teachers: Teachers, workers: Workers) -> dict[int, Scorer]:
    """For each group of atlases that is calibrated, from the cache or anew."""
    scorers = {}
    for group in (group for group, lessons in teachers.lessons.items() if lessons.calibration):
        cached = teachers.cached(group, "scorer")
        if not (scorer := cached.read(scorer_from)):
            practice = workers.map("Practising on atlases", _practise, teachers, teachers.trials(group), teachers.name)
            (scorer,) = workers.map("Learning to score", _fit, practice, [group], lambda _: "the atlases")
            cached.write(scorer_arrays(scorer))
        scorers[group] = scorer
    return scorers


def _practise(teachers: Teachers, trial: Trial) -> Practice:
    true_dice = teachers.lessons[trial.group].trials.dice
    truth = teachers.study.truth(trial.atlas).voxels
    return practise(teachers.fuse(trial), truth, np.isfinite(true_dice[trial.turn]), len(true_dice), trial.turn)


def _fit(practice: list[Practice], _group: int) -> Scorer:
    return Scorer.of(practice)
