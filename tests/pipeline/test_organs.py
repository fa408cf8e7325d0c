import nibabel as nib
import numpy as np

from regqa.io.boxes import read_boxes
from regqa.io.images import read_image
from tests.commands import refusal, regqa
from tests.phantoms import SAMPLES, make_head, save, voxels_of

IMAGE = SAMPLES / "images/torso_07.nii.gz"


def test_a_crop_is_the_scans_own_voxels_around_the_box(tmp_path):
    chest = save(tmp_path / "chest.nii", voxels_of(IMAGE)[..., 45:], nib.load(IMAGE).slicer[:, :, 45:].affine, "SPL")
    regqa("localize", chest, "-o", tmp_path / "b.csv")
    regqa("crop", chest, "-o", tmp_path / "all")
    assert {"heart.nii.gz", "liver.nii.gz"} < (written := {path.name for path in (tmp_path / "all").iterdir()})
    assert "bladder.nii.gz" not in written
    assert "does not show bladder" in regqa(
        "crop", chest, "-o", tmp_path / "two", "--organs", "Heart,bladder", "--margin", 20
    )
    whole, part = nib.load(chest), nib.load(tmp_path / "two/heart.nii.gz")
    start = np.linalg.solve(whole.affine, part.affine)[:3, 3].round().astype(int)
    np.testing.assert_allclose(part.affine[:3, :3], whole.affine[:3, :3])
    assert part.get_data_dtype() == np.int16
    assert np.array_equal(part.dataobj, whole.dataobj[tuple(map(slice, start, start + part.shape))])
    corners, box = (
        read_image(tmp_path / "two/heart.nii.gz").grid.corners(),
        read_boxes(tmp_path / "b.csv").only(["heart"]).faces[0],
    )
    beyond = np.array([box[0::2] - corners.min(axis=0), corners.max(axis=0) - box[1::2]])
    assert 20 <= beyond.min() <= beyond.max() <= 26.5
    assert "no organ hart" in refusal("crop", chest, "-o", tmp_path / "two", "--organs", "hart")[0]


def test_a_cohort_is_localised_as_each_scan_is_and_keeps_corrected_boxes(tmp_path):
    save(tmp_path / "mr.nii", make_head(0)[0])
    (tmp_path / "c.csv").write_text(f"id,image\nmr,mr.nii\na,{IMAGE}\nb,{SAMPLES}/images/torso_08.nii.gz\n")
    command = "localize", tmp_path / "c.csv", "-o", tmp_path / "boxes", "--plot", tmp_path / "plots", "--jobs", 1
    (line,) = refusal(*command)
    assert "mr.nii: no organs can be placed" in line
    regqa("localize", IMAGE, "-o", tmp_path / "a.csv")
    assert (tmp_path / "boxes/a.csv").read_bytes() == (tmp_path / "a.csv").read_bytes()
    assert sorted(path.name for path in (tmp_path / "plots").iterdir()) == ["a.png", "b.png"]
    corrected = "\n".join((tmp_path / "boxes/b.csv").read_text().splitlines()[:-1])
    (tmp_path / "boxes/b.csv").write_text(corrected)
    refusal(*command)
    assert (tmp_path / "boxes/b.csv").read_text() == corrected
