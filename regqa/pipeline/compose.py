"""Composing a cohort's loops and gathering its evidence.

The unit of work is one scan: the loops that end by way of it, and the evidence on it as a target. Each is saved as
a part, so shards can share the work and a killed run loses little.
"""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from regqa.core.errors import NewerFormatError, RegqaError
from regqa.io.files import PathLike, protect_inputs, sweep_partial
from regqa.io.loop_tables import Evidence, LoopTable, read_loops, write_loops
from regqa.pipeline.coverage import advice_on_loops
from regqa.pipeline.pair_folder import Registrations
from regqa.pipeline.plan import Shard
from regqa.pipeline.progress import log
from regqa.pipeline.study import Study
from regqa.pipeline.survey import survey_cohort
from regqa.pipeline.workers import Workers
from regqa.quality.evidence import carried_dice, gather_evidence
from regqa.quality.loops import BATCH, loop_dice

MAX_LOOP_VALUES = 1_000_000_000
_PART = "loops part"
_TILE_BYTES = 400 << 20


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
        return table if table.fingerprint == self.study.registrations.fingerprint else None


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
        protect_inputs([output], [*survey.cohort.files(), *registrations.folder.files_like(output)])
        _check_loops(registrations)
        work = Composition.of(registrations, output)
        everyone = range(len(survey.facts))
        if work.is_joined():
            log.info("%s is up to date", output)
        else:
            mine = everyone[shard.index :: shard.count] if shard else everyone  # interleaved, as atlases cost more
            pending = [scan for scan in mine if not work.read_part(scan)]
            groups = _chunks(pending, int(np.clip(len(pending) / (3 * workers.jobs), 1, BATCH)))
            workers.map("Composing loops", _compose_group, work, groups, lambda group: survey.cohort.ids[group[0]])
            if not shard:
                write_loops(output, _join(work))
    if not shard:
        for part in work.parts.glob("*.part"):
            if part.stem.isdigit():
                part.unlink(missing_ok=True)
        sweep_partial(work.parts, started)
        sweep_partial(output.parent, started, deep=False)
        with suppress(OSError):
            work.parts.rmdir()


def loops_through(study: Study, last_scans: Sequence[int], atlases: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The loops (i, j, k) with i among the atlases and k among `last_scans`, sorted, and their Dice.

    They are taken in tiles of a few i, j and k, so that each transform that is read serves many loops.
    """
    registrations = study.registrations
    loops, values = [np.zeros((0, 3), np.int32)], [np.zeros((0, study.labels), np.float32)]
    side = _tile_side(study, last_scans)
    for ks in _chunks(last_scans, side):
        for starts in _chunks(atlases, side):
            first = {(i, k): study.transform(k, i) for i in starts for k in ks if registrations.has(k, i)}
            for js in _chunks(sorted({j for _, k in first for j in registrations.moving_of[k]}), side):
                second = {(j, k): study.transform(j, k) for j in js for k in ks if registrations.has(j, k)}
                for i in starts:
                    third = {j: study.transform(i, j) for j in js if registrations.has(i, j)}
                    for k in ks:
                        if (i, k) in first and (middle := [j for j in third if (j, k) in second]):
                            loops.append(np.array([(i, j, k) for j in middle], np.int32))
                            values.append(
                                loop_dice(
                                    study.loop_start(i), first[i, k], [(second[j, k], third[j]) for j in middle]
                                ).astype(np.float32)
                            )
    return _sorted_loops(loops, values)


def evidence_on(
    study: Study, scan: int, atlases: Sequence[int], among: Sequence[int] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs (atlas, scan), and the evidence on each."""
    target = study.target(scan, atlases, among=among)
    return np.array([(atlas, scan) for atlas in target.atlases], np.int32).reshape(-1, 2), gather_evidence(
        target, study.labels
    )


def true_dice(study: Study, pairs: np.ndarray) -> np.ndarray:
    """For pairs that all have the same fixed scan, and NaN if that scan has no labels."""
    survey = study.registrations.survey
    if not len(pairs) or not survey.cohort.scans[pairs[0, 1]].labels:
        return np.full((len(pairs), study.labels), np.nan, np.float32)
    truth = survey.numbered_labels(int(pairs[0, 1]))
    return np.array(
        [
            carried_dice(study.atlas(atlas).labels, study.transform(atlas, scan), truth, study.labels)
            for atlas, scan in pairs.tolist()
        ],
        np.float32,
    )


def _compose_group(work: Composition, scans: tuple[int, ...]) -> None:
    study, survey = work.study, work.study.registrations.survey
    atlases = survey.cohort.atlases
    loops, values = loops_through(study, scans, atlases)
    for scan in scans:
        pairs, evidence = evidence_on(study, scan, atlases)
        own = loops[:, 2] == scan
        table = LoopTable(
            [""] * len(survey.facts),  # every id in every part would grow with n²
            survey.labels,
            loops[own],
            values[own],
            np.array(atlases),
            Evidence(pairs, evidence, true_dice(study, pairs)),
            study.registrations.fingerprint,
        )
        write_loops(work.part(scan), table, _PART)


def _join(work: Composition) -> LoopTable:
    registrations = work.study.registrations
    survey = registrations.survey
    loops, values, evidence = [], [], []
    for scan in range(len(survey.facts)):
        part = work.read_part(scan)
        if part is None or part.evidence is None:
            raise RegqaError(f"{work.part(scan)}: changed while the loops were composed; run regqa compose-loops again")
        loops.append(part.loops)
        values.append(part.loop_dice)
        evidence.append(part.evidence)
    joined = Evidence(
        *(np.concatenate([getattr(part, name) for part in evidence]) for name in ("pairs", "values", "true_dice"))
    )
    return LoopTable(
        survey.cohort.ids,
        survey.labels,
        *_sorted_loops(loops, values),
        np.array(survey.cohort.atlases),
        joined,
        registrations.fingerprint,
    )


def _check_loops(registrations: Registrations) -> None:
    survey, path = registrations.survey, registrations.folder.path
    ids, atlases = survey.cohort.ids, survey.cohort.atlases
    if (most := len(atlases) * sum(map(len, registrations.moving_of)) * len(survey.labels)) > MAX_LOOP_VALUES:
        raise RegqaError(
            f"{path}: would give {most:,} loop values; the limit is {MAX_LOOP_VALUES:,}, "
            "so use fewer --partners or --atlases"
        )
    if registrations.folder.plan.imported:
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


def _tile_side(study: Study, scans: Sequence[int]) -> int:
    sizes = [
        study.transform(moving, scan).field.nbytes
        for scan in scans
        for moving in study.registrations.moving_of[scan][:1]
    ]
    return int(np.clip(np.sqrt(_TILE_BYTES / (2.5 * max(sizes, default=1))), 2, BATCH))


def _sorted_loops(loops: list[np.ndarray], values: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    joined = np.concatenate(loops)
    order = np.lexsort(joined.T[::-1])
    return joined[order], np.concatenate(values)[order]


def _chunks(items: Sequence[int], size: int) -> list[tuple[int, ...]]:
    return [tuple(items[first : first + size]) for first in range(0, len(items), size)]
