"""Compare regqa's deformable registration with the peers' on a labelled cohort, each scan onto the next.

SimpleITK carries the labels for every tool alike. regqa's time is that of a whole register-all-pairs run over the
same scans on one CPU, start-up and files included, divided by its pairs.
"""

import itertools
import shutil
from pathlib import Path

import click
import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from measuring import cohort_argument, print_table, regqa, run_peer, work_option, write_cohort
from peers import PeerRun
from regqa.io.cohorts import Scan, read_cohort
from regqa.io.images import read_scan, write_image
from regqa.pipeline import single


def label_masks(moving: Scan, fixed: Scan, transform: sitk.Transform) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each label as carried and as it truly is."""
    source, target = (sitk.ReadImage(str(scan.labels), sitk.sitkUInt16) for scan in (moving, fixed))
    truth = sitk.GetArrayFromImage(target)
    values = np.unique(truth[truth > 0]).tolist()
    masks = (sitk.Cast(source == value, sitk.sitkFloat32) for value in values)
    shares = np.array([sitk.GetArrayFromImage(sitk.Resample(mask, target, transform)) for mask in masks])
    carried = np.argmax([1 - shares.sum(axis=0), *shares], axis=0)
    return [(carried == number, truth == value) for number, value in enumerate(values, 1)]


def mean_dice(masks: list[tuple[np.ndarray, np.ndarray]]) -> float:
    return float(np.mean([2 * (first & second).sum() / (first.sum() + second.sum()) for first, second in masks]))


def judge(moving: Scan, fixed: Scan, transform: sitk.Transform) -> tuple[float, float, float]:
    """Dice and the 95th-percentile surface distance, as means over labels, and the share of voxels that fold."""
    masks, grid = label_masks(moving, fixed, transform), sitk.ReadImage(str(fixed.labels))
    distance = np.mean([surface_distance(*both, grid.GetSpacing()[::-1]) for both in masks])
    return mean_dice(masks), float(distance), folded_share(transform, grid)


def surface_distance(first: np.ndarray, second: np.ndarray, spacing: tuple[float, ...]) -> float:
    """A label that is lost altogether counts as the image's diagonal."""
    if not first.any():
        return float(np.linalg.norm(np.multiply(first.shape, spacing)))
    (region,) = ndimage.find_objects((first | second).astype(np.uint8))
    edges = [mask[region] & ~ndimage.binary_erosion(mask[region]) for mask in (first, second)]
    distances = [
        ndimage.distance_transform_edt(~edge, spacing)[other] for edge, other in zip(edges, edges[::-1], strict=True)
    ]
    return float(np.percentile(np.concatenate(distances), 95))


def folded_share(transform: sitk.Transform, grid: sitk.Image) -> float:
    """By central differences of the whole transform on the fixed grid."""
    size = grid.GetDimension()
    field = sitk.TransformToDisplacementField(
        transform, sitk.sitkVectorFloat32, grid.GetSize(), grid.GetOrigin(), grid.GetSpacing(), grid.GetDirection()
    )
    in_voxels = sitk.GetArrayFromImage(field) @ np.reshape(grid.GetDirection(), (size, size)) / grid.GetSpacing()
    jacobian = np.stack(np.gradient(in_voxels, axis=range(size))[::-1], axis=-1) + np.eye(size)
    return float(np.mean(np.linalg.det(jacobian) <= 0))


def transform_in(pair_file: Path, work: Path) -> sitk.Transform:
    single.export_transform(pair_file, work / "field.nii")
    return sitk.DisplacementFieldTransform(sitk.ReadImage(work / "field.nii", sitk.sitkVectorFloat64))


def summary(tool: str, results: list[tuple[float, float, float]], seconds: float, megabytes: float) -> list[object]:
    dice, distance, folded = np.array(results).T
    worst_tenth = np.sort(dice)[: -(-len(dice) // 10)].mean()
    return [
        tool,
        f"{dice.mean():.4f}",
        worst_tenth,
        f"{distance.mean():.1f}",
        f"{folded.max():.3%}",
        f"{seconds:.3g}",
        round(megabytes),
    ]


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


def compare_contrasts(pairs: list[tuple[Scan, Scan]], work: Path) -> None:
    dice: dict[str, list[float]] = {}
    for moving, fixed in pairs:
        image, storage = read_scan(moving.image)
        for name, voxels in other_contrasts(image.voxels).items():
            write_image(work / "moving.nii", voxels.astype(np.float32), storage)
            single.register(fixed.image, work / "moving.nii", work / "pair.npz")
            dice.setdefault(name, []).append(
                mean_dice(label_masks(moving, fixed, transform_in(work / "pair.npz", work)))
            )
    print_table(list(dice), [[float(np.mean(values)) for values in dice.values()]])


@click.command(help=__doc__)
@cohort_argument
@work_option
@click.option("--pairs", "count", default=20, show_default=True)
@click.option(
    "--peers", default="greedy,ants,elastix", show_default=True, help="elastix takes many minutes a pair on CT."
)
@click.option("--contrasts", is_flag=True, help="Also give regqa's Dice with the moving scan's intensities changed.")
def main(cohort: Path, work: Path, count: int, peers: str, contrasts: bool) -> None:
    scans = [scan for scan in read_cohort(cohort).scans if scan.labels][: count + 1]
    pairs = list(itertools.pairwise(scans))
    regqa("register", scans[1].image, scans[0].image, "-o", work / "pair.npz")  # fills the compile cache
    shutil.rmtree(work / "pairs", ignore_errors=True)
    cost = regqa(
        "register-all-pairs",
        write_cohort(work / "cohort.csv", scans),
        "-o",
        work / "pairs",
        "--jobs",
        1,
        "--partners",
        "all",
    )
    results = [
        judge(moving, fixed, transform_in(work / "pairs" / moving.id / f"{fixed.id}.npz", work))
        for moving, fixed in pairs
    ]
    rows = [summary("regqa", results, cost.cpu_seconds / (len(scans) * len(pairs)), cost.megabytes)]
    for peer in filter(None, peers.split(",")):
        runs = [
            PeerRun(peer, fixed.image, moving.image, True, work / peer / moving.id / fixed.id)
            for moving, fixed in pairs
        ]
        run_peer(runs)
        results = [
            (0.0, np.nan, 0.0) if run.gave_up() else judge(*pair, run.transform())
            for pair, run in zip(pairs, runs, strict=True)
        ]
        costs = [run.cost() for run in runs]
        rows.append(
            summary(
                peer,
                results,
                float(np.mean([cost["seconds"] for cost in costs])),
                max(cost["megabytes"] for cost in costs),
            )
        )
    print_table(["tool", "Dice", "worst tenth", "95% distance (mm)", "most folding", "CPU s a pair", "peak MB"], rows)
    if contrasts:
        compare_contrasts(pairs, work)


if __name__ == "__main__":
    main()
