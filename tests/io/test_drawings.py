import highdicom
import numpy as np
import pydicom
import pytest
from matplotlib.path import Path as Polygon
from pydicom.sr.coding import Code

from regqa.core.errors import RegqaError
from regqa.core.image import scale_and_shift
from regqa.io.dicom import contours
from regqa.io.drawings import read_drawing
from regqa.io.images import read_labels, read_mask, read_storage
from regqa.io.legends import Legend, Named
from tests import dicoms
from tests.dicoms import AXIAL, EVEN, OBLIQUE, rectangles, write_series, write_structure_set
from tests.io.test_images import AFFINE, LABELS, SCAN
from tests.io.test_other_images import write_nrrd
from tests.phantoms import ORIENTATIONS, save

BOXES = np.zeros((*dicoms.SHAPE, len(EVEN)), np.uint8)
BOXES[2:9, 3:12, 1:6], BOXES[11:16, 0:7, 4:10], BOXES[4:6, 5:9, 2:4] = 1, 2, 0
CONTOURS = {
    "Kidney": rectangles((2, 9), (3, 12), EVEN[1:6]) + rectangles((4, 6), (5, 9), EVEN[2:4]),
    "Isocentre": [[(3.3, 4.1, 7.7)]],
    "Spleen": rectangles((11, 16), (-5, 7), [*EVEN[4:], 20, 22]),
    "Unused": [],
}


@pytest.fixture
def scan(tmp_path):
    return read_storage(save(tmp_path / "scan.nii", SCAN))


def by_name(drawing):
    return {name: drawing.labels.voxels == value for value, name in drawing.legend.names.items()}


def assert_drawn(drawing, **masks):
    found = by_name(drawing)
    assert found.keys() == masks.keys()
    assert all(np.array_equal(found[name], mask) for name, mask in masks.items())


def write_segments(path, voxels, *segments, start=(0, 0, 0)):
    """Each segment is a name, a value and a layer."""
    fields = {"space origin": (AFFINE @ [*start, 1])[:3], "kinds": ["list"] * (voxels.ndim - 3) + ["domain"] * 3}
    for at, segment in enumerate(segments):
        fields |= {
            f"Segment{at}_{key}": text for key, text in zip(("Name", "LabelValue", "Layer"), segment, strict=False)
        }
    return write_nrrd(path, voxels.astype(np.uint8), **fields, Segment0_Color="1 0.2 0")


@pytest.mark.parametrize("orientation", ORIENTATIONS[:4])
def test_a_cropped_label_map_is_padded(tmp_path, scan, orientation):
    rng = np.random.default_rng(len(orientation) + ord(orientation[1]))
    start, stop = rng.integers(1, 4, 3), SCAN.shape - rng.integers(1, 4, 3)
    part = LABELS[tuple(map(slice, start, stop))]
    path = save(tmp_path / "a.nii", part, AFFINE @ scale_and_shift(shift=start), orientation)
    assert np.array_equal(read_labels(path, scan).voxels, LABELS)
    with pytest.raises(RegqaError, match="does not fit"):
        read_labels(save(path, part, AFFINE @ scale_and_shift(shift=start + 0.4), orientation), scan)


def test_a_smaller_map_from_the_same_origin_is_a_crop_only_if_it_is_cut_to_its_labels(tmp_path, scan):
    with pytest.raises(RegqaError, match="may belong to another scan"):
        read_labels(save(tmp_path / "a.nii", LABELS[:-1, :-2]), scan)
    stop = np.argwhere(LABELS).max(axis=0) + 1
    assert np.array_equal(read_labels(save(tmp_path / "a.nii", LABELS[tuple(map(slice, stop))]), scan).voxels, LABELS)


def test_slicers_segments_in_one_layer_in_several_and_cropped(tmp_path, scan):
    path, layers = tmp_path / "a.seg.nrrd", np.stack([LABELS == 1, LABELS == 2])
    for voxels, segments, start in (
        (LABELS * 3, [("liver", 3, 0), ("Größe", 6, 0), ("empty", 7, 0)], (0, 0, 0)),
        (layers[:, 2:, 3:-1], [("liver", 1, 0), ("Größe", 1, 1)], (2, 3, 0)),
        (np.pad(layers, [(0, 0), (2, 0), (0, 0), (0, 1)]), [("liver",), ("Größe",)], (-2, 0, 0)),
    ):
        write_segments(
            path, voxels, *[(name.replace("Größe", "other"), *rest) for name, *rest in segments], start=start
        )
        path.write_bytes(path.read_bytes().replace(b"other", "Größe".encode()))
        drawing = read_drawing(path, scan)
        assert_drawn(drawing, liver=LABELS == 1, Größe=LABELS == 2)
        assert drawing.legend.colours == {drawing.legend.value_of("liver"): "#ff3300"}
    one_slice = read_drawing(write_segments(path, LABELS[:, :, 14:15] == 1, ("liver", 1, 0), start=(0, 0, 14)), scan)
    assert_drawn(one_slice, liver=(LABELS == 1) & (np.arange(28) == 14))
    with pytest.raises(RegqaError, match="does not fit"):
        read_drawing(write_segments(path, LABELS, ("liver", 1, 0), start=(20, 0, 0)), scan)


@pytest.mark.parametrize("form", ["{}.nii.gz", "Struct_{}.nii.gz", "P7_0_RTSTRUCT_{}.nii", "mask_{}.nii", "p7_{}.nii"])
def test_one_mask_for_each_structure_under_each_tools_names(tmp_path, scan, form):
    folder = tmp_path / "p7/masks"
    for name, mask in (("lung_l", (LABELS == 1) * 255), ("Heart", (LABELS == 2) * 0.9), ("absent", LABELS * 0)):
        save(folder / form.format(name), mask.astype(np.float32), orientation="LPS")
    (folder / "statistics.json").write_text("{}")
    for source in (folder, folder / form.format("*")):
        assert_drawn(read_drawing(source, scan), Heart=LABELS == 2, lung_l=LABELS == 1)
        assert np.array_equal(read_mask(source, scan), LABELS > 0)
    save(folder / form.format("all"), LABELS)
    with pytest.raises(RegqaError, match=r"all\.nii.*holds several labels"):
        read_drawing(folder, scan)


def test_the_smaller_of_two_structures_wins_and_one_that_would_vanish_is_refused(tmp_path, scan):
    for name, mask in (("a_body", SCAN > 100), ("liver", LABELS == 1), ("z_lesion", (LABELS == 1) & (SCAN > 805))):
        save(tmp_path / f"masks/{name}.nii", mask.astype(np.uint8))
    drawing, lesion = read_drawing(tmp_path / "masks", scan), (LABELS == 1) & (SCAN > 805)
    assert_drawn(drawing, a_body=(SCAN > 100) & (LABELS != 1), liver=(LABELS == 1) & ~lesion, z_lesion=lesion)
    assert sorted(drawing.overlaps) == ["liver over a_body", "z_lesion over a_body", "z_lesion over liver"]
    save(tmp_path / "masks/spleen.nii", (LABELS == 2).astype(np.uint8))
    save(tmp_path / "masks/organs.nii", (LABELS > 0).astype(np.uint8))
    with pytest.raises(RegqaError, match="organs is all but covered by liver, spleen, z_lesion"):
        read_drawing(tmp_path / "masks", scan)
    chosen = read_drawing(tmp_path / "masks", scan, {1: "SPLEEN", 9: "Liver"})
    assert np.array_equal(chosen.labels.voxels, np.array([0, 9, 1])[LABELS])
    assert chosen.left_out == ["a_body", "organs", "z_lesion"]
    with pytest.raises(RegqaError, match=r"none of the structures that dataset\.json lists"):
        read_drawing(tmp_path / "masks", scan, {1: "brain"})


def test_a_list_with_none_of_slicers_names_still_names_their_values(tmp_path, scan):
    path = write_segments(tmp_path / "a.seg.nrrd", LABELS, ("Segment_1", 1, 0), ("Segment_2", 2, 0))
    assert_drawn(read_drawing(path, scan, {1: "liver", 2: "spleen"}), liver=LABELS == 1, spleen=LABELS == 2)


def test_a_legend_keeps_the_values_that_it_can():
    drawn = [
        Named("Lung L", 4),
        Named("heart", 2),
        Named("lung_l", 2),
        Named("rib", 4),
        Named("aorta"),
        Named("label_7"),
    ]
    assert Legend.of(drawn, {1: "Heart"}).names == {1: "Heart", 4: "Lung L", 7: "label_7", 8: "aorta", 9: "rib"}


@pytest.mark.parametrize("pose", [AXIAL, OBLIQUE], ids=["axial", "oblique"])
def test_contours_with_holes_on_the_series_and_on_a_conversion_of_it(tmp_path, pose):
    path = write_structure_set(write_series(tmp_path / "ct", pose=pose) / "rs.dcm", CONTOURS, pose)
    scan = read_storage(tmp_path / "ct")
    converted = read_storage(save(tmp_path / "ct.nii", BOXES, dicoms.ras_affine(pose), "SAR"))
    for source, on_scan in ((path, scan), (path.parent, scan), (path, converted), (path, scan.grid), (path, None)):
        drawing = read_drawing(source, on_scan)
        assert_drawn(drawing, Kidney=scan.to_inside(BOXES == 1), Spleen=scan.to_inside(BOXES == 2))
        assert drawing.legend.colours == {1: "#ff0000", 2: "#ff0002"}


def test_contours_fill_the_slices_between_those_that_they_were_drawn_on(tmp_path):
    heights = [0, 2, 4, 6, 12, 18, 24, 30]
    scan = read_storage(write_series(tmp_path / "uneven", heights))
    path = write_structure_set(tmp_path / "rs.dcm", {"a": rectangles((2, 9), (3, 12), heights[2:6])})
    finer = read_storage(write_series(tmp_path / "finer", 2.0 * np.arange(16), series=2))
    thick = write_structure_set(tmp_path / "thick.dcm", {"a": rectangles((2, 9), (3, 12), heights[4:7])})
    for source, storage, filled in ((path, scan, range(4, 21, 2)), (thick, finer, range(10, 27, 2))):
        areas = storage.to_stored(read_labels(source, storage).voxels).sum(axis=(0, 1))
        assert areas.tolist() == [63 * (2 * at in filled) for at in range(16)]


def test_drawings_of_another_scan_and_a_choice_of_several_are_refused(tmp_path):
    scan = read_storage(write_series(tmp_path / "ct"))
    far = {"a": rectangles((2, 9), (3, 12), [90, 92])}
    for cause, settings in (
        ("another frame of reference", {"structures": CONTOURS, "study": 2}),
        ("cut through the scan's slices", {"structures": CONTOURS, "pose": OBLIQUE}),
        ("wholly outside", {"structures": far}),
    ):
        with pytest.raises(RegqaError, match=rf"rs\.dcm: .*{cause}"):
            read_labels(write_structure_set(tmp_path / "rs.dcm", **settings), scan)
    write_structure_set(tmp_path / "ct/first.dcm", CONTOURS)
    write_structure_set(tmp_path / "ct/of_another.dcm", far, drawn_on=3)
    assert len(read_drawing(tmp_path / "ct", scan).structures) == 2
    write_structure_set(tmp_path / "ct/second.dcm", {"Spleen": CONTOURS["Spleen"]}, series=51)
    with pytest.raises(RegqaError, match=r"holds 2 structure sets.*first\.dcm, second\.dcm"):
        read_labels(tmp_path / "ct", scan)
    assert len(read_drawing(f"{tmp_path / 'ct'}#51", scan).structures) == 1


def test_any_polygon_fills_as_matplotlib_says():
    rng, centres = np.random.default_rng(0), np.argwhere(np.ones((20, 24)))
    for _ in range(100):
        polygon = rng.uniform(-6, 30, (rng.integers(3, 12), 2))
        ours, closed = np.zeros((20, 24, 1), bool), Polygon([*polygon, polygon[0]], closed=True)
        if block := contours.fill([polygon], (20, 24)):
            ours[block.region] = block.voxels
        nudged = [
            closed.contains_points(centres + step) for step in 0.06 * np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])
        ]
        is_clear = np.ptp(np.array(nudged, int), axis=0) == 0
        assert np.mean(ours.ravel()[is_clear] == nudged[0][is_clear]) > 0.995


def test_pixels_on_a_contour_are_inside():
    """Some tools draw through the centres of a mask's outermost pixels."""
    block = contours.fill([np.array([(1, 1), (1, 5), (5, 1), (8, 1)]) + 0.004], (10, 10))
    rows, columns = np.indices((8, 5))
    assert block.start.tolist() == [1, 1, 0]
    assert np.array_equal(block.voxels[..., 0], (rows + columns <= 4) | (columns == 0))
    square = np.array([(0, 0), (0, 1), (1, 1), (1, 0)])
    assert np.argwhere(~contours.fill([6 * square, 2 + 2 * square], (10, 10)).voxels).tolist() == [[3, 3, 0]]


def write_seg(path, folder, labels, kind, affine=None):
    sources = sorted(map(pydicom.dcmread, folder.iterdir()), key=lambda each: each.InstanceNumber)
    for source in sources:
        source.update(dict.fromkeys(("PatientSex", "AccessionNumber", "StudyID", "StudyDate", "StudyTime"), ""))
    tissue, pixels = Code("85756007", "SCT", "Tissue"), labels.T
    if kind == "FRACTIONAL":
        pixels = np.stack([0.2 + 0.5 * (pixels == value) for value in (1, 2)], axis=-1)
    if affine is not None:
        pixels = highdicom.Volume(pixels, affine[:, [2, 1, 0, 3]], "PATIENT", sources[0].FrameOfReferenceUID)
    segments = [
        highdicom.seg.SegmentDescription(at, name, tissue, tissue, "MANUAL")
        for at, name in ((1, "Kidney"), (2, "Spleen"))
    ]
    highdicom.seg.Segmentation(sources, pixels, kind, segments, "1.5", 9, "1.6", 1, *"abcd").save_as(path)
    return path


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_each_kind_of_dicom_segmentation_also_on_a_finer_flipped_grid(tmp_path, kind):
    scan = read_storage(write_series(tmp_path / "ct", pose=OBLIQUE))
    finer = OBLIQUE @ scale_and_shift([-0.5, 0.5, 2], [17.25, -0.25, 0])
    for labels, affine in ((BOXES, None), (BOXES.repeat(2, 0).repeat(2, 1)[::-1], finer))[: 1 + (kind != "FRACTIONAL")]:
        drawing = read_drawing(write_seg(tmp_path / "seg.dcm", tmp_path / "ct", labels, kind, affine), scan)
        assert_drawn(drawing, Kidney=scan.to_inside(BOXES == 1), Spleen=scan.to_inside(BOXES == 2))
