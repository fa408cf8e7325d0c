"""Judge the Dice estimates and the fused segmentations on a labelled cohort, pooled over random choices of atlases.

Each split goes through the real stages with its targets' labels withheld. STAPLE and ANTs' joint label fusion get
the same registrations, on the first split. With --partners, the splits are repeated with fewer pairs between targets.
"""

import itertools
import logging
import shutil
import statistics
from collections import defaultdict
from pathlib import Path

import click
import numpy as np
import SimpleITK as sitk

from measuring import (
    atlases_option,
    cohort_argument,
    labelled_scans,
    print_table,
    scans_option,
    split_of,
    work_option,
    write_cohort,
)
from regqa.core.image import Image, bounding_region
from regqa.core.overlap import dice, label_sizes, number_labels
from regqa.core.resample import warp_image, warp_labels
from regqa.core.transform import Transform
from regqa.io.cohorts import read_cohort
from regqa.io.files import short_fingerprint
from regqa.io.images import read_image, read_labels, read_storage
from regqa.io.pairs import read_pair
from regqa.pipeline.all_pairs import PairSettings, register_all_pairs
from regqa.pipeline.compose import compose_loops
from regqa.pipeline.estimate import estimate_dice
from regqa.pipeline.segmentation import segment
from regqa.quality.scoring import coverage, pearson, score
from regqa.study.dice_tables import ALL
from regqa.study.volume_tables import VolumeRow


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
        self.fused: dict[str, list[float]] = defaultdict(list)  # by target, the mean over labels
        self.rivals: dict[str, list[tuple[float, float]]] = defaultdict(list)  # theirs, and the weighted fusion's
        self.totals: list[tuple[float, float]] = []  # the true and the fused volume of all labels together
        self.volumes: list[tuple[VolumeRow, tuple[float, float]]] = []  # with the true Dice and volume

    def dice(self, numbered: np.ndarray, target: str) -> np.ndarray:
        """NaN for a label that the target lacks."""
        truth, count = self.truth[target].voxels, len(self.values)
        return np.where(label_sizes(truth, count) > 0, dice(numbered, truth, count), np.nan)

    def split(self, atlases: list[str], partners: int | None, fusions: list[str], rivals: list[str]) -> None:
        work, tag = self.work, "" if partners is None else f", {partners} partners"
        settings = PairSettings(partners="all" if partners is None else partners, atlases=atlases)
        register_all_pairs(self.cohort, work / "pairs", settings, self.jobs)
        compose_loops(self.cohort, work / "pairs", work / "loops.npz", atlases, self.jobs)
        tables = {
            method: estimate_dice(work / "loops.npz", work / f"{method}.csv", method).by_target()
            for method in ("calibrated", "opt-mul")
        }
        reached = {fusion: self._segment(atlases, fusion, tag) for fusion in fusions}
        for target in tables["calibrated"]:
            transforms = {atlas: read_pair(work / "pairs" / atlas / f"{target}.npz").transform for atlas in atlases}
            carried = {
                atlas: warp_labels(self.truth[atlas], transform, self.truth[target].grid).voxels
                for atlas, transform in transforms.items()
            }
            true = {atlas: float(np.nanmean(self.dice(labels, target))) for atlas, labels in carried.items()}
            for method, table in tables.items():
                self.estimates[method + tag].append(
                    np.array([(true[row.atlas], row.dice, row.low, row.high) for row in table[target][ALL]]).T
                )
            if not tag:
                self.fused["best atlas in hindsight"].append(max(true.values()))
            for rival in rivals:
                theirs = self.dice(self._rival(rival, target, transforms, list(carried.values())), target)
                self.rivals[rival].append((float(np.nanmean(theirs)), reached["weighted"][target]))

    def _segment(self, atlases: list[str], fusion: str, tag: str) -> dict[str, float]:
        folder, reached = self.work / fusion, {}
        shutil.rmtree(folder, ignore_errors=True)
        rows = segment(
            self.cohort, self.work / "pairs", self.work / "calibrated.csv", folder, fusion, atlases, self.jobs
        )
        for target, group in itertools.groupby(rows, lambda row: row.target):
            own = list(group)
            true = self.dice(number_labels(read_labels(folder / f"{target}.nii.gz").voxels, self.values), target)
            reached[target] = float(np.nanmean(true))
            if fusion == "weighted" and not tag:
                voxel = read_storage(self.scans[target].image).voxel_volume / 1000
                volumes = label_sizes(self.truth[target].voxels, len(self.values)) * voxel
                self.totals.append((volumes.sum(), np.nansum([row.volume_ml for row in own])))
                by_label = dict(zip(self.values.tolist(), zip(true, volumes, strict=True), strict=True))
                self.volumes += [(row, by_label[row.label]) for row in own if by_label[row.label][1]]
        self.fused[fusion + tag] += reached.values()
        return reached

    def _rival(
        self, rival: str, target: str, transforms: dict[str, Transform], carried: list[np.ndarray]
    ) -> np.ndarray:
        kept = self.work / rival / f"{short_fingerprint(list(transforms), target)}.npz"
        if kept.exists():
            return np.load(kept)["labels"]
        fused, region = np.zeros_like(carried[0]), bounding_region(np.any(carried, axis=0), 6)
        cut = [labels[region] for labels in carried]
        if rival == "staple":
            fused[region] = staple(cut)
        else:
            image = read_image(self.scans[target].image).cropped(region)
            greys = [
                warp_image(read_image(self.scans[atlas].image), transform, image.grid, 0).voxels
                for atlas, transform in transforms.items()
            ]
            fused[region] = joint_label_fusion(image.voxels, greys, cut)
        kept.parent.mkdir(exist_ok=True)
        np.savez_compressed(kept, labels=fused)
        return fused

    def fused_labels(self) -> dict[str, float]:
        """For each target and label. The slope is of the fused volume on the true one, each over its label's mean."""
        rows, (true, true_volume) = [each[0] for each in self.volumes], np.array([each[1] for each in self.volumes]).T
        labels, volume, estimate, low, high, least, most = np.array(
            [(row.label, row.volume_ml, row.dice, row.low, row.high, row.volume_low, row.volume_high) for row in rows]
        ).T
        _, places = np.unique(labels, return_inverse=True)
        usual = (np.bincount(places, true_volume) / np.bincount(places))[places]
        return {
            "Dice": true.mean(),
            "error of its estimate": np.nanmean(np.abs(estimate - true)),
            "r": pearson(true, np.nan_to_num(estimate)),
            "inside interval": coverage(true, low, high),
            "volume inside interval": coverage(true_volume, least, most),
            "volume slope": np.polyfit(true_volume / usual, np.nan_to_num(volume) / usual, 1)[0],
            "that of all labels together": statistics.linear_regression(*zip(*self.totals, strict=True)).slope,
            "flagged": float(np.mean([bool(row.flag) for row in rows])),
        }


@click.command(help=__doc__)
@cohort_argument
@work_option
@scans_option
@atlases_option
@click.option("--splits", default=5, show_default=True)
@click.option("--fusions", default="weighted,majority,best", show_default=True)
@click.option("--rivals", default="staple,jlf", show_default=True)
@click.option("--partners", type=int, multiple=True)
@click.option("--jobs", type=int)
def main(
    cohort: Path,
    work: Path,
    count: int,
    atlases: int,
    splits: int,
    fusions: str,
    rivals: str,
    partners: tuple[int, ...],
    jobs: int | None,
) -> None:
    logging.getLogger("regqa").setLevel(logging.ERROR)
    scans = labelled_scans(cohort, count)
    trial = Trial(write_cohort(work / "cohort.csv", scans), work, jobs)
    for seed in range(splits):
        chosen = split_of(scans, atlases, seed)
        for fewer in partners:
            trial.split(chosen, fewer, ["weighted"], [])
        trial.split(chosen, None, fusions.split(","), [rival for rival in rivals.split(",") if rival and not seed])
    rows = [
        [method, *(f"{value:.4f}" for value in score(*np.stack(results, axis=1)))]
        for method, results in trial.estimates.items()
    ]
    print_table(["method", "r", "ρ", "Dice lost", "rank error", "mean error", "inside interval"], rows)
    print_table(list(trial.fused), [[f"{np.mean(values):.4f}" for values in trial.fused.values()]])
    print_table(list(figures := trial.fused_labels()), [[f"{value:.4f}" for value in figures.values()]])
    rivalry = [[rival, *(f"{value:.4f}" for value in np.mean(both, axis=0))] for rival, both in trial.rivals.items()]
    print_table(["on the first split", "Dice", "weighted"], rivalry)


if __name__ == "__main__":
    main()
