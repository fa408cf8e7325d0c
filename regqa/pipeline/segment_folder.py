"""A folder of segmentations: which of them are current, and which are no longer regqa's to replace."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from regqa.core.errors import RegqaError
from regqa.io.estimates import Estimates
from regqa.io.files import file_fingerprint, short_fingerprint
from regqa.io.images import read_labels
from regqa.io.segment_tables import SEGMENT_TABLE, SegmentRow, read_segment_rows

RowsByTarget = dict[str, list[SegmentRow]]


@dataclass(frozen=True)
class SegmentFolder:
    path: Path

    @property
    def table(self) -> Path:
        return self.path / SEGMENT_TABLE

    @property
    def progress(self) -> Path:
        """The rows of a run that is under way. Under the table's own name they would pass for all of them."""
        return self.path / ".segmented-so-far"

    def file(self, target: str) -> Path:
        return self.path / f"{target}.nii.gz"

    def checksum(self, target: str) -> str | None:
        with suppress(RegqaError):
            return short_fingerprint(file_fingerprint(self.file(target)))
        return None

    def untouched_rows(self) -> RowsByTarget:
        """What earlier runs listed, for the targets whose files are still exactly as they were written."""
        untouched = {}
        for listing in (self.table, self.progress):
            with suppress(RegqaError):
                for name, rows in _by_target(listing).items():
                    if Path(name).name == name and rows[-1].checksum == self.checksum(name):
                        untouched[name] = rows
        return untouched

    def current_rows(self, estimates: Estimates) -> RowsByTarget | None:
        """The table's rows, or None if they come from other estimates or a segmentation is gone."""
        rows = _by_target(self.table)
        made_from = {name: own[0].fingerprint for name, own in rows.items() if self.file(name).exists()}
        return rows if made_from == estimates.target_fingerprints() else None

    def set_aside_unless(self, target: str, labels: np.ndarray) -> Path | None:
        """Move a file out of the way if it holds other labels: it may be someone's work. A damaged one is not."""
        try:
            if np.array_equal(read_labels(self.file(target)).voxels, labels):
                return None
        except RegqaError:
            return None
        (self.path / "edited").mkdir(exist_ok=True)
        return self.file(target).replace(self.path / "edited" / f"{target}.{self.checksum(target)}.nii.gz")


def _by_target(listing: Path) -> RowsByTarget:
    grouped: RowsByTarget = {}
    for row in read_segment_rows(listing):
        grouped.setdefault(row.target, []).append(row)
    return grouped
