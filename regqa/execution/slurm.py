"""Running a function as Slurm job arrays until its work is done.

The caller tells what is finished from the output files, and `squeue` what is still queued. So nothing depends on
`sacct`, and a job that was cut short for any reason is simply sent in again.
"""

import base64
import logging
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import monotonic, sleep

import cloudpickle

from regqa.core.errors import RegqaError
from regqa.core.messages import log, some_of
from regqa.execution.process import ONE_THREAD
from regqa.execution.progress import progress

MAX_ARRAY_SIZE = 1000  # Slurm's default allows indices up to 1000
_JOB_SECONDS = 600  # of work for each job, if the array's size and the time limit allow
_SHARE_OF_TIME_LIMIT = 1 / 3  # the forecast of the work is rough, and nodes differ
_FRUITLESS_ROUNDS = 3  # one or two may be a bad node's fault

_HIDDEN_FILE_SECONDS = 65  # by default NFS trusts what it knows of a folder for up to 60 s
_OUTAGE_SECONDS = 600  # a controller restarts or fails over well within this
_MENDING_SECONDS = 120  # for someone who has just held a job to change and release it

# Ask less often as time goes on, and spend little of it on a shared file system.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1, 30  # seconds
_PAUSE_PER_SECOND_WAITED = 0.05
_PAUSE_PER_SECOND_LOOKING = 10

# squeue's reasons for a wait that no other job's end will cure. Limits on a user's or group's total are not among them.
_BREAKS_A_LIMIT = re.compile(
    r"Partition(TimeLimit|Config)|MaxMemPerLimit|(QOS|Account)NotAllowed|QOSMin.*"
    r"|(QOS|Assoc)Max(?!Submit).*Per(Job|Node)(Limit)?"
)
_NEEDS_MENDING = re.compile(
    r"JobHeld.*|JobHoldMaxRequeue|.*requeued.*held.*|Invalid(Account|QOS)|Reservation(Deleted|Invalid)"
    r"|BadConstraints|PartitionNodeLimit"
)
_WAITING_STATES = ("PENDING", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT")

# These would replace the array or its script, or keep sbatch from answering at once with its id.
_RESERVED_LONG_OPTIONS = ("--array", "--wrap", "--wait", "--quiet", "--test-only")
_RESERVED_SHORT_OPTIONS = ("-a", "-W", "-Q")
# For an option of ours, how those begin that sbatch refuses beside it.
_RIVALS = {"--mem": "--mem-per-", "--cpus-per-task": "--cpus-per-g"}

# Filters would hide our jobs, and an allocation that we run in would pass its ids, CPUs and memory on to them.
_DROPPED_VARIABLES = re.compile(r"(SLURM|SQUEUE|SCANCEL)_.*|SBATCH_WAIT")
_USERS_OWN_VARIABLES = re.compile(r"SLURM_(CONF.*|JWT|SACK_.*|CLUSTERS|HINT|DEBUG_FLAGS|UMASK)")


@dataclass(frozen=True)
class Slurm:
    """What each job asks for. None leaves the choice to the site."""

    partition: str | None = None
    account: str | None = None
    minutes: int | None = 60  # 0 for no limit
    memory: str | None = "4G"  # for each job, in Slurm's notation
    cpus: int | None = 1
    array_size: int | None = None
    sbatch: Sequence[str] = ()  # further options, such as "--qos=long", which win over the fields above

    def __post_init__(self) -> None:
        for option in self.sbatch:
            if not re.match(r"--?\w", option):  # sbatch would take it for the script to run
                raise RegqaError(f"{option!r} is not an sbatch option: write each with its value, as in --qos=long")
            name = option.partition("=")[0]  # which may be cut short
            if option.startswith(_RESERVED_SHORT_OPTIONS) or any(o.startswith(name) for o in _RESERVED_LONG_OPTIONS):
                raise RegqaError(f"sbatch's {name} cannot be used: regqa makes the array and follows it itself")

    @property
    def least_cpus(self) -> int:
        return self.cpus or 1

    def jobs_for(self, seconds: float, items: int) -> int:
        """An array's size, for that much work. A job's share is well within its time limit."""
        share = min(_JOB_SECONDS, (self.minutes or math.inf) * 60 * _SHARE_OF_TIME_LIMIT) * self.least_cpus
        return min(self.array_size or math.ceil(seconds / share), MAX_ARRAY_SIZE, items)

    def options(self) -> list[str]:
        """For sbatch, where the last of a name counts."""
        ours = {
            "--job-name": "regqa",
            "--partition": self.partition,
            "--account": self.account,
            "--time": self.minutes,
            "--mem": self.memory,
            "--cpus-per-task": self.cpus,
        }
        for name, rival in _RIVALS.items():
            if any(option.startswith(rival) for option in self.sbatch):
                del ours[name]
        return [*(f"{name}={value}" for name, value in ours.items() if value is not None), *self.sbatch]


def require_slurm() -> None:
    if missing := [command for command in ("sbatch", "squeue", "scancel") if not shutil.which(command)]:
        raise RegqaError(
            f"--executor slurm cannot find {some_of(missing)}: run it on a cluster's login node, "
            "or install Slurm (on Debian, slurm-client)"
        )


def finish_in_arrays(
    title: str, shard_of: dict, is_done: Callable[..., object], task: Callable[[int], None], logs: Path, slurm: Slurm
) -> None:
    """Run `task` on the shards of the unfinished items, again and again for as long as that gets any finished."""
    left, fruitless = dict(shard_of), 0
    with progress(title, len(left)) as advance:

        def count_left() -> int:
            done = [item for item in left if is_done(item)]
            for item in done:
                del left[item]
            advance(len(done))
            return len(left)

        while left:
            before, shards = len(left), sorted(set(left.values()))
            if fruitless == _FRUITLESS_ROUNDS:
                raise RegqaError(
                    f"{logs}: {len(shards)} jobs keep ending with nothing done; see their logs there, "
                    "or ask for more --time or --memory"
                )
            _wait_for_jobs(_Array.submit(task, shards, logs, slurm), count_left)
            _wait_for_hidden_files(count_left)
            fruitless = fruitless + 1 if len(left) == before else 0


@dataclass(frozen=True)
class _Status:
    """Of an array that has not ended, as far as is known."""

    delay: str = ""  # why nothing is seen to run
    patience: float = math.inf  # the seconds for which that may last
    is_known: bool = True


@dataclass(frozen=True)
class _Array:
    id: str
    cluster: str  # empty for the local one

    def __str__(self) -> str:
        return f"array {self.id}" + (f" on {self.cluster}" if self.cluster else "")

    @classmethod
    def submit(cls, task: Callable[[int], None], shards: list[int], logs: Path, slurm: Slurm) -> "_Array":
        """Send in one job for each shard."""
        folder = str(logs.resolve())
        if "\\" in folder:  # Slurm drops it, and has no way to escape it
            raise RegqaError(f"{logs}: Slurm cannot write logs to a path with a backslash")
        logs.mkdir(parents=True, exist_ok=True)
        fixed = ["--parsable", f"--array=0-{len(shards) - 1}", f"--output={folder.replace('%', '%%')}/%A_%a.log"]
        answer = _call("sbatch", *fixed, *slurm.options(), script=_batch_script(task, shards))
        found = re.search(r"^(\d+)(?:;(\S+))?$", answer.stdout, re.MULTILINE)  # a site's wrapper may print more
        if answer.returncode or not found:
            raise RegqaError(f"sbatch refused the jobs: {_complaint(answer)}")
        array = cls(found[1], found[2] or "")
        log.info("Sent in %d jobs as %s", len(shards), array)
        return array

    def status(self) -> _Status | None:
        """None once every job has ended."""
        answer = _call("squeue", *self._where, "--noheader", "--format=%T|%P|%r", f"--jobs={self.id}")
        if answer.returncode:
            # A controller that is too busy to answer has not finished the jobs; one that has forgotten them has.
            if "Invalid job id" in answer.stderr:
                return None
            return _Status(f"squeue fails: {_complaint(answer)}", _OUTAGE_SECONDS, is_known=False)
        jobs = re.findall(r"^(\w+)\|(.*?)\|(.*)$", answer.stdout, re.MULTILINE)  # not the line that names a cluster
        if not jobs:
            return None
        if any(state not in _WAITING_STATES or reason == "None" for state, _, reason in jobs):
            return _Status()
        reasons = some_of(sorted({reason for *_, reason in jobs}))
        patience = max(_patience(partitions, reason) for _, partitions, reason in jobs)
        return _Status(f"Slurm gives the reason {reasons}", patience)

    def cancel(self) -> str:
        """Return a clause on how that went."""
        command = ["scancel", *self._where, self.id]
        if _call(*command).returncode:
            return f"its jobs could not be cancelled, so run {shlex.join(command)}"
        return "its jobs are cancelled"

    @property
    def _where(self) -> list[str]:
        return [f"--clusters={self.cluster}"] if self.cluster else []


def _patience(partitions: str, reason: str) -> float:
    """For how many seconds a job that waits for this reason is worth waiting for."""
    # Of several partitions, the reason tells of one only, and another may yet take the job.
    if reason == "DependencyNeverSatisfied" or (_BREAKS_A_LIMIT.fullmatch(reason) and "," not in partitions):
        return 0
    return _MENDING_SECONDS if _NEEDS_MENDING.fullmatch(reason) else math.inf


def _wait_for_jobs(array: _Array, count_left: Callable[[], int]) -> None:
    """Return when the jobs have ended. Whatever else ends the wait cancels them."""
    try:
        obstacle = _follow(array, count_left)
    except BaseException:
        log.warning("Stopped following %s; %s", array, array.cancel())
        raise
    if obstacle:
        trouble = "cannot start as asked for" if obstacle.is_known else "cannot be followed"
        raise RegqaError(f"{array} {trouble}: {obstacle.delay}; {array.cancel()}")


def _follow(array: _Array, count_left: Callable[[], int]) -> _Status | None:
    """Wait for the jobs' end, or return what it is no use waiting out."""
    started = unchanged_since = monotonic()
    last_seen, told = None, {""}
    while status := array.status():
        asked = monotonic()
        left = count_left()
        if not left and not status.is_known:  # the files say all that squeue would
            break
        if (status.patience, left) != last_seen:
            last_seen, unchanged_since = (status.patience, left), asked
        if asked - unchanged_since >= status.patience:
            return status
        if status.delay not in told:
            told.add(status.delay)
            level = logging.INFO if status.patience == math.inf else logging.WARNING
            log.log(level, "Waiting for %s: %s", array, status.delay)
        _pause(started, asked)
    return None


def _wait_for_hidden_files(count_left: Callable[[], int]) -> None:
    started = looked = monotonic()
    if count_left():
        log.info("The jobs have ended; allowing %d s for their missing files to appear", _HIDDEN_FILE_SECONDS)
        while looked - started < _HIDDEN_FILE_SECONDS:
            _pause(started, looked)
            looked = monotonic()
            if not count_left():
                return


def _pause(started: float, looked: float) -> None:
    usual = min(_SHORTEST_PAUSE + (looked - started) * _PAUSE_PER_SECOND_WAITED, _LONGEST_PAUSE)
    sleep(max(usual, (monotonic() - looked) * _PAUSE_PER_SECOND_LOOKING))


def _call(*command: str, script: str = "") -> subprocess.CompletedProcess[str]:
    environment = {
        name: value
        for name, value in os.environ.items()
        if not _DROPPED_VARIABLES.fullmatch(name) or _USERS_OWN_VARIABLES.fullmatch(name)
    }
    return subprocess.run(
        command, input=script, env=environment, capture_output=True, text=True, errors="replace", check=False
    )


def _complaint(answer: subprocess.CompletedProcess[str]) -> str:
    return " ".join((answer.stderr or answer.stdout).split()) or f"no message, and exit status {answer.returncode}"


def _batch_script(task: Callable[[int], None], shards: list[int]) -> str:
    """The work travels inside the script, in base 64, so the shell sees none of the user's text."""
    work = base64.encodebytes(cloudpickle.dumps((os.getcwd(), task, shards))).decode()
    exports = "".join(f"export {name}={value}\n" for name, value in ONE_THREAD.items())
    return f"#!/bin/sh\n{exports}exec {shlex.quote(sys.executable)} -m {__name__} <<'END_OF_WORK'\n{work}END_OF_WORK\n"


def _run_job() -> None:
    logging.basicConfig(level=logging.INFO)
    folder, task, shards = cloudpickle.loads(base64.decodebytes(sys.stdin.buffer.read()))
    os.chdir(folder)  # the task's paths may be relative, and sbatch may have been given --chdir
    task(shards[int(os.environ["SLURM_ARRAY_TASK_ID"])])


if __name__ == "__main__":
    _run_job()
