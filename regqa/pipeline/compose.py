"""Composing a cohort's loops and gathering its evidence.

The unit of work is one scan: the loops that end by way of it, and the evidence on it as a target. Each is saved as
a part, so shards can share the work and a killed run loses little.
"""

import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from regqa.core.errors import NewerFormatError, RegqaError
from regqa.io.files import PathLike, sweep_partial
from regqa.io.loop_tables import Evidence, LoopTable, read_loops, write_loops
from regqa.pipeline.coverage import advice_on_loops
from regqa.pipeline.measures import Loops, chunks, evidence_on, loops_through, sorted_loops
from regqa.pipeline.pair_folder import Registrations
from regqa.pipeline.plan import Shard, check_loop_count, holds_imports
from regqa.pipeline.progress import log, some_of
from regqa.pipeline.study import Study
from regqa.pipeline.survey import survey_cohort
from regqa.pipeline.workers import Workers
from regqa.quality.conflicts import find_conflicts
from regqa.quality.loops import BATCH

_PART = "loops part"


@dataclass
class Composition:
    study: Study
    output: Path
    parts: Path

    @classmethod
    def of(cls, registrations: Registrations, output: Path) -> "Composition":
        return cls(Study(registrations), output, output.with_name(f"{output.name}.parts"))

    def part(self, scan: int) -> Path:
        return self.parts / f"{scan}.part"

    def table(self, ids: list[str], loops: Loops, evidence: Evidence) -> LoopTable:
        registrations = self.study.registrations
        atlases = np.array(registrations.survey.cohort.atlases)
        return LoopTable(ids, registrations.survey.labels, *loops, atlases, evidence, registrations.fingerprint)

    def read_part(self, scan: int) -> LoopTable | None:
        return self._read_current(self.part(scan), _PART)

    def is_joined(self) -> bool:
        return self._read_current(self.output, "loops") is not None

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


def compose_loops(
    cohort: PathLike,
    pairs: PathLike,
    output: PathLike,
    atlases: Collection[str] | None = None,
    jobs: int | None = None,
    shard: Shard | None = None,
) -> None:
    """Write the loop table. With a `shard`, write only its parts, which a last call without one joins."""
    started, output = time.time(), Path(output)
    with Workers(jobs) as workers:
        survey = survey_cohort(cohort, atlases, workers, pairs)
        registrations = Registrations.open(survey, Path(pairs), verify=shard is None)
        survey.cohort.protect([output], registrations.folder.files_like(output))
        _check_loops(registrations)
        work = Composition.of(registrations, output)
        everyone = range(len(survey.facts))
        if work.is_joined():
            log.info("%s is up to date", output)
        else:
            mine = everyone[shard.index :: shard.count] if shard else everyone  # interleaved, as atlases cost more
            pending = [scan for scan in mine if not work.read_part(scan)]
            groups = chunks(pending, int(np.clip(len(pending) / (3 * workers.jobs), 1, BATCH)))
            workers.map("Composing loops", _compose_group, work, groups, lambda group: survey.cohort.ids[group[0]])
            if not shard:
                write_loops(output, _join(work))
    if not shard:
        _delete_parts(work, started)


def _compose_group(work: Composition, scans: tuple[int, ...]) -> None:
    study, survey = work.study, work.study.registrations.survey
    atlases = survey.cohort.atlases
    loops, dice = loops_through(study, scans, atlases)
    for scan in scans:
        evidence = evidence_on(study, scan, atlases)
        own = loops[:, 2] == scan
        blank_ids = [""] * len(survey.facts)  # every id in every part would grow with n²
        write_loops(work.part(scan), work.table(blank_ids, (loops[own], dice[own]), evidence), _PART)


def _join(work: Composition) -> LoopTable:
    ids = work.study.registrations.survey.cohort.ids
    loops, evidence = [], []
    for scan in range(len(ids)):
        part = work.read_part(scan)
        if part is None or part.evidence is None:
            raise RegqaError(f"{work.part(scan)}: changed while the loops were composed; run regqa compose-loops again")
        loops.append((part.loops, part.loop_dice))
        evidence.append(part.evidence)
    table = work.table(ids, sorted_loops(loops), Evidence.joined(evidence))
    if conflicts := find_conflicts(table):
        raise RegqaError(
            "\n".join(
                f"{work.study.registrations.survey.cohort.path}: label {value} of {some_of(atlases)} lies in the "
                f"place of label {other} of {some_of(others)}; give a structure one value in every atlas"
                for value, atlases, other, others in conflicts
            )
        )
    return table


def _delete_parts(work: Composition, started: float) -> None:
    for part in work.parts.glob("*.part"):
        if part.stem.isdigit():
            part.unlink(missing_ok=True)
    sweep_partial(work.parts, started)
    sweep_partial(work.output.parent, started, deep=False)
    with suppress(OSError):
        work.parts.rmdir()


def _check_loops(registrations: Registrations) -> None:
    survey, path = registrations.survey, registrations.folder.path
    ids, atlases = survey.cohort.ids, survey.cohort.atlases
    check_loop_count(path, len(atlases), sum(map(len, registrations.moving_of)), len(survey.labels))
    if holds_imports(path):
        pairs = {
            (ids[moving], ids[fixed]) for fixed, movings in enumerate(registrations.moving_of) for moving in movings
        }
        if advice := advice_on_loops(survey, pairs):
            if next(_some_loops(registrations), None) is None:
                raise RegqaError(f"{path}: {advice}")
            log.warning("%s: %s", path, advice)


def _some_loops(registrations: Registrations) -> Iterator[tuple[int, int, int]]:
    for i in registrations.survey.cohort.atlases:
        for k in registrations.moving_of[i]:
            yield from ((i, j, k) for j in registrations.moving_of[k] if registrations.has(i, j))
