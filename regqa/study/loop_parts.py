"""The parts of a loop table, one for each scan, so that shards can share the work and a killed run loses little."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from regqa.core.errors import NewerFormatError, RegqaError
from regqa.io.files import sweep_partial
from regqa.quality.loop_table import Evidence, LoopTable
from regqa.study.loop_files import read_loops, write_loops
from regqa.study.measures import Loops
from regqa.study.pair_folder import CohortPairs
from regqa.study.registered import Study

_PART = "loops part"


@dataclass
class Composition:
    study: Study
    output: Path
    parts: Path

    @classmethod
    def of(cls, registrations: CohortPairs, output: Path) -> "Composition":
        return cls(Study(registrations), output, output.with_name(f"{output.name}.parts"))

    def part(self, scan: int) -> Path:
        return self.parts / f"{scan}.part"

    def table(self, ids: list[str], loops: Loops, evidence: Evidence) -> LoopTable:
        registrations = self.study.registrations
        atlases = np.array(registrations.survey.cohort.atlases)
        return LoopTable(ids, registrations.survey.labels, *loops, atlases, evidence, registrations.fingerprint)

    def read_part(self, scan: int) -> LoopTable | None:
        return self._read_current(self.part(scan), _PART)

    def write_part(self, scan: int, loops: Loops, evidence: Evidence) -> None:
        blank_ids = [""] * len(self.study.registrations.survey.facts)  # every id in every part would grow with n²
        write_loops(self.part(scan), self.table(blank_ids, loops, evidence), _PART)

    def delete_parts(self, started: float) -> None:
        for part in self.parts.glob("*.part"):
            if part.stem.isdigit():
                part.unlink(missing_ok=True)
        sweep_partial(self.parts, started)
        sweep_partial(self.output.parent, started, deep=False)
        with suppress(OSError):
            self.parts.rmdir()

    def joined(self) -> LoopTable | None:
        return self._read_current(self.output, "loops")

    def named(self, table: LoopTable) -> LoopTable:
        """With the labels' names of today, which may change while the loops stay."""
        names = tuple(map(self.study.registrations.survey.cohort.label_name, table.labels.tolist()))
        return replace(table, label_names=names if any(names) else ())

    def _read_current(self, path: Path, kind: str) -> LoopTable | None:
        """The table in a file, if it is whole and was made from today's pairs and labels."""
        try:
            table = read_loops(path, kind)
        except NewerFormatError:
            raise
        except RegqaError:
            return None
        is_whole = table.evidence is not None and (table.evidence.between_atlases or not len(table.atlas_rows))
        return table if is_whole and table.fingerprint == self.study.registrations.fingerprint else None
