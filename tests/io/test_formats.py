"""FSL's, FreeSurfer's and NiftyReg's files take points where those tools do, or are refused."""

import re

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from regqa.core.errors import RegqaError
from regqa.core.image import apply_matrix, scale_and_shift
from regqa.io.images import read_storage
from tests.formats import FORMATS, copy_of, distance, landed, listing_of, recorded, rewrite
from tests.phantoms import rotation

ROWS = [(dimensions, row) for dimensions in ("2d", "3d") for row in np.load(FORMATS / dimensions / "landed.npz")]
FSL, TURNED = "left,right,fsl,", "right,turned,fsl,"
LTA, NIFTYREG = "left,right,freesurfer,", "left,right,niftyreg,"


@pytest.fixture
def files(tmp_path):
    return copy_of(tmp_path)


def alike(folder, start, first, second):
    return distance(landed(folder, start + first), landed(folder, start + second)) < 1e-3


def cause(folder, row):
    with pytest.raises((RegqaError, ValueError)) as refusal:
        landed(folder, row)
    (line,) = str(refusal.value).splitlines()
    return line


def edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text(), flags=re.DOTALL)
    assert count
    path.write_text(text)


@pytest.mark.parametrize(("dimensions", "row"), ROWS)
def test_points_land_where_the_tool_puts_them(dimensions, row):
    folder = FORMATS / dimensions
    limit = 2e-3 if re.search("velocity|unstarted", row) else 1e-4
    assert distance(recorded(landed(folder, row)), np.load(folder / "landed.npz")[row]) < limit


@pytest.mark.parametrize(
    ("start", "matrix", "warp"),
    [
        (FSL, "right/flirt.mat", "right/coefficients.nii.gz"),
        (TURNED, "turned/flirt.mat", "turned/relative.nii.gz"),
        (TURNED, "turned/flirt.mat", "turned/absolute.nii.gz"),
        (NIFTYREG, "right/aladin.txt", "right/cpp.nii.gz"),
        (NIFTYREG, "right/aladin.txt", "right/velocity.nii.gz"),
    ],
)
def test_a_matrix_that_the_warp_includes_applies_once(files, start, matrix, warp):
    assert alike(files, start, f"{matrix};{warp}", warp)
    assert alike(files, start, f"{warp};{matrix}", warp)


@pytest.mark.parametrize("warp", ["turned/coefficients.nii.gz", "turned/relative.nii.gz"])
def test_premat_is_not_applied_twice(files, warp):
    assert "flirt.mat: is part of" in cause(files, f"{TURNED}premat=turned/flirt.mat;{warp}")


def test_a_matrix_that_the_warp_lacks_must_be_named_as_premat(files):
    shift = np.array([2.0, -1.0, 3.0])
    rewrite(files / "turned/relative.nii.gz", lambda values: 0 * values + shift)
    assert "write premat=flirt.mat" in cause(files, f"{TURNED}turned/flirt.mat;turned/relative.nii.gz")
    np.savetxt(files / "both.mat", scale_and_shift(shift=-shift) @ np.loadtxt(files / "turned/flirt.mat"))
    assert alike(files, TURNED, "premat=turned/flirt.mat;turned/relative.nii.gz", "both.mat")


def test_a_matrix_that_niftyregs_grid_lacks_is_refused(files):
    np.savetxt(files / "other.txt", scale_and_shift(shift=[20, 0, 0]))
    assert "reg_transform -ref FIXED -comp" in cause(files, f"{NIFTYREG}other.txt;right/cpp.nii.gz")


@pytest.mark.parametrize(("start", "name"), [(FSL, "right/relative.nii.gz"), (TURNED, "turned/relative.nii.gz")])
def test_an_unmarked_field_is_told_to_be_relative_even_between_axis_orders(files, start, name):
    marked = landed(files, start + name)
    rewrite(files / name, intent_code=0)
    assert distance(landed(files, start + name), marked) < 1e-3


def test_positions_that_are_marked_relative_need_a_word(files):
    rewrite(files / "right/absolute.nii.gz", intent_code=2006)
    assert "write abs= or rel=" in cause(files, f"{FSL}right/absolute.nii.gz")
    assert alike(files, FSL, "abs=right/absolute.nii.gz", "--rel=right/relative.nii.gz")


def test_a_field_without_orientation_is_in_fsls_own_order(files):
    placed = landed(files, f"{FSL}right/relative.nii.gz")
    rewrite(files / "right/relative.nii.gz", lambda values: values[::-1], sform_code=0, qform_code=0)
    assert distance(landed(files, f"{FSL}right/relative.nii.gz"), placed) < 1e-3


@pytest.mark.parametrize("name", ["turned/relative.nii.gz", "turned/coefficients.nii.gz"])
def test_a_warp_serves_its_reference_at_another_resolution(files, name):
    coarse, scan = landed(files, TURNED + name), nib.load(files / "images/turned.nii.gz")
    finer = nib.Nifti1Image(np.ones(2 * np.array(scan.shape), np.float32), scan.affine @ scale_and_shift(0.5))
    nib.save(finer, files / "images/turned.nii.gz")
    fine = landed(files, TURNED + name)
    assert distance(fine[::2, ::2, ::2], coarse) < 1e-3
    assert distance(fine[-1, -1, -1], coarse[-1, -1, -1]) < 2 * scan.header["pixdim"][1:4].max()


@pytest.mark.parametrize("part", [np.s_[1:], np.s_[::-1, ::-1]], ids=["cropped", "reoriented"])
def test_a_warp_for_another_reference_is_refused(files, part):
    nib.save(nib.load(files / "images/right.nii.gz").slicer[part], files / "images/right.nii.gz")
    assert "was made for another reference" in cause(files, f"{FSL}right/relative.nii.gz")


def test_quadratic_coefficients_are_quadratic_splines(files):
    path = files / "turned/coefficients.nii.gz"
    rewrite(path, intent_code=2009)
    scan, coefficients = nib.load(files / "images/right.nii.gz"), nib.load(path).get_fdata()
    bent = landed(files, f"{TURNED}turned/coefficients.nii.gz") - landed(files, f"{TURNED}turned/flirt.mat")
    knots = np.indices(bent.shape[:3]) / np.reshape([3, 4, 5], (3, 1, 1, 1)) + 1
    shifts = [ndimage.map_coordinates(coefficients[..., axis], knots, order=2, prefilter=False) for axis in range(3)]
    to_ras = scan.affine[:3, :3] / scan.header.get_zooms() * [-1, 1, 1]
    assert distance(bent, np.stack(shifts, -1) @ to_ras.T) < 1e-3


def test_fsl_scales_by_pixdim_and_not_by_the_sform(files):
    before, scan = landed(files, f"{FSL}right/flirt.mat"), nib.load(files / "images/left.nii.gz")
    rewrite(files / "images/left.nii.gz", srow_x=2 * scan.header["srow_x"])
    assert distance(landed(files, f"{FSL}right/flirt.mat"), before * [2, 1, 1]) < 1e-3


def test_a_scan_without_orientation_is_not_reversed(files):
    for name in ("left", "right"):
        rewrite(files / f"images/{name}.nii.gz", sform_code=0, qform_code=0)
    np.savetxt(files / "shift.mat", scale_and_shift(shift=[3, 0, 0]))
    moving = read_storage(files / "images/left.nii.gz")
    first_voxel = apply_matrix(np.linalg.inv(moving.affine), landed(files, f"{FSL}shift.mat")[0, 0, 0])
    assert first_voxel == pytest.approx([-1, 0, 0], abs=1e-4)


def test_scans_that_fsl_reads_otherwise_are_refused(files):
    sitk.WriteImage(sitk.ReadImage(files / "images/left.nii.gz"), files / "left.nrrd")
    with pytest.raises(RegqaError, match=r"left\.nrrd: is not NIfTI"):
        listing_of(files, "fsl", "right/flirt.mat").space_of(files / "left.nrrd", read_storage(files / "left.nrrd"))
    rewrite(files / "images/left.nii.gz", srow_x=[3, 0, 0, 0])
    assert "left.nii.gz: has a qform and an sform of opposite handedness" in cause(files, f"{FSL}right/flirt.mat")


def test_a_matrix_may_be_hexadecimal(files):
    rows = np.loadtxt(files / "right/flirt.mat")
    (files / "hex.mat").write_text("\n".join("  ".join(value.hex() for value in row) for row in rows))
    assert alike(files, FSL, "hex.mat", "right/flirt.mat")


def test_fsls_names_share_a_fingerprint_and_roles_change_it(files):
    def fingerprint(tool, names):
        return listing_of(files, tool, names).fingerprint(3, list)

    assert len({fingerprint(tool, "right/relative.nii.gz") for tool in ("fsl", "flirt", "fnirt")}) == 1
    assert fingerprint("fsl", "abs=right/relative.nii.gz") != fingerprint("fsl", "right/relative.nii.gz")


@pytest.mark.parametrize(
    ("row", "fields", "expected"),
    [
        (f"{FSL}right/coefficients.nii.gz", {"intent_code": 2008}, "fnirtfileutils"),
        (f"{FSL}right/coefficients.nii.gz", {"intent_code": 2016}, "topup"),
        (f"{FSL}right/coefficients.nii.gz", {"qoffset_x": 0}, "has lost the size of its reference"),
        (f"{FSL}right/coefficients.nii.gz", {"pixdim": [1] * 8}, "do not fit its header"),
        (f"{FSL}right/coefficients.nii.gz", {"srow_x": [0] * 4}, "cannot be inverted"),
        (f"{FSL}right/positions.nii.gz", {}, "is not an FSL warp"),
        (f"{FSL}images/left.nii.gz", {}, "is not an FSL warp"),
        (f"{NIFTYREG}right/relative.nii.gz", {}, "lacks the mark"),
        (f"{NIFTYREG}right/cpp.nii.gz", {"intent_p1": 6}, "linear B-spline grid; make a field of it"),
        (f"{NIFTYREG}right/cpp.nii.gz", {"srow_x": [24, 0, 0, 900]}, "does not cover the fixed scan"),
        (f"{NIFTYREG}right/positions.nii.gz", {"intent_p1": 3}, "velocity field of positions; make a field of it"),
        (f"{NIFTYREG}right/velocity.nii.gz", {"intent_p2": 0}, "in how many steps"),
        ("left,right,itk,right/cpp.nii.gz", {}, "under the tool niftyreg"),
        ("left,right,itk,right/relative.nii.gz", {}, "under the tool fsl"),
    ],
)
def test_a_warp_that_cannot_be_read_right_is_refused_by_name(files, row, fields, expected):
    path = files / row.split(",")[-1]
    rewrite(path, **fields)
    line = cause(files, row)
    assert line.startswith(f"{path}: ")
    assert expected in line


@pytest.mark.parametrize("row", [row for dimensions, row in ROWS if dimensions == "3d" and row.startswith("left")])
def test_a_file_that_is_cut_off_is_refused(files, row):
    path = files / row.split(",")[-1]
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert cause(files, row).startswith(f"{path}: ")


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (f"{FSL}a.mat;b.mat", "convert_xfm -concat"),
        (f"{FSL}premat=warp.nii", "premat= is for a matrix"),
        (f"{FSL}abs=right/coefficients.nii.gz", "never absolute"),
        (f"{FSL}right/ras.lta", "is not a FLIRT matrix"),
        (f"{LTA}a.lta;b.lta", "mri_concatenate_lta"),
        (f"{LTA}talairach.m3z", "mri_warp_convert"),
        (f"{NIFTYREG}a.nii;b.nii", "reg_transform -comp"),
    ],
)
def test_a_listing_that_is_not_understood_says_what_to_do(row, expected):
    assert expected in cause(FORMATS / "3d", row)


def record_source(path, shape, affine):
    """Change the source's geometry in an LTA."""
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    values = shape, spacing, *(affine[:3, :3] / spacing).T, apply_matrix(affine, np.array(shape) / 2)
    keys = ("volume", "voxelsize", "xras", "yras", "zras", "cras")
    lines = "".join(f"{key} = {' '.join(map(str, value))}\n" for key, value in zip(keys, values, strict=True))
    edit(path, "(?<=src volume info\n).*(?=dst volume info)", f"valid = 1\nfilename = a = b.mgz\n{lines}")


def test_an_lta_may_be_for_a_conformed_copy(files):
    scan = nib.load(files / "images/left.nii.gz")
    conformed = np.array([[-1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
    conformed[:3, 3] = apply_matrix(scan.affine, np.array(scan.shape) / 2) - apply_matrix(conformed, [128] * 3)
    record_source(files / "right/ras.lta", (256, 256, 256), conformed)
    assert alike(files, LTA, "right/ras.lta", "right/voxels.lta")
    edit(files / "right/ras.lta", "(?<=dst volume info\n).*", "valid = 0  # volume info invalid\n")
    assert "swapped" in cause(files, "right,left,freesurfer,right/ras.lta")


@pytest.mark.parametrize(("shape", "move"), [(None, rotation([0, 0, 9])), ((9, 9, 9), scale_and_shift(shift=400))])
def test_an_lta_for_another_scan_is_refused(files, shape, move):
    scan = nib.load(files / "images/left.nii.gz")
    record_source(files / "right/ras.lta", shape or scan.shape, move @ scan.affine)
    assert "does not lie where the moving scan does" in cause(files, f"{LTA}right/ras.lta")


def test_only_an_lta_of_voxels_needs_its_geometry(files):
    for name in ("ras", "voxels"):
        edit(files / f"right/{name}.lta", "valid = 1", "valid = 0")
    assert distance(landed(files, f"{LTA}right/ras.lta"), landed(files, f"{NIFTYREG}right/aladin.txt")) < 1e-3
    assert "does not say of which scans" in cause(files, f"{LTA}right/voxels.lta")


@pytest.mark.parametrize(
    ("pattern", "replacement", "expected"),
    [
        ("type += 1", "type = 14", "has the type 14"),
        ("(1 4 4.*)(?=src volume)", r"\1\1", "holds several transforms"),
    ],
)
def test_other_kinds_of_lta_are_refused(files, pattern, replacement, expected):
    edit(files / "right/ras.lta", pattern, replacement)
    assert expected in cause(files, f"{LTA}right/ras.lta")
