"""Fit the calibration's prior weights to the pairs between atlases in some loop tables, one for each cohort.

Each cohort counts alike and no weight is negative. The errors are those of the weights alone, each label with its own
offset. A cohort's last error comes from weights fitted without it, and is the one to hold against today's.
"""

from pathlib import Path

import click
import numpy as np
from scipy.optimize import nnls

from measuring import print_table
from regqa.quality.calibration import PRIOR, centred_samples, features_of
from regqa.quality.estimation import loop_estimates
from regqa.study.loop_files import read_loops

Samples = tuple[np.ndarray, np.ndarray]  # features, and true Dice


def samples_in(path: Path) -> Samples:
    table = read_loops(path)
    if table.evidence is None or not np.isfinite(table.evidence.true_dice).any():
        raise click.ClickException(f"{path}: holds no true Dice between atlases")
    features = features_of(table.evidence, loop_estimates(table, table.evidence.pairs, rough=True, own_loops=True))
    return centred_samples(features, table.evidence.true_dice)


def fit(cohorts: list[Samples]) -> np.ndarray:
    scaled = np.vstack([np.column_stack([features, dice]) / np.linalg.norm(dice) for features, dice in cohorts])
    return nnls(scaled[:, :-1], scaled[:, -1])[0]


@click.command(help=__doc__)
@click.argument("loops", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(loops: tuple[Path, ...]) -> None:
    cohorts = [samples_in(path) for path in loops]
    today, refitted = np.array(list(PRIOR.values())), fit(cohorts)
    print_table(["weights", *PRIOR], [["today's", *today], ["refitted", *refitted]])
    rows = []
    for number, (features, dice) in enumerate(cohorts):
        others = cohorts[:number] + cohorts[number + 1 :]
        candidates = today, refitted, fit(others) if others else today * np.nan
        rows.append([loops[number], *(f"{np.abs(features @ weights - dice).mean():.4f}" for weights in candidates)])
    print_table(["mean error", "today's", "refitted", "refitted on the others"], rows)


if __name__ == "__main__":
    main()
