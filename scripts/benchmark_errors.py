"""How well the error in millimetres matches known errors, and what a study against a template costs."""

import logging
import shutil
from pathlib import Path

import click
import nibabel as nib
import numpy as np
import SimpleITK as sitk
from scipy import ndimage

import regqa
from judging import displacements
from measuring import cohort_argument, print_table, run_peer_onto, work_option, write_cohort
from measuring import regqa as measure
from regqa.core.choices import Verdict
from regqa.core.image import Image, apply_matrix
from regqa.io.cohorts import TEMPLATE, Scan, read_cohort
from regqa.io.images import read_labels, read_scan, write_image
from regqa.io.points import PointTable
from regqa.io.storage import RAS_TO_LPS
from regqa.quality.scoring import pearson

_SHIFT_MM, _BULGE_MM, _BULGE_WIDTHS_MM = 5.0, 12.0, (10, 15, 20, 25)
_SPOILT = 3  # of each kind, in each round


@click.group(help=__doc__)
def main() -> None:
    logging.disable(logging.WARNING)


@main.command()
@cohort_argument
@work_option
def landmarks(cohort: Path, work: Path) -> None:
    """Hold each pair's map, read at the landmarks in COHORT/landmarks, against their true error."""
    listed = write_cohort(work / "cohort.csv", read_cohort(cohort).scans)
    registering = measure("register-all-pairs", listed, "-o", work / "pairs")
    judging = measure("estimate-error", listed, work / "pairs", "-o", work / "errors.csv")
    verdicts, rows = regqa.estimate_error(listed, work / "pairs", maps=work / "maps"), []
    for (moving, fixed), verdict in verdicts.items():
        ends, starts = (PointTable.read(cohort / f"landmarks/{name}.csv", 2).points for name in (moving, fixed))
        landed = regqa.Registration.load(work / f"pairs/{moving}/{fixed}.npz").map_points(starts)
        errors = nib.Nifti1Image.from_filename(work / f"maps/{moving}/{fixed}.nii.gz")
        voxels = np.rint(apply_matrix(np.linalg.inv(errors.affine), starts)).astype(int).T
        read = np.atleast_3d(errors.get_fdata())[tuple(voxels)]
        rows.append([np.linalg.norm(landed - ends, axis=1).mean(), np.nanmean(read), verdict.error_mm])
    true, mapped, stated = np.array(rows).T
    columns = ["pairs", "true (mm)", "map (mm)", "its r", "error_mm", "its r", "CPU s to register", "to judge"]
    means = [true.mean(), mapped.mean(), pearson(true, mapped), stated.mean(), pearson(true, stated)]
    print_table(columns, [[len(rows), *means, registering.cpu_seconds, judging.cpu_seconds]])


@main.command()
@cohort_argument
@work_option
@click.option("--rounds", default=4, show_default=True)
def spoilt(cohort: Path, work: Path, rounds: int) -> None:
    """Spoil some of greedy's registrations onto the first scan, by a shift or by a bulge inside its labels."""
    template, *scans = read_cohort(cohort).scans
    runs = run_peer_onto(template, "greedy", scans, work)
    if not template.labels:
        raise click.ClickException(f"{cohort}: its first scan has no labels")
    labels, rng, grid = read_labels(template.labels), np.random.default_rng(1), sitk.ReadImage(template.image)
    inside, listed = labels.grid.points()[labels.voxels > 0], write_cohort(work / "spoilt.csv", scans)
    (work / "fields").mkdir(exist_ok=True)
    outcomes: dict[str, list[list[float]]] = {}
    for number in range(rounds):
        width = _BULGE_WIDTHS_MM[number % len(_BULGE_WIDTHS_MM)]
        kinds = rng.permutation(["shift", f"bulge, SD {width} mm"] * _SPOILT + ["sound"] * (len(scans) - 2 * _SPOILT))
        centres = inside[rng.integers(len(inside), size=len(scans))]
        for scan, run, kind, centre in zip(scans, runs, kinds, centres, strict=True):
            direction, parts = (vector := rng.normal(size=3)) / np.linalg.norm(vector), [run.transform()]
            if kind == "shift":
                parts.append(sitk.TranslationTransform(3, direction * _SHIFT_MM))
            elif kind != "sound":
                parts.append(bulge(grid, RAS_TO_LPS[:3, :3] @ centre, direction * _BULGE_MM, width))
            field = field_on(grid, displacements(sitk.CompositeTransform(parts), grid))
            sitk.WriteImage(field, work / f"fields/{scan.id}.nii")
        pattern = f"{work.resolve()}/fields/{{id}}.nii"
        regqa.register_all_pairs(listed, work / "spoilt", template=template.image, transforms=pattern, tool="itk")
        verdicts = regqa.estimate_error(listed, work / "spoilt")
        for scan, kind, centre in zip(scans, kinds, centres, strict=True):
            verdict = verdicts[scan.id, TEMPLATE]
            at_centre, *in_labels = read_at(verdict.errors, np.vstack([centre, inside[::100]]))
            outcomes.setdefault(kind, []).append(
                [verdict.verdict is not Verdict.GOOD, np.nanmedian(in_labels), at_centre]
            )
    print_table(
        ["registrations", "number", "doubted", "the map in the labels (mm)", "at the centre (mm)", "least there"],
        [
            [kind, len(each), int(doubted.sum()), usual.mean(), at_centre.mean(), at_centre.min()]
            for kind, each in sorted(outcomes.items())
            for doubted, usual, at_centre in [np.array(each).T]
        ],
    )


def field_on(grid: sitk.Image, vectors: np.ndarray) -> sitk.Image:
    field = sitk.GetImageFromArray(vectors, isVector=True)
    field.CopyInformation(grid)
    return field


def bulge(grid: sitk.Image, centre: np.ndarray, move: np.ndarray, width: float) -> sitk.Transform:
    geometry = grid.GetSize(), grid.GetOrigin(), grid.GetSpacing(), grid.GetDirection()
    points = sitk.GetArrayFromImage(sitk.PhysicalPointSource(sitk.sitkVectorFloat64, *geometry))
    shares = np.exp(-0.5 * np.sum((points - centre) ** 2, axis=-1, keepdims=True) / width**2)
    return sitk.DisplacementFieldTransform(field_on(grid, shares * move))


def read_at(errors: Image | None, points: np.ndarray) -> np.ndarray:
    if errors is None:
        return np.full(len(points), np.nan)
    return ndimage.map_coordinates(errors.voxels, apply_matrix(errors.grid.inverse, points).T, order=1, mode="nearest")


@main.command()
@cohort_argument
@work_option
@click.option("--scans", "count", default=100, show_default=True, help="The cohort is repeated, with fresh noise.")
def template(cohort: Path, work: Path, count: int) -> None:
    """Time a whole run against the first scan and its labels."""
    (first, *others), rng, scans = read_cohort(cohort).scans, np.random.default_rng(0), []
    for number in range(count):
        image, storage = read_scan(others[number % len(others)].image)
        scans.append(Scan(f"s{number}", work / f"images/s{number}.nii.gz", None))
        noise = rng.normal(1, 0.01, image.grid.shape)
        write_image(scans[-1].image, np.rint(image.voxels * noise).astype(np.int16), storage)
    shutil.rmtree(work / "out", ignore_errors=True)
    options = "--template", first.image, "--template-labels", first.labels
    cost = measure("run", write_cohort(work / "cohort.csv", scans), "-o", work / "out", *options)
    print_table(["scans", "CPU s", "peak MB", "wall s"], [[count, *map(round, cost)]])


if __name__ == "__main__":
    main()
