import json
import shutil

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from regqa.core.errors import RegqaError
from regqa.execution.workers import Workers
from regqa.io.cohorts import is_cohort, read_cohort
from regqa.study.survey import remember, survey_cohort
from tests import dicoms
from tests.commands import refusal, regqa, rows_of
from tests.io.test_drawings import BOXES, CONTOURS, write_segments
from tests.phantoms import make_head, save, voxels_of

HEADS = [make_head(seed) for seed in range(4)]


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def listed(root, part=""):
    cohort = read_cohort(f"{root}{part}")
    assert cohort.problems == []
    return {
        scan.id: tuple(path and str(path.relative_to(root)) for path in (scan.image, scan.labels))
        for scan in cohort.scans
    }


def surveyed(cohort, pairs):
    survey = survey_cohort(cohort, None, Workers(1), pairs)
    remember(survey, pairs)
    return survey


def with_images(root):
    for number, (scan, _) in enumerate(HEADS):
        save(root / f"images/s{number}.nii", scan)
    (root / "labels").mkdir()
    return root


def save_masks(folder, labels, *names):
    for value, name in enumerate(names, 1):
        save(folder / f"{name}.nii.gz", (labels == value).astype(np.uint8))


def test_files_that_go_in_pairs_count_once(tmp_path):
    touch(
        tmp_path, *(f"images/{name}" for name in ("a.hdr", "a.img", "a.mat", "b.mhd", "b.zraw", "c.nhdr", "c.raw.gz"))
    )
    touch(tmp_path, "labels/a.SEG.nrrd", "labels/b/liver.nii", "labels/c.rtstruct.dcm")
    assert listed(tmp_path) == {
        "a": ("images/a.hdr", "labels/a.SEG.nrrd"),
        "b": ("images/b.mhd", "labels/b"),
        "c": ("images/c.nhdr", "labels/c.rtstruct.dcm"),
    }


def test_nnunets_channel_is_chosen_by_number_or_name(tmp_path):
    touch(tmp_path, *(f"imagesTr/{name}_000{channel}.png" for name in "ab" for channel in (0, 1)), "labelsTr/a.png")
    (tmp_path / "dataset.json").write_text(json.dumps({"channel_names": {"0": "T2", "1": "ADC"}}))
    second = {"a": ("imagesTr/a_0001.png", "labelsTr/a.png"), "b": ("imagesTr/b_0001.png", None)}
    assert listed(tmp_path, "#1") == listed(tmp_path, "#adc") == second
    with pytest.raises(RegqaError, match="has no channel 'DWI'; give a number from 0, or one of T2, ADC"):
        listed(tmp_path, "#DWI")
    (tmp_path / "dataset.json").write_text(json.dumps({"modality": "MR"}))
    assert listed(tmp_path)["b"] == ("imagesTr/b_0000.png", None)


def test_a_folder_for_each_scan_as_each_tool_leaves_it(tmp_path, caplog):
    touch(
        tmp_path, "a/ct.nii.gz", "a/segmentations/liver.nii.gz", "b/mri.nii.gz", "c/image.nii.gz", "c/mask_Liver.nii.gz"
    )
    touch(
        tmp_path,
        "d/IMAGES/D_0_CT_2.nii.gz",
        "d/STRUCTURES/D_0_RTSTRUCT_LIVER.nii.gz",
        "e/scan.zip",
        "out/pairs/plan.json",
    )
    assert listed(tmp_path) == {
        "a": ("a/ct.nii.gz", "a/segmentations"),
        "b": ("b/mri.nii.gz", None),
        "c": ("c/image.nii.gz", "c/mask_*.nii.gz"),
        "d": ("d/IMAGES/D_0_CT_2.nii.gz", "d/STRUCTURES"),
    }
    assert caplog.messages[0].endswith("hold no scan, and are left out: e")
    assert listed(touch(tmp_path, "d/IMAGES/D_0_PT_3.nii.gz"))["d"][0] == "d/IMAGES/D_0_CT_2.nii.gz"
    chosen = read_cohort(f"{tmp_path}#pt")
    assert [scan.image.name for scan in chosen.scans] == ["D_0_PT_3.nii.gz"]
    assert "holds ct.nii.gz; add # and a word" in chosen.problems[0]


def test_bids_with_labels_from_a_derivatives_folder(tmp_path):
    first, second = "sub-01/anat/sub-01", "sub-02/ses-a/anat/sub-02_ses-a"
    touch(tmp_path, *(f"{scan}_{kind}" for scan in (first, second) for kind in ("T1w.nii.gz", "T1w.json", "T2w.nii")))
    touch(tmp_path, f"{first}_part-phase_T1w.nii", "sub-01/func/sub-01_task-x_bold.nii")
    assert listed(tmp_path) == {"sub-01": (f"{first}_T1w.nii.gz", None), "sub-02_ses-a": (f"{second}_T1w.nii.gz", None)}
    auto, manual = f"derivatives/auto/{first}", f"derivatives/manual/{second}"
    touch(
        tmp_path, *(f"{auto}_{kind}.nii.gz" for kind in ("dseg", "space-MNI_dseg", "desc-aseg_dseg", "desc-brain_mask"))
    )
    (tmp_path / "derivatives/auto/dseg.tsv").write_text("index\tname\tcolor\n0\tBG\t#000\n1\tGrey matter\t#f00\n")
    assert listed(tmp_path, "#T2w")["sub-01"] == (f"{first}_T2w.nii", f"{auto}_dseg.nii.gz")
    assert listed(tmp_path, "#desc-aseg")["sub-01"][1] == f"{auto}_desc-aseg_dseg.nii.gz"
    assert read_cohort(tmp_path).label_names == {1: "Grey matter"}
    touch(tmp_path, f"{manual}_label-SC_mask.nii.gz", f"{manual}_label-GM_mask.nii.gz")
    with pytest.raises(RegqaError, match=r"several kinds of labels.*#auto,dseg, #manual,label-\*,mask"):
        listed(tmp_path)
    assert [labels for _, labels in listed(tmp_path, "#T1w,manual").values()] == [None, f"{manual}_label-*_mask.nii.gz"]
    touch(tmp_path, f"{first}_run-2_T1w.nii")
    assert "fits several scans" in read_cohort(f"{tmp_path}#auto").problems[0]


def test_a_folder_of_one_dicom_study_for_each_patient(tmp_path):
    rng = np.random.default_rng(0)
    for study, name in enumerate(("p1", "p2", "p3")):
        dicoms.write_series(
            tmp_path / name / "study/ct", volume=BOXES * 90 + rng.integers(9, size=BOXES.shape), study=study
        )
        dicoms.write_series(tmp_path / name / "study/scout", [0], study=study, series=2)
        if study < 2:
            dicoms.write_structure_set(tmp_path / name / "study/rs/1", CONTOURS, study=study)
    assert is_cohort(tmp_path)
    assert not is_cohort(tmp_path / "p1/study")
    assert "2 of them atlases, with labels 1 (Kidney), 2 (Spleen)" in regqa("check", tmp_path)
    with pytest.raises(RegqaError, match="would be taken for one of the cohort's own"):
        read_cohort(tmp_path).protect([tmp_path / "p3/out/p3.rtstruct.dcm"])


def test_atlases_are_matched_by_name_whatever_their_form_and_values(tmp_path):
    root = with_images(tmp_path)
    write_segments(root / "labels/s0.seg.nrrd", HEADS[0][1] * 5, ("Left lobe", 5, 0), ("spleen", 10, 0))
    write_segments(root / "labels/s1.seg.nrrd", np.array([0, 2, 1])[HEADS[1][1]], ("Spleen", 1, 0), ("left_lobe", 2, 0))
    save_masks(root / "labels/s2", HEADS[2][1], "LEFT-LOBE", "spleen")
    for _ in ("read", "remembered"):
        survey = surveyed(root, tmp_path / "pairs")
        assert (survey.labels.tolist(), survey.cohort.label_names) == ([5, 10], {5: "Left lobe", 10: "spleen"})
        assert all(np.array_equal(survey.numbered_labels(at).voxels, HEADS[at][1]) for at in range(3))
    save(root / "labels/s3.nii", HEADS[3][1])
    assert "s3.nii: has only values" in refusal("check", root)[0]
    (root / "dataset.json").write_text(json.dumps({"labels": {"left lobe": 1, "spleen": 2}}))
    survey = surveyed(root, tmp_path / "pairs")
    assert all(np.array_equal(survey.numbered_labels(at).voxels, HEADS[at][1]) for at in range(4))
    (root / "dataset.json").write_text(json.dumps({"labels": {"spleen": 2}}))
    assert "are left out: LEFT-LOBE, Left lobe, left_lobe" in regqa("check", root)


def test_a_study_notices_a_change_in_any_file_that_it_reads(tmp_path):
    sitk.WriteImage(sitk.ReadImage(save(tmp_path / "s0.nii", HEADS[0][0])), tmp_path / "s0.mhd")
    save_masks(tmp_path / "masks", HEADS[0][1], "a", "b")
    dicoms.write_series(tmp_path / "s1/deep/down")
    save(tmp_path / "s2.nii", np.stack([HEADS[2][0], HEADS[3][0]], axis=-1))
    (table := tmp_path / "c.csv").write_text("id,image,labels\na,s0.mhd,masks\nb,s1,\nc,s2.nii#0,\n")

    def known():
        survey = surveyed(table, tmp_path / "pairs")
        return [(each.content, each.label_content, each.structures) for each in survey.facts]

    for scan, change in (
        (0, lambda: (tmp_path / "s0.raw").write_bytes(HEADS[1][0].tobytes("F"))),
        (0, lambda: save_masks(tmp_path / "masks", HEADS[1][1], "a")),
        (0, lambda: (tmp_path / "masks/b.nii.gz").rename(tmp_path / "masks/c.nii.gz")),
        (1, lambda: dicoms.change(tmp_path / "s1/deep/down/im37.dcm", RescaleIntercept=5)),
        (2, lambda: table.write_text(table.read_text().replace("#0", "#1"))),
    ):
        before = known()
        change()
        assert [old != new for old, new in zip(before, known(), strict=True)] == [at == scan for at in range(3)]
    with pytest.raises(RegqaError, match="is an input"):
        read_cohort(table).protect([tmp_path / "s0.raw"])


def test_a_study_drawn_as_masks_gives_the_result_of_its_label_maps(study, finished):
    for path in list((study / "labels").iterdir()):
        save_masks(study / "labels" / path.name.removesuffix(".nii.gz"), voxels_of(path), "bright", "dark")
        path.unlink()
    for path in list((study / "images").iterdir()):
        image = nib.load(path)
        nib.save(nib.MGHImage(np.asarray(image.dataobj), image.affine), str(path).replace(".nii.gz", ".mgz"))
        path.unlink()
    shutil.rmtree(study / "out/segmentations")
    regqa("run", study, "-o", study / "out", "--jobs", 1)
    ours, theirs = (rows_of(root / "out/segmentations/volumes.csv") for root in (study, finished))
    assert [(row["volume_ml"], row["dice"]) for row in ours] == [(row["volume_ml"], row["dice"]) for row in theirs]
    assert {(row["label"], row["name"]) for row in ours} == {("1", "bright"), ("2", "dark")}
    assert "bright" in (study / "out/report.html").read_text("utf-8")
    for name, source in (("masks", study / "labels/s0"), ("map", finished / "labels/s0.nii.gz")):
        pair, fixed = study / "out/pairs/s0/s6.npz", study / "images/s6.mgz"
        regqa("warp", source, pair, "--reference", fixed, "--labels", "-o", study / f"{name}.nii")
    onto_a_mask = "--reference", fixed, "--labels", "-o", study / "labels/s0/dark.nii.gz"
    assert "is an input" in refusal("warp", study / "labels/s0", pair, *onto_a_mask)[0]
    assert np.array_equal(voxels_of(study / "masks.nii"), voxels_of(study / "map.nii"))
