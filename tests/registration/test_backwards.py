"""`warp` with a pair file the wrong way round."""

import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk

from regqa.core.image import scale_and_shift
from tests.commands import refusal, regqa
from tests.imports import as_version_1
from tests.phantoms import make_head, mean_overlap, save, voxels_of

MOVING_AFFINES = {"one grid": None, "two grids": scale_and_shift([1.4, 1.3, 2.1], [5, -12, 40])}


def register(folder, grids, version=2):
    for name, seed, affine in (("fixed", 0, None), ("moving", 1, MOVING_AFFINES[grids])):
        for kind, voxels in zip(("", "-labels"), make_head(seed), strict=True):
            save(folder / f"{name}{kind}.nii", voxels, affine)
    regqa("register", folder / "fixed.nii", folder / "moving.nii", "-o", folder / "pair.npz")
    if version == 1:
        as_version_1(folder / "pair.npz")


def warp(folder, source, reference):
    files = folder / f"{source}.nii", folder / "pair.npz", "--reference", folder / f"{reference}.nii"
    return "warp", *files, "-o", folder / "warped.nii", *(["--labels"] if "labels" in source else [])


@pytest.mark.parametrize(("grids", "version"), [("one grid", 2), ("two grids", 2), ("two grids", 1)])
def test_a_pair_file_is_not_applied_backwards(tmp_path, grids, version):
    register(tmp_path, grids, version)
    save(tmp_path / "turned.nii", make_head(1)[0].astype(np.int16), MOVING_AFFINES[grids], "SPL")
    cases = [("fixed", "moving"), ("fixed-labels", "moving"), ("fixed", "moving-labels"), ("fixed-labels", "turned")]
    for source, reference in cases + [("fixed-labels", "moving-labels")] * (grids == "two grids"):
        (line,) = refusal(*warp(tmp_path, source, reference))
        assert "pair.npz: would be applied backwards" in line
    assert not (tmp_path / "warped.nii").exists()


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("grids", MOVING_AFFINES)
def test_the_reference_may_be_any_grid_in_the_fixed_space(tmp_path, grids, version):
    register(tmp_path, grids, version)
    labels = sitk.ReadImage(tmp_path / "fixed-labels.nii")
    for reference in (
        labels,
        labels[3:25, 6:, :20],
        labels[::2, ::2, ::2],
        sitk.Expand(labels, [2] * 3, sitk.sitkNearestNeighbor),
        sitk.ConstantPad(labels, [9, 0, 2], [0, 5, 0]),
    ):
        sitk.WriteImage(reference, tmp_path / "reference.nii")
        regqa(*warp(tmp_path, "moving-labels", "reference"))
        assert mean_overlap(voxels_of(tmp_path / "warped.nii"), voxels_of(tmp_path / "reference.nii")) > 0.8


def test_nifti_and_pair_files_need_no_simpleitk(tmp_path):
    register(tmp_path, "two grids")
    program = (
        "import sys, regqa.pipeline.single as s; s.warp('moving.nii', 'pair.npz', 'fixed.nii', 'w.nii'); "
        "s.export_transform('pair.npz', 'field.nii'); print('SimpleITK' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "False\n"
