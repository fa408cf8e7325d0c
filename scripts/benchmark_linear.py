"""Repeat Konukoglu et al.'s experiment on a folder with images/, boxes.csv and pairs.csv (columns fixed, moving).

A similarity registration's error is the mean distance between the box centres of the organs that both scans have,
averaged over both scans' spaces. regqa's time counts the localisation and pyramids of both scans for every pair.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import click
import numpy as np
import SimpleITK as sitk
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from measuring import print_table, run_peer, work_option
from peers import PeerRun
from regqa.core.image import apply_matrix, scale_and_shift
from regqa.core.resample import warp_image
from regqa.core.transform import Transform
from regqa.io.boxes import KnownBox, read_known_boxes
from regqa.io.inputs import InputScan
from regqa.io.storage import RAS_TO_LPS
from regqa.io.tables import read_table
from regqa.organs.forest_files import ForestFile
from regqa.registration.energy import POOL, Energy
from regqa.registration.linear import fit_linear
from regqa.registration.optimisers import total_energy
from regqa.registration.prepared import PreparedScan, align, common_organs, prepare

Pair = tuple[str, str]  # fixed, moving
THRESHOLDS = (25, 35, 50, 75, 100)


def energy_of(fixed: PreparedScan, moving: PreparedScan) -> Energy:
    return Energy(fixed.pyramid, moving.pyramid, common_organs(fixed, moving))


METHODS: dict[str, Callable[[PreparedScan, PreparedScan], np.ndarray]] = {
    "regqa sgd": lambda fixed, moving: align(fixed, moving, "similarity").linear,
    "regqa bobyqa": lambda fixed, moving: align(fixed, moving, "similarity", "bobyqa").linear,
    "regqa MI alone": lambda *scans: fit_linear(replace(energy_of(*scans), organs=None), "similarity"),
    "regqa KL alone": lambda *scans: fit_linear(
        replace(energy_of(*scans), use_information=not common_organs(*scans)), "similarity"
    ),
}


@dataclass
class Views:
    folder: Path
    truth: dict[str, dict[str, KnownBox]]
    scans: dict[str, PreparedScan]
    seconds: dict[str, float]

    @classmethod
    def read(cls, folder: Path, forest: Path | None) -> "Views":
        views, trees = cls(folder, read_known_boxes(folder / "boxes.csv"), {}, {}), ForestFile(forest)
        for name in [next(iter(views.truth)), *views.truth]:  # the first once more, to load the kernels
            scan, started = InputScan.read(views.image(name)), time.process_time()
            views.scans[name] = prepare(scan, trees)
            views.seconds[name] = time.process_time() - started
        return views

    def image(self, name: str) -> Path:
        return self.folder / "images" / f"{name}.nii.gz"

    def error(self, pair: Pair, matrix: np.ndarray) -> float:
        organs = sorted(self.truth[pair[0]].keys() & self.truth[pair[1]].keys())
        fixed, moving = (
            np.array([self.truth[name][organ].faces.reshape(3, 2).mean(axis=1) for organ in organs]) for name in pair
        )
        both_ways = apply_matrix(matrix, fixed) - moving, apply_matrix(np.linalg.inv(matrix), moving) - fixed
        return float(np.linalg.norm(both_ways, axis=2).mean())

    def run(self, method: str, pair: Pair) -> tuple[float, float]:
        """The error and the CPU seconds."""
        fixed, moving = (self.scans[name] for name in pair)
        fixed.pyramid.memo.clear()
        started = time.process_time()
        matrix = METHODS[method](fixed, moving)
        return self.error(pair, matrix), time.process_time() - started + sum(self.seconds[name] for name in pair)


def matrix_of(transform: sitk.Transform) -> np.ndarray:
    origin, *ends = (np.array(transform.TransformPoint(point)) for point in np.eye(4, 3, -1))
    lps = np.eye(4)
    lps[:3, :3], lps[:3, 3] = (ends - origin).T, origin
    return RAS_TO_LPS @ lps @ RAS_TO_LPS


def print_wall_errors(views: Views, groups: dict[str, set[str]]) -> None:
    rows = []
    for group, names in groups.items():
        found = [(boxes, views.truth[name]) for name in names if (boxes := views.scans[name].boxes)]
        errors = np.array(
            [np.abs(boxes.only([organ]).faces - box.faces) for boxes, known in found for organ, box in known.items()]
        )
        sd = np.array([boxes.only([organ]).sd for boxes, known in found for organ in known])
        rows.append(
            [group, f"{len(found)} of {len(names)}", f"{errors.mean():.1f}", f"{np.mean(errors <= 2 * sd):.1%}"]
        )
    print_table(["scans", "localised", "wall error (mm)", "within 2 SD"], rows)


def failure_row(name: str, results: list[tuple[float, float]]) -> list[object]:
    errors, seconds = np.array(results).T
    return [
        name,
        len(errors),
        *(f"{np.mean(errors > limit):.1%}" for limit in THRESHOLDS),
        f"{np.median(errors):.1f}",
        f"{seconds.mean():.2f}",
    ]


def plot_failures(results: dict[str, list[tuple[float, float]]], path: Path) -> None:
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes, limits = figure.subplots(), np.arange(10, 121)
    for name, pairs in results.items():
        axes.plot(
            limits, 100 * (np.array(pairs)[:, :1] > limits).mean(axis=0), "-" if "regqa" in name else "--", label=name
        )
    axes.set(xlabel="threshold (mm)", ylabel="pairs further off (%)", xlim=(10, 120), ylim=(0, 100))
    axes.legend(frameon=False)
    figure.savefig(path, dpi=100)


def plot_energy(views: Views, pair: Pair, path: Path) -> None:
    fixed, moving = (views.scans[name] for name in pair)
    energy = energy_of(fixed, moving)
    best, level = (
        align(fixed, moving, "similarity").linear @ np.linalg.inv(energy.centring),
        max(len(fixed.pyramid.levels) - 2, 0),
    )
    figure, shifts = Figure(figsize=(10, 3.2), layout="constrained"), np.linspace(-400, 400, 161)
    for axis, axes in enumerate(figure.subplots(1, 3, sharey=True)):
        for name, terms in (("with the organ term", energy.terms(level)), ("−MI alone", energy.terms(level)[:1])):
            axes.plot(
                shifts,
                [total_energy(terms, scale_and_shift(shift=np.eye(3)[axis] * shift) @ best, POOL) for shift in shifts],
                label=name,
            )
        axes.set(xlabel=f"shift along {'xyz'[axis]} (mm)", ylabel="" if axis else "energy")
        axes.set_yscale("symlog", linthresh=0.5)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=100)


def plot_worst(views: Views, worst: list[tuple[Pair, float]], path: Path) -> None:
    """The fixed scans above, and the moving scans aligned to them below."""
    figure = Figure(figsize=(3 * len(worst), 7), layout="constrained")
    for column, (pair, error) in zip(figure.subplots(2, len(worst), squeeze=False).T, worst, strict=True):
        fixed, moving = (views.scans[name] for name in pair)
        image = fixed.pyramid.finest
        warped = warp_image(
            moving.pyramid.finest,
            Transform.from_matrix(align(fixed, moving, "similarity").linear, image.grid),
            image.grid,
            0,
        )
        for axes, shown, title in zip(column, (image, warped), (pair[0], f"{pair[1]}: {error:.0f} mm"), strict=True):
            axes.imshow(shown.voxels[:, image.grid.shape[1] * 2 // 5].T, "gray", origin="lower")
            axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path, dpi=80)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@work_option
@click.option("--forest", type=click.Path(exists=True, path_type=Path))
@click.option("--slow-pairs", default=200, show_default=True, help="Pairs for the peers and BOBYQA. The rest take all.")
@click.option("--methods", default="", help="Only those of regqa's methods that end so, such as sgd.")
@click.option("--peers", default="greedy,ants,elastix", show_default=True)
def main(folder: Path, work: Path, forest: Path | None, slow_pairs: int, methods: str, peers: str) -> None:
    threadpool_limits(1)
    work.mkdir(parents=True, exist_ok=True)
    views = Views.read(folder, forest)
    pairs = [(row.text("fixed"), row.text("moving")) for row in read_table(folder / "pairs.csv", ("fixed", "moving"))]
    # A scan's name is its source, its patient and its view, joined by underscores.
    groups = {
        f"{source}_*": {name for name in views.truth if name.startswith(f"{source}_")}
        for source in sorted({name.split("_")[0] for name in views.truth})
    }
    untuned = sorted({name.rsplit("_", 1)[0] for name in views.truth})[1::2]
    groups["every second patient"] = {name for name in views.truth if name.rsplit("_", 1)[0] in untuned}
    print_wall_errors(views, {"all": set(views.truth), **groups})

    results = {
        method: [views.run(method, pair) for pair in pairs[: slow_pairs if "bobyqa" in method else None]]
        for method in METHODS
        if method.endswith(methods) or method == "regqa sgd"
    }
    for peer in filter(None, peers.split(",")):
        runs = [
            PeerRun(peer, views.image(fixed), views.image(moving), False, work / peer / moving / fixed)
            for fixed, moving in pairs[:slow_pairs]
        ]
        run_peer(runs)
        results[peer] = [
            (np.inf if run.gave_up() else views.error(pair, matrix_of(run.transform())), run.cost()["seconds"])
            for pair, run in zip(pairs, runs, strict=False)
        ]
    columns = ["method", "pairs", *(f"> {limit} mm" for limit in THRESHOLDS), "median (mm)", "CPU s"]
    print_table(columns, [failure_row(name, outcomes[:slow_pairs]) for name, outcomes in results.items()])
    rows = [failure_row(name, outcomes) for name, outcomes in results.items() if len(outcomes) > slow_pairs]
    for group, names in groups.items():
        if chosen := [
            outcome for pair, outcome in zip(pairs, results["regqa sgd"], strict=True) if names.issuperset(pair)
        ]:
            rows.append(failure_row(f"regqa sgd, {group}", chosen))
    print_table(columns, rows)

    plot_failures({name: outcomes[:slow_pairs] for name, outcomes in results.items()}, work / "failures.png")
    plot_energy(views, pairs[0], work / "energy.png")
    errors = [error for error, _ in results["regqa sgd"]]
    plot_worst(views, sorted(zip(pairs, errors, strict=True), key=lambda entry: -entry[1])[:6], work / "worst.png")


if __name__ == "__main__":
    main()
