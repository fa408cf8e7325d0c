"""Check that regqa and the other tools read each other's transforms alike, on the first pairs of a labelled cohort.

Each tool registers a pair and warps the label map itself; regqa imports the result and warps it too. Then ANTs applies
what regqa writes. With --fixtures, small copies of the scans are used, and the work folder suits tests/tool_files.
"""

import itertools
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import ants
import click
import nibabel as nib
import numpy as np
import picsl_greedy
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from measuring import cohort_argument, print_table, run_peer, work_option
from peers import PEERS, PeerRun
from regqa.core.overlap import dice
from regqa.io.cohorts import Scan, read_cohort
from regqa.io.tables import write_table
from regqa.pipeline import single
from regqa.pipeline.importing import import_transforms

Warp = Callable[[sitk.Image, sitk.Image, list[Path]], sitk.Image]  # from moving, fixed and the tool's files


def ants_warp(moving: sitk.Image, fixed: sitk.Image, files: list[Path]) -> sitk.Image:
    return ants.to_sitk(
        ants.apply_transforms(ants.from_sitk(fixed), ants.from_sitk(moving), [str(path) for path in files[::-1]])
    )


def greedy_warp(moving: sitk.Image, fixed: sitk.Image, files: list[Path]) -> sitk.Image:
    greedy = picsl_greedy.Greedy3D() if fixed.GetDimension() == 3 else picsl_greedy.Greedy2D()
    greedy.execute(
        f"-V 0 -threads 1 -rf fixed -rm moving warped -r {files[1]} {files[0]}", fixed=fixed, moving=moving, warped=None
    )
    return greedy["warped"]


def elastix_warp(moving: sitk.Image, _fixed: sitk.Image, files: list[Path]) -> sitk.Image:
    transformix = sitk.TransformixImageFilter()
    transformix.SetTransformParameterMaps([sitk.ReadParameterFile(str(path)) for path in files])
    transformix.SetMovingImage(moving)
    transformix.LogToConsoleOff()
    return transformix.Execute()


def own_labels(warp: Warp, moving: Scan, fixed: Scan, files: list[Path]) -> np.ndarray:
    """Each label is interpolated linearly by the tool, and the largest share wins."""
    labels, grid = sitk.ReadImage(str(moving.labels)), sitk.ReadImage(fixed.image, sitk.sitkFloat32)
    values = range(1, sitk.GetArrayFromImage(labels).max().astype(int) + 1)
    shares = np.array(
        [sitk.GetArrayFromImage(warp(sitk.Cast(labels == value, sitk.sitkFloat32), grid, files)).T for value in values]
    )
    return np.argmax([1 - shares.sum(axis=0), *shares], axis=0)


def agreement(moving: Scan, fixed: Scan, transform: Path, theirs: np.ndarray, inverse: bool = False) -> float:
    ours = np.asarray(single.warp(str(moving.labels), transform, fixed.image, labels=True, inverse=inverse).dataobj)
    return float(np.nanmean(dice(ours, theirs, max(ours.max(), theirs.max()))))


def register(tool: str, moving: Scan, fixed: Scan, folder: Path) -> list[Path]:
    if tool == "ants-h5":
        folder.mkdir(parents=True, exist_ok=True)
        images = (ants.image_read(str(scan.image)) for scan in (fixed, moving))
        ants.registration(*images, "SyN", outprefix=f"{folder}/", write_composite_transform=True)
        return [folder / "Composite.h5"]
    run = PeerRun(tool, fixed.image, moving.image, True, folder)
    run_peer([run])
    return run.files()


def small_copy(scan: Scan, number: int, dimensions: int) -> Scan:
    """Coarse, cut short, flipped and turned, so that every convention matters."""
    copy = Scan(scan.id, Path(f"images/{scan.id}.nii.gz"), Path(f"labels/{scan.id}.nii.gz"))
    for source, path in ((scan.image, copy.image), (scan.labels, copy.labels)):
        image = nib.Nifti1Image.from_filename(str(source))
        voxels = (
            np.asarray(image.dataobj)[:: -3 if number else 3, ::3, 40:88:3]
            if dimensions == 3
            else np.asarray(image.dataobj)[:: -1 if number else 1, :, 55]
        )
        affine = np.diag([-1.0 if number else 1.0, 1, 1, 1]) * ([3, 3, 3.25, 1] if dimensions == 3 else [1, 1, 1, 1])
        affine[:3, 3] = [(32 if number else -32) + 1.5 * number, -24, 30 * (dimensions == 3)]
        affine[:3] = (
            Rotation.from_rotvec([3 * (dimensions == 3), 0, 5 - 4 * number], degrees=True).as_matrix() @ affine[:3]
        )
        small = nib.Nifti1Image(voxels, affine)
        small.set_qform(affine, 1)
        small.set_sform(affine, 1)
        Path(str(path)).parent.mkdir(exist_ok=True)
        nib.save(small, str(path))
    return copy


@click.command(help=__doc__)
@cohort_argument
@work_option
@click.option("--pairs", "count", default=3, show_default=True)
@click.option("--tools", default=",".join([*PEERS, "ants-h5"]), show_default=True)
@click.option("--fixtures", type=click.Choice([2, 3]), help="Their dimension. COHORT must be sample_data.")
def main(cohort: Path, work: Path, count: int, tools: str, fixtures: int | None) -> None:
    scans = [scan for scan in read_cohort(cohort.resolve()).scans if scan.labels][: max(count + 1, 3)]
    work.mkdir(parents=True, exist_ok=True)
    os.chdir(work)  # elastix writes the paths it is given into its files
    if fixtures:
        scans = [small_copy(scan, number, fixtures) for number, scan in enumerate(scans)]
    write_table(
        "cohort.csv", ("id", "image", "labels"), [(scan.id, str(scan.image), str(scan.labels)) for scan in scans]
    )
    pairs, results, scratch = list(itertools.pairwise(scans))[:count], {}, Path("scratch")
    for tool in tools.split(","):
        reader, listed, theirs = tool.removesuffix("-h5"), [], []
        for moving, fixed in pairs:
            files = register(tool, moving, fixed, Path(tool) / fixed.id)
            theirs.append(
                own_labels(
                    {"ants": ants_warp, "greedy": greedy_warp, "elastix": elastix_warp}[reader], moving, fixed, files
                )
            )
            listed.append((moving.id, fixed.id, reader, ";".join(map(str, files))))
            for unused in set(files[0].parent.iterdir()) - set(files):
                unused.unlink()
            nib.save(
                nib.Nifti1Image(theirs[-1].astype(np.uint8), nib.Nifti1Image.from_filename(fixed.image).affine),
                files[0].with_name("own-labels.nii.gz"),
            )
        write_table(f"{tool}.csv", ("moving", "fixed", "tool", "files"), listed)
        import_transforms("cohort.csv", f"{tool}.csv", scratch / tool)
        results[f"from {tool}"] = [
            agreement(moving, fixed, scratch / tool / moving.id / f"{fixed.id}.npz", labels)
            for (moving, fixed), labels in zip(pairs, theirs, strict=True)
        ]
    for moving, fixed in pairs:
        single.register_linear(fixed.image, moving.image, scratch / "linear.tfm")
        single.register(fixed.image, moving.image, scratch / "pair.npz")
        single.export_transform(scratch / "pair.npz", scratch / "field.nii.gz")
        single.export_transform(scratch / "pair.npz", scratch / "inverse.nii.gz", inverse=True)
        for ours, written, inverse in (
            ("linear.tfm", "linear.tfm", False),
            ("pair.npz", "field.nii.gz", False),
            ("pair.npz", "inverse.nii.gz", True),
        ):
            source, target = (fixed, moving) if inverse else (moving, fixed)
            applied = own_labels(ants_warp, source, target, [scratch / written])
            results.setdefault(f"{written} to ANTs", []).append(
                agreement(source, target, scratch / ours, applied, inverse)
            )
    print_table(list(results), [[f"{min(values):.4f}" for values in results.values()]])
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
