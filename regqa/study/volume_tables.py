"""The table beside the segmentations."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from regqa.fusion.lessons import Judged
from regqa.io.files import PathLike
from regqa.io.storage import Storage
from regqa.io.tables import read_table
from regqa.study.marked_tables import write_marked_table

VOLUME_TABLE, HELD_OUT_TABLE = "volumes.csv", "held-out.csv"


class VolumeRow(NamedTuple):
    target: str
    label: int
    name: str
    volume_ml: float
    dice: float  # estimated, of the fused label
    flag: str
    fingerprint: str  # of the target's estimates
    recipe: str  # the fingerprint of all that decided the segmentation
    checksum: str  # of the file that regqa wrote
    edited: str = ""  # the checksum of someone else's file that has the target's name, which the row then describes
    low: float = math.nan  # the ends of a 90% interval for the Dice
    high: float = math.nan
    volume_low: float = math.nan  # and for the volume
    volume_high: float = math.nan


def millilitres(voxels: float, voxel_volume: float) -> float:
    return float(f"{voxels * voxel_volume / 1000:.7g}")


def rows_from(judged: Judged, target: str, values: np.ndarray, storage: Storage) -> list[VolumeRow]:
    """Without names and fingerprints."""
    dice = np.round([judged.dice, judged.low, judged.high], 4).T.tolist()
    volumes = np.array([judged.volume, judged.volume_low.round(), judged.volume_high.round()]).T.tolist()
    rows = []
    for value, flag, (estimate, *interval), voxels in zip(values.tolist(), judged.flags, dice, volumes, strict=True):
        volume, *ends = (millilitres(each, storage.voxel_volume) for each in voxels)
        rows.append(VolumeRow(target, value, "", volume, estimate, flag, "", "", "", "", *interval, *ends))
    return rows


def write_volume_rows(path: PathLike, rows: list[VolumeRow], study: Path | None = None) -> None:
    write_marked_table(path, VolumeRow._fields, rows, study)


def read_volume_rows(path: PathLike) -> list[VolumeRow]:
    return [
        VolumeRow(
            row.text("target"),
            int(row.number("label")),
            row["name"],
            row.number("volume_ml", math.nan),
            row.number("dice", math.nan),
            row["flag"],
            row["fingerprint"],
            row["recipe"],
            row["checksum"],
            row["edited"],
            *(row.number(column, math.nan) for column in VolumeRow._fields[-4:]),
        )
        for row in read_table(path, VolumeRow._fields[:9])
    ]


class HeldOutLabel(NamedTuple):
    """A fused label on an atlas that played the target."""

    target: str
    label: int
    true_dice: float
    dice: float
    low: float
    high: float


def write_held_out_labels(path: Path, rows: list[HeldOutLabel], label_name: Callable[[int], str]) -> None:
    named = ((*row, label_name(row.label)) for row in rows)
    write_marked_table(path, (*HeldOutLabel._fields, "name"), named, path.parent.parent)


def rename_held_out_labels(path: Path, label_name: Callable[[int], str]) -> None:
    """Names may change while the labels stay."""
    if any(row["name"] != label_name(int(row.number("label"))).strip() for row in read_table(path, ("label",))):
        write_held_out_labels(path, read_held_out_labels(path), label_name)


def read_held_out_labels(path: PathLike) -> list[HeldOutLabel]:
    return [
        HeldOutLabel(row.text("target"), int(row.number("label")), *map(row.number, HeldOutLabel._fields[2:]))
        for row in read_table(path, HeldOutLabel._fields)
    ]
