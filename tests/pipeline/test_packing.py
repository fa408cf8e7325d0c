import shutil

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from regqa import Pack, apply
from regqa.core.image import scale_and_shift
from regqa.quality import flags
from tests.commands import refusal, regqa, rows_of
from tests.phantoms import SAMPLES, make_head, mean_overlap, nifti, save, voxels_of

MEASURED = ("label", "volume_ml", "dice", "low", "high", "volume_low", "volume_high", "flag")


@pytest.fixture(scope="module")
def pack(packed):
    return Pack.load(packed)


def test_apply_gives_what_the_cohorts_run_gave(finished, packed, tmp_path):
    printed = regqa(
        "apply", packed, finished / "images/s6.nii.gz", "-o", tmp_path / "l.nii.gz", "--table", tmp_path / "t.csv"
    )
    assert (tmp_path / "l.nii.gz").read_bytes() == (finished / "out/segmentations/s6.nii.gz").read_bytes()
    ours = rows_of(tmp_path / "t.csv")
    theirs = [row for row in rows_of(finished / "out/segmentations/volumes.csv") if row["target"] == "s6"]
    assert list(ours[0]) == list(theirs[0])
    assert [[row[name] for name in ("target", *MEASURED)] for row in ours] == [
        [row[name] for name in ("target", *MEASURED)] for row in theirs
    ]
    assert printed.startswith(f"label 1: {float(ours[0]['volume_ml']):.4g} mL, Dice")


def test_in_memory_it_answers_in_kind_on_the_scans_own_grid(finished, pack, tmp_path):
    scan = sitk.ReadImage(save(tmp_path / "s.nii", voxels_of(finished / "images/s7.nii.gz"), orientation="SPR"))
    labels = apply(pack, scan).labels
    assert labels.IsSameImageGeometryAs(scan)
    sitk.WriteImage(labels, tmp_path / "l.nii")
    found = np.asarray(nib.as_closest_canonical(nib.load(tmp_path / "l.nii")).dataobj)
    assert np.array_equal(found, voxels_of(finished / "out/segmentations/s7.nii.gz"))


def test_new_scans_lie_within_their_intervals_and_are_not_flagged(pack):
    inside, flagged = [], []
    for seed in range(30, 38):
        scan, truth = make_head(seed)
        labels, rows, _ = apply(pack, nifti(scan))
        for row in rows:
            found, true = np.asarray(labels.dataobj) == row.label, truth == row.label
            dice = mean_overlap(found, true)
            inside.append([row.low <= dice <= row.high, row.volume_low <= true.sum() * 3.75e-3 <= row.volume_high])
            flagged.append(bool(row.flag))
            assert row.high - row.low < 0.05
    assert np.mean(inside, axis=0).min() >= 0.75
    assert sum(flagged) <= 1


@pytest.mark.parametrize("filling", ["fluid", "surroundings", "lumps"])
def test_a_structure_that_is_replaced_is_flagged_with_a_low_estimate(pack, filling):
    scan, truth = make_head(30)
    lumps = 500 + 3000 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=scan.shape), 1.5)
    values = {"fluid": 30, "surroundings": 400, "lumps": lumps.clip(0, 800)}[filling]
    replaced, sound = apply(
        pack, nifti(np.where(ndimage.binary_dilation(truth == 1), values, scan).astype(np.float32))
    ).volumes
    assert replaced.flag
    assert (replaced.dice < 0.3, replaced.low) == (True, 0)
    assert np.isnan(replaced.volume_low)
    assert sound.volume_ml == pytest.approx((truth == 2).sum() * 3.75e-3, rel=0.05)


def test_a_cut_structure_is_flagged_and_one_out_of_view_has_no_volume(pack):
    scan, truth = make_head(31)
    middle, last = (int(end(np.nonzero(truth == 1)[1])) for end in (np.mean, np.min))
    cut, _ = apply(pack, nifti(scan[:, : middle + 1])).volumes
    assert (cut.flag, cut.low) == (flags.PARTLY_IN_VIEW, 0)
    assert cut.dice < 0.85
    labels, (gone, _), _ = apply(pack, nifti(scan[:, : last - 1]))
    assert (gone.flag, gone.dice) == (flags.OUT_OF_VIEW, 0)
    assert np.isnan(gone.volume_ml)
    assert 1 not in np.asarray(labels.dataobj)


@pytest.mark.parametrize("spacing", [[2.25, 1.9, 3], [1.5, 1.25, 4], [0.15, 0.125, 0.2]])
def test_a_wrong_spacing_is_named(pack, spacing):
    rows = apply(pack, nifti(make_head(32)[0], scale_and_shift(spacing))).volumes
    assert {row.flag for row in rows} == {flags.WRONG_SPACING}


def test_a_mirrored_torso_is_named_and_a_study_s_own_forest_travels_with_its_pack(tmp_path):
    forest = shutil.copy(SAMPLES.parent / "regqa/organs/torso-forest.npz", tmp_path)
    rows = [f"torso_0{at},{SAMPLES}/images/torso_0{at}.nii.gz,{SAMPLES}/labels/torso_0{at}.nii.gz" for at in range(4)]
    (tmp_path / "c.csv").write_text("\n".join(["id,image,labels", *rows]))
    regqa("register-all-pairs", tmp_path / "c.csv", "-o", tmp_path / "pairs", "--forest", forest)
    assert "holds the pictures and labels of 4 atlases" in regqa(
        "-q", "pack", tmp_path / "c.csv", tmp_path / "pairs", "-o", tmp_path / "a.npz"
    )
    pack, scan = Pack.load(tmp_path / "a.npz"), nib.as_closest_canonical(nib.load(SAMPLES / "images/torso_06.nii.gz"))
    assert pack.forest.organs
    sound, mirrored = (apply(pack, nib.Nifti1Image(scan.get_fdata()[::step], scan.affine)).volumes for step in (1, -1))
    assert {row.flag for row in mirrored} <= {flags.MIRRORED, flags.UNLIKE_ATLASES}
    assert np.mean([row.dice for row in mirrored]) < 0.4 < 0.7 < np.mean([row.dice for row in sound])


def test_a_prediction_is_scored_beside_the_labels(finished, packed, tmp_path):
    save(tmp_path / "p.nii", voxels_of(finished / "truth/s6.nii.gz") % 2)
    regqa(
        "apply",
        packed,
        finished / "images/s6.nii.gz",
        "-o",
        tmp_path / "l.nii",
        "--table",
        tmp_path / "t.csv",
        "--prediction",
        tmp_path / "p.nii",
    )
    kept, missing = rows_of(tmp_path / "t.csv")
    assert float(kept["prediction_dice"]) > 0.9
    assert (missing["prediction_dice"], missing["prediction_flag"]) == ("0.0", "missing from the mask")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 99}, "from a newer regqa"),
        ({"atlas1.labels": np.full((4, 4, 4), 9, np.uint8)}, "labels are malformed"),
        ({"atlas0.grey": np.zeros((4, 4), np.uint16)}, "an image is malformed"),
        ({"lessons.is_whole": np.zeros((3, 2), bool)}, "calibration is malformed"),
        ({"lessons.correction.weights": np.zeros((3, 20, 5), np.float32)}, "not a whole pack"),
        ({"atlases": 6}, "has no array"),
    ],
)
def test_a_damaged_or_newer_pack_is_refused(finished, packed, tmp_path, changes, cause):
    np.savez(tmp_path / "a.npz", **(dict(np.load(packed)) | changes))
    (line,) = refusal("apply", tmp_path / "a.npz", finished / "images/s6.nii.gz", "-o", tmp_path / "l.nii")
    assert "a.npz" in line
    assert cause in line
    assert not (tmp_path / "l.nii").exists()


def test_mistakes_are_refused(finished, packed, tmp_path):
    flat = save(tmp_path / "flat.nii", make_head(0, (40, 44))[0])
    assert "is 2D" in refusal("apply", packed, flat, "-o", tmp_path / "l.nii")[0]
    assert "is an input" in refusal("apply", packed, flat, "-o", flat)[0]
    assert "not a pack file" in refusal("apply", finished / "out/loops.npz", flat, "-o", tmp_path / "l.nii")[0]
