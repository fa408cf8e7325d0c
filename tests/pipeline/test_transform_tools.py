import contextlib
import re
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from regqa.core.image import apply_matrix
from regqa.io.tables import write_table
from regqa.registration.result import Registration
from tests.commands import refusal, regqa, rows_of
from tests.imports import as_version_1
from tests.phantoms import make_head, mean_overlap, save, voxels_of
from tests.registration.test_slices import SLICES, slice_cohort

LPS = np.array([-1, -1, 1])


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """An oblique fixed scan, a moving scan of another size and axis order, and every exported form."""
    folder = tmp_path_factory.mktemp("pair")
    for name, seed, shape, orientation in (("fixed", 0, (30, 34, 28), "oblique"), ("moving", 1, (33, 31, 30), "SPL")):
        for suffix, voxels in zip(("", "-labels"), make_head(seed, shape, bend=1.3), strict=True):
            save(folder / f"{name}{suffix}.nii", voxels, orientation=orientation)
    with contextlib.chdir(folder):
        regqa("register", "fixed.nii", "moving.nii", "-o", "pair.npz")
        regqa("register-linear", "fixed.nii", "moving.nii", "-o", "linear.tfm")
        regqa("export-transform", "pair.npz", "-o", "field.nii.gz", "--jacobian", "jacobian.nii")
        regqa("export-transform", "pair.npz", "-o", "inverse.nii.gz", "--inverse", "--jacobian", "back.nii")
    return folder


@pytest.fixture(autouse=True)
def _in_a_copy(pair, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(pair, tmp_path / "pair"))


def itk_transform(name):
    if name.endswith(".tfm"):
        return sitk.ReadTransform(name)
    return sitk.DisplacementFieldTransform(sitk.ReadImage(name, sitk.sitkVectorFloat64))


def resampled(source, reference, transform):
    return sitk.GetArrayFromImage(sitk.Resample(sitk.ReadImage(source), sitk.ReadImage(reference), transform)).T


def warped(source, transform, reference, *options):
    regqa("warp", source, transform, "--reference", reference, "-o", "w.nii", *options)
    return voxels_of("w.nii")


def moved(points, transform, space):
    write_table("in.csv", ("x", "y", "z"), points.tolist())
    regqa("warp-points", "in.csv", transform, "--from", space, "-o", "out.csv")
    return np.loadtxt("out.csv", delimiter=",", skiprows=1)


def points_in(path, count=200):
    image = nib.load(path)
    return apply_matrix(
        image.affine, np.random.default_rng(0).random((count, 3)) * (np.array((*image.shape, 1)[:3]) - 1)
    )


def test_simpleitk_warps_alike_with_the_inverse_which_lies_on_the_moving_grid():
    assert nib.load("inverse.nii.gz").shape == (*nib.load("moving.nii").shape, 1, 3)
    np.testing.assert_allclose(nib.load("inverse.nii.gz").affine, nib.load("moving.nii").affine, atol=1e-5)
    theirs = resampled("fixed.nii", "moving.nii", itk_transform("inverse.nii.gz"))
    assert np.percentile(np.abs(warped("fixed.nii", "pair.npz", "moving.nii", "--inverse") - theirs), 99.9) < 0.1
    assert (
        mean_overlap(
            warped("fixed-labels.nii", "pair.npz", "moving.nii", "--inverse", "--labels"),
            voxels_of("moving-labels.nii"),
        )
        > 0.85
    )
    theirs = resampled("fixed.nii", "moving.nii", sitk.ReadTransform("linear.tfm").GetInverse())
    assert np.percentile(np.abs(warped("fixed.nii", "linear.tfm", "moving.nii", "--inverse") - theirs), 99.9) < 0.1


@pytest.mark.parametrize(
    ("source", "field", "reference"),
    [("moving.nii", "field.nii.gz", "fixed.nii"), ("fixed.nii", "inverse.nii.gz", "moving.nii")],
)
def test_warp_takes_a_field_either_way_but_not_backwards(source, field, reference):
    assert (
        np.percentile(
            np.abs(warped(source, field, reference) - resampled(source, reference, itk_transform(field))), 99.9
        )
        < 0.1
    )
    back = warped(reference.replace(".", "-labels."), field, source, "--inverse", "--labels")
    assert mean_overlap(back, voxels_of(source.replace(".", "-labels."))) > 0.85
    assert "backwards" in refusal("warp", reference, field, "--reference", source, "-o", "w.nii")[0]


def test_the_inverse_is_refused_the_wrong_way_too():
    (line,) = refusal("warp", "moving.nii", "pair.npz", "--reference", "fixed.nii", "-o", "w.nii", "--inverse")
    assert "leave out its inverse" in line


def test_a_field_comes_back_on_a_sheared_scan():
    affine = nib.load("fixed.nii").affine
    affine[1, 2] += 0.7
    nib.save(nib.Nifti1Image(voxels_of("fixed.nii"), affine), "sheared.nii")
    regqa("register", "sheared.nii", "moving.nii", "-o", "p.npz", "--warped", "own.nii")
    regqa("export-transform", "p.npz", "-o", "f.nii")
    assert np.percentile(np.abs(warped("moving.nii", "f.nii", "sheared.nii") - voxels_of("own.nii")), 99.9) < 0.1


@pytest.mark.parametrize(
    ("transform", "oracle"), [("pair.npz", "field.nii.gz"), ("field.nii.gz",) * 2, ("linear.tfm",) * 2]
)
def test_points_land_where_simpleitk_puts_them_and_come_back(transform, oracle):
    points, theirs = points_in("fixed.nii"), itk_transform(oracle)
    if transform == "pair.npz":  # a field is the pair at its voxels only
        affine = nib.load("fixed.nii").affine
        points = apply_matrix(affine, np.rint(apply_matrix(np.linalg.inv(affine), points)))
    there = moved(points, transform, "fixed")
    assert np.linalg.norm(there - [theirs.TransformPoint(point) for point in points * LPS] * LPS, axis=1).max() < 1e-3
    assert np.abs(moved(there, transform, "moving") - points).max() < 0.01


@pytest.mark.parametrize("kind", SLICES)
def test_points_and_inverses_of_slices(tmp_path, kind):
    fixed, moving = slice_cohort(tmp_path, *SLICES[kind])
    regqa("register", fixed, moving, "-o", "p.npz")
    points = (points_in(fixed) + points_in(fixed).mean(axis=0)) / 2
    there = moved(points, "p.npz", "fixed")
    assert np.abs(moved(there, "p.npz", "moving") - points).max() < 0.01
    greys = [
        ndimage.map_coordinates(
            np.atleast_3d(voxels_of(path)), apply_matrix(np.linalg.inv(nib.load(path).affine), at).T.round(3), order=1
        )
        for path, at in ((fixed, points), (moving, there))
    ]
    assert np.corrcoef(*greys)[0, 1] > 0.9
    regqa("export-transform", "p.npz", "-o", "back.nii", "--inverse")
    ours = warped(fixed, "p.npz", moving, "--inverse")
    assert np.percentile(np.abs(resampled(fixed, moving, itk_transform("back.nii")) - ours), 99.5) < 0.1
    assert np.percentile(np.abs(warped(fixed, "back.nii", moving) - ours), 99.5) < 0.1


def test_a_table_of_points_keeps_all_else():
    x, y, z = (f"{value:.2f}".replace(".", ",") for value in points_in("fixed.nii")[0])
    Path("in.csv").write_text(f"Landmarks\nName;Z;X;Y;n;n\n=apex;{z};{x};{y};-5;007\nmissing;;;\nfar;0;900;0;1;2\n")
    assert "1 of 3 points lie outside the fixed scan" in regqa(
        "warp-points", "in.csv", "pair.npz", "--from", "fixed", "-o", "o.csv"
    )
    header, apex, missing, _ = Path("o.csv").read_text().splitlines()
    assert (header, missing) == ("Name,Z,X,Y,n,n", "missing,,,,,")
    assert re.fullmatch(r"'=apex(,[-\d.]+){3},-5,007", apex)
    expected = Registration.load("pair.npz").map_points(points_in("fixed.nii")[0])
    assert [float(rows_of("o.csv")[0][axis]) for axis in "XYZ"] == pytest.approx(expected, abs=0.02)
    assert "--from" in refusal("warp-points", "in.csv", "pair.npz", "-o", "o.csv")[0]


@pytest.mark.parametrize(("field", "jacobian"), [("field.nii.gz", "jacobian.nii"), ("inverse.nii.gz", "back.nii")])
def test_the_jacobian_is_simpleitks(field, jacobian):
    image = sitk.ReadImage(field)
    # Its filter takes the vectors to run along the grid's axes.
    along_axes = sitk.GetImageFromArray(sitk.GetArrayFromImage(image) @ np.reshape(image.GetDirection(), (3, 3)))
    along_axes.SetSpacing(image.GetSpacing())
    theirs = sitk.GetArrayFromImage(sitk.DisplacementFieldJacobianDeterminant(along_axes)).T
    np.testing.assert_allclose(voxels_of(jacobian)[1:-1, 1:-1, 1:-1], theirs[1:-1, 1:-1, 1:-1], atol=2e-3)


@pytest.mark.parametrize("labels", [[], ["--labels"]])
def test_each_volume_of_a_series_is_warped_as_it_would_be_alone(labels):
    source = nib.load("moving-labels.nii" if labels else "moving.nii")
    volumes = [np.asarray(source.dataobj) * factor for factor in (1, 2, 0)]
    series = nib.Nifti1Image(np.stack(volumes, axis=-1), source.affine)
    series.header.set_zooms((*source.header.get_zooms(), 2.5))
    series.header.set_xyzt_units("mm", "sec")
    nib.save(series, "series.nii.gz")
    alone = warped(source.get_filename(), "pair.npz", "fixed.nii", *labels).copy()
    np.testing.assert_allclose(
        warped("series.nii.gz", "pair.npz", "fixed.nii", *labels), np.stack([alone, alone * 2, alone * 0], axis=-1)
    )
    assert (nib.load("w.nii").header.get_zooms()[3], nib.load("w.nii").header.get_xyzt_units()[1]) == (2.5, "sec")


def test_a_pair_file_of_0_1_0_asks_for_the_moving_scan_only_where_it_must():
    points, back = points_in("moving.nii"), warped("fixed.nii", "pair.npz", "moving.nii", "--inverse").copy()
    there = moved(points, "pair.npz", "moving")
    as_version_1(Path("pair.npz"))
    assert np.array_equal(moved(points, "pair.npz", "moving"), there)
    assert np.array_equal(warped("fixed.nii", "pair.npz", "moving.nii", "--inverse"), back)
    assert "--reference" in refusal("export-transform", "pair.npz", "-o", "f.nii.gz", "--inverse")[0]
    regqa("export-transform", "pair.npz", "-o", "f.nii.gz", "--inverse", "--reference", "moving.nii")
    assert Path("f.nii.gz").read_bytes() == Path("inverse.nii.gz").read_bytes()
