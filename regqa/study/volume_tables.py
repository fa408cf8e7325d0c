"""The table beside the segmentations."""

import math
from typing import NamedTuple

from regqa.io.files import PathLike
from regqa.io.tables import read_table, write_table

VOLUME_TABLE = "volumes.csv"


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


def millilitres(voxels: int, voxel_volume: float) -> float:
    return float(f"{voxels * voxel_volume / 1000:.7g}")


def write_volume_rows(path: PathLike, rows: list[VolumeRow]) -> None:
    write_table(path, VolumeRow._fields, rows)


def read_volume_rows(path: PathLike) -> list[VolumeRow]:
    return [
        VolumeRow(
            row.text("target"),
            int(row.number("label")),
            row["name"],
            row.number("volume_ml", math.nan),
            row.number("dice", math.nan),
            *(row[column] for column in ("flag", "fingerprint", "recipe", "checksum", "edited")),
        )
        for row in read_table(path, VolumeRow._fields[:-1])
    ]
