"""A study's own forest, boxes and linear transforms, which its pairs folder remembers.

The folder keeps a copy of each, so that it can be moved, and the path that each came from, so that an edit there is
picked up.
"""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from regqa.core.boxes import Boxes
from regqa.core.choices import Correction
from regqa.core.errors import NewerFormatError, RegqaError
from regqa.core.messages import log, some_of
from regqa.io.boxes import read_boxes
from regqa.io.files import PathLike, atomic, file_fingerprint, read_text, visible_entries, write_text
from regqa.io.images import read_storage
from regqa.io.itk_transforms import read_linear
from regqa.organs.forest_files import read_forest

RECORD_NAME = ".corrections.json"
_FOREST_COPY = ".forest.npz"
_RECORD_VERSION = 1


@dataclass
class Corrections:
    forest: Path | None = None
    boxes: dict[str, Boxes] = field(default_factory=dict)  # by id
    linear: dict[str, np.ndarray] = field(default_factory=dict)  # by "moving/fixed"
    sources: dict[Correction, Path] = field(default_factory=dict)

    @classmethod
    def read(cls, pairs: Path) -> Corrections:
        path = pairs / RECORD_NAME
        if not path.exists():
            return cls()
        try:
            record = json.loads(read_text(path, 1 << 31))
            if record["format_version"] > _RECORD_VERSION:
                raise NewerFormatError(f"{path}: has a format version from a newer regqa; upgrade to read it")
            return cls(
                pairs / _FOREST_COPY if record["forest"] else None,
                {name: Boxes.from_rows(rows) for name, rows in record["boxes"].items()},
                {pair: np.array(matrix, float).reshape(4, 4) for pair, matrix in record["linear"].items()},
                {Correction(kind): (pairs.resolve() / source).resolve() for kind, source in record["sources"].items()},
            )
        except (ValueError, TypeError, KeyError, AttributeError, IndexError) as error:
            raise RegqaError(f"{path}: is damaged; delete it, and give --forest, --boxes or --linear again") from error

    def write(self, pairs: Path) -> None:
        path, copy = pairs / RECORD_NAME, pairs / _FOREST_COPY
        if self.forest and not (copy.exists() and file_fingerprint(copy) == file_fingerprint(self.forest)):
            with atomic(copy) as scratch:
                shutil.copyfile(self.forest, scratch)
        record = {
            "format_version": _RECORD_VERSION,
            "forest": bool(self.forest),
            "boxes": {name: boxes.rows() for name, boxes in self.boxes.items()},
            "linear": {pair: matrix.tolist() for pair, matrix in self.linear.items()},
            "sources": {kind: os.path.relpath(source, pairs.resolve()) for kind, source in self.sources.items()},
        }
        if self.sources or self.describe():
            write_text(path, json.dumps(record, sort_keys=True))
        else:
            path.unlink(missing_ok=True)
        if not self.forest:
            copy.unlink(missing_ok=True)

    def updated(
        self,
        given: Mapping[Correction, PathLike],
        forget: Collection[Correction],
        images: Mapping[str, Path],
        ndim: int,
    ) -> Corrections:
        """What is given takes the place of all of its kind. Otherwise a file that is gone lives on as its copy."""
        ids = images.keys()
        kept = set(Correction) - given.keys() - set(forget)
        sources = {kind: source for kind, source in self.sources.items() if kind in kept}
        to_read = {kind: source for kind, source in sources.items() if source.exists()}
        to_read |= {kind: Path(source) for kind, source in given.items()}
        boxes = {path.stem: read_boxes(path) for path in _named_after_scans(to_read.get(Correction.BOXES), ".csv", ids)}
        linear = {
            f"{moving.name}/{path.stem}": read_linear(
                path, ndim, [read_storage(images[name]) for name in (path.stem, moving.name) if ndim == 2]
            )
            for moving in _named_after_scans(to_read.get(Correction.LINEAR), None, ids)
            for path in _named_after_scans(moving, ".tfm", ids)
        }
        updated = Corrections(
            to_read.get(Correction.FOREST, self.forest if Correction.FOREST in kept else None),
            self.boxes | boxes if Correction.BOXES in kept else boxes,
            self.linear | linear if Correction.LINEAR in kept else linear,
            sources | {kind: Path(source).resolve() for kind, source in given.items()},
        )
        if updated.forest:
            read_forest(updated.forest)
        if dropped := sorted({*self.boxes, *self.linear} - {*updated.boxes, *updated.linear}):
            log.warning("these are no longer corrected, so their pairs become automatic again: %s", some_of(dropped))
        return updated

    def describe(self) -> str:
        parts = ["its own forest"] * bool(self.forest)
        parts += [f"the boxes of {some_of(sorted(self.boxes))}"] * bool(self.boxes)
        parts += [f"the linear transforms of {some_of(sorted(self.linear))}"] * bool(self.linear)
        return "; ".join(parts)


def _named_after_scans(folder: Path | None, suffix: str | None, ids: Collection[str]) -> list[Path]:
    """The files with that suffix, or else the subfolders, that are named after scans. Others may be typing slips."""
    if folder is None:
        return []
    if not folder.is_dir():
        raise RegqaError(f"{folder}: is not a folder")
    entries = [
        entry for entry in visible_entries(folder) if (entry.suffix.lower() == suffix if suffix else entry.is_dir())
    ]
    if strays := [entry.name for entry in entries if (entry.stem if suffix else entry.name) not in ids]:
        log.warning("%s: no scan of the cohort has the name of %s", folder, some_of(strays))
    return [entry for entry in entries if entry.name not in strays]
