"""The verdicts on registrations, and their maps."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from regqa.core.assessment import Assessment
from regqa.core.choices import Verdict
from regqa.core.image import IDENTITY, Image
from regqa.core.resample import warp_series
from regqa.core.transform import Transform
from regqa.io.files import PathLike
from regqa.io.images import write_image
from regqa.io.storage import Storage
from regqa.io.tables import Row, read_table
from regqa.study.marked_tables import write_marked_table

_COLUMNS = ("moving", "fixed", "verdict", "risk", "error_mm", "reason")
_STEPS_PER_MM = 16  # a map in such steps packs to a fraction of the size


@dataclass(frozen=True)
class ErrorTable:
    pairs: Mapping[tuple[str, str], Assessment]  # by moving and fixed id
    fingerprint: str = ""

    @property
    def worst_first(self) -> list[tuple[tuple[str, str], Assessment]]:
        return sorted(self.pairs.items(), key=lambda row: (-row[1].risk, row[0]))

    def write(self, path: PathLike) -> None:
        rows = (
            (*pair, each.verdict.value, each.risk, round(each.error_mm, 2), each.reason, self.fingerprint)
            for pair, each in self.worst_first
        )
        write_marked_table(path, (*_COLUMNS, "fingerprint"), rows)

    @classmethod
    def read(cls, path: PathLike) -> "ErrorTable":
        pairs, fingerprint = {}, ""
        for row in read_table(path, _COLUMNS):
            fingerprint = row["fingerprint"]
            pairs[row.text("moving"), row.text("fixed")] = Assessment(
                verdict_in(row), row.number("risk"), row.number("error_mm", math.nan), row["reason"]
            )
        return cls(pairs, fingerprint)


def verdict_in(row: Row) -> Verdict:
    if (verdict := row.text("verdict").casefold()) not in Verdict.names():
        raise row.problem(f"the verdict {verdict!r} is not one of {', '.join(Verdict)}")
    return Verdict(verdict)


def write_error_map(path: PathLike, errors: Image, fixed: Storage) -> None:
    """On the fixed scan's own grid."""
    known = np.isfinite(errors.voxels)
    parts = [Image(each.astype(np.float32), errors.grid) for each in (np.where(known, errors.voxels, 0), known)]
    summed, share = warp_series(parts, Transform.from_matrix(IDENTITY, errors.grid), fixed.grid)
    share[share < 0.5] = np.nan
    summed /= share
    write_image(path, np.rint(summed * _STEPS_PER_MM) / _STEPS_PER_MM, fixed)
