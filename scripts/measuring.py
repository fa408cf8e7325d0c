"""What the benchmarks share."""

import json
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from peers import PeerRun
from regqa.io.cohorts import Scan, read_cohort
from regqa.io.tables import write_table

# A child starts with its parent's peak memory, so a small process in between does the measuring.
_METER = """
import json, resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024]))
"""

cohort_argument = click.argument("cohort", type=click.Path(exists=True, path_type=Path))
scans_option = click.option("--scans", "count", default=28, show_default=True, help="The first so many are used.")
atlases_option = click.option("--atlases", default=10, show_default=True)
work_option = click.option(
    "--work",
    type=click.Path(path_type=Path),
    required=True,
    help="A folder for results. What it already holds of slow steps is reused.",
)


class Cost(NamedTuple):
    cpu_seconds: float  # of all its processes
    megabytes: float  # the peak of the largest process
    wall_seconds: float


def regqa(*arguments: object) -> Cost:
    """Run a subcommand from start to end, as a user would."""
    started = time.perf_counter()
    command = [sys.executable, "-c", _METER, sys.executable, "-m", "regqa", "--quiet", *map(str, arguments)]
    cpu_seconds, megabytes = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return Cost(cpu_seconds, megabytes, time.perf_counter() - started)


def run_peer(runs: Sequence[PeerRun]) -> None:
    """One after another in a fresh process, so that its peak memory is the peer's, with its chatter turned off."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _silence) as process:
        list(process.map(PeerRun.execute, runs))


def run_peer_onto(template: Scan, peer: str, scans: Sequence[Scan], work: Path) -> list[PeerRun]:
    runs = [PeerRun(peer, template.image, scan.image, True, work / peer / scan.id / template.id) for scan in scans]
    run_peer(runs)
    return runs


def labelled_scans(cohort: Path, count: int) -> list[Scan]:
    """The first so many."""
    return [scan for scan in read_cohort(cohort).scans if scan.labels][:count]


def write_cohort(path: Path, scans: Iterable[Scan]) -> Path:
    rows = ((scan.id, str(scan.image.resolve()), str(scan.labels.resolve()) if scan.labels else "") for scan in scans)
    write_table(path, ("id", "image", "labels"), rows)
    return path


def split_of(scans: Sequence[Scan], atlases: int, seed: int) -> list[str]:
    """The ids of a random choice of atlases."""
    return [scans[index].id for index in np.sort(np.random.default_rng(seed).permutation(len(scans))[:atlases])]


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, ready for the docs."""
    for cells in (columns, ["---"] * len(columns), *rows):
        print("|", " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells), "|")
    print(flush=True)


def _silence() -> None:
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
