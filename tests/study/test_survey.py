import numpy as np
import pytest
import SimpleITK as sitk

from regqa.io.tables import read_table, write_table
from tests.commands import refusal, regqa, rows_of
from tests.phantoms import make_head, save, voxels_of


def test_all_of_a_cohorts_problems_are_listed_before_any_work(study):
    scan, labels = make_head(40)
    (study / "images/cut.nii.gz").write_bytes((study / "images/s0.nii.gz").read_bytes()[:4000])
    save(study / "images/flat.nii.gz", scan[:, :, 9])
    save(study / "images/twin.nii", voxels_of(study / "images/s6.nii.gz").astype(np.int16), orientation="LPS")
    save(study / "labels/s0.nii.gz", labels[2:])
    save(study / "labels/s1.nii.gz", labels * 0)
    save(study / "labels/s2.nii.gz", (labels > 0).astype(np.uint8) * 255)
    save(study / "labels/stray.nii.gz", labels)
    save(study / "images/s7.nii", scan)
    (study / "images/other.jpg").touch()
    expected = {
        "other.jpg": "is not an image",
        "cut.nii.gz": "cut off",
        "flat.nii.gz": "is 2D",
        "twin.nii": "same scan as 's6'",
        "labels/s0.nii.gz": "does not fit",
        "labels/s1.nii.gz": "empty",
        "labels/s2.nii.gz": "0 and 255",
        "stray.nii.gz": "no image",
        "'s7'": "used twice",
    }
    lines = refusal("run", study, "-o", study / "new")
    assert lines == refusal("check", study)
    assert len(lines) == len(expected)
    assert all(any(name in line and cause in line for line in lines) for name, cause in expected.items())
    assert not (study / "new").exists()


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a,images/s0.nii.gz,labels/s0.nii.gz\nb,images/s1.nii.gz,", "at least three"),
        ("a,images/s0.nii.gz,labels/s0.nii.gz\nb,images/s1.nii.gz,\nc,gone.nii,", "gone.nii: No such file"),
    ],
)
def test_a_cohort_that_cannot_work_gets_one_line(study, rows, cause):
    (study / "c.csv").write_text(f"id,image,labels\n{rows}")
    (line,) = refusal("register-all-pairs", study / "c.csv", "-o", study / "new")
    assert cause in line
    assert "no labelled scan 's7'" in refusal("check", study, "--atlases", "s0,s7")[0]


def test_a_cohort_as_people_save_it_gives_the_clean_result(study, finished):
    ids = ["007", "1e5", "=1+1", "NA", "Größe 2", "-x", '<b>&"', "sub-01.v2"]
    lines = ["My cohort;;", "", "Labels;ID;Image;label"]
    for number, name in enumerate(ids):
        image = save(
            study / f"odd/{number}.nii",
            voxels_of(study / f"images/s{number}.nii.gz").astype(np.int16),
            orientation=("SPR", "LPS")[number % 2],
        )
        if number % 3 == 0:
            sitk.WriteImage(sitk.ReadImage(image), image := image.with_suffix(".nrrd"))
        labels = save(
            study / f"odd/l{number}.nii",
            voxels_of(study / f"truth/s{number}.nii.gz") * np.float32(0.9999),
            orientation="LAS",
        )
        lines.append(f"{labels if number < 5 else ''};{name};odd\\{image.name};control")
    (study / "c.csv").write_text("\r\n".join(lines), encoding="utf-8-sig", newline="")
    regqa("run", study / "c.csv", "-o", study / "odd-out")
    ours = [(row["atlas"], row["target"], row["dice"]) for row in read_table(study / "odd-out/dice.csv", ("dice",))]
    assert ours == [
        (ids[int(row["atlas"][1])], ids[int(row["target"][1])], row["dice"])
        for row in rows_of(finished / "out/dice.csv")
    ]
    assert "\n=" not in (study / "odd-out/dice.csv").read_text("utf-8")
    written, clean = (
        sitk.ReadImage(study / "odd-out/segmentations/-x.nii.gz"),
        sitk.ReadImage(finished / "out/segmentations/s5.nii.gz"),
    )
    assert written.GetDirection() == sitk.ReadImage(study / "odd/5.nii").GetDirection()
    assert np.array_equal(
        sitk.GetArrayFromImage(sitk.Resample(written, clean, interpolator=sitk.sitkNearestNeighbor)),
        sitk.GetArrayFromImage(clean),
    )


def test_label_values_are_kept_and_a_mask_of_255_means_the_others_label(slices):
    for number, value in enumerate((1000, 255, 1000)):
        save(
            slices / f"labels/s{number}.nii.gz", (voxels_of(slices / f"truth/s{number}.nii.gz") == 1) * np.int16(value)
        )
    regqa("run", slices, "-o", slices / "out")
    assert {(row["label"], float(row["dice"]) > 0.85) for row in rows_of(slices / "out/dice.csv")} == {
        ("1000", True),
        ("all", True),
    }
    assert np.unique(voxels_of(slices / "out/segmentations/s4.nii.gz")).tolist() == [0, 1000]


def test_the_smallest_cohort_and_a_fully_labelled_one(slices):
    for count, labelled in ((3, 1), (4, 4)):
        write_table(
            slices / "c.csv",
            ("id", "image", "labels"),
            [(f"s{n}", f"images/s{n}.nii.gz", f"truth/s{n}.nii.gz" * (n < labelled)) for n in range(count)],
        )
        regqa("run", slices / "c.csv", "-o", slices / "out")
        rows = rows_of(slices / "out/selection.csv")
        assert [row["target"] for row in rows] == [f"s{n}" for n in range(labelled % count, count)]
        assert all(row["atlas"] != row["target"] for row in rows)
