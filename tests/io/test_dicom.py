import gzip
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.fileset import FileSet

from regqa.core.errors import RegqaError
from regqa.core.image import scale_and_shift
from regqa.io.images import read_image, read_scan, read_storage, read_stored
from regqa.io.itk_images import affine_of
from tests import dicoms
from tests.dicoms import AXIAL, EVEN, OBLIQUE, plane_at, worst_miss, write_file, write_multi_frame, write_series
from tests.phantoms import rotation, save

TILTED = AXIAL + np.outer([0, 0.3, 0, 0], [0, 0, 1, 0])
UNEVEN = {
    "two thicknesses": np.cumsum([0] + [2] * 5 + [4] * 4),
    "slightly": np.cumsum([0] + [3] * 12 + [3.5] * 12),
    "with a step between": np.cumsum([0] + [2] * 4 + [6.3] + [5] * 4),
    "jittered": EVEN + np.random.default_rng(0).uniform(-0.2, 0.2, len(EVEN)),
}


def assert_right(path, slices=10):
    image, storage = read_scan(path)
    assert storage.shape == (*dicoms.SHAPE, slices)
    assert worst_miss(image) < 0.7
    assert np.array_equal(read_storage(path).affine, storage.affine)


def assert_as_in_itk(path, theirs):
    inside, storage = read_stored(path)
    np.testing.assert_allclose(storage.to_stored(inside), sitk.GetArrayFromImage(theirs).T, rtol=1e-6)
    np.testing.assert_allclose(storage.affine, affine_of(theirs), atol=1e-3)


def itks_series(folder):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


@pytest.mark.parametrize("pose", [AXIAL, OBLIQUE, TILTED], ids=["axial", "oblique", "gantry tilt"])
def test_each_slice_or_frame_lands_where_it_says_in_any_order(tmp_path, pose):
    shuffled = np.random.default_rng(1).permutation(EVEN)
    assert_right(write_series(tmp_path / "slices", shuffled, pose))
    assert_right(write_multi_frame(tmp_path / "frames/a.dcm", shuffled, pose, slopes=np.linspace(0.1, 1, 10)).parent)


def test_rounded_positions_give_even_slices_that_are_not_resampled(tmp_path):
    inside, storage = read_stored(write_multi_frame(tmp_path / "a.dcm", 0.625 * np.arange(33), decimals=1))
    np.testing.assert_allclose(storage.affine, dicoms.ras_affine(gap=0.625), atol=1e-6)
    assert inside.dtype == np.int16


@pytest.mark.parametrize("way", UNEVEN)
def test_uneven_slices_are_resampled_and_none_is_lost(tmp_path, way):
    image, storage = read_scan(write_series(tmp_path, UNEVEN[way], TILTED))
    assert worst_miss(image) < 0.7
    assert storage.shape[2] >= len(UNEVEN[way])
    assert storage.affine[2, 2] * (storage.shape[2] - 1) == pytest.approx(np.ptp(UNEVEN[way]), abs=1e-3)


def test_a_wide_gap_between_thicker_slices_is_no_hole(tmp_path):
    write_series(tmp_path, EVEN[:6])
    write_series(tmp_path, [14], prefix="thick", SliceThickness=6, InstanceNumber=7)
    assert_right(tmp_path, slices=8)


@pytest.mark.parametrize(
    "attributes",
    [
        {"RescaleSlope": 1, "RescaleIntercept": -1024},
        {"RescaleSlope": 30.5, "RescaleIntercept": 0.25},
        {"PhotometricInterpretation": "MONOCHROME1", "BitsStored": 12, "HighBit": 11},
        {"PixelRepresentation": 1, "BitsStored": 12, "HighBit": 11},
    ],
    ids=["hounsfield", "scaled", "white is lowest", "signed"],
)
def test_values_are_those_that_itk_reads(tmp_path, attributes):
    write_series(tmp_path, pose=OBLIQUE, kind=uid.CTImageStorage, **attributes)
    assert_as_in_itk(tmp_path, itks_series(tmp_path))


@pytest.mark.parametrize("compressor", ["JPEG", "JPEG2000", "RLE", "JPEG-LS"])
def test_compressed_frames_keep_their_own_slopes(tmp_path, compressor):
    path = write_multi_frame(tmp_path / "a.dcm", slopes=np.linspace(0.1, 1, 10))
    dataset = pydicom.dcmread(path)
    if compressor in ("RLE", "JPEG-LS"):
        dataset.compress(uid.RLELossless if compressor == "RLE" else uid.JPEGLSLossless)
    else:
        sitk.WriteImage(sitk.GetImageFromArray(dataset.pixel_array), path, True, compressor=compressor)
        packed = pydicom.dcmread(path)
        dataset["PixelData"], dataset.file_meta = packed["PixelData"], packed.file_meta
    assert dataset.file_meta.TransferSyntaxUID.is_compressed
    dataset.save_as(path)
    assert_right(path)
    os.truncate(path, path.stat().st_size - 40)
    with pytest.raises(RegqaError, match=r"a\.dcm: is cut off"):
        read_image(path)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, None])
def test_other_encodings_and_files_with_no_preamble_or_suffix(tmp_path, syntax):
    for path in list(write_series(tmp_path).iterdir()):
        dataset = pydicom.dcmread(path)
        path.unlink()
        if syntax:
            dataset.file_meta.TransferSyntaxUID = syntax
        else:
            dataset.preamble = None
            del dataset.file_meta
        pydicom.dcmwrite(path.with_suffix(""), dataset, implicit_vr=syntax != uid.DeflatedExplicitVRLittleEndian)
    assert_right(tmp_path)


@pytest.mark.filterwarnings("ignore:The DICOM readers")
def test_a_scanners_enhanced_file_and_a_mosaic_agree_with_other_readers(tmp_path):
    from nibabel.nicom.dicomwrappers import wrapper_from_file  # it warns on import

    samples = Path(nib.__file__).parent / "nicom/tests/data"
    for name in ("philips_mprage", "siemens_dwi_0"):
        (tmp_path / f"{name}.dcm").write_bytes(gzip.decompress((samples / f"{name}.dcm.gz").read_bytes()))
    theirs = sitk.ReadImage(tmp_path / "philips_mprage.dcm")
    np.testing.assert_allclose(read_storage(tmp_path / "philips_mprage.dcm").affine, affine_of(theirs), atol=1e-3)
    path = tmp_path / "siemens_dwi_0.dcm"
    dicoms.change(path, PixelData=np.random.default_rng(0).integers(4000, size=896**2, dtype="<u2").tobytes())
    inside, storage = read_stored(path)
    mosaic = wrapper_from_file(path)
    assert np.array_equal(storage.to_stored(inside), mosaic.get_data().swapaxes(0, 1))
    np.testing.assert_allclose(storage.affine * [[-1], [-1], [1], [1]], mosaic.affine[:, [1, 0, 2, 3]], atol=1e-3)


def test_the_command_loads_pydicom_only_for_dicom(tmp_path):
    save(tmp_path / "a.nii", plane_at(0))
    write_series(tmp_path / "ct")
    for name in ("a.nii", "ct"):
        command = [sys.executable, "-X", "importtime", "-m", "regqa", "crop", tmp_path / name, "-o", tmp_path / "out"]
        printed = subprocess.run(command, capture_output=True, text=True).stderr
        assert "no organs can be placed" in printed
        assert ("pydicom.dataset" in printed) == (name == "ct")


def test_a_radiograph_is_one_2d_image(tmp_path):
    path = write_file(
        tmp_path / "a.dcm", plane_at(0), uid.ComputedRadiographyImageStorage, ImagerPixelSpacing=[0.2, 0.3]
    )
    write_file(tmp_path / "b.dcm", plane_at(9), uid.ComputedRadiographyImageStorage)
    inside, storage = read_stored(path)
    assert np.array_equal(storage.to_stored(inside)[..., 0], np.rint(plane_at(0)).T)
    assert storage.grid.spacing[1:] == pytest.approx([0.3, 0.2])


def test_a_spect_volume_is_placed_by_its_detector(tmp_path):
    placed = dicoms.geometry(EVEN[-1], OBLIQUE)
    write_file(
        tmp_path / "a.dcm",
        np.stack([plane_at(height, OBLIQUE) for height in EVEN[::-1]]),
        uid.NuclearMedicineImageStorage,
        PixelSpacing=placed.pop("PixelSpacing"),
        DetectorInformationSequence=[dicoms.item(**placed)],
        SpacingBetweenSlices=-2,
        SliceVector=list(range(1, 11)),
    )
    assert_right(tmp_path)


def test_all_that_lies_beside_a_series_is_passed_over(tmp_path):
    scan, across = write_series(tmp_path / "study/series"), dicoms.geometry(3, rotation([90, 0, 0]) @ AXIAL)
    shutil.copytree(scan, tmp_path / "copy")
    dicoms.change(tmp_path / "copy/im0.dcm", SOPInstanceUID="1.2.3")
    write_file(scan / "scout.dcm", plane_at(0), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], **across)
    write_file(scan / "reference.dcm", plane_at(0)[:9], **across)
    write_series(tmp_path / "survey", series=2)
    write_series(tmp_path / "survey", pose=OBLIQUE, prefix="other", series=2)
    dose = {"GridFrameOffsetVector": [0, 2], **dicoms.geometry(0, AXIAL)}
    write_file(scan / "dose.dcm", np.ones((2, 4, 4)), uid.RTDoseStorage, series=3, **dose)
    write_file(scan / "screen.dcm", plane_at(0), uid.SecondaryCaptureImageStorage, series=4)
    write_file(scan / "report.dcm", None, uid.BasicTextSRStorage, series=5)
    write_file(scan / "plan.dcm", None, uid.RTPlanStorage, series=6)
    (scan / "._im0.dcm").write_bytes(b"\0\5\26\7")
    (scan / "README.txt").write_text("not a slice")
    (scan / "loop").symlink_to(tmp_path)
    assert_right(tmp_path)


def test_one_slice_and_a_dicomdir_stand_for_their_series(tmp_path):
    listed = {"StudyDate": "20200101", "StudyTime": "1200", "StudyID": "1"}
    disc = FileSet()
    for path in write_series(tmp_path / "loose", **listed).iterdir():
        disc.add(path)
    disc.write(tmp_path / "disc")
    assert_right(tmp_path / "disc/DICOMDIR")
    assert_right(tmp_path / "disc")
    write_series(tmp_path / "loose", EVEN[:4], prefix="second", series=2)
    assert_right(tmp_path / "loose/im37.dcm")
    assert_right(tmp_path / "loose/second37.dcm", slices=4)


def test_of_several_series_one_is_chosen_or_all_are_listed_without_the_patient(tmp_path):
    write_series(tmp_path, SeriesDescription="t2 axial")
    write_series(tmp_path, EVEN[:4], prefix="pet", series=7, Modality="PT", SeriesDescription="for Mr QZNAME")
    with pytest.raises(RegqaError, match=r"2 DICOM series.*: #1 MR 't2 axial' \(10 files\); #7 PT '' \(4 files\)$"):
        read_image(tmp_path)
    for part, slices in (("7", 4), ("pt", 4), ("T2", 10)):
        assert_right(f"{tmp_path}#{part}", slices)
    with pytest.raises(RegqaError, match="has no DICOM series '2'"):
        read_image(f"{tmp_path}#2")
    dicoms.write_structure_set(tmp_path / "rs.dcm", {"a": []}, drawn_on=7)
    assert_right(tmp_path, slices=4)


def two_echoes(folder):
    write_series(folder)
    write_series(folder, volume=np.ones((*dicoms.SHAPE, 10)), prefix="echo")


def changed_top(pose):
    return lambda folder: write_series(write_series(folder), EVEN + 20, pose, prefix="top")


def thinned_out(folder):
    write_series(folder, 2.0 * np.arange(17))
    for at in (3, 5, 7, 9, 11):
        (folder / f"im{at * 37 % 101}.dcm").unlink()


REFUSED = {
    r"missing slices.* 6 mm between im10.dcm and im47.dcm": lambda f: write_series(f, np.delete(EVEN, [4, 5])),
    r"missing slices.* 4 mm between frame 8 of a.dcm": lambda f: write_multi_frame(f / "a.dcm", np.delete(EVEN, 8)),
    r"missing slices.*(4 mm between.*){5}": thinned_out,
    "several volumes": two_echoes,
    "frame 1 of a.dcm, so it holds several volumes": lambda f: write_multi_frame(f / "a.dcm", np.tile(EVEN, 2)),
    "different pixel sizes": changed_top(AXIAL @ scale_and_shift([0.9, 0.9, 1])),
    "different orientations": changed_top(AXIAL @ rotation([4, 0, 0])),
    "shifted sideways": changed_top(AXIAL @ scale_and_shift(shift=[3, 0, 0])),
    "no position in the patient": lambda f: write_file(f / "film.dcm", np.stack([plane_at(0), plane_at(1)])),
    "mosaic": lambda f: write_series(f, [0], ImageType=["ORIGINAL", "PRIMARY", "MOSAIC"]),
    "RGB": lambda f: write_series(f, SamplesPerPixel=3),
    "impossible": lambda f: write_series(f, PixelSpacing=[0, 1]),
    "past the limit": lambda f: write_series(f, [0], NumberOfFrames=2**31 - 1),
    "more than it can hold": lambda f: write_series(f, [0], NumberOfFrames=999_999),
    "no DICOM series": lambda f: write_file(f / "plan.dcm", None, uid.RTPlanStorage),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_ambiguous_or_broken_is_refused_with_its_cause(tmp_path, cause):
    REFUSED[cause](tmp_path / "scan")
    with pytest.raises(RegqaError, match=rf"\A[^\n]*scan: [^\n]*{cause}[^\n]*\Z"):
        read_image(tmp_path / "scan")


def test_an_end_slice_that_is_cut_off_anywhere_is_named(tmp_path):
    last = write_series(tmp_path, EVEN[:3]) / "im74.dcm"
    for size in range(last.stat().st_size - 1, -1, -13):
        os.truncate(last, size)
        with pytest.raises(RegqaError, match=r"im74\.dcm is cut off"):
            read_image(tmp_path)
