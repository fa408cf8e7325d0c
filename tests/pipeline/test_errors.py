import shutil

import numpy as np
import pytest

import regqa as api
from regqa.study.error_tables import ErrorTable
from tests.commands import exit_status, pair_times, refusal, regqa, rewritten, rows_of
from tests.imports import import_rows, spoil
from tests.phantoms import make_cohort, make_head, save, voxels_of


@pytest.fixture
def unlabelled(tmp_path):
    return make_cohort(tmp_path / "cohort", scans=6, atlases=0, shape=(56, 64))


def verdicts_in(path, *keys):
    return {"/".join(row[key] for key in keys): row["verdict"] for row in rows_of(path)}


def test_a_cohort_without_labels_runs_and_an_odd_scan_takes_the_blame(unlabelled):
    out = unlabelled / "out"
    assert "with no labels" in regqa("check", unlabelled)
    assert "no labels were found" in regqa("run", unlabelled, "-o", out, "--strict", "--jobs", 1)
    assert set(verdicts_in(out / "errors.csv", "moving", "fixed").values()) == {"good"}
    assert {path.name for path in out.glob("[!.]*")} == {"pairs", "errors.csv", "scans.csv", "report.html"}
    assert "Carry on" not in regqa("status", unlabelled, out)

    save(unlabelled / "images/odd.nii.gz", np.random.default_rng(0).normal(size=(56, 64)))
    assert "errors.csv: stale" in regqa("status", unlabelled, out)
    assert exit_status("run", unlabelled, "-o", out, "--strict", "--jobs", 1) == 3
    pairs, scans = rows_of(out / "errors.csv"), rows_of(out / "scans.csv")
    assert all((row["verdict"] == "good") == ("odd" not in (row["moving"], row["fixed"])) for row in pairs)
    assert [float(row["risk"]) for row in pairs] == sorted((float(row["risk"]) for row in pairs), reverse=True)
    assert "most pairs of odd" in pairs[0]["reason"]
    assert list(scans[0]) == ["id", "verdict", "dice", "low", "high", "error_mm", "reason", "review", "fused_dice"]
    assert [(row["id"], row["verdict"]) for row in scans if row["verdict"] != "good"] == [("odd", "failed")]
    assert all(count in (out / "report.html").read_text("utf-8") for count in (">6 good<", ">1 failed<"))


def test_one_spoilt_pair_takes_the_blame_and_its_map_shows_the_size(unlabelled):
    regqa("register-all-pairs", unlabelled, "-o", unlabelled / "own", "--jobs", 1)
    rows = []
    for pair in pair_times(unlabelled / "own"):
        api.export_transform(unlabelled / f"own/{pair}.npz", unlabelled / f"{pair.replace('/', '-')}.nii")
        rows.append(f"{pair.replace('/', ',')},itk,{pair.replace('/', '-')}.nii")
    spoil(unlabelled / "s1-s4.nii", [9, 0])
    import_rows(unlabelled, *rows)
    table, maps = unlabelled / "errors.csv", unlabelled / "maps"
    regqa("estimate-error", unlabelled, unlabelled / "pairs", "-o", table, "--maps", maps, "--jobs", 1)
    doubted = [row for row in rows_of(table) if row["verdict"] != "good"]
    assert [(row["moving"], row["fixed"]) for row in doubted] == [("s1", "s4")]
    assert "most pairs" not in doubted[0]["reason"]
    assert np.nanmedian(voxels_of(maps / "s1/s4.nii.gz")) == pytest.approx(9, abs=1)
    assert np.nanmedian(voxels_of(maps / "s4/s1.nii.gz")) < 1


def test_transforms_that_close_every_loop_but_align_nothing_are_not_good(tmp_path):
    for number in range(4):
        save(
            tmp_path / f"images/s{number}.nii.gz",
            np.roll(np.pad(make_head(number, (56, 64))[0], 20), 7 * number - 10, 0),
        )
    (tmp_path / "identity.mat").write_text("1 0 0\n0 1 0\n0 0 1\n")
    import_rows(
        tmp_path, *(f"s{one},s{other},greedy,identity.mat" for one in range(4) for other in range(4) if one != other)
    )
    assert "good" not in {each.verdict for each in api.estimate_error(tmp_path, tmp_path / "pairs", jobs=1).values()}


def test_labels_change_no_verdict(study):
    shutil.rmtree(study / "labels")
    before = pair_times(study / "out/pairs")
    regqa("estimate-error", study, study / "out/pairs", "-o", study / "bare.csv", "--jobs", 2)
    assert (study / "bare.csv").read_bytes() == (study / "out/errors.csv").read_bytes()
    assert len(rows_of(study / "bare.csv")) == 56
    assert not rewritten(before, study / "out/pairs")


def test_without_labels_the_pairs_grow_with_the_scans(tmp_path):
    counts = [
        api.register_all_pairs(
            make_cohort(tmp_path / str(scans), scans, 0, (24, 24)), tmp_path / "p", jobs=1, dry_run=True
        )
        for scans in (10, 30)
    ]
    assert counts == [60, 180]


@pytest.mark.parametrize("column", ["lables", "Segmentation", "outlines"])
def test_a_column_that_looks_like_labels_is_named(slices, column):
    rows = [f"s{number},images/s{number}.nii.gz,{40 + number},truth/s{number}.nii.gz" for number in range(3)]
    (slices / "c.csv").write_text("\n".join([f"id,image,age,{column}", *rows]))
    said = regqa("check", slices / "c.csv")
    assert "no labels were found" in said
    assert f"the column {column!r} holds" in said


def test_stages_that_need_labels_say_so(unlabelled):
    regqa("register-all-pairs", unlabelled, "-o", unlabelled / "out/pairs", "--jobs", 1)
    assert "no atlas" in refusal("compose-loops", unlabelled, unlabelled / "out/pairs", "-o", unlabelled / "l.npz")[0]
    assert "estimate-error" in refusal("report", unlabelled, unlabelled / "out")[0]


def test_the_table_reads_back_as_a_spreadsheet_saves_it(finished, tmp_path):
    text = (finished / "out/errors.csv").read_text("utf-8")
    (tmp_path / "e.csv").write_text(
        "Verdicts\n\n" + text.replace(",good,", ",Good,").replace("risk", "RISK"), "utf-8-sig"
    )
    assert ErrorTable.read(tmp_path / "e.csv") == ErrorTable.read(finished / "out/errors.csv")
