"""The experiment of Goksel et al.: split a labelled cohort at random, estimate, and compare with the truth."""

from pathlib import Path

import numpy as np

from regqa.core.arguments import checked
from regqa.core.choices import whole_number
from regqa.core.errors import RegqaError
from regqa.core.messages import some_of
from regqa.core.overlap import mean_present
from regqa.execution.workers import Workers
from regqa.io.files import PathLike, protect_inputs
from regqa.io.tables import write_table
from regqa.pipeline.compose import compose_loops
from regqa.quality.scoring import Score
from regqa.report.evaluation_plots import plot_scores
from regqa.report.pictures import save_figure
from regqa.study.experiment import Experiment, Split, score_split
from regqa.study.loop_files import read_loops
from regqa.study.pair_folder import CohortPairs
from regqa.study.survey import survey_cohort

ATLAS_COUNTS = (3, 5, 10, 20)
_MOST_TARGETS = 20
_FEWEST_SCANS = 4


@checked
def evaluate(
    cohort: PathLike, pairs: PathLike, output: PathLike, splits: int = 20, jobs: int | None = None
) -> dict[str, Score]:
    """Write every split's scores, their means and plots into a folder. Return each method's mean over all splits."""
    folder, splits = Path(output), whole_number("splits", splits)
    protect_inputs([folder / "splits.csv", folder / "summary.csv"], [cohort])
    experiment = _prepare(cohort, pairs, folder / "loops.npz", jobs)
    sizes = _sizes(len(experiment.table.ids))
    planned = [Split(*size, seed) for size in sizes for seed in range(splits)]
    with Workers(jobs) as workers:
        results = workers.map("Evaluating splits", score_split, experiment, planned, str)
    # By size, seed and measure.
    scores = {
        method: np.reshape([result[method] for result in results], (len(sizes), splits, -1)) for method in results[0]
    }

    rows: list[tuple] = []
    means: dict[tuple, Score] = {}
    overall = {}
    for method, values in scores.items():
        flat = values.reshape(len(planned), -1)
        rows += [(method, *split, *row) for split, row in zip(planned, flat.round(6).tolist(), strict=True)]
        means |= {(method, *size): _mean(seeds) for size, seeds in zip(sizes, values, strict=True)}
        overall[method] = _mean(flat)
    write_table(folder / "splits.csv", ("method", *Split._fields, *Score._fields), rows)
    summary: list[tuple] = [(method, "all", "all", *mean) for method, mean in overall.items()]
    summary += [(*key, *mean) for key, mean in means.items()]
    write_table(folder / "summary.csv", ("method", "atlases", "targets", *Score._fields), summary)
    save_figure(folder / "by-atlases.png", plot_scores(means, "atlases"))
    save_figure(folder / "by-targets.png", plot_scores(means, "targets"))
    return overall


def _prepare(cohort: PathLike, pairs: PathLike, loops: Path, jobs: int | None) -> Experiment:
    with Workers(jobs) as workers:
        survey = survey_cohort(cohort, None, workers, pairs)
    if unlabelled := [scan.id for scan in survey.cohort.scans if not scan.labels or scan.is_automatic]:
        raise RegqaError(
            f"{cohort}: evaluation needs labels for every scan, and there are none for {some_of(unlabelled)}"
        )
    if len(survey.facts) < _FEWEST_SCANS:
        raise RegqaError(f"{cohort}: evaluation needs at least {_FEWEST_SCANS} scans")
    compose_loops(cohort, pairs, loops, jobs=jobs)
    return Experiment.of(CohortPairs.open(survey, Path(pairs), verify=False), read_loops(loops))


def _mean(scores: np.ndarray) -> Score:
    return Score(*mean_present(scores, axis=0).round(4).tolist())


def _sizes(scans: int) -> list[tuple[int, int]]:
    """The numbers of atlases that fit, each with one target, a few, and as many as are left, up to 20."""
    sizes = []
    for atlases in ATLAS_COUNTS:
        if (most := min(scans - atlases, _MOST_TARGETS)) > 0:
            sizes += [(atlases, targets) for targets in sorted({1, min(int(most**0.5) + 1, most), most})]
    return sizes
