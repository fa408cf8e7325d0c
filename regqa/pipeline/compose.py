"""Composing a cohort's loops and gathering its evidence.

The unit of work is one scan: the loops that end by way of it, and the evidence on it as a target.
"""

import time
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from regqa.core.arguments import checked
from regqa.core.errors import RegqaError
from regqa.core.messages import log, some_of
from regqa.execution.shards import Shard
from regqa.execution.slurm import Slurm, finish_in_arrays
from regqa.execution.workers import Workers
from regqa.io.files import PathLike
from regqa.quality.conflicts import find_conflicts
from regqa.quality.loop_table import Evidence, LoopTable
from regqa.quality.loops import BATCH
from regqa.study.coverage import advice_on_loops
from regqa.study.forecast import loop_seconds
from regqa.study.layout import Layout
from regqa.study.loop_files import write_loops
from regqa.study.loop_parts import Composition
from regqa.study.measures import chunks, evidence_on, loops_through, sorted_loops
from regqa.study.pair_folder import CohortPairs
from regqa.study.plan import check_loop_count, holds_imports
from regqa.study.survey import survey_cohort


@checked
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
        survey.require_atlases()
        registrations = CohortPairs.open(survey, Path(pairs), verify=shard is None)
        survey.cohort.protect([output], registrations.folder.files_like(output))
        _check_loops(registrations)
        work = Composition.of(registrations, output)
        everyone = range(len(survey.facts))
        if joined := work.joined():
            log.info("%s is up to date", output)
            if not shard and (named := work.named(joined)).label_names != joined.label_names:
                write_loops(output, named)
        else:
            mine = everyone[shard.index :: shard.count] if shard else everyone  # interleaved, as atlases cost more
            pending = [scan for scan in mine if not work.read_part(scan)]
            groups = chunks(pending, int(np.clip(len(pending) / (3 * workers.jobs), 1, BATCH)))
            workers.map("Composing loops", _compose_group, work, groups, lambda group: survey.cohort.ids[group[0]])
            if not shard:
                write_loops(output, work.named(_join(work)))
    if not shard:
        work.delete_parts(started)


def compose_on_slurm(cohort: PathLike, layout: Layout, atlases: Collection[str] | None, slurm: Slurm) -> None:
    """Write all the parts, as Slurm jobs."""
    survey = survey_cohort(cohort, atlases, Workers(1), layout.pairs)
    work = Composition.of(CohortPairs.open(survey, layout.pairs, verify=False), layout.loops)
    if not work.joined():
        scans = len(survey.facts)
        count = slurm.jobs_for(loop_seconds(survey, work.study.registrations.folder.plan), scans)
        finish_in_arrays(
            "Composing loops",
            {scan: scan % count for scan in range(scans) if not work.read_part(scan)},
            work.read_part,
            partial(_compose_shard, cohort, layout, atlases, count),
            layout.slurm_logs,
            slurm,
        )


def _compose_shard(cohort: PathLike, layout: Layout, atlases: Collection[str] | None, count: int, index: int) -> None:
    compose_loops(cohort, layout.pairs, layout.loops, atlases, shard=Shard(index, count))


def _compose_group(work: Composition, scans: tuple[int, ...]) -> None:
    study, survey = work.study, work.study.registrations.survey
    atlases = survey.cohort.atlases
    loops, dice = loops_through(study, scans, atlases)
    for scan in scans:
        evidence = evidence_on(study, scan, atlases)
        own = loops[:, 2] == scan
        work.write_part(scan, (loops[own], dice[own]), evidence)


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


def _check_loops(registrations: CohortPairs) -> None:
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


def _some_loops(registrations: CohortPairs) -> Iterator[tuple[int, int, int]]:
    for i in registrations.survey.cohort.atlases:
        for k in registrations.moving_of[i]:
            yield from ((i, j, k) for j in registrations.moving_of[k] if registrations.has(i, j))
