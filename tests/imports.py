"""Importing a few rows into a cohort's folder, and comparing the result with a SimpleITK transform."""

import numpy as np
import SimpleITK as sitk

from regqa.io.pairs import read_pair
from tests.commands import refusal, regqa
from tests.phantoms import ROOT

TOOL_FILES = ROOT / "tests/tool_files"


def import_rows(folder, *rows, run=regqa):
    (folder / "t.csv").write_text("\n".join(["moving,fixed,tool,files", *rows]))
    return run("import-transforms", folder, folder / "t.csv", "-o", folder / "pairs", "--jobs", 1)


def refused_row(folder, row):
    (line,) = import_rows(folder, row, run=refusal)
    return line


def miss(folder, scans, theirs):
    """How far, in millimetres, the imported pair "moving,fixed" takes each fixed voxel from where `theirs` does."""
    pair = read_pair(folder / f"pairs/{scans.replace(',', '/')}.npz")
    grid = pair.fixed.grid
    points, signs = grid.points().reshape(-1, 3), np.array([-1, -1, 1])[: grid.ndim]
    landed = np.array([theirs.TransformPoint(point) for point in points[:, grid.axes] * signs]) * signs
    return np.linalg.norm(pair.transform.map_points(points)[:, grid.axes] - landed, axis=1)


def field_on(grid, transform):
    """A transform as a displacement field on the grid of a SimpleITK image."""
    geometry = grid.GetSize(), grid.GetOrigin(), grid.GetSpacing(), grid.GetDirection()
    return sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat64, *geometry)


def spoil(field, move, centre=None, width=7.0):
    """Add a move, in LPS millimetres, to a field's file: everywhere, or as a bulge around a voxel."""
    image = sitk.ReadImage(field)
    vectors = sitk.GetArrayFromImage(image)
    shares = np.ones(vectors.shape[:-1])
    if centre is not None:
        offsets = (np.indices(shares.shape).T - centre[::-1]).T
        shares = np.exp(-0.5 * ((offsets.T * image.GetSpacing()[::-1]) ** 2).sum(axis=-1).T / width**2)
    spoilt = sitk.GetImageFromArray(vectors + shares[..., None] * move, isVector=True)
    spoilt.CopyInformation(image)
    sitk.WriteImage(spoilt, field)


def as_version_1(path, **changes):
    """Rewrite a pair file with only the arrays that regqa 0.1.0 wrote."""
    arrays = {name: array for name, array in np.load(path).items() if not name.startswith(("moving_", "fixed_voxels"))}
    np.savez(path, **{**arrays, "format_version": 1, **changes})
