"""tests/released holds a study for each release, as scripts/pin_release.py wrote it with that release."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from regqa.io.boxes import read_boxes
from regqa.io.pairs import read_pair
from tests.commands import refusal, regqa, rows_of
from tests.phantoms import ROOT, voxels_of


@pytest.fixture(params=sorted((ROOT / "tests/released").iterdir()), ids=lambda path: path.name)
def released(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "study"))
    return request.param


def numbers(path, column):
    return [float(row[column]) for row in rows_of(path)]


def test_its_pair_files_warp_as_they_did(released):
    assert all(read_pair(path).positive_jacobian == 1 for path in released.glob("**/torso_*/torso_*.npz"))
    pair = "out/pairs/torso_00/torso_03.npz"
    regqa("warp", "labels/torso_00.nii.gz", pair, "--reference", "images/torso_03.nii.gz", "-o", "w.nii", "--labels")
    assert np.mean(voxels_of("w.nii") != voxels_of("warped.nii.gz")) < 1e-4
    regqa("export-transform", pair, "-o", "field.nii")
    assert voxels_of("field.nii").shape == (*voxels_of("w.nii").shape, 1, 3)


def test_its_plan_loops_and_tables_are_current(released):
    status = regqa("status", "cohort.csv", "out")
    assert "20 done, 0 failed, 0 left" in status
    assert all(f"{name}: done" in status for name in ("loops.npz", "dice.csv", "segmentations"))
    regqa("report", "cohort.csv", "out")
    regqa("select-atlas", "out/dice.csv", "-o", "selection.csv")
    assert rows_of("selection.csv") == [row | {"review": ""} for row in rows_of("out/selection.csv")]


def test_each_stage_runs_on_its_files(released):
    regqa("estimate-dice", "out/loops.npz", "-o", "dice.csv")
    regqa("compose-loops", "cohort.csv", "out/pairs", "-o", "loops.npz")
    regqa("segment", "cohort.csv", "out/pairs", "out/dice.csv", "-o", "segmentations")
    np.testing.assert_allclose(np.load("loops.npz")["loop_dice"], np.load("out/loops.npz")["loop_dice"], atol=0.01)
    np.testing.assert_allclose(numbers("dice.csv", "dice"), numbers("out/dice.csv", "dice"), atol=0.05)
    np.testing.assert_allclose(
        numbers("segmentations/volumes.csv", "volume_ml"),
        numbers("out/segmentations/volumes.csv", "volume_ml"),
        rtol=0.2,  # the fusion has changed since, and these organs are a few voxels across
    )


def test_its_forest_and_boxes_open(released):
    regqa("localize", "images/torso_03.nii.gz", "-o", "boxes.csv", "--forest", "forest.npz")
    own, shipped = (read_boxes(path).only(["liver", "spleen"]) for path in ("boxes.csv", "boxes/torso_03.csv"))
    assert np.linalg.norm(own.centres - shipped.centres, axis=1).max() < 40


def test_the_python_example_of_0_1_0_carries_its_study_on(released):
    from regqa.pipeline.all_pairs import PairSettings
    from regqa.pipeline.chain import run

    layout = run("cohort.csv", "out", PairSettings(partners=4), jobs=8)
    assert layout.report.exists()
    assert sorted(path.name for path in layout.segmentations.iterdir()) == [
        "held-out.csv",
        "torso_03.nii.gz",
        "torso_04.nii.gz",
        "volumes.csv",
    ]
    assert not any("edited" in row["flag"] for row in rows_of(layout.segmentations / "volumes.csv"))


def test_its_corrections_are_kept_without_their_files(released):
    before = {
        path.relative_to(released): read_pair(path).transform.linear for path in released.glob("corrected/*/*.npz")
    }
    for folder in ("boxes", "linear"):
        shutil.rmtree(folder)
    for _ in range(2):
        output = regqa("register-all-pairs", "three.csv", "-o", "corrected")
        assert "the boxes of torso_03; the linear transforms of torso_00/torso_04" in output
    given = Path("corrected/torso_00/torso_04.npz")
    assert np.array_equal(read_pair(given).transform.linear, before[given])


def test_its_own_forest_is_asked_for_once(released):
    (line,) = refusal("register-all-pairs", "three.csv", "-o", "own-forest")
    assert "--forest" in line
    regqa("register-all-pairs", "three.csv", "-o", "own-forest", "--forest", "forest.npz")
    assert "0 to register" in regqa("register-all-pairs", "three.csv", "-o", "own-forest")


EXAMPLES = [
    pytest.param(example, id=page.name)
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for example in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
]


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_manuals_python_examples_print_what_their_comments_say(released, example, capsys):
    Path("sample_data").symlink_to(".")
    exec(example)
    assert capsys.readouterr().out.splitlines() == re.findall(r"^print.*  # (.*)", example, re.MULTILINE) != []
