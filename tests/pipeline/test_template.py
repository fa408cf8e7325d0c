import contextlib
import shutil
from pathlib import Path

import numpy as np
import pytest

import regqa as api
from tests.commands import contents, exit_status, pair_times, refusal, regqa, rewritten, rows_of
from tests.imports import spoil
from tests.phantoms import make_cohort, make_head, mean_overlap, save, voxels_of

IDS = [f"s{number}" for number in range(9)]
RUN = ["run", ".", "-o", "out", "--jobs", 1]
TEMPLATE = ["--template", "t.nii.gz", "--template-labels", "t-labels.nii.gz"]
PATTERN = ["--transforms", "mine/{id}.nii", "--tool", "itk"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Nine scans, a template with labels, and a sound field onto it for each scan."""
    folder = make_cohort(tmp_path_factory.mktemp("template"), scans=len(IDS), atlases=0)
    for name, voxels in zip(("t", "t-labels"), make_head(50), strict=True):
        save(folder / f"{name}.nii.gz", voxels)
    for name in IDS:
        api.register(folder / "t.nii.gz", folder / f"images/{name}.nii.gz").save(folder / f"mine/{name}.nii")
    return folder


@pytest.fixture(autouse=True)
def inside(made, tmp_path):
    with contextlib.chdir(shutil.copytree(made, tmp_path / "study")):
        yield


def doubted():
    return {row["id"]: row for row in rows_of("out/scans.csv") if row["verdict"] != "good"}


def test_every_scan_is_registered_to_the_template_and_gets_its_labels():
    regqa(*RUN, *TEMPLATE, "--strict")
    pairs = pair_times(Path("out/pairs"))
    assert {f"{name}/template" for name in IDS} < pairs.keys()
    assert len(pairs) == 4 * len(IDS)
    assert sorted(row["id"] for row in rows_of("out/scans.csv")) == IDS
    for name in IDS:
        assert mean_overlap(voxels_of(f"out/segmentations/{name}.nii.gz"), voxels_of(f"truth/{name}.nii.gz")) > 0.85
    assert {(row["id"], row["label"]) for row in rows_of("out/regions.csv")} == {(i, v) for i in IDS for v in "12"}

    before = contents(Path("out"))
    assert "up to date" in regqa(*RUN)  # the template is remembered
    assert contents(Path("out")) == before
    assert "Carry on" not in regqa("status", ".", "out")
    assert not rewritten(pairs, Path("out/pairs"))


def test_the_users_registrations_are_judged_and_never_changed():
    spoil("mine/s2.nii", [0, 14, 0])
    spoil("mine/s5.nii", [0, 0, 6], centre=np.argwhere(voxels_of("t-labels.nii.gz") == 1).mean(axis=0), width=5)
    mine = contents(Path("mine"))
    assert exit_status(*RUN, *TEMPLATE, *PATTERN, "--strict") == 3
    assert contents(Path("mine")) == mine
    assert {name: row["verdict"] for name, row in doubted().items()} == {"s2": "failed", "s5": "check"}
    errors = {(row["id"], row["label"]): float(row["error_mm"]) for row in rows_of("out/regions.csv")}
    assert errors["s5", "1"] > 2 > 1 > errors["s5", "2"]
    assert {row["target"] for row in rows_of("out/segmentations/volumes.csv") if row["flag"]} == {"s2", "s5"}

    truth = voxels_of("truth/s2.nii.gz")
    assert mean_overlap(voxels_of("out/segmentations/s2.nii.gz"), truth) < 0.3
    assert "offered/s2.npz" in doubted()["s2"]["reason"]
    offered = api.Registration.load("out/offered/s2.npz").inverse.warp("t-labels.nii.gz", labels=True)
    assert mean_overlap(np.asarray(offered.dataobj), truth) > 0.85

    pairs = pair_times(Path("out/pairs"))
    api.export_transform("out/offered/s2.npz", "mine/s2.nii")
    regqa(*RUN)
    assert rewritten(pairs, Path("out/pairs")) == {"s2/template"}
    assert list(doubted()) == ["s5"]
    assert not Path("out/offered/s2.npz").exists()


def test_a_table_does_what_a_pattern_does_and_a_missing_file_fails_its_scan_alone():
    Path("mine/s3.nii").unlink()
    Path("mine/list.csv").write_text("\n".join(["Moving;Files", *(f"{name};{name}.nii" for name in IDS)]))
    results = []
    for options in (PATTERN, ["--transforms", "mine/list.csv", "--tool", "itk"]):
        assert "s3/template" in refusal(*RUN, *TEMPLATE, *options)[0]
        assert list(doubted()) == ["s3"]
        assert "s3.nii" in doubted()["s3"]["reason"]
        results.append([(row["id"], row["error_mm"]) for row in rows_of("out/scans.csv")])
    assert results[0] == results[1]


def test_shards_make_the_same_pairs():
    for folder, shards in (("whole", ["0/1"]), ("parts", ["1/2", "0/2"])):
        for shard in shards:
            regqa("register-all-pairs", ".", "-o", folder, *TEMPLATE[:2], *PATTERN, "--shard", shard, "--jobs", 1)
        regqa("estimate-error", ".", folder, "-o", f"{folder}.csv", "--jobs", 1)
    assert rows_of("whole.csv") == rows_of("parts.csv")


def test_an_edited_segmentation_stays():
    regqa(*RUN, *TEMPLATE)
    shutil.copy("truth/s1.nii.gz", "out/segmentations/s1.nii.gz")
    save(Path("t-labels.nii.gz"), (make_head(50)[1] == 1).astype(np.uint8))
    regqa(*RUN)
    assert Path("out/segmentations/s1.nii.gz").read_bytes() == Path("truth/s1.nii.gz").read_bytes()
    assert (
        voxels_of("out/segmentations/s1.automatic.nii.gz").max() == voxels_of("out/segmentations/s2.nii.gz").max() == 1
    )


def test_the_template_may_be_one_of_the_scans():
    regqa(*RUN, "--template", "images/s0.nii.gz", "--strict")
    assert {row["id"] for row in rows_of("out/scans.csv")} >= set(IDS[1:])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (PATTERN, "needs a --template"),
        (TEMPLATE[2:], "need a --template"),
        ([*TEMPLATE, "--transforms", "yours/{id}.nii", "--tool", "itk"], "yours/s0.nii"),
        (["--template", "gone.nii"], "gone.nii"),
        (["--template", "t.nii.gz", "--template-labels", "gone.nii"], "gone.nii"),
    ],
)
def test_mistakes_are_refused_before_any_work(options, cause):
    assert cause in refusal(*RUN, *options)[0]
    assert not pair_times(Path("out/pairs"))
