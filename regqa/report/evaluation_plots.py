"""Each estimator's scores against the numbers of atlases and targets."""

import numpy as np
from matplotlib.figure import Figure

from regqa.core.overlap import mean_present
from regqa.quality.scoring import Score

_PLOTTED = {
    "pearson_r": "Pearson r",
    "spearman_rho": "Spearman ρ",
    "selection_dice_error": "Dice lost by the selected atlas",
    "selection_rank_error": "Rank error of the selected atlas",
}


def plot_scores(means: dict[tuple, Score], across: str) -> Figure:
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
