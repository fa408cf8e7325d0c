"""The loop paper's experiment: split a fully labelled cohort at random, estimate, and compare with the truth."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from regqa.core.choices import whole_number
from regqa.core.overlap import mean_present
from regqa.io.files import PathLike, protect_inputs
from regqa.io.tables import write_table
from regqa.pipeline.experiment import Experiment, Split, score_split
from regqa.pipeline.pictures import save_figure
from regqa.pipeline.workers import Workers
from regqa.quality.scoring import Score

ATLAS_COUNTS = (3, 5, 10, 20)
_MOST_TARGETS = 20
_PLOTTED = {
    "pearson_r": "Pearson r",
    "spearman_rho": "Spearman ρ",
    "selection_dice_error": "Dice lost by the selected atlas",
    "selection_rank_error": "Rank error of the selected atlas",
}


def evaluate(
    cohort: PathLike, pairs: PathLike, output: PathLike, splits: int = 20, jobs: int | None = None
) -> dict[str, Score]:
    """Write every split's scores, their means and plots into a folder. Return each method's mean over all splits."""
    folder, splits = Path(output), whole_number("splits", splits)
    protect_inputs([folder / "splits.csv", folder / "summary.csv"], [cohort])
    experiment = Experiment.prepare(cohort, pairs, folder / "loops.npz", jobs)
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
    save_figure(folder / "by-atlases.png", _plot(means, "atlases"))
    save_figure(folder / "by-targets.png", _plot(means, "targets"))
    return overall


def _mean(scores: np.ndarray) -> Score:
    return Score(*mean_present(scores, axis=0).round(4).tolist())


def _sizes(scans: int) -> list[tuple[int, int]]:
    """The numbers of atlases that fit, each with one target, a few, and as many as are left, up to 20."""
    sizes = []
    for atlases in ATLAS_COUNTS:
        if (most := min(scans - atlases, _MOST_TARGETS)) > 0:
            sizes += [(atlases, targets) for targets in sorted({1, min(int(most**0.5) + 1, most), most})]
    return sizes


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
