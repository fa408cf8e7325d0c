import highdicom
import nrrd
import numpy as np
import pydicom
import pytest
from matplotlib.path import Path as Polygon
from nibabel.affines import apply_affine

from regqa.core.choices import Format
from regqa.core.errors import RegqaError
from regqa.io.dicom import contours
from regqa.io.drawings import read_drawing
from regqa.io.exports import SUFFIXES, check_scan, write_labels
from regqa.io.images import read_storage
from regqa.io.legends import Legend
from tests import dicoms
from tests.dicoms import EVEN, OBLIQUE, write_multi_frame, write_series
from tests.io.test_dicom import TILTED
from tests.phantoms import save, smooth_noise

NOISE = smooth_noise(np.random.default_rng(0), (*dicoms.SHAPE, len(EVEN)), 0.8)
STORED = np.select([NOISE > 1.2, NOISE > -0.4], [300, 2]).astype(np.int32)  # with holes, islands and single voxels
LEGEND = Legend({2: "Leber größer", 5: "not there"}, {2: "#ff8000"}).completed([2, 5, 300])
SCANS = {
    "oblique": lambda folder: write_series(folder, EVEN[::-1], OBLIQUE),
    "gantry tilt": lambda folder: write_series(folder, pose=TILTED),
    "multi-frame": lambda folder: write_multi_frame(folder / "a.dcm", np.roll(EVEN, 3), OBLIQUE).parent,
}


def export(scan, kind, stored=STORED):
    path, storage = scan.with_name(f"out{SUFFIXES[kind]}"), read_storage(scan)
    write_labels(path, kind, storage.to_inside(stored), scan, storage, LEGEND)
    return path


def assert_filled(polygons, mask):
    centres = np.argwhere(np.ones(mask.shape)) + 1e-3  # off the keyholes, which have no width
    counts = sum(Polygon([*each, each[0]], closed=True).contains_points(centres).astype(int) for each in polygons)
    assert np.array_equal(np.zeros(mask.size) + counts, mask.ravel())


@pytest.mark.parametrize("kind", SUFFIXES)
@pytest.mark.parametrize("way", SCANS)
def test_what_is_written_reads_back_under_its_names(tmp_path, way, kind):
    storage = read_storage(scan := SCANS[way](tmp_path / "scan"))
    drawing = read_drawing(export(scan, kind), storage, {2: "Leber größer", 300: "label_300"})
    assert np.array_equal(storage.to_stored(drawing.labels.voxels), STORED)


@pytest.mark.parametrize("kind", SUFFIXES)
def test_uneven_slices_get_the_labels_at_their_own_heights(tmp_path, kind):
    storage = read_storage(scan := write_series(tmp_path / "scan", [0, 2, 4, 6, 12, 18, 24]))
    stored = STORED[:, :, [0, 1, 2, 3, 3, 4, 4, 4, 5, 5, 5, 6, 6]]
    drawing = read_drawing(export(scan, kind, stored), storage, LEGEND.names)
    assert np.array_equal(storage.to_stored(drawing.labels.voxels), stored)


@pytest.mark.parametrize("is_slice", [False, True])
def test_pynrrd_reads_slicers_file(tmp_path, is_slice):
    stored, affine = STORED[:, :, : 1 if is_slice else None], dicoms.ras_affine(TILTED)
    scan = save(tmp_path / "scan.nii", stored.astype(np.int16).squeeze(), affine)
    voxels, header = nrrd.read(str(export(scan, Format.SLICER, stored)))
    assert np.array_equal(voxels, stored)
    assert header["space"] == "left-posterior-superior"
    np.testing.assert_allclose(header["space directions"].T * [[-1], [-1], [1]], affine[:3, :3], atol=1e-5)
    np.testing.assert_allclose(header["space origin"] * [-1, -1, 1], affine[:3, 3], atol=1e-5)
    assert (header["Segment2_Name"], header["Segment2_LabelValue"]) == ("label_300", "300")
    assert header["Segment0_Color"] == "1 0.501961 0"


@pytest.mark.parametrize("way", ["oblique", "multi-frame"])
def test_highdicom_finds_each_segment_on_the_scans_own_frames(tmp_path, way):
    segmentation = highdicom.seg.segread(export(SCANS[way](tmp_path / "scan"), Format.DICOM_SEG))
    sources = sorted(
        map(pydicom.dcmread, (tmp_path / "scan").iterdir()), key=lambda each: -each.get("InstanceNumber", 0)
    )
    uids, settings = [each.SOPInstanceUID for each in sources], {"combine_segments": True}
    if way == "oblique":
        numbers = segmentation.get_pixels_by_source_instance(uids, **settings)
    else:
        numbers = np.roll(segmentation.get_pixels_by_source_frame(uids[0], range(1, 11), **settings), -3, axis=0)
    assert np.array_equal(np.array([0, 2, 5, 300])[numbers.T], STORED)
    assert [each.SegmentLabel for each in segmentation.SegmentSequence] == list(LEGEND.names.values())
    assert segmentation.ReferencedSeriesSequence[0].SeriesInstanceUID == sources[0].SeriesInstanceUID
    assert segmentation.FrameOfReferenceUID == sources[0].FrameOfReferenceUID


def test_each_contour_encloses_its_voxels_on_the_slice_that_it_refers_to(tmp_path):
    structures = pydicom.dcmread(export(write_series(tmp_path / "scan", pose=OBLIQUE), Format.RTSTRUCT))
    slices = {
        each.SOPInstanceUID: each.InstanceNumber - 1 for each in map(pydicom.dcmread, (tmp_path / "scan").iterdir())
    }
    assert [each.ROIName for each in structures.StructureSetROISequence] == list(LEGEND.names.values())
    assert structures.ROIContourSequence[0].ROIDisplayColor == [255, 128, 0]
    for structure in structures.ROIContourSequence:
        polygons = [[] for _ in EVEN]
        for contour in structure.get("ContourSequence", []):
            at = slices[contour.ContourImageSequence[0].ReferencedSOPInstanceUID]
            points = apply_affine(
                np.linalg.inv(OBLIQUE), np.reshape(contour.ContourData, (contour.NumberOfContourPoints, 3))
            )
            assert np.allclose(points[:, 2], EVEN[at], atol=1e-3)
            polygons[at].append(points[:, :2])
        for at, own in enumerate(polygons):
            assert_filled(own, STORED[:, :, at] == structure.ReferencedROINumber)


def test_any_mask_is_traced_exactly_with_no_contour_over_another():
    rng = np.random.default_rng(0)
    for share in np.linspace(0.1, 1, 60):
        mask = rng.random(rng.integers(1, 20, 2)) < share
        assert_filled(contours.trace(mask), mask)


@pytest.mark.parametrize("kind", SUFFIXES)
def test_only_what_the_standard_requires_of_the_patient_is_written(tmp_path, kind):
    path = export(write_series(tmp_path / "scan", Manufacturer="Qzmaker", PatientWeight=81), kind)
    written = {text for text in (dicoms.REQUIRED | dicoms.PRIVATE).values() if text.encode() in path.read_bytes()}
    assert written == (set() if kind is Format.SLICER else set(dicoms.REQUIRED.values()))
    assert b"Qzmaker" not in path.read_bytes()


@pytest.mark.parametrize("kind", SUFFIXES)
def test_a_scan_with_no_labels_gets_a_file_too(tmp_path, kind):
    path = export(write_series(tmp_path / "scan"), kind, STORED * 0)
    assert b"not there" in path.read_bytes()


def test_a_scan_that_dicom_cannot_refer_to_is_refused(tmp_path):
    dicoms.write_file(tmp_path / "xray/a.dcm", STORED[:, :, 0])
    for name, heights in (("a", EVEN), ("b", EVEN + 20)):
        write_multi_frame(tmp_path / f"parts/{name}.dcm", heights)
    write_series(tmp_path / "bare", FrameOfReferenceUID="")
    save(tmp_path / "a.nii", NOISE)
    causes = {"a.nii": "is not DICOM", "xray": "radiograph", "parts": "not one whole", "bare": "no FrameOfReferenceUID"}
    for name, cause in causes.items():
        check_scan(tmp_path / name, [Format.SLICER])
        with pytest.raises(RegqaError, match=f"{name}: .*{cause}"):
            check_scan(tmp_path / name, [Format.DICOM_SEG])
