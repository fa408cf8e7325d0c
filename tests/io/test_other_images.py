import gzip
import json
import os
from pathlib import Path

import nibabel as nib
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from regqa.core.errors import RegqaError
from regqa.io import extras
from regqa.io.image_files import files_of
from regqa.io.images import read_image, read_labels, read_scan, read_series, read_storage, write_image
from regqa.io.itk_images import affine_of, space_of
from tests.io.test_images import AFFINE, LABELS, SCAN, assert_clean
from tests.phantoms import nifti, save

MINC_FILES = Path(nib.__file__).parent / "tests/data"
SLICE, SLICE_LABELS = (SCAN[:, :, 14] // 4).astype(np.uint8), LABELS[:, :, 14]


def write_nrrd(path, voxels=SCAN, per_millimetre=1.0, **fields):
    axes = [[np.nan] * 3] * (voxels.ndim - 3) + (AFFINE[:3, :3].T * per_millimetre).tolist()
    placed = {"space": "RAS", "space directions": axes, "space origin": AFFINE[:3, 3] * per_millimetre}
    nrrd.write(str(path), voxels, placed | fields)
    return path


@pytest.mark.parametrize(
    ("name", "is_compressed"), [("a.mhd", False), ("a.mhd", True), ("a b.nhdr", True), ("a.hdr", False)]
)
def test_a_header_with_its_voxels_in_a_second_file(tmp_path, name, is_compressed):
    image = sitk.ReadImage(save(tmp_path / "source/a.nii", SCAN, orientation="SPR"))
    sitk.WriteImage(image, header := tmp_path / name, is_compressed)
    assert_clean(header)
    (voxels,) = set(tmp_path.glob("a*")) - {header}
    assert files_of(header) == [header, voxels]
    os.truncate(voxels, 5000)
    with pytest.raises(RegqaError, match=f"{name}: is cut off"):
        read_image(header)
    voxels.unlink()
    with pytest.raises(RegqaError, match=f"{name}: .*{voxels.name}.* not"):
        read_image(header)


@pytest.mark.parametrize("listing", ["LIST\n" + "\n".join(f"s{k:02}.raw" for k in range(28)), "s%02d.raw 0 27 1"])
def test_a_header_with_a_file_for_each_slice(tmp_path, listing):
    sitk.WriteImage(sitk.ReadImage(save(tmp_path / "a.nii", SCAN)), header := tmp_path / "a.mhd")
    header.write_text(header.read_text().replace("a.raw", listing))
    for k in range(28):
        (tmp_path / f"s{k:02}.raw").write_bytes(SCAN[:, :, k].tobytes("F"))
    assert_clean(header)
    assert files_of(header) == [header, *sorted(tmp_path.glob("s*.raw"))]


def test_a_nifti_pair_by_either_name_in_any_case_and_its_output(tmp_path):
    nib.save(nib.Nifti1Pair.from_image(nifti(SCAN, orientation="PIL")), tmp_path / "a.img")
    for suffix in ("hdr", "img"):
        assert_clean(tmp_path / f"a.{suffix}")
        (tmp_path / f"B.{suffix.upper()}.GZ").write_bytes(gzip.compress((tmp_path / f"a.{suffix}").read_bytes()))
    assert_clean(tmp_path / "B.IMG.GZ")
    write_image(tmp_path / "out.nii", SCAN, read_storage(tmp_path / "a.hdr"))
    assert_clean(tmp_path / "out.nii")
    assert np.array_equal(
        sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "out.nii")).T, nib.load(tmp_path / "a.img").dataobj
    )


def test_analyze_lies_where_spm_puts_it_and_itks_transforms_where_itk_does(tmp_path):
    nib.save(nib.Spm2AnalyzeImage(SCAN, AFFINE), header := tmp_path / "a.hdr")
    assert_clean(header)
    (tmp_path / "a.mat").unlink()
    storage = read_storage(header)
    assert np.allclose(storage.affine, nib.load(header).affine)
    assert np.allclose(space_of(header, storage).theirs.affine, affine_of(sitk.ReadImage(header)))


@pytest.mark.parametrize("name", ["a.mgz", "a.mgh"])
def test_freesurfers_volumes(tmp_path, name):
    turned = nifti(SCAN, orientation="LIA")
    nib.save(nib.MGHImage(np.asarray(turned.dataobj), turned.affine), tmp_path / name)
    assert_clean(tmp_path / name)
    os.truncate(tmp_path / name, 9000)
    with pytest.raises(RegqaError, match="is cut off"):
        read_image(tmp_path / name)


def test_minc_1_and_2_lie_in_ras(monkeypatch):
    theirs = sitk.ReadImage(MINC_FILES / "small.mnc")  # it gives MINC's own coordinates, which are RAS
    image = read_image(MINC_FILES / "small.mnc")
    np.testing.assert_allclose(image.voxels, sitk.GetArrayFromImage(theirs).T, rtol=1e-5)
    assert (tuple(image.grid.affine[:3, 3]), tuple(image.grid.affine.diagonal()[:3])) == (
        theirs.GetOrigin(),
        theirs.GetSpacing(),
    )
    first, second = (read_image(MINC_FILES / f"minc{version}_1_scale.mnc") for version in (1, 2))
    assert np.allclose(first.voxels, second.voxels)
    assert first.grid.matches(second.grid)
    with pytest.raises(RegqaError, match="has 4 dimensions"):
        read_series(MINC_FILES / "minc2_4d.mnc", labels=False)
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    assert read_image(MINC_FILES / "tiny.mnc").grid.shape == (20, 20, 10)
    with pytest.raises(RegqaError, match=r"small\.mnc: .*pip install '\.\[minc\]'"):
        read_image(MINC_FILES / "small.mnc")


@pytest.mark.parametrize(
    ("unit", "per_millimetre"), [("mm", 1), ("um", 1e3), ("Microns", 1e3), ("cm", 0.1), ("m", 1e-3)]
)
def test_nrrds_units(tmp_path, unit, per_millimetre):
    assert_clean(write_nrrd(tmp_path / "a.nrrd", SCAN, per_millimetre, **{"space units": [unit] * 3}))


def test_an_unknown_unit_is_refused(tmp_path):
    with pytest.raises(RegqaError, match="has the unit 'furlong'"):
        read_image(write_nrrd(tmp_path / "a.nrrd", **{"space units": ["furlong"] * 3}))


def with_palette(indices, greys):
    picture = Image.fromarray(indices.T)
    picture.putpalette(np.ravel(greys).tolist())
    return picture


PICTURES = {
    "a.png": lambda: Image.fromarray(SLICE.T),
    "deep.PNG": lambda: Image.fromarray(SLICE.T.astype(np.uint16)),
    "alpha.png": lambda: Image.fromarray(SLICE.T).convert("LA"),
    "rgb.png": lambda: Image.fromarray(SLICE.T).convert("RGBA"),
    "palette.png": lambda: with_palette(255 - SLICE, np.repeat(np.arange(255, -1, -1), 3)),
    "a.tif": lambda: Image.fromarray(SLICE.T),
    "float.tiff": lambda: Image.fromarray(SLICE.T.astype(np.float32)),
}


@pytest.mark.parametrize("name", PICTURES)
def test_a_grey_picture_however_it_is_saved(tmp_path, name):
    PICTURES[name]().save(tmp_path / name, dpi=(72, 72))
    Image.fromarray(SLICE.T).save(tmp_path / "plain.png")
    sitk.WriteImage(sitk.ReadImage(tmp_path / "plain.png"), tmp_path / "plain.nii")
    clean = read_image(tmp_path / "plain.nii")
    assert_clean(tmp_path / name, clean.voxels, clean.grid.affine)


def test_a_pictures_labels_are_its_palettes_indices_and_take_their_scans_pixel_size(tmp_path):
    Image.fromarray(SLICE.T).save(tmp_path / "scan.tif", dpi=(254, 127))
    with_palette(SLICE_LABELS, [(0, 0, 0), (255, 0, 0), (0, 200, 0)]).save(tmp_path / "labels.png")
    storage = read_scan(tmp_path / "scan.tif")[1]
    assert storage.grid.spacing[1:] == pytest.approx([0.1, 0.2])
    assert np.array_equal(storage.to_stored(read_labels(tmp_path / "labels.png", storage).voxels)[..., 0], SLICE_LABELS)
    with pytest.raises(RegqaError, match="RGB"):
        read_image(tmp_path / "labels.png")
    Image.fromarray(SLICE).save(tmp_path / "stack.tif", save_all=True, append_images=[Image.fromarray(SLICE)])
    with pytest.raises(RegqaError, match="has 2 pages"):
        read_image(tmp_path / "stack.tif")


def test_a_channel_is_chosen_by_number_or_name_and_is_the_first_only_where_they_are_known_for_channels(tmp_path):
    both = np.stack([SCAN, 900 - SCAN], axis=-1)
    paths = (
        save(tmp_path / "scans/a.nii.gz", both),
        write_nrrd(tmp_path / "a.nrrd", np.moveaxis(both, -1, 0), kinds=["list", *["domain"] * 3]),
    )
    for path in paths:
        assert_clean(f"{path}#1", 900 - SCAN)
        with pytest.raises(RegqaError, match=f"holds 2 volumes.*{path.name}#0"):
            read_image(path)
        with pytest.raises(RegqaError, match="has no channel 2"):
            read_image(f"{path}#2")
    (tmp_path / "dataset.json").write_text(json.dumps({"modality": {"0": "T2", "1": "ADC"}}))
    for path in paths:
        assert_clean(path)
        assert_clean(f"{path}#adc", 900 - SCAN)
        assert read_storage(path).shape == SCAN.shape
        assert len(read_series(path, labels=False)[0]) == 2
    assert_clean(save(tmp_path / "scans#1/no#2.nii", SCAN))
