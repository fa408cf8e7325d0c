import gzip
import os

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from regqa.core.errors import RegqaError
from regqa.core.image import scale_and_shift
from regqa.io.images import read_image, read_labels, read_scan, read_stored, write_image
from regqa.io.itk_images import affine_of
from regqa.io.voxels import label_values
from tests.phantoms import ORIENTATIONS, make_head, nifti, rotation, save

SCAN, LABELS = make_head(0)
AFFINE = scale_and_shift([1.5, 1.25, 2.0], [-20, 7, 31])


def assert_clean(path, voxels=SCAN, affine=AFFINE):
    image = read_image(path)
    np.testing.assert_allclose(image.voxels, voxels, rtol=1e-5, atol=1e-3)
    np.testing.assert_allclose(image.grid.affine, affine, atol=1e-3)


def only_qform():
    image = nifti(SCAN)
    image.set_sform(np.diag([9.0, 9, 9, 1]), 0)
    return nib.Nifti1Image(SCAN, None, image.header)


def other_qform():
    image = nifti(SCAN)
    image.header.set_qform(rotation([0, 0, 90]), 1)
    image.header.set_sform(AFFINE, 2)
    return nib.Nifti1Image(SCAN, None, image.header)


def in_units(name, per_millimetre):
    image = nifti(SCAN, np.diag([per_millimetre] * 3 + [1]) @ AFFINE)
    image.header.set_xyzt_units(name, "sec")
    return image


def scaled():
    image = nifti(((SCAN + 100) * 2).astype(np.int16))
    image.header.set_slope_inter(0.5, -100)
    return image


SAVED_OTHERWISE = {
    "LPS": lambda: nifti(SCAN, orientation="LPS"),
    "sagittal": lambda: nifti(SCAN, orientation="PIL"),
    "only a qform": only_qform,
    "a qform that disagrees": other_qform,
    "metres": lambda: in_units("meter", 0.001),
    "microns": lambda: in_units("micron", 1000),
    "big-endian": lambda: nib.Nifti1Image(SCAN, AFFINE, nib.Nifti1Header(endianness=">")),
    "NIfTI-2": lambda: nib.Nifti2Image(SCAN, AFFINE),
    "slope and intercept": scaled,
    "a fourth axis": lambda: nifti(SCAN[..., None]),
    "float64": lambda: nifti(SCAN.astype(float)),
}


@pytest.mark.parametrize("way", SAVED_OTHERWISE)
def test_any_nifti_reads_as_the_clean_one_and_keeps_its_geometry_when_written(tmp_path, way):
    nib.save(SAVED_OTHERWISE[way](), tmp_path / "in.nii.gz")
    assert_clean(tmp_path / "in.nii.gz")
    write_image(tmp_path / "out.nii.gz", LABELS.astype(np.int32), read_scan(tmp_path / "in.nii.gz")[1])
    source, written = nib.load(tmp_path / "in.nii.gz"), nib.load(tmp_path / "out.nii.gz")
    assert written.shape == source.shape
    assert np.array_equal(written.affine, source.affine)
    assert written.header.get_xyzt_units() == source.header.get_xyzt_units()
    assert np.array_equal(read_labels(tmp_path / "out.nii.gz").voxels, LABELS)


@pytest.mark.parametrize("name", ["a.nii", "A.NII", "A.NII.GZ", "a.Nii.Gz"])
def test_suffixes_in_any_case(tmp_path, name):
    content = nifti(SCAN).to_bytes()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.lower().endswith("gz") else content)
    assert_clean(tmp_path / name)


def test_shear_and_far_origins_are_kept(tmp_path):
    affine = scale_and_shift(shift=[4000, 0, -1500]) @ AFFINE
    affine[1, 2] = 0.6
    nib.save(nib.Nifti1Image(SCAN, affine), tmp_path / "a.nii")
    assert_clean(tmp_path / "a.nii", affine=affine)


@pytest.mark.parametrize("normal", range(3))
@pytest.mark.parametrize("tilt", [0, 7])
def test_a_single_slice_in_any_plane_is_2d(tmp_path, normal, tilt):
    picture = SCAN[:, :, 14]
    affine = rotation(np.eye(3)[normal - 1] * tilt) @ scale_and_shift(np.insert([1.5, 1.25], normal, 4))
    save(tmp_path / "a.nii", np.expand_dims(picture, normal), affine)
    assert_clean(tmp_path / "a.nii", picture[None], scale_and_shift([1, 1.5, 1.25]))


def test_stray_non_finite_voxels_take_their_neighbours_and_masks_take_the_background(tmp_path):
    voxels = np.indices((8, 8, 8)).sum(axis=0).astype(np.float32)
    voxels[:2] = 0
    damaged = voxels.copy()
    damaged[:2], damaged[4, 4, 4], damaged[6, 2, 3] = np.nan, np.inf, -np.inf
    damaged[0, 0, 0] = 0
    assert_clean(save(tmp_path / "a.nii", damaged), voxels)


@pytest.mark.parametrize("suffix", ["nrrd", "mha"])
@pytest.mark.parametrize("orientation", ["RAS", "SPR"])
def test_itk_formats(tmp_path, capfd, suffix, orientation):
    sitk.WriteImage(
        sitk.ReadImage(save(tmp_path / "a.nii", SCAN, orientation=orientation)), tmp_path / f"a.{suffix}", True
    )
    assert_clean(tmp_path / f"a.{suffix}")
    os.truncate(tmp_path / f"a.{suffix}", 9000)
    capfd.readouterr()
    with pytest.raises(RegqaError, match="is cut off or corrupt"):
        read_image(tmp_path / f"a.{suffix}")
    assert capfd.readouterr().err == ""


def test_a_long_quaternion_and_a_nan_intercept_read_as_in_itk(tmp_path):
    header = nifti(SCAN.astype(np.int16)).header
    header["sform_code"], header["vox_offset"] = 0, 352
    header["quatern_b"], header["quatern_c"], header["quatern_d"] = np.array([0.6, 0.8, 0]) * 1.0005
    header["scl_slope"], header["scl_inter"] = 2, np.nan
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4) + SCAN.astype(np.int16).tobytes("F"))
    theirs, (stored, storage) = sitk.ReadImage(tmp_path / "a.nii"), read_stored(tmp_path / "a.nii")
    np.testing.assert_allclose(storage.affine, affine_of(theirs), atol=2e-3)
    assert np.array_equal(storage.to_stored(stored), sitk.GetArrayFromImage(theirs).T)
    assert stored.max() == 2 * SCAN.max()


def test_a_headers_free_text_reaches_no_output(tmp_path):
    image = nifti(SCAN)
    image.header["descrip"] = image.header["aux_file"] = image.header["db_name"] = b"Secret"
    nib.save(image, tmp_path / "in.nii")
    write_image(tmp_path / "out.nii", LABELS.astype(np.int32), read_scan(tmp_path / "in.nii")[1])
    assert b"Secret" not in (tmp_path / "out.nii").read_bytes()


def flip_a_byte(content):
    return content[:5000] + bytes([content[5000] ^ 1]) + content[5001:]


def claim(shape):
    header = nifti(SCAN).header
    header.set_data_shape(shape)
    return gzip.compress(header.binaryblock + bytes(100))


REFUSED = {
    "cut off": lambda: gzip.compress(nifti(SCAN).to_bytes())[:9000],
    "corrupt": lambda: flip_a_byte(gzip.compress(nifti(SCAN).to_bytes(), compresslevel=0)),
    "time series": lambda: gzip.compress(nifti(np.stack([SCAN, SCAN], axis=-1)).to_bytes()),
    "RGB": lambda: gzip.compress(nifti(np.zeros((5, 5, 5), [(channel, "u1") for channel in "RGB"])).to_bytes()),
    "constant": lambda: gzip.compress(nifti(SCAN * 0 + 3).to_bytes()),
    "not a NIfTI file": lambda: gzip.compress(b"id,image\n"),
    "the limit is 2,000,000,000": lambda: claim((9000, 9000, 9000)),
    "cut off after 96": lambda: claim((1200, 1200, 1200)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_bad_images_get_one_line_with_the_file_and_the_cause(tmp_path, cause):
    (tmp_path / "bad.nii.gz").write_bytes(REFUSED[cause]())
    with pytest.raises(RegqaError, match=rf"\A[^\n]*bad.nii.gz: [^\n]*{cause}[^\n]*\Z"):
        read_image(tmp_path / "bad.nii.gz")


@pytest.mark.parametrize("orientation", ORIENTATIONS[:4])
def test_label_maps_in_floats_another_order_and_a_rounded_header(tmp_path, orientation):
    grid = read_image(save(tmp_path / "scan.nii", SCAN)).grid
    path = save(
        tmp_path / "labels.nii",
        LABELS.astype(np.float32) * 300 - 1e-4 * (LABELS > 0),
        AFFINE + np.diag([1e-4, 0, -1e-4, 0]),
        orientation,
    )
    assert np.array_equal(read_labels(path, grid).voxels, LABELS.astype(int) * 300)


def test_many_thin_labels_are_not_taken_for_blur(tmp_path):
    discs = np.zeros((20, 20, 30), np.uint8)
    discs[2:18, 2:18, 1::3] = np.arange(1, 11)
    assert len(label_values("a.nii", read_labels(save(tmp_path / "a.nii", discs)))) == 10


def test_a_header_with_no_orientation_is_read_as_itk_reads_it(tmp_path):
    image = nib.Nifti1Image(SCAN, None)
    image.header.set_zooms((1.5, 2, 3))
    nib.save(image, tmp_path / "a.nii")
    np.testing.assert_allclose(read_scan(tmp_path / "a.nii")[1].affine, affine_of(sitk.ReadImage(tmp_path / "a.nii")))


def test_label_maps_that_cannot_be_right_are_refused(tmp_path):
    grid = read_image(save(tmp_path / "scan.nii", SCAN)).grid
    blurred = sitk.GetArrayFromImage(
        sitk.SmoothingRecursiveGaussian(sitk.GetImageFromArray((LABELS == 1).astype(np.float32)), 1)
    ).clip(0)
    cases = [
        ("blurred", blurred, AFFINE),
        ("blurred", (blurred * 255).astype(np.uint8), AFFINE),
        ("empty", LABELS * 0, AFFINE),
        ("another scan", LABELS[1:], AFFINE),
        ("another scan", LABELS, scale_and_shift(shift=[0, 1.25, 0]) @ AFFINE),
        ("not a label map", LABELS.astype(np.int16) - 1, AFFINE),
    ]
    for cause, voxels, affine in cases:
        with pytest.raises(RegqaError, match=f"labels.nii: .*{cause}"):
            label_values("labels.nii", read_labels(save(tmp_path / "labels.nii", voxels, affine), grid))
