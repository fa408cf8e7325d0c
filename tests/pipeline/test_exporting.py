import json
import shlex
import shutil

import nibabel as nib
import numpy as np
import pydicom

from regqa.io import extras
from regqa.io.images import read_image, read_labels, read_storage, write_image
from regqa.io.predictions import find_predictions
from tests import dicoms
from tests.browser import data_of
from tests.commands import contents, refusal, regqa, rows_of
from tests.phantoms import make_head, save, voxels_of

EVERY = "--format", "seg.nrrd", "--format", "dicom-seg", "--format", "rtstruct"
SUFFIXES = (".seg.nrrd", ".seg.dcm", ".rtstruct.dcm")
NAMES = {"1": "bright", "2": "dark"}


def as_dicom(study, name):
    """In its place and with its voxels, so that the study's pairs stay."""
    voxels = voxels_of(path := study / f"images/{name}.nii.gz")
    pose = np.diag([-1, -1, 1, 1]) @ read_storage(path).affine @ np.diag([1, 1, 0.5, 1])
    path.unlink()
    return dicoms.write_series(
        study / "images" / name, 2.0 * np.arange(voxels.shape[2]), pose, voxels, study=int(name[1])
    )


def assert_same_labels(stem, scan, suffixes=SUFFIXES):
    storage = read_storage(scan)
    own = read_labels(f"{stem}.nii.gz", storage).voxels
    assert own.any()
    assert all(np.array_equal(read_labels(f"{stem}{suffix}", storage).voxels, own) for suffix in suffixes)


def test_results_go_back_to_dicom_with_their_names_and_nothing_else_names_the_patient(study):
    scans = {name: as_dicom(study, name) for name in ("s5", "s6", "s7")}
    (study / "dataset.json").write_text(json.dumps({"labels": NAMES}))
    printed, folder = regqa("run", study, "-o", study / "out", "--jobs", 1, *EVERY), study / "out/segmentations"
    for name, scan in scans.items():
        assert_same_labels(folder / name, scan)
    assert [each.ROIName for each in pydicom.dcmread(folder / "s6.rtstruct.dcm").StructureSetROISequence] == [
        *NAMES.values()
    ]
    for table in ("dice.csv", "segmentations/volumes.csv", "segmentations/held-out.csv"):
        assert {row["label"]: row["name"] for row in rows_of(study / "out" / table) if row["label"] != "all"} == NAMES
    written = contents(study / "out")
    assert {name[-8:] for name, content in written.items() if b"Qzname" in content} == {".seg.dcm", "ruct.dcm"}
    assert "qz" not in printed.casefold().replace(str(study).casefold(), "")
    regqa("run", study, "-o", study / "out", "--jobs", 1, *EVERY)
    assert contents(study / "out") == written

    shown = next(scan for scan in data_of(study / "out/report.html")["scans"] if scan["id"] == "s5")
    convert, snap = map(shlex.split, shown["commands"]["ITK-SNAP"].split(" && "))
    regqa(*convert[1:])
    assert np.array_equal(read_image(snap[2]).voxels, read_image(scans["s5"]).voxels)
    assert np.allclose(nib.load(snap[2]).affine, nib.load(snap[4]).affine)
    assert not any(path.name.encode() in written["report.html"] for path in scans["s5"].iterdir())

    for path in scans["s5"].iterdir():
        dicoms.change(path, SeriesInstanceUID="1.2.99")
    regqa("run", study, "-o", study / "out", "--jobs", 1)
    assert pydicom.dcmread(folder / "s5.seg.dcm").ReferencedSeriesSequence[0].SeriesInstanceUID == "1.2.99"
    assert (folder / "s6.seg.dcm").read_bytes() == written["segmentations/s6.seg.dcm"]


def test_exports_follow_their_segmentation_and_never_replace_someones_file(study):
    folder, scan = study / "out/segmentations", study / "images/s5.nii.gz"
    segment = "segment", study, study / "out/pairs", study / "out/dice.csv", "-o", folder, "--jobs", 1
    (folder / "s6.seg.nrrd").write_text("mine")
    assert "so they stay" in regqa(*segment, "--format", "seg.nrrd")
    assert (folder / "s6.seg.nrrd").read_text() == "mine"
    assert np.array_equal(*(read_labels(folder / name).voxels for name in ("s6.automatic.seg.nrrd", "s6.nii.gz")))

    (folder / "s6.seg.nrrd").unlink()
    save(folder / "s5.nii.gz", make_head(5)[1] * 3)
    (folder / "s7.seg.nrrd").write_bytes(edited := (folder / "s7.seg.nrrd").read_bytes().replace(b"label_1", b"my own"))
    regqa(*segment)
    assert_same_labels(folder / "s5", scan, [".seg.nrrd"])
    assert (folder / "s7.seg.nrrd").read_bytes() == edited
    assert sorted(path.name for path in folder.glob("*.nrrd")) == ["s5.seg.nrrd", "s6.seg.nrrd", "s7.seg.nrrd"]

    (folder / "s5.nii.gz").unlink()
    rows = [f"s{n},images/s{n}.nii.gz,{f'labels/s{n}.nii.gz' * (n < 3)}" for n in (0, 1, 2, 3)]
    (study / "c.csv").write_text(
        "\n".join(["id,image,labels", *rows, "s6,images/s6.nii.gz,out/segmentations/s6.seg.nrrd"])
    )
    regqa("run", study / "c.csv", "-o", study / "out", "--jobs", 1)
    assert sorted(path.name for path in folder.glob("*.nrrd")) == ["s6.seg.nrrd", "s7.seg.nrrd"]


def test_a_format_that_cannot_be_written_is_refused_before_any_work(slices, monkeypatch):
    lines = refusal("run", slices, "-o", slices / "out", "--format", "rtstruct")
    assert [f"s{n}.nii.gz: is not DICOM" in line for n, line in enumerate(lines, 3)] == [True] * 3
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    (line,) = refusal("run", slices, "-o", slices / "out", "--format", "dicom-seg")
    assert line.endswith("pip install '.[dicom-seg]'")
    assert not (slices / "out").exists()


def test_a_templates_masks_are_carried_and_exported_by_name(slices):
    for value, name in NAMES.items():
        save(slices / f"masks/{name}.nii", (voxels_of(slices / "truth/s0.nii.gz") == int(value)).astype(np.uint8))
    template = "--template", slices / "images/s0.nii.gz", "--template-labels", slices / "masks"
    regqa("run", slices, "-o", slices / "out", *template, "--format", "seg.nrrd", "--jobs", 1)
    assert_same_labels(slices / "out/segmentations/s4", slices / "images/s4.nii.gz", [".seg.nrrd"])
    assert b"Segment1_Name:=dark" in (slices / "out/segmentations/s4.seg.nrrd").read_bytes()
    assert {row["label"]: row["name"] for row in rows_of(slices / "out/regions.csv")} == NAMES


def test_apply_writes_beside_its_output_and_scores_named_predictions(study):
    scan, output = as_dicom(study, "s5"), study / "new/labels.nii.gz"
    (study / "dataset.json").write_text(json.dumps({"labels": NAMES}))
    regqa("pack", study, study / "out/pairs", "-o", study / "pack.npz", "--jobs", 1)
    apply = "apply", study / "pack.npz", "-o", output, "--jobs", 1
    assert "is not DICOM" in refusal(*apply, study / "images/s6.nii.gz", *EVERY)[0]
    assert not output.exists()
    regqa(*apply, scan, *EVERY)
    assert_same_labels(study / "new/labels", scan)
    (study / "new/labels.npz").touch()
    assert find_predictions(study / "new", ["labels"]) == {"labels": output}

    plain = shutil.copy(output, study / "plain.nii.gz")
    for value, name in {**NAMES, "0": "a_background"}.items():
        mask = read_labels(plain).voxels == int(value)
        write_image(study / f"theirs/s5/{name.upper()}.nii", mask.astype(np.uint8), read_storage(scan))
    sources = plain, find_predictions(study / "theirs", ["s5"])["s5"], study / "new/labels.rtstruct.dcm"
    scores = [regqa("--quiet", *apply, scan, "--prediction", source) for source in sources[::-1]]
    assert "prediction, dark: Dice" in scores[0]
    assert len(set(scores)) == 1
    assert sorted(path.name for path in output.parent.glob("labels*")) == [
        "labels.nii.gz",
        "labels.npz",
        sources[2].name,
    ]
