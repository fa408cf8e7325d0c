"""The two long stages, with their shards as Slurm jobs."""

from contextlib import suppress
from functools import partial

from regqa.io.files import PathLike
from regqa.pipeline.all_pairs import PairSettings, PairsFailed, PairWork, register_all_pairs
from regqa.pipeline.compose import Composition, compose_loops
from regqa.pipeline.forecast import describe_work, pair_seconds
from regqa.pipeline.job_arrays import Slurm, finish_in_arrays, require_slurm
from regqa.pipeline.layout import Layout
from regqa.pipeline.pair_folder import Registrations, State
from regqa.pipeline.plan import Shard
from regqa.pipeline.progress import log
from regqa.pipeline.workers import Workers


def register_and_compose(
    cohort: PathLike, layout: Layout, settings: PairSettings, jobs: int | None, slurm: Slurm
) -> None:
    """Leave the pairs done and the loops in parts. Raises `PairsFailed` at the end if any pair failed."""
    require_slurm()
    with Workers(jobs) as workers:
        work = PairWork.plan(cohort, layout.pairs, settings, workers)
    folder, pairs, pending = work.folder, list(work.folder.plan.pairs()), work.pending(Shard())
    count = slurm.jobs_for(len(pending) * pair_seconds(work.survey), len(pairs))
    log.info("%s", describe_work(work.survey, folder.plan, len(pending), max(count, 1) * slurm.least_cpus))
    work.record()
    for pair in pending:
        folder.clear_failure(*pair)
    owner = {pair: index for index in range(count) for pair in Shard(index, count).of(pairs)}
    finish_in_arrays(
        "Registering pairs",
        {pair: owner[pair] for pair in pending},
        lambda pair: folder.state(*pair) in (State.DONE, State.FAILED),
        partial(_register_shard, cohort, layout, settings, count),
        layout.slurm_logs,
        slurm,
    )

    composition = Composition.of(Registrations.open(work.survey, layout.pairs, verify=False), layout.loops)
    if not composition.is_joined():
        scans = len(work.survey.facts)
        count = slurm.jobs_for(len(pairs) * pair_seconds(work.survey) / 2, scans)
        finish_in_arrays(
            "Composing loops",
            {scan: scan % count for scan in range(scans) if not composition.read_part(scan)},
            composition.read_part,
            partial(_compose_shard, cohort, layout, settings, count),
            layout.slurm_logs,
            slurm,
        )
    if failed := ["/".join(pair) for pair in pending if folder.failure(*pair)]:
        raise PairsFailed(layout.pairs, failed)


def _register_shard(cohort: PathLike, layout: Layout, settings: PairSettings, count: int, index: int) -> None:
    with suppress(PairsFailed):  # they are recorded, and the submitting process names them
        register_all_pairs(cohort, layout.pairs, settings, shard=Shard(index, count))


def _compose_shard(cohort: PathLike, layout: Layout, settings: PairSettings, count: int, index: int) -> None:
    compose_loops(cohort, layout.pairs, layout.loops, settings.atlases, shard=Shard(index, count))
