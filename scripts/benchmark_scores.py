"""Hold the scores of masks against their true Dice, on targets of a labelled cohort.

The masks are the targets' own labels, spoilt as networks spoil them, and atlases' labels carried by other tools. The
scorer learns from wandering edges, shifts, cuts, pits and added balls, so all kinds but the first four are new to it.
"""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import SimpleITK as sitk
from scipy import ndimage

import regqa
from measuring import (
    atlases_option,
    cohort_argument,
    labelled_scans,
    print_table,
    run_peer_onto,
    scans_option,
    split_of,
    work_option,
    write_cohort,
)
from peers import PEERS
from regqa.core.choices import Fusion
from regqa.core.image import Image, bounding_region
from regqa.core.overlap import dice, label_sizes, mean_present, number_labels
from regqa.execution.workers import Workers
from regqa.fusion import scoring
from regqa.io.cohorts import Scan
from regqa.io.images import read_labels
from regqa.quality.scoring import coverage, pearson
from regqa.study.pair_folder import CohortPairs
from regqa.study.practice import scorers_of
from regqa.study.registered import Study
from regqa.study.survey import survey_cohort
from regqa.study.teaching import Teachers

FINDINGS = {"missing": scoring.MISSING, "swapped": "swapped?", "islands": scoring.ISLANDS, "flooded": scoring.LEAK}


class Result(NamedTuple):
    """Of one label of one mask."""

    target: int
    label: int
    true: float
    dice: float
    low: float
    high: float
    flag: str


def spoilt(mask: np.ndarray, scan: Image, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    spacing, is_wide = scan.grid.spacing, np.array(mask.shape) > 1
    girth = (mask.sum() * scan.grid.voxel_volume) ** (1 / scan.grid.ndim)
    inside, outside = (ndimage.distance_transform_edt(each, spacing) for each in (mask, ~mask))
    places, noise = np.argwhere(mask), ndimage.gaussian_filter(rng.normal(size=mask.shape), girth / 12 / spacing)
    yield "eroded", inside > np.quantile(inside[mask], rng.uniform(0.1, 0.8))
    yield "dilated", outside <= scan.grid.pixel + rng.uniform(0, 0.2) * girth
    yield "shifted", ndimage.shift(mask, rng.normal(size=3) * girth * 0.12 / spacing * is_wide, order=0)
    yield "holes", mask & (noise < np.quantile(noise[mask], rng.uniform(0.3, 0.95)))
    yield "slices lost", mask & (rng.random(mask.shape[2]) > rng.uniform(0.1, 0.6))
    yield (
        "blocky",
        ndimage.zoom(
            coarse := ndimage.zoom(
                mask, np.where(is_wide, (spacing / girth * rng.uniform(2, 6)).clip(max=1), 1), order=0
            ),
            np.divide(mask.shape, coarse.shape),
            order=0,
        ),
    )
    yield "smoothed", ndimage.gaussian_filter(mask.astype(float), girth * rng.uniform(0.03, 0.2) / spacing) > 0.5
    smooth = ndimage.gaussian_filter(scan.voxels, 1)
    alike = np.abs(smooth - np.median(smooth[mask])) < 2 * smooth[mask].std()
    near = np.linalg.norm((np.moveaxis(np.indices(mask.shape), 0, -1) - rng.choice(places)) * spacing, axis=-1)
    yield "flooded", ndimage.binary_propagation(mask, mask=mask | alike & (near < girth * rng.uniform(0.8, 1.5)))
    far = outside > girth / 3
    yield (
        "islands",
        mask | far & (noise > np.quantile(noise[far], 1 - min(rng.uniform(0.03, 1) * mask.sum() / far.sum(), 0.1))),
    )
    yield "missing", np.zeros_like(mask)


def masks_of(truth: Image, scan: Image, label: int, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    """Whole label maps in which that label is spoilt."""
    mask = truth.voxels == label
    region = bounding_region(
        mask, np.ceil(0.6 * truth.grid.cropped(bounding_region(mask)).extent.max() / truth.grid.spacing).astype(int)
    )
    for kind, drawn in spoilt(mask[region], scan.cropped(region), rng):
        labels = np.where(mask, 0, truth.voxels)
        labels[region][drawn] = label
        yield kind, labels
    if len(others := np.setdiff1d(truth.voxels, [0, label])):
        other = rng.choice(others)
        yield "swapped", np.select([mask, truth.voxels == other], [other, label], truth.voxels).astype(np.int32)


def carried_by(peer: str, atlas: Scan, target: Scan, work: Path) -> Iterator[np.ndarray]:
    """Nothing, if the peer gives up."""
    (run,) = run_peer_onto(target, peer, [atlas], work)
    if not run.gave_up():
        labels, reference = sitk.ReadImage(str(atlas.labels), sitk.sitkUInt16), sitk.ReadImage(target.image)
        yield read_labels(sitk.Resample(labels, reference, run.transform(), sitk.sitkLabelLinear)).voxels


def summary(name: str, results: list[Result]) -> list[object]:
    true, estimate, low, high = np.array([result[2:6] for result in results]).T
    clear = (true < 0.7) | (true > 0.8)
    told = mean_present(((estimate > 0.75) == (true > 0.75))[clear].astype(float))
    flagged = np.mean([FINDINGS.get(name, "") in result.flag and bool(result.flag) for result in results])
    figures = true.mean(), pearson(true, estimate), np.abs(true - estimate).mean(), told, coverage(true, low, high)
    return [name, len(results), *map(float, figures), float(flagged)]


@click.command(help=__doc__)
@cohort_argument
@work_option
@scans_option
@atlases_option
@click.option("--labels", "spoilt_labels", default=3, show_default=True, help="How many to spoil in each target.")
@click.option("--peer", "peers", type=click.Choice(PEERS), multiple=True, help="Let it carry an atlas to each target.")
@click.option("--jobs", type=int)
def main(
    cohort: Path, work: Path, count: int, atlases: int, spoilt_labels: int, peers: tuple[str, ...], jobs: int | None
) -> None:
    logging.getLogger("regqa").setLevel(logging.ERROR)
    scans = labelled_scans(cohort, count)
    cohort, chosen = write_cohort(work / "cohort.csv", scans), split_of(scans, atlases, 0)
    regqa.register_all_pairs(cohort, work / "pairs", atlases=chosen, partners="all", jobs=jobs)
    with Workers(jobs) as workers:
        known, study = (
            Study(CohortPairs.open(survey_cohort(cohort, each, workers, work / "pairs"), work / "pairs", verify=False))
            for each in (None, chosen)
        )
        teachers = Teachers.of(study, Fusion.WEIGHTED).taught(workers)
        scorer, labels = scorers_of(teachers, workers)[0], study.label_count
    results: dict[str, list[Result]] = defaultdict(list)
    for place in study.registrations.survey.targets:
        target, truth, rng = study.target(place, teachers.groups[0]), known.truth(place), np.random.default_rng(place)
        judged, drawn = teachers.lessons[0].segment(target), np.flatnonzero(label_sizes(truth.voxels, labels)) + 1
        some = rng.permutation(drawn)[:spoilt_labels].tolist()
        masks: Iterable[tuple[str, np.ndarray, Iterable[int]]] = itertools.chain(
            [("perfect", truth.voxels, drawn), ("fused", judged.fused.labels, drawn)],
            ((kind, mask, [label]) for label in some for kind, mask in masks_of(truth, target.grey.scan, label, rng)),
            (
                (f"carried by {peer}", number_labels(carried, study.registrations.survey.labels), drawn)
                for peer in peers
                for carried in carried_by(peer, scans[teachers.groups[0][place % atlases]], scans[place], work)
            ),
        )
        for kind, mask, judged_labels in masks:
            true, scores = dice(mask, truth.voxels, labels), scoring.score_masks(mask, judged, scorer, [""] * labels)
            results[kind] += [
                Result(place, at, true[at - 1], *scores[at - 1])
                for at in judged_labels
                if np.isfinite(scores[at - 1].dice)
            ]
    everything = [result for own in results.values() for result in own]
    columns = ["masks", "labels", "true Dice", "r", "mean error", "told apart", "inside interval", "flagged"]
    print_table(columns, [summary(name, own) for name, own in (results | {"all": everything}).items()])
    perfect = {result[:2]: result.dice for result in results["perfect"]}
    for most in (0.95, 0.9, 0.8):
        above = [each.dice > perfect[each[:2]] for each in everything if each.true < most and each[:2] in perfect]
        print(f"Of {len(above)} masks under Dice {most}, {sum(above)} score above the perfect mask of their label.")


if __name__ == "__main__":
    main()
