import shutil
from pathlib import Path

import numpy as np
import pytest

import regqa as package
from tests.browser import data_of
from tests.commands import contents, pair_times, refusal, regqa, rewritten, rows_of
from tests.phantoms import make_cohort, make_head, save, voxels_of

TABLES = ["errors", "dice", "selection", "segmentations/volumes", "scans"]


@pytest.fixture(scope="module")
def segmented(tmp_path_factory):
    folder = make_cohort(tmp_path_factory.mktemp("accepting"), scans=6, atlases=3, shape=(56, 64))
    regqa("run", folder, "-o", folder / "out", "--jobs", 1)
    return folder


@pytest.fixture
def here(segmented, tmp_path, monkeypatch):
    """Inside a finished study of s3, s4 and s5 from three atlases."""
    monkeypatch.chdir(shutil.copytree(segmented, tmp_path / "study"))
    run()


pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.xdist_group("accepting")]


def run(*options):
    return regqa("run", ".", "-o", "out", "--jobs", 1, *options)


def accept(*arguments):
    return regqa("accept", ".", "out", *arguments)


def reviews():
    return {row["id"]: row["review"] for row in rows_of("out/scans.csv") if row["review"]}


def labels_of(name):
    return Path(f"out/segmentations/{name}.nii.gz")


def volumes_of(name):
    rows = rows_of("out/segmentations/volumes.csv")
    return [(row["volume_ml"], row["dice"], row["flag"]) for row in rows if row["target"] == name]


def atlases():
    return sorted({row["atlas"] for row in rows_of("out/dice.csv")})


def change_an_atlas():
    save(Path("labels/s0.nii.gz"), np.roll(voxels_of("labels/s0.nii.gz"), 1, axis=0))


def test_an_accepted_segmentation_stays_with_its_numbers_until_that_is_withdrawn():
    accept("s3")
    kept, rows, other = labels_of("s3").read_bytes(), volumes_of("s3"), labels_of("s4").read_bytes()
    change_an_atlas()
    run()
    assert (labels_of("s3").read_bytes(), volumes_of("s3"), reviews()) == (kept, rows, {"s3": "accepted"})
    assert labels_of("s4").read_bytes() != other
    assert "up to date" in run().splitlines()[-1]
    assert "stale" not in regqa("status", ".", "out")
    accept("s3", "--withdraw")
    assert "report.html: stale" in regqa("status", ".", "out")
    run()
    assert labels_of("s3").read_bytes() != kept
    assert (reviews(), list(Path("out/segmentations").glob("*automatic*"))) == ({}, [])


def test_an_accepted_file_outlasts_a_change_of_its_scan_and_the_scan_itself():
    accept("s3", "s4")
    kept = [labels_of(name).read_bytes() for name in ("s3", "s4")]
    save(Path("images/s3.nii.gz"), make_head(30, (56, 64))[0])
    Path("images/s4.nii.gz").unlink()
    run()
    assert [labels_of(name).read_bytes() for name in ("s3", "s4")] == kept
    assert reviews() == {"s3": "accepted, out of date"}
    assert labels_of("s3.automatic").exists()
    assert volumes_of("s4") == []
    accept("s4", "--withdraw")
    assert rows_of("out/review/decisions.csv")[1]["decision"] == "undecided"


def test_a_rejected_scan_is_marked_in_every_table_at_once_and_after_each_stage_and_costs_no_work():
    def check(mark):
        for table in TABLES:
            rows = rows_of(f"out/{table}.csv")
            about = ["s4" in (row.get(name) for name in ("id", "target", "moving", "fixed")) for row in rows]
            assert any(about)
            assert [row["review"] for row in rows] == [mark * each for each in about], table

    before = contents(Path("out"))
    accept("s4", "--reject", "--comment", "-motion")
    check("rejected")
    assert not {"Judging", "Segmenting", "Drawing"} & {line.split(":")[0].split()[0] for line in run().splitlines()}
    regqa("estimate-error", ".", "out/pairs", "-o", "out/errors.csv")
    regqa("estimate-dice", "out/loops.npz", "-o", "out/dice.csv")
    regqa("select-atlas", "out/dice.csv", "-o", "out/selection.csv")
    regqa("segment", ".", "out/pairs", "out/dice.csv", "-o", "out/segmentations")
    check("rejected")
    accept("s4", "--withdraw")
    after = contents(Path("out"))
    assert [name for name in before if before[name] != after[name]] == ["report.html"]
    assert rows_of("out/review/decisions.csv")[0]["comment"] == "'-motion"

    accept("s4", "--reject")
    change_an_atlas()
    assert "look at them again: s4 (rejected)" in run()
    check("rejected, out of date")
    assert "up to date" in run().splitlines()[-1]


def test_an_atlas_is_made_inside_the_study_and_only_corrected_labels_calibrate():
    users = {folder: contents(Path(folder)) for folder in ("images", "labels")}
    save(labels_of("s4"), voxels_of(labels_of("s4")).astype(np.int16))  # saved again, but not changed
    shutil.copy("truth/s3.nii.gz", labels_of("s3"))
    times, rows = pair_times(Path("out/pairs")), volumes_of("s4")
    (warning,) = (line for line in accept("s3", "s4", "--as-atlas").splitlines() if "Warning" in line)
    assert "labels that regqa made are about to teach regqa" in warning
    assert warning.endswith(": s4")
    run()
    assert atlases() == ["s0", "s1", "s2", "s3", "s4"]
    assert {row["target"] for row in rows_of("out/dice.csv")} == {"s5"}
    for table in ("segmentations/held-out", "dice-held-out"):
        assert {row["target"] for row in rows_of(f"out/{table}.csv")} == {"s0", "s1", "s2", "s3"}
    assert [row[0] for row in volumes_of("s4")] == [row[0] for row in rows]
    assert reviews() == {"s3": "accepted", "s4": "accepted"}
    assert {row["verdict"] for row in rows_of("out/scans.csv")} == {"good"}
    assert {folder: contents(Path(folder)) for folder in users} == users
    assert rewritten(times, Path("out/pairs")) == set()

    run("--atlases", "s0,s1,s4")
    assert atlases() == ["s0", "s1", "s3", "s4"]
    accept("s4", "--reject")
    run()
    assert atlases() == ["s0", "s1", "s2", "s3"]


def test_an_edit_reaches_an_atlas_only_when_it_is_accepted_and_a_new_scan_ends_it():
    accept("s3", "--as-atlas")
    run()
    copy = voxels_of("out/review/atlases/s3.nii.gz")
    shutil.copy("truth/s3.nii.gz", labels_of("s3"))
    run()
    assert reviews() == {"s3": "accepted, out of date"}
    assert "s3" in atlases()
    assert np.array_equal(voxels_of("out/review/atlases/s3.nii.gz"), copy)
    assert {flag for _, _, flag in volumes_of("s3")} == {"edited: regqa did not write this"}
    assert (
        next(scan for scan in data_of(Path("out/report.html"))["scans"] if scan["id"] == "s3")["drawnBy"]
        == "the edited segmentation"
    )
    accept("s3")
    assert np.array_equal(voxels_of("out/review/atlases/s3.nii.gz"), voxels_of("truth/s3.nii.gz"))
    save(Path("images/s3.nii.gz"), make_head(30, (56, 64))[0])
    assert "atlases no more" in run()
    assert "s3" not in atlases()


def draw_by_name():
    for path in list(Path("labels").iterdir()):
        for value, name in ((1, "zona"), (2, "ala")):
            save(Path("labels", path.name[:2], f"{name}.nii.gz"), (voxels_of(path) == value).astype(np.uint8))
        path.unlink()
    run()


def test_among_atlases_that_draw_by_name_the_new_one_does_too():
    draw_by_name()
    accept("s3", "--as-atlas")
    run()
    assert "s3" in atlases()
    assert all(float(row["dice"]) > 0.8 for row in rows_of("out/dice.csv") if row["atlas"] == "s3")


def test_a_new_structure_does_not_renumber_an_accepted_file_unseen():
    draw_by_name()
    accept("s3")
    rows = volumes_of("s3")
    for name in ("s0", "s1", "s2"):
        save(Path("labels", name, "aditus.nii.gz"), np.pad(np.ones((4, 4), np.uint8), [(12, 40), (20, 40)]))
    (line,) = refusal("run", ".", "-o", "out", "--jobs", 1)
    assert "s3.nii.gz: is edited or accepted, and has ala as label 1, which would now be 2" in line
    Path("dataset.json").write_text('{"labels": {"ala": 1, "zona": 2, "aditus": 3}}')
    run()
    assert (volumes_of("s3"), len(volumes_of("s4"))) == (rows, 3)


def test_with_every_target_made_an_atlas_no_label_comes_back_to_its_own_scan():
    assert "no scan is left to segment" in accept("s3,s4,s5", "--as-atlas")
    run()
    assert {row["atlas"] for row in rows_of("out/dice.csv") if row["target"] == "s0"} == {"s1", "s2"}


def test_a_correction_in_another_file_is_not_passed_over_in_silence():
    run("--format", "seg.nrrd")
    shutil.copy("out/segmentations/s4.seg.nrrd", "out/segmentations/s3.seg.nrrd")
    assert "s3.seg.nrrd: is edited" in refusal("accept", ".", "out", "s3", "--as-atlas")[0]
    (warning,) = (line for line in accept("s3", "s4").splitlines() if "Warning" in line)
    assert warning.endswith("describes them: out/segmentations/s3.seg.nrrd")
    assert "had all of these decisions already" in accept("s4")
    assert "no longer hold: s4 (accepted)" in accept("s4", "--reject")


def test_with_predictions_the_decision_and_the_atlas_are_the_prediction():
    run("--predictions", shutil.copytree("truth", "masks"))
    assert "another tool's masks are about to teach" in accept("s3", "--as-atlas")
    accept("s4", "s5", "--reject")
    assert {(row["target"], row["review"]) for row in rows_of("out/scores.csv")} == {
        ("s3", ""),
        ("s4", "rejected"),
        ("s5", "rejected"),
    }
    assert np.array_equal(voxels_of("out/review/atlases/s3.nii.gz"), voxels_of("truth/s3.nii.gz"))
    save(Path("masks/s5.nii.gz"), voxels_of("masks/s5.nii.gz") & 1)
    run()
    assert reviews() == {"s3": "accepted", "s4": "rejected", "s5": "rejected, out of date"}


def test_against_a_template_the_decision_is_on_the_registration_too():
    shutil.rmtree("out")
    template = ["--template", shutil.copy("images/s0.nii.gz", "t.nii.gz"), "--template-labels", "labels/s0.nii.gz"]
    run(*template)
    accept("s3")
    accept("s4", "--reject")
    assert {row["id"] for row in rows_of("out/regions.csv") if row["review"]} == {"s4"}
    assert "no labels to take" in refusal("accept", ".", "out", "s3", "--as-atlas")[0]
    kept = labels_of("s3").read_bytes()
    change_an_atlas()
    run()
    assert (labels_of("s3").read_bytes(), reviews()) == (kept, {"s3": "accepted", "s4": "rejected, out of date"})
    save(Path("t.nii.gz"), make_head(31, (56, 64))[0])
    run()
    assert (labels_of("s3").read_bytes(), reviews()["s3"]) == (kept, "accepted, out of date")


def test_ratings_as_people_type_them():
    accept("s2", "s5")
    Path("mine.csv").write_text(
        'Second look\n\nID;Comment;Decision\nS3;;Accept\ns4;"two\nlines";REJECTED\ns5;;\ns2;look again;\n', "utf-8-sig"
    )
    kept = package.accept(".", "out", ratings="mine.csv")
    assert {name: (each.decision, each.comment) for name, each in kept.items()} == {
        "s2": ("accepted", "look again"),
        "s3": ("accepted", ""),
        "s4": ("rejected", "two lines"),
        "s5": ("accepted", ""),
    }


def test_a_rating_of_an_older_file_is_out_of_date_and_neither_holds_nor_teaches():
    accept("s3")
    shutil.move("out/review/decisions.csv", "old.csv")
    change_an_atlas()
    run()
    assert "out of date" in accept("--ratings", "old.csv", "--as-atlas")
    assert reviews() == {"s3": "accepted, out of date"}
    assert not Path("out/review/atlases").exists()


def test_bad_input_is_refused_in_one_line_and_changes_nothing():
    save(labels_of("s5"), np.zeros((56, 64), np.uint8))
    before = contents(Path("out"))
    for text, arguments, cause in [
        ("", [], "give the ids"),
        ("", ["s3", "s9"], "has no scan 's9'"),
        ("", ["s3", "--reject", "--as-atlas"], "only an accepted scan"),
        ("", ["s3", "s5", "--as-atlas"], "s5.nii.gz: "),
        ("id,decision\ns3,accepted\ns9,accepted", [], "r.csv, line 3: out has no scan 's9'"),
        ("id,decision\ns3,maybe", [], "r.csv, line 2: the decision 'maybe'"),
        ("id,decision\ns3,accept\ns3,reject", [], "r.csv, line 3: s3 is rated twice"),
        ('id,decision,comment\ns3,accept,"odd\ns4,reject,', [], "a quote is left open"),
        ("id,verdict\ns3,good", [], "r.csv: has no column named decision"),
    ]:
        Path("r.csv").write_text(text)
        (line,) = refusal("accept", ".", "out", *arguments, *["--ratings", "r.csv"] * bool(text))
        assert cause in line
    assert "holds no registrations" in refusal("accept", ".", "images", "s3")[0]
    assert contents(Path("out")) == before
