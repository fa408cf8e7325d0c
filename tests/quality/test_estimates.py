import shutil

import numpy as np
import pytest
import SimpleITK as sitk

from regqa.pipeline.single import warp
from regqa.quality.calibration import calibrate
from regqa.quality.conflicts import counterparts
from regqa.quality.estimation import estimate_calibrated
from regqa.quality.loop_table import Evidence
from regqa.quality.scoring import score
from regqa.study.loop_files import read_loops
from tests.commands import refusal, regqa, rows_of
from tests.phantoms import make_cohort, make_head, mean_overlap, overlap, save, voxels_of


def carried(study, atlas, target, scratch, out="out"):
    warp(
        study / f"truth/{atlas}.nii.gz",
        study / f"{out}/pairs/{atlas}/{target}.npz",
        study / f"images/{target}.nii.gz",
        scratch / "w.nii",
        labels=True,
    )
    return voxels_of(scratch / "w.nii")


def overall(study, out="out"):
    return [row for row in rows_of(study / out / "dice.csv") if row["label"] == "all"]


def test_estimates_are_near_the_truth_and_inside_their_intervals(finished, tmp_path):
    rows = overall(finished)
    assert [(row["atlas"], row["target"]) for row in rows] == [
        (f"s{atlas}", f"s{target}") for target in (5, 6, 7) for atlas in range(5)
    ]
    true = np.array(
        [
            mean_overlap(
                carried(finished, row["atlas"], row["target"], tmp_path),
                voxels_of(finished / f"truth/{row['target']}.nii.gz"),
            )
            for row in rows
        ]
    )
    dice, low, high = np.array([[float(row[name]) for name in ("dice", "low", "high")] for row in rows]).T
    assert np.abs(dice - true).mean() < 0.01
    assert np.mean((low <= true) & (true <= high)) >= 0.7
    assert (high - low).max() < 0.08
    assert not any(row["flag"] for row in rows)


def test_selection_ranks_by_the_estimate(finished, tmp_path):
    regqa("select-atlas", finished / "out/dice.csv", "-o", tmp_path / "s.csv", "--top", 2)
    for target in ("s5", "s6", "s7"):
        best = sorted(
            (row for row in overall(finished) if row["target"] == target), key=lambda row: -float(row["dice"])
        )[:2]
        chosen = [row for row in rows_of(tmp_path / "s.csv") if row["target"] == target]
        assert [(row["rank"], row["atlas"], row["low"]) for row in chosen] == [
            (str(rank), row["atlas"], row["low"]) for rank, row in enumerate(best, 1)
        ]


@pytest.mark.parametrize("method", ["opt-mul", "opt-add", "alg-mul", "alg-add"])
def test_loop_methods_need_only_the_four_arrays_and_give_no_interval(finished, tmp_path, method):
    table = np.load(finished / "out/loops.npz")
    np.savez(tmp_path / "bare.npz", **{name: table[name] for name in ("ids", "labels", "loops", "loop_dice")})
    regqa("estimate-dice", tmp_path / "bare.npz", "-o", tmp_path / "d.csv", "--method", method)
    rows = rows_of(tmp_path / "d.csv")
    assert [row["label"] for row in rows] == ["1", "2", "all"] * 15
    assert {row["low"] + row["high"] for row in rows} == {""}
    assert float(rows[2]["dice"]) == pytest.approx((float(rows[0]["dice"]) + float(rows[1]["dice"])) / 2, abs=1e-6)


def simulated_evidence(rng, atlases, targets):
    pairs = np.array([(atlas, scan) for scan in range(atlases + targets) for atlas in range(atlases) if atlas != scan])
    vote = rng.normal(0.8, 0.04, (len(pairs), 1))
    true = vote - 0.05 + rng.normal(0, 0.02, (atlases + targets, 1))[pairs[:, 1]] + rng.normal(0, 0.015, vote.shape)
    values = np.stack([vote, vote + 0.05, *np.full((3, *vote.shape), 0.85)], axis=-1)
    everything = np.ones(vote.shape, bool)
    fitted = calibrate(
        Evidence(pairs, values, np.where(pairs[:, 1:] < atlases, true, np.nan)), vote, everything, everything
    )
    new = pairs[:, 1] >= atlases
    return np.mean(np.abs(fitted.dice - true)[new] <= fitted.margin[new]), fitted.margin[new].mean()


def test_intervals_cover_errors_that_are_shared_within_a_target_and_widen_with_few_atlases():
    rng = np.random.default_rng(0)
    few, many = (np.mean([simulated_evidence(rng, atlases, 20) for _ in range(40)], axis=0) for atlases in (4, 12))
    assert 0.85 < few[0] < 0.98
    assert 0.85 < many[0] < 0.96
    assert few[1] > 1.15 * many[1]


def test_too_few_atlases_give_an_estimate_but_no_interval(study, finished):
    assert "too few atlases to calibrate" in regqa("run", study, "-o", study / "out", "--atlases", "s0,s1")
    rows = overall(study)
    assert {row["low"] + row["high"] for row in rows} == {""}
    fused = rows_of(study / "out/segmentations/volumes.csv")
    assert {row["low"] + row["high"] + row["volume_low"] + row["flag"] for row in fused} == {""}
    assert all(0.7 < float(row["dice"]) < 0.99 for row in rows + fused)


def test_with_too_few_atlases_a_large_scan_is_not_doubted_and_an_empty_prediction_fails(tmp_path):
    cohort = make_cohort(tmp_path, 4, 2, shape=(96, 90))
    save(cohort / "masks/s2.nii", np.zeros((96, 90), np.uint8))
    shutil.copy(cohort / "truth/s3.nii.gz", cohort / "masks")
    regqa("run", cohort, "-o", cohort / "out", "--predictions", cohort / "masks", "--jobs", 1)
    assert all(
        float(row["dice"]) > 0.85 and not row["flag"] for row in rows_of(cohort / "out/segmentations/volumes.csv")
    )
    verdicts = {row["id"]: row["verdict"] for row in rows_of(cohort / "out/scans.csv")}
    assert (verdicts["s2"], verdicts["s3"]) == ("failed", "good")


def test_a_targets_own_labels_reach_neither_its_estimate_nor_its_segmentation(study, finished):
    save(study / "labels/s6.nii.gz", voxels_of(study / "truth/s2.nii.gz"))
    regqa("run", study, "-o", study / "other", "--atlases", "s0,s1,s2,s3,s4")
    for name in ("dice.csv", "segmentations/s6.nii.gz", "pairs/s0/s6.npz"):
        assert (study / "other" / name).read_bytes() == (finished / "out" / name).read_bytes()


@pytest.mark.parametrize("atlases", [3, 5])
def test_a_held_out_atlas_is_estimated_without_any_true_dice_that_rests_on_its_labels(study, atlases):
    names = ",".join(f"s{atlas}" for atlas in range(atlases))
    regqa("compose-loops", study, study / "out/pairs", "-o", study / "l.npz", "--atlases", names, "--jobs", 1)
    table = read_loops(study / "l.npz")
    before = estimate_calibrated(table, on_atlases=True)
    table.evidence.true_dice[(table.evidence.pairs == 2).any(axis=1)] -= 0.03
    table.loop_dice[table.loops[:, 0] == 2] *= 0.9
    after, own = estimate_calibrated(table, on_atlases=True), before.pairs[:, 1] == 2
    for name in ("dice", "low", "high"):
        np.testing.assert_array_equal(getattr(after, name)[own], getattr(before, name)[own])
    assert np.abs(after.dice - before.dice)[~own].max() > 5e-3


@pytest.mark.parametrize("scans", [3, 5])
def test_in_a_fully_labelled_cohort_a_scans_own_labels_move_none_of_its_results(tmp_path, scans):
    cohort = make_cohort(tmp_path, scans, scans)

    def results():
        regqa("run", cohort, "-o", cohort / "out", "--jobs", 1)
        tables = {"dice.csv": ("dice", "low", "high"), "segmentations/volumes.csv": ("dice", "volume_ml")}
        cells = [
            (row["target"] == "s1", float(row[column] or 0))
            for table, columns in tables.items()
            for row in rows_of(cohort / "out" / table)
            for column in columns
        ]
        return np.array(cells).T

    own, before = results()
    segmented = (cohort / "out/segmentations/s1.nii.gz").read_bytes()
    labels = voxels_of(cohort / "truth/s1.nii.gz")
    save(cohort / "labels/s1.nii.gz", labels * (np.roll(labels, 2, axis=0) == labels))
    changes = np.abs(results()[1] - before)
    assert changes[own == 1].max() < 0.002
    assert (cohort / "out/segmentations/s1.nii.gz").read_bytes() == segmented
    assert changes[own == 0].max() > 0.05


def test_the_reported_coverage_is_out_of_sample(finished):
    """One atlas's own error cannot widen the interval that it is judged by."""
    table = read_loops(finished / "out/loops.npz")
    table.evidence.true_dice[table.evidence.pairs[:, 1] == 2] -= 0.07
    held_out = estimate_calibrated(table, on_atlases=True)
    assert (held_out.true_dice < held_out.low)[held_out.pairs[:, 1] == 2, -1].all()


def test_gross_failures_score_low_and_are_flagged(study):
    rng = np.random.default_rng(0)
    save(study / "images/noise.nii.gz", make_head(21)[0] + rng.normal(0, 900, (30, 34, 28)).astype(np.float32))
    save(study / "images/other.nii.gz", make_head(22, anatomy=5)[0][::-1].transpose(1, 0, 2))
    assert "noise, other: does not look like the atlases" in regqa("run", study, "-o", study / "out")
    sound, ruined = ([row for row in overall(study) if row["target"].startswith("s") == kind] for kind in (True, False))
    assert max(float(row["dice"]) for row in ruined) < min(float(row["dice"]) for row in sound) - 0.1
    assert all(row["flag"] for row in ruined)
    assert not any(row["flag"] for row in sound)
    assert all(
        row["flag"] and float(row["dice"]) < 0.5
        for row in rows_of(study / "out/segmentations/volumes.csv")
        if not row["target"].startswith("s")
    )


def test_a_mirrored_scan_that_a_turn_can_fit_is_doubted_and_its_estimate_holds(study):
    scan, truth = (voxels[:, ::-1] for voxels in make_head(20))
    save(study / "images/flipped.nii.gz", scan)
    regqa("run", study, "-o", study / "out")
    (row,) = (row for row in rows_of(study / "out/scans.csv") if row["verdict"] != "good")
    assert row["id"] == "flipped"
    assert float(row["dice"]) < mean_overlap(voxels_of(study / "out/segmentations/flipped.nii.gz"), truth) + 0.05


@pytest.mark.parametrize("atlases", ["s0", "s0,s1,s2,s3,s4"])
def test_identity_transforms_close_every_loop_and_still_score_badly(study, atlases):
    sitk.WriteTransform(sitk.AffineTransform(3), study / "same.tfm")
    rows = [f"s{moving},s{fixed},itk,same.tfm" for moving in range(8) for fixed in range(8) if moving != fixed]
    (study / "t.csv").write_text("\n".join(["moving,fixed,tool,files", *rows]))
    regqa("import-transforms", study, study / "t.csv", "-o", study / "same/pairs")
    regqa("compose-loops", study, study / "same/pairs", "-o", study / "same/loops.npz", "--atlases", atlases)
    regqa("estimate-dice", study / "same/loops.npz", "-o", study / "same/dice.csv")
    assert np.load(study / "same/loops.npz")["loop_dice"].min() == 1
    true = [
        mean_overlap(*(voxels_of(study / f"truth/{row[name]}.nii.gz") for name in ("atlas", "target")))
        for row in overall(study, "same")
    ]
    assert np.mean([float(row["dice"]) for row in overall(study, "same")]) < np.mean(true) + 0.08


@pytest.mark.parametrize(
    "spoil", [lambda labels: np.roll(labels, 3, axis=1), lambda labels: (3 - labels) % 3], ids=["shifted", "swapped"]
)
def test_an_atlas_with_wrong_labels_is_named_and_outvoted(study, spoil):
    save(study / "labels/s3.nii.gz", spoil(voxels_of(study / "truth/s3.nii.gz")))
    output = regqa("run", study, "-o", study / "out")
    assert [line for line in output.splitlines() if "Warning" in line] == [
        "Warning: atlas s3: label 1, 2 disagrees with the other atlases'; is it shifted or swapped?"
    ]
    assert all(bool(row["flag"]) == (row["atlas"] == "s3") == (float(row["dice"]) < 0.8) for row in overall(study))
    assert mean_overlap(voxels_of(study / "out/segmentations/s6.nii.gz"), voxels_of(study / "truth/s6.nii.gz")) > 0.9


def test_an_atlas_that_lacks_a_label_abstains_on_it(study):
    save(study / "labels/s3.nii.gz", (voxels_of(study / "truth/s3.nii.gz") == 1).astype(np.uint8))
    regqa("run", study, "-o", study / "out")
    rows = {
        row["label"]: row for row in rows_of(study / "out/dice.csv") if (row["atlas"], row["target"]) == ("s3", "s6")
    }
    assert float(rows["1"]["dice"]) > 0.85
    assert (rows["2"]["dice"], rows["2"]["flag"]) == ("0.0", "the atlas lacks this label")
    assert mean_overlap(voxels_of(study / "out/segmentations/s6.nii.gz"), voxels_of(study / "truth/s6.nii.gz")) > 0.9


def test_a_stray_label_in_one_atlas_does_not_sway_the_mean(study, finished):
    labels = voxels_of(study / "truth/s3.nii.gz").copy()
    labels[15, 17, 2] = 7
    save(study / "labels/s3.nii.gz", labels)
    assert "only one atlas draws label 7" in regqa("run", study, "-o", study / "out")
    ours, clean = (
        [float(row[name]) for row in overall(folder) for name in ("dice", "low")] for folder in (study, finished)
    )
    np.testing.assert_allclose(ours, clean, atol=0.003)


@pytest.mark.parametrize(
    ("atlases", "values", "cause"),
    [
        ("s0,s1,s2,s3,s4", [0, 17, 2], "label 1 of s0, s1, s4 lies in the place of label 17 of s2, s3"),
        ("s0,s1,s2,s4", [0, 17, 2], "label 1 of s0, s1, s4 lies in the place of label 17 of s2;"),
        ("s0,s1,s2,s3", [0, 2, 1], "label 1 of s0, s1 lies in the place of label 2 of s2, s3"),
    ],
)
def test_atlases_that_give_one_structure_two_values_are_refused(study, atlases, values, cause):
    for name in ("s2", "s3"):
        save(study / f"labels/{name}.nii.gz", np.uint8(values)[voxels_of(study / f"truth/{name}.nii.gz")])
    (line,) = refusal("run", study, "-o", study / "out", "--atlases", atlases, "--jobs", 1)
    assert cause in line


def test_a_failed_registration_is_no_conflict():
    both = np.ones(2, bool)
    assert counterparts(np.array([[0, 0.7], [0.7, 0]]), both, both).tolist() == [2, 1]
    assert counterparts(np.array([[0, 0.7], [0.1, 0]]), both, both).tolist() == [0, 0]


@pytest.fixture(scope="module")
def with_lesions(finished, tmp_path_factory):
    """Atlas s3 draws a lesion that target s7 has too. Only s3 draws label 2, which every scan has."""
    study = shutil.copytree(finished, tmp_path_factory.mktemp("lesions") / "study")
    lesion = np.linalg.norm(np.moveaxis(np.indices((30, 34, 28)), 0, -1) - [20, 23, 17], axis=-1) < 3.6
    for name in ("s3", "s7"):
        save(
            study / f"images/{name}.nii.gz",
            np.where(lesion, np.float32(900), voxels_of(study / f"images/{name}.nii.gz")),
        )
    for number in range(5):
        labels = voxels_of(study / f"truth/s{number}.nii.gz")
        save(study / f"labels/s{number}.nii.gz", np.where(lesion, np.uint8(9), labels) if number == 3 else labels % 2)
    regqa("run", study, "-o", study / "out")
    return study, lesion


@pytest.mark.parametrize("fusion", ["weighted", "majority", "best"])
def test_a_label_that_one_atlas_draws_is_given_only_where_the_target_looks_like_it(with_lesions, tmp_path, fusion):
    study, lesion = with_lesions
    regqa("segment", study, study / "out/pairs", study / "out/dice.csv", "-o", tmp_path, "--fusion", fusion, "-j", 1)
    fused = {name: voxels_of(tmp_path / f"{name}.nii.gz") for name in ("s5", "s6", "s7")}
    assert [(labels == 9).any() for labels in fused.values()] == [False, False, True]
    assert overlap(fused["s7"] == 9, lesion) > 0.75
    assert all(overlap(fused[name] == 2, voxels_of(study / f"truth/{name}.nii.gz") == 2) > 0.8 for name in fused)
    for row in rows_of(tmp_path / "volumes.csv"):
        assert row["flag"].endswith("rests on only 1 of 5 atlases") == (row["label"] != "1")
    drawn = {
        row["target"]: row for row in rows_of(study / "out/dice.csv") if (row["atlas"], row["label"]) == ("s3", "9")
    }
    assert {row["flag"] for row in drawn.values()} == {"rests on only 1 of 5 atlases"}
    assert float(drawn["s5"]["dice"]) < 0.1 < float(drawn["s7"]["dice"])


def test_a_table_without_means_is_ranked_by_them(tmp_path):
    (tmp_path / "d.csv").write_text("atlas,target,label,dice\na,t,1,0.9\na,t,2,0.5\nb,t,1,0.8\nb,t,2,0.7\n")
    regqa("select-atlas", tmp_path / "d.csv", "-o", tmp_path / "s.csv")
    assert [(row["atlas"], row["dice"]) for row in rows_of(tmp_path / "s.csv")] == [("b", "0.75")]


def test_each_fusion_against_a_plain_one(finished, tmp_path):
    for fusion in ("best", "majority"):
        regqa(
            "segment",
            finished,
            finished / "out/pairs",
            finished / "out/dice.csv",
            "-o",
            tmp_path / fusion,
            "--fusion",
            fusion,
        )
    shutil.copytree(finished / "out/segmentations", tmp_path / "weighted")
    gains = []
    for row in rows_of(finished / "out/selection.csv"):
        target, truth = row["target"], voxels_of(finished / f"truth/{row['target']}.nii.gz")
        each = {f"s{atlas}": carried(finished, f"s{atlas}", target, tmp_path) for atlas in range(5)}
        fused = {
            fusion: voxels_of(tmp_path / fusion / f"{target}.nii.gz") for fusion in ("best", "majority", "weighted")
        }
        assert np.array_equal(fused["best"], each[row["atlas"]])
        assert np.array_equal(
            fused["majority"],
            np.argmax([sum(labels == value for labels in each.values()) for value in range(3)], axis=0),
        )
        gains.append(
            mean_overlap(fused["weighted"], truth) - max(mean_overlap(labels, truth) for labels in each.values())
        )
        volumes = [row for row in rows_of(tmp_path / "weighted/volumes.csv") if row["target"] == target]
        assert [float(row["volume_ml"]) for row in volumes] == pytest.approx(
            [(fused["weighted"] == value).sum() * 3.75e-3 for value in (1, 2)], abs=1e-3
        )
        assert np.mean([float(row["dice"]) for row in volumes]) == pytest.approx(
            mean_overlap(fused["weighted"], truth), abs=0.02
        )
    assert np.mean(gains) > 0


def test_scores_of_a_worked_example():
    true, dice = np.array([[0.9, 0.8, 0.7], [0.5, 0.6, 0.4]]), np.array([[0.7, 0.9, 0.6], [0.5, 0.7, 0.3]])
    scores = score(true, dice, dice - 0.15, dice + 0.15)
    assert scores.pearson_r == pytest.approx(np.corrcoef(true.ravel(), dice.ravel())[0, 1])
    assert scores[2:] == pytest.approx((0.05, 0.25, 0.1, 5 / 6))


def test_evaluate_covers_every_method_and_matches_a_real_run(study, finished):
    shutil.copytree(study / "truth", study / "labels", dirs_exist_ok=True)
    regqa("evaluate", study, study / "out/pairs", "-o", study / "evaluation", "--splits", 2)
    rows = rows_of(study / "evaluation/splits.csv")
    assert len({row["method"] for row in rows}) == 9
    assert {(row["atlases"], row["targets"]) for row in rows} == {
        ("3", "1"),
        ("3", "3"),
        ("3", "5"),
        ("5", "1"),
        ("5", "2"),
        ("5", "3"),
    }
    assert (study / "evaluation/by-atlases.png").stat().st_size > 10_000

    atlases = np.sort(np.random.default_rng(0).permutation(8)[:5])
    regqa("run", study, "-o", study / "out", "--atlases", ",".join(f"s{atlas}" for atlas in atlases))
    errors = [
        abs(
            float(row["dice"])
            - mean_overlap(
                carried(study, row["atlas"], row["target"], study), voxels_of(study / f"truth/{row['target']}.nii.gz")
            )
        )
        for row in overall(study)
    ]
    (split,) = (
        row
        for row in rows
        if (row["method"], row["atlases"], row["targets"], row["seed"]) == ("calibrated", "5", "3", "0")
    )
    assert float(split["mean_absolute_error"]) == pytest.approx(np.mean(errors), abs=2e-5)


def test_the_atlases_teach_a_correction_that_mends_poor_registrations(study):
    sitk.WriteTransform(sitk.AffineTransform(3), study / "same.tfm")
    rows = [f"s{moving},s{fixed},itk,same.tfm" for moving in range(8) for fixed in range(8) if moving != fixed]
    (study / "t.csv").write_text("\n".join(["moving,fixed,tool,files", *rows]))
    regqa("import-transforms", study, study / "t.csv", "-o", study / "same")
    rows = [f"s{atlas},s{target},all,1" for atlas in range(5) for target in (5, 6, 7)]
    (study / "d.csv").write_text("\n".join(["atlas,target,label,dice", *rows]))
    reached = {}
    for fusion in ("weighted", "majority"):
        regqa("segment", study, study / "same", study / "d.csv", "-o", study / fusion, "--fusion", fusion)
        maps = [[voxels_of(study / kind / f"s{target}.nii.gz") for kind in (fusion, "truth")] for target in (5, 6, 7)]
        reached[fusion] = np.mean([mean_overlap(*both) for both in maps])
    assert reached["weighted"] > 0.93 > 0.85 > reached["majority"]
    assert "by another tool" in refusal("pack", study, study / "same", "-o", study / "a.npz")[0]


def test_a_scan_whose_registrations_were_not_judged_is_not_called_good(study):
    (study / "out/errors.csv").unlink()
    regqa("report", study, study / "out")
    assert {row["verdict"] for row in rows_of(study / "out/scans.csv")} == {"check"}
