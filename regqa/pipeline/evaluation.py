"""The loop paper's experiment: split a fully labelled cohort at random, estimate, and compare with the truth."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from regqa.core.errors import RegqaError
from regqa.core.overlap import mean_present
from regqa.io.files import PathLike, protect_inputs
from regqa.io.loop_tables import Evidence, LoopTable, read_loops
from regqa.io.pairs import read_pair_similarity
from regqa.io.tables import write_table
from regqa.pipeline.compose import compose_loops, evidence_on
from regqa.pipeline.pair_folder import Registrations
from regqa.pipeline.pictures import save_figure
from regqa.pipeline.progress import some_of
from regqa.pipeline.study import Study
from regqa.pipeline.survey import survey_cohort
from regqa.pipeline.workers import Workers
from regqa.quality.estimation import Estimation, estimate_calibrated, estimate_from_loops
from regqa.quality.scoring import Score, score
from regqa.quality.solvers import LOOP_METHODS

ATLAS_COUNTS = (3, 5, 10, 20)
_MOST_TARGETS = 20
_PLOTTED = {
    "pearson_r": "Pearson r",
    "spearman_rho": "Spearman ρ",
    "selection_dice_error": "Dice lost by the selected atlas",
    "selection_rank_error": "Rank error of the selected atlas",
}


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
    def prepare(cls, cohort: PathLike, pairs: PathLike, loops: Path, jobs: int | None) -> "Experiment":
        with Workers(jobs) as workers:
            survey = survey_cohort(cohort, None, workers, pairs)
        if unlabelled := [scan.id for scan in survey.cohort.scans if not scan.labels]:
            raise RegqaError(
                f"{cohort}: evaluation needs labels for every scan, and there are none for {some_of(unlabelled)}"
            )
        if len(survey.facts) < ATLAS_COUNTS[0] + 1:
            raise RegqaError(f"{cohort}: evaluation needs at least {ATLAS_COUNTS[0] + 1} scans")
        compose_loops(cohort, pairs, loops, jobs=jobs)
        registrations, table = Registrations.open(survey, Path(pairs), verify=False), read_loops(loops)
        ids, scans = table.ids, len(table.ids)
        true_dice, similarity = np.full((scans, scans, len(table.labels)), np.nan), np.full((scans, scans), np.nan)
        for (moving, fixed), dice in (
            zip(table.evidence.pairs, table.evidence.true_dice, strict=True) if table.evidence else ()
        ):
            true_dice[moving, fixed] = dice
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
        pairs, values = map(
            np.concatenate,
            zip(
                *(evidence_on(self.study, scan, atlases.tolist(), members.tolist()) for scan in members.tolist()),
                strict=True,
            ),
        )
        known = np.where(np.isin(pairs[:, 1], atlases)[:, None], self.true_dice[pairs[:, 0], pairs[:, 1]], np.nan)
        ids = [self.table.ids[scan] for scan in members]
        return LoopTable(
            ids,
            self.table.labels,
            loops[kept],
            self.table.loop_dice[kept],
            np.arange(len(atlases)),
            Evidence(place[pairs], values, known),
        )

    def truth(self, split: Split) -> np.ndarray:
        """The mean over labels, by target and atlas."""
        return mean_present(self.true_dice[np.ix_(*self.members(split))]).T


def by_target_and_atlas(split: Split, estimation: Estimation) -> np.ndarray:
    """The estimate of the mean over labels, and its interval's ends, each laid out as `Experiment.truth`."""
    laid_out = np.full((3, split.atlases + split.targets, split.atlases), np.nan)
    laid_out[:, estimation.pairs[:, 1], estimation.pairs[:, 0]] = [
        array[:, -1] for array in (estimation.dice, estimation.low, estimation.high)
    ]
    return laid_out[:, split.atlases :]


def evaluate(
    cohort: PathLike, pairs: PathLike, output: PathLike, splits: int = 20, jobs: int | None = None
) -> dict[str, Score]:
    """Write every split's scores, their means and plots into a folder. Return each method's mean over all splits."""
    folder = Path(output)
    protect_inputs([folder / "splits.csv", folder / "summary.csv"], [cohort])
    experiment = Experiment.prepare(cohort, pairs, folder / "loops.npz", jobs)
    planned = [
        Split(atlases, targets, seed)
        for atlases, targets in _sizes(len(experiment.table.ids))
        for seed in range(splits)
    ]
    with Workers(jobs) as workers:
        results = dict(
            zip(planned, workers.map("Evaluating splits", _score_split, experiment, planned, str), strict=True)
        )
    methods = list(results[planned[0]])

    def mean_of(method: str, chosen: Sequence[Split]) -> Score:
        return Score(*mean_present(np.array([results[split][method] for split in chosen]), axis=0).round(4).tolist())

    means = {
        (method, *size): mean_of(method, [split for split in planned if split[:2] == size])
        for method in methods
        for size in _sizes(len(experiment.table.ids))
    }
    overall = {method: mean_of(method, planned) for method in methods}
    write_table(
        folder / "splits.csv",
        ("method", *Split._fields, *Score._fields),
        ((method, *split, *np.round(results[split][method], 6).tolist()) for method in methods for split in planned),
    )
    summary = [(method, "all", "all", *scores) for method, scores in overall.items()] + [
        (*key, *scores) for key, scores in means.items()
    ]
    write_table(folder / "summary.csv", ("method", "atlases", "targets", *Score._fields), summary)
    save_figure(folder / "by-atlases.png", _plot(means, "atlases"))
    save_figure(folder / "by-targets.png", _plot(means, "targets"))
    return overall


def _sizes(scans: int) -> list[tuple[int, int]]:
    """The numbers of atlases that fit, each with one target, a few, and as many as are left, up to 20."""
    sizes = []
    for atlases in ATLAS_COUNTS:
        if (most := min(scans - atlases, _MOST_TARGETS)) > 0:
            sizes += [(atlases, targets) for targets in sorted({1, min(int(most**0.5) + 1, most), most})]
    return sizes


def _score_split(experiment: Experiment, split: Split) -> dict[str, Score]:
    table, truth = experiment.table_for(split), experiment.truth(split)
    estimations = {"calibrated": estimate_calibrated(table)} | {
        method: estimate_from_loops(table, method) for method in LOOP_METHODS
    }
    estimations |= {
        f"{method} per-target": estimate_from_loops(table, method, per_target=True) for method in ("opt-mul", "alg-add")
    }
    scores = {
        method: score(truth, *by_target_and_atlas(split, estimation)) for method, estimation in estimations.items()
    }
    baselines = {
        "similarity": experiment.similarity[np.ix_(*experiment.members(split))].T,
        "random": np.random.default_rng(split).random(truth.shape),
    }
    return scores | {
        name: score(truth, values)._replace(mean_absolute_error=np.nan) for name, values in baselines.items()
    }


def _plot(means: dict[tuple, Score], across: str) -> Figure:
    """Each measure against the number of atlases, or against few to many targets, averaged over the other number."""
    sizes = list(dict.fromkeys(key[1:] for key in means))
    if across == "atlases":
        groups = {str(atlases): [size for size in sizes if size[0] == atlases] for atlases, _ in sizes}
    else:
        rows = [[size for size in sizes if size[0] == atlases] for atlases in dict(sizes)]
        groups = {
            "1": [row[0] for row in rows],
            "a few": [row[len(row) // 2] for row in rows],
            "most": [row[-1] for row in rows],
        }
    figure = Figure(figsize=(11, 7), layout="constrained")
    for axes, (measure, title) in zip(figure.subplots(2, 2).flat, _PLOTTED.items(), strict=True):
        for method in dict.fromkeys(key[0] for key in means):
            values = [
                mean_present(np.array([getattr(means[method, *size], measure) for size in group]))
                for group in groups.values()
            ]
            axes.plot(
                list(groups), values, "o-", label=method, linewidth=3 if method == "calibrated" else 1.2, markersize=4
            )
        axes.set(title=title, xlabel=across)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure
