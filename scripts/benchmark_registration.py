"""Compare regqa's deformable registration with the peers' on a cohort, each scan onto the next.

Labels give Dice. Where the cohort has folders named landmarks*, with <id>.csv, those give errors in millimetres.
regqa's time is that of a whole register-all-pairs run on one CPU, start-up and files included, divided by its pairs.
With no labels, it is that of one regqa register.
"""

import itertools
import logging
import shutil
from dataclasses import dataclass
from pathlib import Path

import click
import nibabel as nib
import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from judging import Overlap, displacements, folded_share, judge_labels, judge_landmarks
from measuring import Cost, cohort_argument, print_table, regqa, run_peer, work_option, write_cohort
from peers import PeerRun
from regqa.core.turns import as_matrix
from regqa.io.cohorts import Scan, read_cohort
from regqa.io.images import read_scan, write_image
from regqa.pipeline import single

Pair = tuple[Scan, Scan]  # moving, fixed
_LOST = 0.3  # Dice


@dataclass(frozen=True)
class Trial:
    pairs: list[Pair]
    landmarks: list[Path]
    renumbered: dict[int, int]
    work: Path

    def register(self, moving: Path, fixed: Path) -> sitk.Transform:
        single.register(fixed, moving, jobs=1).save(self.work / "field.nii")
        return sitk.DisplacementFieldTransform(sitk.ReadImage(self.work / "field.nii", sitk.sitkVectorFloat64))

    def dice(self, moving: Scan, fixed: Scan) -> float:
        return self.judge((moving, fixed), self.register(moving.image, fixed.image))[0]

    def judge(self, pair: Pair, transform: sitk.Transform | None) -> list[float]:
        """The measures, and last the share of voxels that fold. A tool that gave up gets the identity."""
        moving, fixed = pair
        grid = sitk.ReadImage(str(fixed.labels or fixed.image))
        transform = transform or sitk.Transform(grid.GetDimension(), sitk.sitkIdentity)
        field = displacements(transform, grid)
        measures: list[float] | Overlap = [
            judge_landmarks(folder / f"{moving.id}.csv", folder / f"{fixed.id}.csv", transform)
            for folder in self.landmarks
        ] or judge_labels(sitk.ReadImage(str(moving.labels)), grid, field, self.renumbered)
        return [*measures, folded_share(field, grid)]

    @property
    def columns(self) -> list[str]:
        return [f"{folder.name} (mm)" for folder in self.landmarks] or [
            "Dice",
            "worst",
            f"under {_LOST}",
            "distance (mm)",
        ]

    def summary(self, results: list[list[float]], seconds: float, megabytes: float) -> list[object]:
        *measures, folded = np.array(results).T
        cells: list[object] = [f"{errors.mean():.2f}" for errors in measures]
        if not self.landmarks:
            cells = [f"{measures[0].mean():.4f}", measures[0].min(), (measures[0] < _LOST).sum(), cells[1]]
        return [*cells, f"{folded.max():.3%}", f"{seconds:.3g}", round(megabytes)]


def time_regqa(scans: list[Scan], work: Path) -> Cost:
    if not any(scan.labels for scan in scans):
        return regqa("register", scans[0].image, scans[1].image, "-o", work / "pair.npz", "--jobs", 1)
    shutil.rmtree(work / "pairs", ignore_errors=True)
    cohort = write_cohort(work / "cohort.csv", scans)
    cost = regqa("register-all-pairs", cohort, "-o", work / "pairs", "--jobs", 1, "--partners", "all")
    shutil.rmtree(work / "pairs")
    return cost._replace(cpu_seconds=cost.cpu_seconds / (len(scans) * (len(scans) - 1)))


def other_contrasts(voxels: np.ndarray) -> dict[str, np.ndarray]:
    low, high = np.percentile(voxels, [0.5, 99.8])
    grey = ((voxels - low) / (high - low)).clip(0, 1)
    x, y, z = np.meshgrid(*(np.linspace(0, 1, size) for size in voxels.shape), indexing="ij", sparse=True)
    bias = np.exp(0.25 * np.sin(2.5 * x + 3 * y - 2 * z + 1))
    return {
        "inverted": low + high - voxels,
        "squared": grey**2,
        "square root": grey**0.5,
        "bias field": (voxels - low) * bias + low,
        "folded": np.sin(1.3 * np.pi * grey),
    }


def compare_contrasts(trial: Trial) -> None:
    dice: dict[str, list[float]] = {}
    for moving, fixed in trial.pairs:
        image, storage = read_scan(moving.image)
        for name, voxels in other_contrasts(image.voxels).items():
            write_image(changed := trial.work / "moving.nii", voxels.astype(np.float32), storage)
            dice.setdefault(name, []).append(trial.dice(Scan(moving.id, changed, moving.labels), fixed))
    print_table(list(dice), [[float(np.mean(values)) for values in dice.values()]])


def turned_header(scan: Scan, turn: Rotation, work: Path) -> Scan:
    files = work / "turned.nii", work / "turned-labels.nii"
    for source, path in zip((scan.image, scan.labels), files, strict=True):
        image = nib.Nifti1Image.from_filename(str(source))
        nib.save(nib.Nifti1Image(np.asarray(image.dataobj), as_matrix(turn.as_matrix()) @ image.affine), path)
    return Scan(scan.id, *files)


def compare_turns(trial: Trial) -> None:
    """The moving and the fixed scan take turns to have the wrong header."""
    rng, changes = np.random.default_rng(0), {}
    named = {"face down": [0, 0, 180], "feet first": [0, 180, 0], "axes swapped": [90, 0, 0], "60°": [0, 0, 60]}
    for number, pair in enumerate(trial.pairs):
        turns = {name: Rotation.from_rotvec(degrees, degrees=True) for name, degrees in named.items()}
        upright = trial.dice(*pair)
        for name, turn in (turns | {"at random": Rotation.from_quat(rng.normal(size=4))}).items():
            scans = list(pair)
            scans[number % 2] = turned_header(pair[number % 2], turn, trial.work)
            changes[name, number] = trial.dice(*scans) - upright
    by_turn = np.reshape(list(changes.values()), (len(trial.pairs), -1))
    rows = [["mean change in Dice", *by_turn.mean(axis=0)], ["most lost", *-by_turn.min(axis=0)]]
    print_table(["", *named, "at random"], rows)


@click.command(help=__doc__)
@cohort_argument
@work_option
@click.option("--pairs", "count", default=20, show_default=True)
@click.option("--step", default=1, show_default=True, help="Pair each scan with the one this much later.")
@click.option(
    "--onto", type=click.Path(exists=True), help="Take the fixed scans from this cohort. Labels match by name."
)
@click.option("--fixed", "suffix", help="Register each scan onto the one whose id has the same start and this end.")
@click.option("--timed-scans", default=21, show_default=True, help="For regqa's time, or 0 for none.")
@click.option(
    "--peers", default="greedy,ants,elastix", show_default=True, help="elastix takes many minutes a pair on CT."
)
@click.option("--contrasts", is_flag=True, help="Also give regqa's Dice with the moving scan's intensities changed.")
@click.option("--turns", is_flag=True, help="Also give regqa's Dice with a header turned.")
def main(
    cohort: Path,
    work: Path,
    count: int,
    step: int,
    onto: str | None,
    suffix: str | None,
    timed_scans: int,
    peers: str,
    contrasts: bool,
    turns: bool,
) -> None:
    logging.disable(logging.WARNING)
    listing, landmarks, renumbered = read_cohort(cohort), sorted(cohort.glob("landmarks*")), {}
    scans = [scan for scan in listing.scans if scan.labels or landmarks]
    pairs = list(zip(scans, scans[step:], strict=False))
    if onto:
        other = read_cohort(onto)
        pairs = list(zip(scans[step - 1 :], other.scans, strict=False))
        values = {name: value for value, name in other.label_names.items()}
        renumbered = {value: values[name] for value, name in listing.label_names.items() if name in values}
    elif suffix:
        fixed_scans = [scan for scan in scans if scan.id.endswith(suffix)]
        pairs = [
            (moving, fixed)
            for fixed, moving in itertools.product(fixed_scans, scans)
            if moving is not fixed and moving.id.startswith(fixed.id.removesuffix(suffix))
        ]
    trial = Trial(pairs[:count], landmarks, renumbered, work)
    results = [trial.judge(pair, trial.register(pair[0].image, pair[1].image)) for pair in trial.pairs]
    timed = list({scan.id: scan for pair in trial.pairs for scan in pair}.values())[:timed_scans]
    cost = time_regqa(timed, work) if timed else Cost(np.nan, 0, np.nan)
    rows = [["regqa", *trial.summary(results, cost.cpu_seconds, cost.megabytes)]]
    for peer in filter(None, peers.split(",")):
        runs = [
            PeerRun(peer, fixed.image, moving.image, True, work / peer / moving.id / fixed.id)
            for moving, fixed in trial.pairs
        ]
        run_peer(runs)
        results = [
            trial.judge(pair, None if run.gave_up() else run.transform())
            for pair, run in zip(trial.pairs, runs, strict=True)
        ]
        seconds, megabytes = np.array([list(run.cost().values()) for run in runs]).T
        name = f"{peer}, gave up on {lost}" if (lost := sum(run.gave_up() for run in runs)) else peer
        rows.append([name, *trial.summary(results, seconds.mean(), megabytes.max())])
    print_table(["tool", *trial.columns, "most folding", "CPU s a pair", "peak MB"], rows)
    if contrasts:
        compare_contrasts(trial)
    if turns:
        compare_turns(trial)


if __name__ == "__main__":
    main()
