"""Time and memory of opt-mul against the number of scans, beside the dense solve that it replaces.

Loops are simulated from random pair Dice with noise. Memory is the peak beyond the loop table itself.
"""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure
from scipy import sparse
from threadpoolctl import threadpool_limits

from measuring import print_table, work_option
from regqa.quality.solvers import solve_loops


def simulate(scans: int, atlases: int) -> tuple[np.ndarray, np.ndarray]:
    """Some pairs are perfect, so that the bounds bind."""
    rng = np.random.default_rng(0)
    dice = (1.02 - rng.gamma(2, 0.04, (scans, scans))).clip(0.05, 1).astype(np.float32)
    i, j, k = np.indices((atlases, scans, scans), np.int32).reshape(3, -1)
    loops = np.column_stack([i, j, k])[(i != j) & (j != k) & (k != i)]
    i, j, k = loops.T
    return loops, (dice[i, j] * dice[j, k] * dice[k, i] * rng.normal(1, 0.03, len(loops)).astype(np.float32)).clip(0, 1)


def dense_solve(scans: int, loops: np.ndarray, dice: np.ndarray) -> np.ndarray:
    legs = (loops * scans + np.roll(loops, -1, axis=1)).ravel()
    design = sparse.csr_array((np.ones(len(legs)), legs, np.arange(len(loops) + 1) * 3), (len(loops), scans * scans))
    return np.linalg.pinv((design.T @ design).toarray(), hermitian=True) @ (design.T @ np.log(dice))


def measure(solve: Callable[[], object]) -> tuple[float, float]:
    tracemalloc.start()
    started = time.process_time()
    solve()
    cost = time.process_time() - started, tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return cost


@click.command(help=__doc__)
@work_option
def main(work: Path) -> None:
    threadpool_limits(1)
    series: dict[str, dict[int, tuple[float, float]]] = {
        "opt-mul, n − 1 atlases": {},
        "opt-mul, 20 atlases": {},
        "dense, n − 1 atlases": {},
    }
    for name, sizes in zip(series, ((10, 20, 40, 70, 100), (30, 70, 100, 300, 1000), (10, 20, 40, 70)), strict=True):
        for scans in sizes:
            loops, dice = simulate(scans, 20 if "20" in name else scans - 1)
            solve = (
                partial(dense_solve, scans, loops, dice)
                if "dense" in name
                else partial(solve_loops, scans, loops, dice[:, None], np.array([[0, scans - 1]]))
            )
            series[name][scans] = measure(solve)
    print_table(
        ["solver", "n", "seconds", "MB"],
        [
            [name, scans, seconds, f"{size:.1f}"]
            for name, costs in series.items()
            for scans, (seconds, size) in costs.items()
        ],
    )
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for column, axes in enumerate(figure.subplots(1, 2)):
        for name, costs in series.items():
            axes.loglog(list(costs), [cost[column] for cost in costs.values()], "o-", label=name)
        axes.set(xlabel="scans (n)", ylabel=("CPU seconds", "peak MB")[column])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    work.mkdir(parents=True, exist_ok=True)
    figure.savefig(work / "solver.png", dpi=100)


if __name__ == "__main__":
    main()
