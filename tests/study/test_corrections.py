import shutil

import numpy as np
import pytest

from regqa.core.image import scale_and_shift
from regqa.pipeline.single import register_linear
from tests.commands import contents, pair_times, refusal, regqa, results, rewritten
from tests.phantoms import ROOT, make_head, rotation, save


@pytest.fixture
def corrected(tmp_path, monkeypatch):
    """A run on three small CT scans with a forest, one scan's boxes and one pair's linear transform."""
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/released/0.1.0", tmp_path / "study"))
    run("--forest", "forest.npz", "--boxes", "boxes", "--linear", "linear")
    return tmp_path / "study"


def run(*options, output="new"):
    return regqa("run", "three.csv", "-o", output, "--jobs", 1, *options)


def redone(study, *options):
    before = pair_times(study / "new/pairs")
    run(*options)
    return rewritten(before, study / "new/pairs")


def test_a_study_remembers_its_corrections_when_their_files_are_gone_and_it_has_moved(corrected, monkeypatch):
    before = contents(corrected / "new/pairs")
    assert redone(corrected) == set()
    for name in ("boxes", "linear", "new/pairs/.scans", "new/pairs/torso_00"):
        shutil.rmtree(name)
    (corrected / "forest.npz").unlink()
    monkeypatch.chdir(moved := corrected.rename(corrected.with_name("moved")))
    assert "its own forest; the boxes of torso_03; the linear transforms of torso_00/torso_04" in run()
    assert contents(moved / "new/pairs") == before


def test_an_edit_to_a_correction_is_picked_up(corrected):
    boxes = corrected / "boxes/torso_03.csv"
    boxes.write_text("\n".join(boxes.read_text().splitlines()[:-1]))
    assert ["torso_03" in pair for pair in redone(corrected)] == [True] * 4


def test_it_forgets_when_told(corrected):
    (corrected / "empty").mkdir()
    assert redone(corrected, "--linear", "empty") == {"torso_00/torso_04"}
    assert "no longer corrected" in run("--forget", "boxes", "--forget", "forest", "--forget", "linear")
    run(output="fresh")
    assert results(corrected / "new") == results(corrected / "fresh")


def test_a_lost_or_damaged_record_never_brings_the_automatic_pairs_back(corrected):
    record = corrected / "new/pairs/.corrections.json"
    record.write_text("{")
    assert ".corrections.json: is damaged" in refusal("run", "three.csv", "-o", "new")[0]
    record.unlink()
    assert "give that once more" in refusal("run", "three.csv", "-o", "new")[0]
    assert redone(corrected, "--forest", "forest.npz") == set()


def test_a_linear_transform_between_tilted_slices_keeps_its_meaning(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(3):
        affine = rotation([20 * number, 10, 0]) @ scale_and_shift([1.5, 1.25, 2], [5, -9, 30])
        for kind, voxels in zip(["images", "labels"], make_head(number, (56, 64)), strict=True):
            save(tmp_path / kind / f"s{number}.nii.gz", voxels, affine)
    matrix = register_linear("images/s1.nii.gz", "images/s2.nii.gz", "linear/s2/s1.tfm", "rigid")
    regqa("register-all-pairs", ".", "-o", "pairs", "--linear", "linear")
    np.testing.assert_allclose(np.load("pairs/s2/s1.npz")["linear"], matrix, atol=1e-8)
