"""Other formats' files beside the segmentations. As there, only a checksum shows that regqa may replace a file."""

import itertools
import json
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from regqa.core.choices import Format
from regqa.io.exports import SUFFIXES
from regqa.io.files import write_text
from regqa.study.segment_folder import checksum, files_beside

_RECORDS = ".exports"


@dataclass(frozen=True)
class Export:
    """One target's labels in one format."""

    folder: Path
    target: str
    kind: Format

    @classmethod
    def all_in(cls, folder: Path) -> list["Export"]:
        """Those that were ever written there."""
        return [
            cls(folder, record.name.removesuffix(f"{suffix}.json"), kind)
            for kind, suffix in SUFFIXES.items()
            for record in sorted((folder / _RECORDS).glob(f"*{suffix}.json"))
        ]

    @property
    def file(self) -> Path:
        return self.folder / f"{self.target}{SUFFIXES[self.kind]}"

    def own_file(self) -> Path | None:
        """What regqa wrote, if it is still as it was written."""
        written = self._written()
        present = itertools.chain([self.file], itertools.takewhile(os.path.lexists, self._files_beside()))
        return next((path for path in present if written and checksum(path) in written), None)

    def is_current(self, recipe: str) -> bool:
        own = self.own_file()
        return own is not None and os.path.lexists(self.file) and self._written()[checksum(own)] == recipe

    def publish(self, write: Callable[[Path], None], recipe: str, taken: Collection[str]) -> None:
        """Under the target's name if that is free or regqa's, and otherwise beside it. `taken` are the cohort's ids."""
        staged, outdated, suffix = self._record.with_suffix(""), self.own_file(), SUFFIXES[self.kind]
        staged.parent.mkdir(parents=True, exist_ok=True)
        write(staged)
        # The record comes first and keeps the old file, so that a run that is killed still knows both.
        kept = {checksum(outdated): self._written()[checksum(outdated)]} if outdated else {}
        write_text(self._record, json.dumps(kept | {checksum(staged): recipe}))
        beside = (path for path in self._files_beside() if path.name.removesuffix(suffix) not in taken)
        free = next(
            path for path in itertools.chain([self.file], beside) if path == outdated or not os.path.lexists(path)
        )
        staged.replace(free)
        if outdated and outdated != free:
            outdated.unlink()

    def withdraw(self, inputs: Collection[Path]) -> None:
        """Delete regqa's own file, unless the cohort has come to list it."""
        if (own := self.own_file()) and own.resolve() not in inputs:
            own.unlink()
        self._record.unlink(missing_ok=True)

    @property
    def _record(self) -> Path:
        return self.folder / _RECORDS / f"{self.file.name}.json"

    def _written(self) -> dict[str, str]:
        """The recipe of each checksum."""
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads(self._record.read_bytes()))
        return {}

    def _files_beside(self) -> Iterator[Path]:
        return files_beside(self.folder, self.target, SUFFIXES[self.kind])
