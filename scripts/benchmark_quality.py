"""Judge the Dice estimates and the fused segmentations on a labelled cohort, pooled over random choices of atlases.

Each split goes through the real stages with its targets' labels withheld. STAPLE and ANTs' joint label fusion get
the same registrations. With --partners, the splits are repeated with fewer pairs between targets.
"""

import logging
import shutil
from collections import defaultdict
from pathlib import Path

import click
import numpy as np
import SimpleITK as sitk

from measuring import cohort_argument, print_table, work_option, write_cohort
from regqa.core.image import Image, bounding_region
from regqa.core.overlap import dice, number_labels
from regqa.core.resample import warp_image, warp_labels
from regqa.io.cohorts import read_cohort
from regqa.io.images import read_image, read_labels
from regqa.io.pairs import read_pair
from regqa.pipeline.all_pairs import PairSettings, register_all_pairs
from regqa.pipeline.compose import compose_loops
from regqa.pipeline.estimate import estimate_dice
from regqa.pipeline.segmentation import segment
from regqa.quality.scoring import score
from regqa.study.dice_tables import ALL


def staple(carried: list[np.ndarray]) -> np.ndarray:
    images = [sitk.GetImageFromArray(labels.astype(np.uint16)) for labels in carried]
    return sitk.GetArrayFromImage(sitk.MultiLabelSTAPLE(images, 0)).astype(np.int32)


def joint_label_fusion(target: np.ndarray, greys: list[np.ndarray], carried: list[np.ndarray]) -> np.ndarray:
    """ANTsPy's defaults with the usual patch radius of 2, wherever the atlases disagree."""
    import ants

    def convert(voxels: np.ndarray) -> object:
        return ants.from_numpy(voxels.squeeze().astype(np.float32))

    disputed = np.ptp(carried, axis=0) > 0
    # It takes 0 for "not segmented", so background has to be a label of its own.
    fused = ants.joint_label_fusion(
        convert(target),
        convert(disputed),
        [convert(grey) for grey in greys],
        label_list=[convert(labels + 1) for labels in carried],
        rad=[2] * target.squeeze().ndim,
    )
    return (
        np.where(disputed, fused["segmentation"].numpy().reshape(target.shape) - 1, carried[0]).clip(0).astype(np.int32)
    )


class Trial:
    """The cohort's truth, and the results of its splits so far."""

    def __init__(self, cohort: Path, work: Path, jobs: int | None) -> None:
        self.cohort, self.work, self.jobs = cohort, work, jobs
        self.scans = {scan.id: scan for scan in read_cohort(cohort).scans}
        maps = {name: read_labels(str(scan.labels)) for name, scan in self.scans.items()}
        self.values = np.unique(np.concatenate([np.unique(labels.voxels) for labels in maps.values()]))[1:]
        self.truth = {
            name: Image(number_labels(labels.voxels, self.values), labels.grid) for name, labels in maps.items()
        }
        self.estimates: dict[str, list[np.ndarray]] = defaultdict(list)  # true, dice, low and high, by atlas
        self.fused: dict[str, list[float]] = defaultdict(list)

    def dice(self, numbered: np.ndarray, target: str) -> float:
        return float(np.nanmean(dice(numbered, self.truth[target].voxels, len(self.values))))

    def split(self, atlases: list[str], partners: int | None, fusions: list[str], rivals: list[str]) -> None:
        work, tag = self.work, "" if partners is None else f", {partners} partners"
        register_all_pairs(
            self.cohort,
            work / "pairs",
            PairSettings(partners="all" if partners is None else partners, atlases=atlases),
            self.jobs,
        )
        compose_loops(self.cohort, work / "pairs", work / "loops.npz", atlases, self.jobs)
        tables = {
            method: estimate_dice(work / "loops.npz", work / f"{method}.csv", method).by_target()
            for method in ("calibrated", "opt-mul")
        }
        for fusion in fusions:
            shutil.rmtree(work / fusion, ignore_errors=True)
            rows = segment(
                self.cohort, work / "pairs", work / "calibrated.csv", work / fusion, fusion, atlases, self.jobs
            )
            for target in tables["calibrated"]:
                reached = self.dice(
                    number_labels(read_labels(work / fusion / f"{target}.nii.gz").voxels, self.values), target
                )
                self.fused[fusion + tag].append(reached)
                if fusion == "weighted" and not tag:
                    self.fused["error of weighted's estimate"].append(
                        abs(reached - np.mean([row.dice for row in rows if row.target == target]))
                    )
        for target in tables["calibrated"]:
            transforms = {atlas: read_pair(work / "pairs" / atlas / f"{target}.npz").transform for atlas in atlases}
            carried = {
                atlas: warp_labels(self.truth[atlas], transform, self.truth[target].grid).voxels
                for atlas, transform in transforms.items()
            }
            true = {atlas: self.dice(labels, target) for atlas, labels in carried.items()}
            for method, table in tables.items():
                self.estimates[method + tag].append(
                    np.array([(true[row.atlas], row.dice, row.low, row.high) for row in table[target][ALL]]).T
                )
            if not tag:
                self.fused["best atlas in hindsight"].append(max(true.values()))
            region = bounding_region(np.any(list(carried.values()), axis=0), 6)
            cut = [labels[region] for labels in carried.values()]
            for rival in rivals:
                fused = np.zeros_like(self.truth[target].voxels)
                if rival == "staple":
                    fused[region] = staple(cut)
                else:
                    image = read_image(self.scans[target].image).cropped(region)
                    greys = [
                        warp_image(read_image(self.scans[atlas].image), transform, image.grid, 0).voxels
                        for atlas, transform in transforms.items()
                    ]
                    fused[region] = joint_label_fusion(image.voxels, greys, cut)
                self.fused[rival].append(self.dice(fused, target))


@click.command(help=__doc__)
@cohort_argument
@work_option
@click.option("--scans", "count", default=28, show_default=True, help="The first so many are used.")
@click.option("--atlases", default=10, show_default=True)
@click.option("--splits", default=5, show_default=True)
@click.option("--rivals", default="staple,jlf", show_default=True)
@click.option("--partners", type=int, multiple=True)
@click.option("--jobs", type=int)
def main(
    cohort: Path,
    work: Path,
    count: int,
    atlases: int,
    splits: int,
    rivals: str,
    partners: tuple[int, ...],
    jobs: int | None,
) -> None:
    logging.getLogger("regqa").setLevel(logging.ERROR)
    scans = [scan for scan in read_cohort(cohort).scans if scan.labels][:count]
    trial = Trial(write_cohort(work / "cohort.csv", scans), work, jobs)
    for seed in range(splits):
        chosen = [scans[index].id for index in np.sort(np.random.default_rng(seed).permutation(len(scans))[:atlases])]
        for fewer in partners:
            trial.split(chosen, fewer, ["weighted"], [])
        trial.split(chosen, None, ["weighted", "majority", "best"], list(filter(None, rivals.split(","))))
    np.save(work / "calibrated.npy", np.stack(trial.estimates["calibrated"], axis=1))
    rows = [
        [method, *(f"{value:.4f}" for value in score(*np.stack(results, axis=1)))]
        for method, results in trial.estimates.items()
    ]
    print_table(["method", "r", "ρ", "Dice lost", "rank error", "mean error", "inside interval"], rows)
    print_table(list(trial.fused), [[f"{np.mean(values):.4f}" for values in trial.fused.values()]])


if __name__ == "__main__":
    main()
