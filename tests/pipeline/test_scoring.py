import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

from regqa.fusion import scoring
from tests.browser import data_of
from tests.commands import refusal, regqa, rows_of
from tests.phantoms import make_head, mean_overlap, save, voxels_of


def spoilt(labels, kind):
    first, spoilt = labels == 1, labels.copy()
    if kind == "islands":
        spoilt[22:25, 24:27, 18:21] = 1
    if kind == "leak":
        spoilt[
            ndimage.binary_dilation(first, np.ones((3, 1, 3)), 4) & (labels == 0) & (np.indices(first.shape)[2] > 14)
        ] = 1
    if kind == "slices":
        spoilt[:, :, ::2][first[:, :, ::2]] = 0
    return {"missing": labels * ~first, "swapped": (3 - labels) % 3}.get(kind, spoilt)


KINDS = {
    "s5": ("perfect", ""),
    "s6": ("islands", scoring.ISLANDS),
    "s7": ("leak", scoring.LEAK),
    "s8": ("slices", scoring.INCOMPLETE),
    "s9": ("missing", scoring.MISSING),
    "s10": ("swapped", "lies in the place of label 2: swapped?"),
}


@pytest.fixture(scope="module")
def scored(finished, tmp_path_factory):
    """A run with one kind of prediction for each target. Read it, but never write."""
    study = shutil.copytree(finished, tmp_path_factory.mktemp("scored") / "study")
    for name, (kind, _) in KINDS.items():
        scan, labels = make_head(int(name[1:]))
        save(study / f"images/{name}.nii.gz", scan)
        save(study / f"truth/{name}.nii.gz", labels)
        save(study / f"masks/{name}.nii.gz", spoilt(labels, kind))
    (study / "masks/s5.npz").write_text("a network's probabilities")
    regqa("run", study, "-o", study / "out", "--predictions", study / "masks", "--partners", 0)
    return study


@pytest.fixture
def again(scored, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(scored, tmp_path / "study"))


def test_scores_follow_the_true_dice_and_name_what_is_wrong(scored):
    rows = rows_of(scored / "out/scores.csv")
    assert list(rows[0])[:6] == ["target", "label", "dice", "low", "high", "flag"]
    assert [row["label"] for row in rows] == ["1", "2", "all"] * 6
    overall = {row["target"]: float(row["dice"]) for row in rows if row["label"] == "all"}
    assert list(overall.values()) == sorted(overall.values())
    assert max(overall, key=overall.get) == "s5"
    for name, (_, flag) in KINDS.items():
        true = mean_overlap(*(voxels_of(scored / kind / f"{name}.nii.gz") for kind in ("masks", "truth")))
        first, second, _ = (row["flag"] for row in rows if row["target"] == name)
        assert overall[name] == pytest.approx(true, abs=0.05)
        assert flag in first
        assert (bool(first), bool(second)) == (name != "s5", name == "s10")


def test_scans_and_the_report_put_the_worst_prediction_first(scored):
    scans = rows_of(scored / "out/scans.csv")
    overall = [row for row in rows_of(scored / "out/scores.csv") if row["label"] == "all"]
    for scan, score in zip(scans, overall, strict=False):
        assert [scan[name] for name in ("id", "dice", "low", "high")] == [
            score[name] for name in ("target", "dice", "low", "high")
        ]
        assert scan["reason"].startswith(score["flag"])
        assert float(scan["fused_dice"]) > 0.9
    assert [scan["verdict"] for scan in scans[:6]] == ["failed", "failed", "check", "check", "check", "good"]
    assert [scan["id"] for scan in data_of(scored / "out/report.html")["scans"]] == [scan["id"] for scan in scans]


@pytest.mark.usefixtures("again")
def test_a_rerun_remembers_the_predictions_and_scores_only_what_changed():
    before = rows_of("out/scores.csv")
    shutil.copy("truth/s10.nii.gz", "masks/s10.nii.gz")
    assert "scores.csv: stale\nreport.html: stale" in regqa("status", ".", "out")
    assert "mend it with regqa score" in refusal("report", ".", "out")[0]
    regqa("run", ".", "-o", "out", "--partners", 0)
    after = rows_of("out/scores.csv")
    assert [row for row in after if row["target"] != "s10"] == before[3:]
    assert all(float(row["dice"]) > 0.9 for row in after if row["target"] == "s10")
    assert "report.html is up to date" in regqa("run", ".", "-o", "out", "--partners", 0)
    header, *lines = Path("out/scores.csv").read_text().splitlines()
    Path("out/scores.csv").write_text("\n".join([header, *reversed(lines)]))
    regqa("report", ".", "out", "-o", "sorted.html")
    assert Path("sorted.html").read_bytes() == Path("out/report.html").read_bytes()


@pytest.mark.usefixtures("again")
def test_predictions_as_people_save_them_and_one_that_does_not_fit():
    labels = voxels_of("masks/s7.nii.gz")
    save(Path("other/S7.NII"), labels.astype(np.float32), orientation="SPR")
    save(Path("other/s5.nii"), np.where(voxels_of("truth/s5.nii.gz") == 0, np.uint8(7), voxels_of("truth/s5.nii.gz")))
    save(Path("other/s6.nii"), labels, np.eye(4))
    (line,) = refusal("score", ".", "out/pairs", "--predictions", "other", "-o", "s.csv")
    assert "other/s6.nii: does not fit its image" in line
    found, clean = (
        [list(row.values())[:6] for row in rows_of(path) if row["target"] == "s7"]
        for path in ("s.csv", "out/scores.csv")
    )
    assert found == clean
    flagged = [(row["label"], row["flag"]) for row in rows_of("s.csv") if row["target"] == "s5" and row["flag"]]
    assert flagged == [("7", "no atlas draws this label"), ("all", "label 7: no atlas draws this label")]


@pytest.mark.usefixtures("again")
def test_a_structure_that_is_absent_or_a_mask_that_cannot_be_read_leaves_no_scan_good():
    scan, labels = make_head(5)
    save(Path("images/s5.nii.gz"), np.where(ndimage.binary_dilation(labels == 1), np.float32(400), scan))
    save(Path("masks/s5.nii.gz"), labels & 2)
    Path("masks/s6.nii.gz").write_text("xx")
    (line,) = refusal("run", ".", "-o", "out", "--partners", 0)
    assert "s6.nii.gz: " in line
    scans = {row["id"]: row for row in rows_of("out/scans.csv")}
    assert "does not look like this structure" in scans["s5"]["reason"]
    assert "no prediction" in scans["s6"]["reason"]
    assert "good" not in (scans["s5"]["verdict"], scans["s6"]["verdict"])


def test_predictions_that_cannot_be_scored_are_refused_before_any_work(study):
    (study / "empty").mkdir()
    for options, cause in [
        (["empty"], "such as s5.nii.gz"),
        (["truth", "--template", study / "images/s0.nii.gz"], "against atlases"),
    ]:
        (line,) = refusal("run", study, "-o", study / "new", "--predictions", study / options[0], *options[1:])
        assert cause in line
    assert not (study / "new").exists()
