"""Running the shards of the two long stages as Slurm job arrays.

What is finished is read from the output files, and what is still queued from `squeue`. So nothing depends on
`sacct`, and a job that was cut short for any reason is simply sent in again.
"""

import importlib.util
import logging
import math
import shutil
import signal
import subprocess
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from regqa.core.errors import RegqaError
from regqa.io.files import PathLike
from regqa.pipeline.all_pairs import PairSettings, PairsFailed, PairWork, register_all_pairs
from regqa.pipeline.compose import Composition, compose_loops
from regqa.pipeline.forecast import describe_work, pair_seconds
from regqa.pipeline.layout import Layout
from regqa.pipeline.pair_folder import Registrations, State
from regqa.pipeline.plan import Shard
from regqa.pipeline.progress import log, progress, some_of
from regqa.pipeline.workers import Workers
from regqa.threads import ONE_THREAD

MAX_ARRAY_SIZE = 1000  # Slurm's default allows indices up to 1000
_JOB_SECONDS = 600  # of work for each job, if the array's size and the time limit allow
_FRUITLESS_ROUNDS = 3


@dataclass(frozen=True)
class Slurm:
    """What each job asks for."""

    partition: str | None = None
    account: str | None = None
    minutes: int = 60
    memory: str = "4G"  # for each job, in Slurm's notation
    cpus: int = 1
    array_size: int | None = None

    def jobs_for(self, seconds: float, items: int) -> int:
        """An array's size, for that much work. A job's share is well within its time limit."""
        share = min(_JOB_SECONDS, self.minutes * 60 / 3) * self.cpus
        return min(self.array_size or math.ceil(seconds / share), MAX_ARRAY_SIZE, items)


def register_and_compose(
    cohort: PathLike, layout: Layout, settings: PairSettings, jobs: int | None, slurm: Slurm
) -> None:
    """Leave the pairs done and the loops in parts. Raises `PairsFailed` at the end if any pair failed."""
    _require_slurm()
    with Workers(jobs) as workers:
        work = PairWork.plan(cohort, layout.pairs, settings, workers)
    folder, pairs, pending = work.folder, list(work.folder.plan.pairs()), work.pending(Shard())
    count = slurm.jobs_for(len(pending) * pair_seconds(work.survey), len(pairs))
    log.info("%s", describe_work(work.survey, folder.plan, len(pending), max(count, 1) * slurm.cpus))
    work.record()
    for pair in pending:
        folder.clear_failure(*pair)
    owner = {pair: index for index in range(count) for pair in Shard(index, count).of(pairs)}
    _finish(
        "Registering pairs",
        {pair: owner[pair] for pair in pending},
        lambda pair: folder.state(*pair) in (State.DONE, State.FAILED),
        _Array(partial(_register_shard, cohort, layout, settings, count), layout.slurm_logs, slurm),
    )

    composition = Composition.of(Registrations.open(work.survey, layout.pairs, verify=False), layout.loops)
    if not composition.is_joined():
        scans = len(work.survey.facts)
        count = slurm.jobs_for(len(pairs) * pair_seconds(work.survey) / 2, scans)
        _finish(
            "Composing loops",
            {scan: scan % count for scan in range(scans) if not composition.read_part(scan)},
            composition.read_part,
            _Array(partial(_compose_shard, cohort, layout, settings, count), layout.slurm_logs, slurm),
        )
    if failed := ["/".join(pair) for pair in pending if folder.failure(*pair)]:
        raise PairsFailed(layout.pairs, failed)


@dataclass(frozen=True)
class _Array:
    task: Callable[[int], None]  # of a shard's index
    logs: Path
    slurm: Slurm

    def submit(self, shards: list[int]) -> str:
        """Send in one job for each shard, and return the array's id."""
        import submitit

        if set(str(self.logs.resolve())) & set("%\n"):  # Slurm and submitit would fill in patterns such as %j
            raise RegqaError(f"{self.logs}: Slurm cannot write logs to a path with a percent sign or a line break")
        with warnings.catch_warnings(action="ignore"):
            executor = submitit.SlurmExecutor(self.logs, max_num_timeout=0)
            executor.update_parameters(
                job_name="regqa",
                partition=self.slurm.partition,
                account=self.slurm.account,
                time=self.slurm.minutes,
                mem=self.slurm.memory,
                cpus_per_task=self.slurm.cpus,
                array_parallelism=MAX_ARRAY_SIZE,
                signal_delay_s=1,
                stderr_to_stdout=True,
                use_srun=False,
                setup=[f"export {name}={value}" for name, value in ONE_THREAD.items()],
            )
            try:
                return executor.map_array(self.task, shards)[0].job_id.split("_")[0]
            except submitit.core.utils.FailedJobError as error:
                raise RegqaError(f"sbatch refused the jobs: {' '.join(str(error).split())}") from error


def _finish(title: str, shard_of: dict, is_done: Callable[..., object], array: _Array) -> None:
    """Submit the shards of the unfinished items, again and again for as long as that gets any finished."""
    left, fruitless = dict(shard_of), 0
    with progress(title, len(left)) as advance:

        def look() -> None:
            done = [item for item in left if is_done(item)]
            for item in done:
                del left[item]
            advance(len(done))

        while left:
            before, shards = len(left), sorted(set(left.values()))
            if fruitless == _FRUITLESS_ROUNDS:
                raise RegqaError(
                    f"{array.logs}: {len(shards)} jobs keep ending with nothing done; see their logs there, "
                    "or ask for more --time or --memory"
                )
            job = array.submit(shards)
            log.info("Sent in %d jobs as array %s", len(shards), job)
            _wait(job, look)
            fruitless = fruitless + 1 if len(left) == before else 0


def _wait(job: str, look: Callable[[], None]) -> None:
    started = time.monotonic()
    try:
        while _is_queued(job):
            before = time.monotonic()
            look()
            # Ask less often as time goes on, and spend little of it on a shared file system.
            time.sleep(max(min(1 + (before - started) / 20, 30), 10 * (time.monotonic() - before)))
    except BaseException:
        subprocess.run(["scancel", job], check=False)
        raise
    look()


def _is_queued(job: str) -> bool:
    answer = subprocess.run(
        ["squeue", "--noheader", "--format=%i", f"--jobs={job}"], capture_output=True, text=True, check=False
    )
    # A controller that is too busy to answer has not finished the job; one that has forgotten it has.
    return bool(answer.stdout.strip()) if answer.returncode == 0 else "Invalid job id" not in answer.stderr


def _require_slurm() -> None:
    if importlib.util.find_spec("submitit") is None:
        raise RegqaError("--executor slurm needs submitit: install regqa with its extra, regqa[slurm]")
    if missing := [command for command in ("sbatch", "squeue", "scancel", "srun") if not shutil.which(command)]:
        raise RegqaError(
            f"--executor slurm cannot find {some_of(missing)}: run it on a cluster's login node, "
            "or install Slurm (on Debian, slurm-client)"
        )


def _register_shard(cohort: PathLike, layout: Layout, settings: PairSettings, count: int, index: int) -> None:
    _start_job()
    with suppress(PairsFailed):  # they are recorded, and the submitting process names them
        register_all_pairs(cohort, layout.pairs, settings, shard=Shard(index, count))


def _compose_shard(cohort: PathLike, layout: Layout, settings: PairSettings, count: int, index: int) -> None:
    _start_job()
    compose_loops(cohort, layout.pairs, layout.loops, settings.atlases, shard=Shard(index, count))


def _start_job() -> None:
    """Log to the job's file, and stop when Slurm says so: submitit would ignore that until it is killed."""
    logging.basicConfig(level=logging.INFO)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
