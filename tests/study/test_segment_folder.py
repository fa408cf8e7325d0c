import shutil

import numpy as np
import pytest
from scipy import ndimage

from regqa.io.images import write_image
from tests.browser import data_of
from tests.commands import contents, refusal, regqa, rows_of
from tests.phantoms import save, voxels_of

VOXEL_ML = 3.75e-3


def segment(study, *options, dice="out/dice.csv", output="out/segmentations"):
    return "segment", study, study / "out/pairs", study / dice, "-o", study / output, "--jobs", 1, *options


def rows_on(study, target):
    return {row["label"]: row for row in rows_of(study / "out/segmentations/volumes.csv") if row["target"] == target}


def test_an_edit_stays_and_is_what_the_tables_and_the_report_describe(study, finished):
    out, path = study / "out", study / "out/segmentations/s6.nii.gz"
    automatic = voxels_of(path)
    labels = np.where(ndimage.binary_erosion(automatic == 1) | (automatic == 2), automatic, 0)
    labels[0, 0, :5] = 7
    edit = save(path, labels).read_bytes()
    status = regqa("status", study, out)
    assert "segmentations: stale" in status
    assert "edited: s6" in status
    regqa("report", study, out)
    shown = next(scan for scan in data_of(out / "report.html")["scans"] if "edited" in scan["drawnBy"])
    assert sum(row[1] for row in shown["labels"]) == pytest.approx((labels > 0).sum() * VOXEL_ML, rel=1e-3)

    assert "these were edited, so they stay" in regqa("run", study, "-o", out)
    assert path.read_bytes() == edit
    assert np.array_equal(voxels_of(path.with_name("s6.automatic.nii.gz")), automatic)
    rows = rows_on(study, "s6")
    assert {label: float(row["volume_ml"]) for label, row in rows.items()} == pytest.approx(
        {str(value): (labels == value).sum() * VOXEL_ML for value in (1, 2, 7)}
    )
    assert (rows["1"]["dice"], rows["1"]["flag"]) == ("", "edited: regqa did not write this")
    assert "Carry on" not in regqa("status", study, out)
    assert "Segmenting" not in regqa("run", study, "-o", out)

    labels = automatic.copy()
    labels[0, 0, 0] = 1
    save(path, labels)
    regqa(*segment(study, "--fusion", "majority"))
    regqa(*segment(study))
    assert rows_on(study, "s6")["2"]["dice"] == rows_on(finished, "s6")["2"]["dice"]
    path.unlink()
    regqa(*segment(study))
    assert contents(path.parent) == contents(finished / "out/segmentations")


@pytest.mark.parametrize(
    "form",
    [
        lambda labels: np.stack([labels == 1, labels == 2], axis=-1).astype(np.uint8),
        lambda labels: ndimage.gaussian_filter(labels.astype(np.float32), 1),
        lambda labels: np.where(labels == 2, -1, labels.astype(np.int16)),
    ],
    ids=["layers", "smoothed", "ignore"],
)
def test_an_edit_that_cannot_be_read_stays_too_and_has_no_volume(study, form):
    path = study / "out/segmentations/s6.nii.gz"
    edit = save(path, form(voxels_of(path))).read_bytes()
    regqa("run", study, "-o", study / "out", "--jobs", 1)
    assert path.read_bytes() == edit
    assert {(row["volume_ml"], row["dice"]) for row in rows_on(study, "s6").values()} == {("", "")}
    assert "edited into a form that regqa cannot read" in (study / "out/report.html").read_text("utf-8")


def test_edits_during_a_run_and_to_the_file_beside_stay(study, monkeypatch):
    folder, edit = study / "out/segmentations", (study / "truth/s0.nii.gz").read_bytes()

    def edit_and_write(*arguments):
        for name in ("s5", "s7"):  # one is done by the last call, and one not yet begun by the first
            (folder / f"{name}.nii.gz").write_bytes(edit)
        write_image(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr("regqa.pipeline.segmentation.write_image", edit_and_write)
        regqa(*segment(study, "--fusion", "best"))
    assert all(row["edited"] for name in ("s5", "s7") for row in rows_on(study, name).values())
    (folder / "s7.automatic.nii.gz").write_bytes(edit)
    regqa(*segment(study))
    assert [name for name, content in sorted(contents(folder).items()) if content == edit] == [
        "s5.nii.gz",
        "s7.automatic.nii.gz",
        "s7.nii.gz",
    ]
    assert (folder / "s7.automatic-2.nii.gz").exists()


def test_estimates_cut_down_to_one_target_leave_the_others_alone(study):
    lines = (study / "out/dice.csv").read_text().splitlines()
    (study / "one.csv").write_text("\n".join([lines[0], *(line for line in lines if ",s6," in line)]))
    before, rows = contents(study / "out/segmentations"), rows_on(study, "s5")
    regqa(*segment(study, "--fusion", "best", dice="one.csv"))
    after = contents(study / "out/segmentations")
    assert sorted(name for name in before if before[name] != after[name]) == [
        "held-out.csv",
        "s6.nii.gz",
        "volumes.csv",
    ]
    assert rows_on(study, "s5") == rows


def test_predictions_never_land_among_the_atlases(study):
    (study / "link").symlink_to(study / "labels")
    rows = [f"s{n},images/s{n}.nii.gz,{f'labels/s{n}.nii.gz' * (n < 5)}" for n in range(8)]
    (study / "c.csv").write_text("\n".join(["id,image,labels", *rows]))
    shutil.rmtree(study / "out/segmentations")
    before = contents(study)
    for command in (
        *(segment(study, output=name) for name in ("labels", "link", "labelsTr", "labels/automatic")),
        ("segment", study / "c.csv", *segment(study, output="labels")[2:]),
        ("run", study, "-o", study / "images"),
    ):
        (line,) = refusal(*command)
        assert "would be taken for one of the cohort's own" in line
    assert contents(study) == before


def test_a_second_edit_leaves_nothing_of_the_first_in_the_table(study):
    path = study / "out/segmentations/s6.nii.gz"
    own = voxels_of(path)
    first, second = own.copy(), np.where(np.indices(own.shape)[2] > 12, own % 2, own)
    first[:, :, 14:][own[:, :, 14:] == 1], first[2:5, 2:5, 2:5] = 0, 5
    for edit in (first, second):
        save(path, edit)
        regqa(*segment(study))
    volumes = {int(label): float(row["volume_ml"]) for label, row in rows_on(study, "s6").items()}
    assert volumes == pytest.approx({label: (second == label).sum() * 3.75e-3 for label in volumes}, abs=1e-4)
