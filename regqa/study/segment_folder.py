"""A folder of segmentations. regqa replaces or deletes a file only if it wrote it, and nobody has accepted it."""

import itertools
import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from regqa.core.choices import Decision
from regqa.core.errors import RegqaError
from regqa.core.image import Image
from regqa.io.files import file_fingerprint, short_fingerprint, sweep_partial
from regqa.io.images import read_labels, read_storage
from regqa.io.legends import name_key
from regqa.io.voxels import label_values
from regqa.study.dice_tables import DiceTable
from regqa.study.reviews import Reviews, read_reviews
from regqa.study.volume_tables import (
    HELD_OUT_TABLE,
    VOLUME_TABLE,
    VolumeRow,
    millilitres,
    read_volume_rows,
    write_volume_rows,
)

SEGMENTATIONS = "segmentations"  # its name in a study
EDITED = "edited: regqa did not write this"
UNREADABLE = "edited into a form that regqa cannot read"
RowsByTarget = dict[str, list[VolumeRow]]


@dataclass(frozen=True)
class SegmentFolder:
    path: Path

    @property
    def table(self) -> Path:
        return self.path / VOLUME_TABLE

    @property
    def held_out(self) -> Path:
        return self.path / HELD_OUT_TABLE

    def file(self, target: str) -> Path:
        return self.path / f"{target}.nii.gz"

    def staged_file(self, target: str) -> Path:
        """Where a new result waits for `publish`."""
        return self._staging / f"{target}.nii.gz"

    def is_accepted(self, target: str) -> bool:
        """Whether a person has accepted the very file that has the target's name."""
        review = self._reviews.get(target)
        return bool(review and review.decision is Decision.ACCEPTED and review.checksum == checksum(self.file(target)))

    def is_settled(self, target: str, basis: str) -> bool:
        """Whether it is accepted for the scan as that is now, so that no new result is wanted."""
        return self.is_accepted(target) and self._reviews[target].fingerprint == basis

    def is_atlas(self, target: str) -> bool:
        """Whether an atlas was copied from the target's file, which may have been edited since."""
        review = self._reviews.get(target)
        return bool(review and review.atlas and Path(review.file) == Path(SEGMENTATIONS, self.file(target).name))

    def require_same_values(self, recorded: RowsByTarget, names: dict[int, str]) -> None:
        """Structures drawn by name are renumbered when one is added, and a file that stays would be misread."""
        values = {name_key(name): value for value, name in names.items()}
        for target, rows in recorded.items():
            moved = [row for row in rows if values.get(name_key(row.name), row.label) != row.label]
            if moved and (self.is_edited(rows) or self.is_accepted(target)):
                name, old = moved[0].name, moved[0].label
                raise RegqaError(
                    f"{self.file(target)}: is edited or accepted, and has {name} as label {old}, which would now be "
                    f"{values[name_key(name)]}; give the labels their values of {self.table} in a dataset.json, "
                    "or move the file away"
                )

    def recorded_rows(self) -> RowsByTarget:
        """What earlier runs listed, finished or not."""
        recorded: RowsByTarget = {}
        for listing in (self.table, *self._staging.glob("*.csv")):
            with suppress(RegqaError):
                recorded |= {name: rows for name, rows in _by_target(listing).items() if Path(name).name == name}
        return recorded

    def own_file(self, rows: list[VolumeRow]) -> Path | None:
        """regqa's result for the target of these rows, if it is still as it was written."""
        present = itertools.takewhile(os.path.lexists, self._files_beside(rows[0].target))
        candidates = itertools.chain([self.file(rows[0].target)], present)
        return next((path for path in candidates if checksum(path) == rows[0].checksum), None)

    def holds(self, rows: list[VolumeRow], recipe: str) -> bool:
        """Whether a target's rows, and regqa's file for it, come from that recipe."""
        if not rows or rows[-1].recipe != recipe or not os.path.lexists(named := self.file(rows[0].target)):
            return False
        own = self.own_file(rows)
        return own is not None and not (own == named and rows[0].edited)  # rows on an edit hold no estimates

    def publish(self, rows: list[VolumeRow], earlier: list[VolumeRow] | None, taken: Collection[str]) -> None:
        """Give a staged result the target's name if that is free or regqa's, and otherwise a name beside it.

        The rows are saved first, so that a run that is killed still knows the file. `taken` are the cohort's ids.
        """
        target = rows[0].target
        staged, outdated = self.staged_file(target), self.own_file(earlier) if earlier else None
        if outdated == self.file(target) and self.is_accepted(target):
            earlier = outdated = None
        write_volume_rows(self._staging / f"{target}.csv", rows)
        result = staged.read_bytes()

        def is_free(path: Path) -> bool:
            # The new result, or a start of it, holds nobody's work.
            return not os.path.lexists(path) or (path.is_file() and result.startswith(path.read_bytes()))

        beside = (path for path in self._files_beside(target) if path.name.removesuffix(".nii.gz") not in taken)
        for path in itertools.chain([self.file(target)], beside):
            if is_free(path) or (earlier and checksum(path) == earlier[0].checksum):
                staged.replace(path)
                break
        if outdated and outdated != path:
            outdated.unlink()

    def finish(self, rows: list[VolumeRow], targets: Iterable[str], started: float) -> None:
        """Write the table, which takes over from the rows that were saved for each of the `targets`."""
        write_volume_rows(staged := self._staging / "table", rows, self.path.parent)
        if checksum(staged) == checksum(self.table):  # its time tells later stages that nothing is new
            staged.unlink()
        else:
            staged.replace(self.table)
        for target in targets:
            (self._staging / f"{target}.csv").unlink(missing_ok=True)
            self.staged_file(target).unlink(missing_ok=True)
        for folder in (self._staging, self.path):
            sweep_partial(folder, started, deep=False)
        with suppress(OSError):
            self._staging.rmdir()

    def delete_own(self, former_targets: list[list[VolumeRow]], inputs: Iterable[Path]) -> None:
        """What regqa wrote for scans that are no longer targets would pass for current."""
        kept = {path.resolve() for path in inputs} if former_targets else set()
        for rows in former_targets:
            if (own := self.own_file(rows)) and own.resolve() not in kept and not self.is_accepted(rows[0].target):
                own.unlink()

    def current_rows(self, estimates: DiceTable) -> RowsByTarget | None:
        """The table's rows on these estimates' targets and on accepted files, or None if some are stale or gone."""
        rows, expected = _by_target(self.table), estimates.target_fingerprints()
        made_from = {name: own[0].fingerprint for name, own in rows.items() if os.path.lexists(self.file(name))}
        if not expected.items() <= made_from.items():
            return None
        return {
            name: rows[name] for name in made_from if name in expected or self.is_accepted(name) or self.is_atlas(name)
        }

    def is_edited(self, rows: list[VolumeRow]) -> bool:
        path = self.file(rows[0].target)
        return os.path.lexists(path) and checksum(path) != rows[0].checksum

    def is_described(self, rows: list[VolumeRow]) -> bool:
        """Whether a target's rows are about the file that has its name now."""
        return checksum(self.file(rows[0].target)) == (rows[0].edited or rows[0].checksum)

    def described(self, rows: list[VolumeRow], label_name: Callable[[int], str]) -> list[VolumeRow]:
        """A target's rows for the file that has its name now. A label that is as regqa drew it keeps its estimate."""
        if self.is_described(rows):
            return rows
        path = self.file(rows[0].target)
        edited = checksum(path)
        stamps = rows[0].fingerprint, rows[0].recipe, rows[0].checksum, edited
        unknown = VolumeRow(rows[0].target, 0, "", math.nan, math.nan, EDITED, *stamps)
        try:
            labels, voxel_volume = read_labels(path), read_storage(path).voxel_volume
            values = label_values(path, labels).tolist() if labels.voxels.any() else []
        except RegqaError as error:
            cause = f"{UNREADABLE}: it {str(error).removeprefix(f'{path}: ')}"
            return [unknown._replace(label=row.label, name=row.name, flag=cause) for row in rows]
        counts = dict(zip(values, np.unique(labels.voxels[labels.voxels != 0], return_counts=True)[1], strict=True))
        changed = self._changed_labels(rows, labels)
        own = [row for row in rows if not row.flag.startswith((EDITED, UNREADABLE))]  # the rest are of an earlier edit
        kept = {row.label: row for row in own if changed is not None and row.label not in changed}
        return [
            kept[value]._replace(name=label_name(value), edited=edited)
            if value in kept
            else unknown._replace(
                label=value, name=label_name(value), volume_ml=millilitres(counts.get(value, 0), voxel_volume)
            )
            for value in sorted({row.label for row in rows} | counts.keys())
        ]

    def is_mostly_own(self, rows: list[VolumeRow]) -> bool:
        """Whether most labels are as regqa drew them. An editor overwrites regqa's file, so their volumes must tell."""
        drawn = {row.label: row.volume_ml for row in rows if not row.flag.startswith((EDITED, UNREADABLE))}
        now = [row for row in self.described(rows, str) if row.volume_ml > 0]
        return 2 * sum(row.volume_ml == drawn.get(row.label) for row in now) > len(now)

    @cached_property
    def _reviews(self) -> Reviews:
        return read_reviews(self.path.parent) if self.path.name == SEGMENTATIONS else {}

    @property
    def _staging(self) -> Path:
        return self.path / ".segmenting"

    def _files_beside(self, target: str) -> Iterable[Path]:
        return files_beside(self.path, target, ".nii.gz")

    def _changed_labels(self, rows: list[VolumeRow], labels: Image) -> set[int] | None:
        """Against regqa's own result, or None if the two cannot be compared."""
        own = self.own_file(rows)
        if own is None or not (automatic := read_labels(own)).grid.matches(labels.grid):
            return None
        differs = automatic.voxels != labels.voxels
        return set(np.union1d(automatic.voxels[differs], labels.voxels[differs]).tolist())


def files_beside(folder: Path, target: str, suffix: str) -> Iterator[Path]:
    """For regqa's result where someone's file has its name. A second is needed only if the first is edited too."""
    return (folder / f"{target}.automatic{f'-{at}' * (at > 1)}{suffix}" for at in itertools.count(1))


def checksum(*paths: Path) -> str:
    try:
        return short_fingerprint(*map(file_fingerprint, paths))
    except RegqaError:
        return "unreadable"


def _by_target(listing: Path) -> RowsByTarget:
    grouped: RowsByTarget = {}
    for row in read_volume_rows(listing):
        grouped.setdefault(row.target, []).append(row)
    return grouped
