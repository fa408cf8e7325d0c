"""One split of a fully labelled cohort into atlases and targets, and every estimator's score on it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from regqa.core.overlap import mean_present
from regqa.io.pairs import read_pair_similarity
from regqa.quality.estimation import PairEstimates, estimate_calibrated, estimate_from_loops
from regqa.quality.loop_table import Evidence, LoopTable
from regqa.quality.scoring import Score, score
from regqa.quality.solvers import LOOP_METHODS
from regqa.study.measures import evidence_on
from regqa.study.pair_folder import CohortPairs
from regqa.study.registered import Study


class Split(NamedTuple):
    """One seed gives one order of the scans, so a larger split holds the smaller ones."""

    atlases: int
    targets: int
    seed: int


@dataclass
class Experiment:
    """A cohort with the loops from every scan, and the true Dice and image similarity of every pair."""

    study: Study
    table: LoopTable
    true_dice: np.ndarray  # (moving, fixed, labels)
    similarity: np.ndarray  # (moving, fixed)

    @classmethod
    def of(cls, registrations: CohortPairs, table: LoopTable) -> "Experiment":
        ids, scans = table.ids, len(table.ids)
        true_dice, similarity = np.full((scans, scans, len(table.labels)), np.nan), np.full((scans, scans), np.nan)
        if table.evidence:
            true_dice[tuple(table.evidence.pairs.T)] = table.evidence.true_dice
        for fixed, movings in enumerate(registrations.moving_of):
            for moving in movings:
                similarity[moving, fixed] = read_pair_similarity(registrations.folder.file(ids[moving], ids[fixed]))
        return cls(Study(registrations), table, true_dice, similarity)

    def members(self, split: Split) -> tuple[np.ndarray, np.ndarray]:
        order = np.random.default_rng(split.seed).permutation(len(self.table.ids))
        return np.sort(order[: split.atlases]), np.sort(order[::-1][: split.targets])

    def table_for(self, split: Split) -> LoopTable:
        """What `compose_loops` would give for the split alone, with its atlases first. Targets' labels play no part."""
        atlases, targets = self.members(split)
        members = np.concatenate([atlases, targets])
        place = np.full(len(self.table.ids), -1)
        place[members] = np.arange(len(members))
        loops = place[self.table.loops]
        kept = (loops >= 0).all(axis=1) & (loops[:, 0] < len(atlases))
        evidence = Evidence.joined(
            [evidence_on(self.study, scan, atlases.tolist(), members.tolist()) for scan in members.tolist()]
        )
        return LoopTable(
            [self.table.ids[scan] for scan in members],
            self.table.labels,
            loops[kept],
            self.table.loop_dice[kept],
            np.arange(len(atlases)),
            replace(evidence, pairs=place[evidence.pairs]),
        )

    def truth(self, split: Split) -> np.ndarray:
        """The mean over labels, by target and atlas."""
        return mean_present(self.true_dice[np.ix_(*self.members(split))]).T


def _by_target_and_atlas(split: Split, estimates: PairEstimates) -> np.ndarray:
    """The estimate of the mean over labels, and its interval's ends, each laid out as `Experiment.truth`."""
    laid_out = np.full((3, split.atlases + split.targets, split.atlases), np.nan)
    laid_out[:, estimates.pairs[:, 1], estimates.pairs[:, 0]] = [
        array[:, -1] for array in (estimates.dice, estimates.low, estimates.high)
    ]
    return laid_out[:, split.atlases :]


def score_split(experiment: Experiment, split: Split) -> dict[str, Score]:
    table, truth = experiment.table_for(split), experiment.truth(split)
    by_method = {"calibrated": estimate_calibrated(table)}
    for method in LOOP_METHODS:
        by_method[method] = estimate_from_loops(table, method)
    for method in ("opt-mul", "alg-add"):
        by_method[f"{method} per-target"] = estimate_from_loops(table, method, per_target=True)
    scores = {name: score(truth, *_by_target_and_atlas(split, found)) for name, found in by_method.items()}
    baselines = {
        "similarity": experiment.similarity[np.ix_(*experiment.members(split))].T,
        "random": np.random.default_rng(split).random(truth.shape),
    }
    for name, ranking in baselines.items():
        scores[name] = score(truth, ranking)._replace(mean_absolute_error=np.nan)  # these are not Dice values
    return scores
