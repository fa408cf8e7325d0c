import json

import numpy as np
import pytest

from regqa.core.errors import RegqaError
from regqa.io.boxes import read_boxes, read_known_boxes
from regqa.io.cohorts import read_cohort
from regqa.io.tables import read_table, write_table
from regqa.study.dice_tables import read_dice_table

AS_SAVED = [
    "id,dice\n007,0.5\nGröße 2,-1e-3\n",
    "\ufeffid;dice\r\n007;0,5\r\nGröße 2;-0,001\r\n",
    "Results, 2026\n\n DICE ,Note,ID\n0.5,,007\n,,\n\n-0.001,x,Größe 2\n",
    'sep=;\n"id";"dice";;\n"007";".5";;\n"Größe 2";"−1E-3";;',
    "id\tdice\r007\t0.5\rGröße 2\t-0.001\r",
]


@pytest.mark.parametrize("text", AS_SAVED)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert [(row["id"], row.number("dice")) for row in read_table(tmp_path / "t.csv", ("id", "dice"))] == [
        ("007", 0.5),
        ("Größe 2", -0.001),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"id,score\na,1\n", "no column named dice"),
        (b"id,dice\na,0,5\n", "line 2: has more cells"),
        (b"id;dice\na;1.234,5\n", "line 2: dice is '1.234,5'"),
        (b"id,dice\na,nan\n", "not a plain number"),
        (b"id,dice,Dice\na,1,2\n", "two columns named dice"),
        (b'id,dice\n"a,1\nb,2\n', "quote"),
        ("id,dice\nGröße,1\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_ambiguous_tables_name_the_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(RegqaError, match=f"t.csv.*{cause}"):
        [row.number("dice") for row in read_table(tmp_path / "t.csv", ("id", "dice"))]


def test_two_columns_of_one_name_are_refused_only_if_they_are_read(tmp_path):
    (tmp_path / "c.csv").write_text("id,image,note,note,labels\na,a.nii,x,y,first.nii\n")
    assert read_cohort(tmp_path / "c.csv").scans[0].labels.name == "first.nii"
    (tmp_path / "c.csv").write_text("id,image,labels,Labels\na,a.nii,first.nii,second.nii\n")
    with pytest.raises(RegqaError, match=r"c\.csv: has two columns named labels"):
        read_cohort(tmp_path / "c.csv")


@pytest.mark.parametrize("stamp", ["", ",fingerprint"])
def test_dice_in_percent_is_refused_and_a_loop_method_past_one_is_not(tmp_path, stamp):
    def read(*values):
        rows = [f"a{at},t,1,{value}{stamp and ',f1'}" for at, value in enumerate(values)]
        (tmp_path / "d.csv").write_text("\n".join([f"atlas,target,label,dice{stamp}", *rows]))
        return read_dice_table(tmp_path / "d.csv")

    assert len(read(1.2, 0.9, -0.1).rows) == 6
    with pytest.raises(RegqaError, match=r"d\.csv: .*percent"):
        read(85.2, 0, 0, 61)


def test_text_never_becomes_a_formula_and_reads_back_as_itself(tmp_path):
    ids = ["=SUM(A1)", "+1", "-2", "@x", "'=quoted", "'plain", "1e5", "NA", "sub-01.v2", 'a,"b";c']
    write_table(tmp_path / "t.csv", ("id", "dice"), [(name, -0.5) for name in ids])
    assert not any(line.lstrip('"')[0] in "=+-@" for line in (tmp_path / "t.csv").read_text().splitlines())
    assert [(row["id"], row["dice"]) for row in read_table(tmp_path / "t.csv", ("id",))] == [
        (name, "-0.5") for name in ids
    ]


@pytest.mark.parametrize(
    "ids",
    [
        ["../up"],
        ["a/b"],
        ["a\\b"],
        [".."],
        ["Plan.json"],
        ["x" * 300],
        ["a", "a"],
        ["Scan", "scan"],
        ["\u00e9", "e\u0301"],
    ],
)
def test_ids_that_escape_or_collide_are_refused(tmp_path, ids):
    write_table(tmp_path / "c.csv", ("id", "image"), [(name, "a.nii") for name in ids])
    (problem,) = read_cohort(tmp_path / "c.csv").problems
    assert repr(ids[-1]) in problem


@pytest.mark.parametrize(
    ("suffix", "labels"),
    [("", {"0": "background", "1": "liver"}), ("_0000", {"background": 0, "liver": 1, "whole": [1, 2]})],
)
def test_decathlon_and_nnunet_layouts(tmp_path, suffix, labels):
    names = [
        f"imagesTr/case_0000{suffix}",
        f"imagesTr/case_0001{suffix}",
        f"imagesTs/case_7{suffix}",
        "imagesTr/._case_0000",
    ]
    for name in [
        *names,
        "labelsTr/case_0000",
        "labelsTr/case_0001",
        "labelsTr/._case_0001",
        "labelsTs/case_7",
        *["imagesTs/case_7_0001"] * bool(suffix),
    ]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.nii.gz").touch()
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": labels}))
    cohort = read_cohort(tmp_path)
    assert (cohort.ids, cohort.atlases, cohort.label_names, cohort.problems) == (
        ["case_0000", "case_0001", "case_7"],
        [0, 1],
        {1: "liver"},
        [],
    )
    assert cohort.scans[2].image.name == f"case_7{suffix}.nii.gz"


def test_box_tables(tmp_path):
    (tmp_path / "b.csv").write_text(
        "ID;Organ;X_min;x_max;y_min;y_max;z_min;z_max;truncated\n007;Kidney Left;-1,5;2;3;4;5;6;z_min Z_MAX\n"
    )
    box = read_known_boxes(tmp_path / "b.csv")["007"]["kidney_left"]
    assert box.faces.tolist() == [-1.5, 2, 3, 4, 5, 6]
    assert np.flatnonzero(box.cut).tolist() == [4, 5]
    assert read_boxes(tmp_path / "b.csv").in_view.tolist() == [1]
    (tmp_path / "b.csv").write_text("organ,x_min,x_max,y_min,y_max,z_min,z_max\nliver,2,1,3,4,5,6\n")
    with pytest.raises(RegqaError, match="line 2: x_min is not below x_max"):
        read_boxes(tmp_path / "b.csv")
