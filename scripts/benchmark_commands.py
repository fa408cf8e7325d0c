"""Time every command, from the shell and from Python, on the first scans of each labelled cohort.

Give a cohort of small scans and one of large CT. Times are wall seconds, the least of a few repeats for the quick
commands. In Python the libraries and kernels are loaded already. The last table has the start-up figures.
"""

import contextlib
import io
import itertools
import logging
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from measuring import print_table, work_option, write_cohort
from regqa.cli import cli
from regqa.io.cohorts import Cohort, read_cohort
from regqa.io.images import read_image
from regqa.io.tables import write_table
from regqa.organs.hounsfield import why_not_hounsfield

SAMPLES = Path(__file__).resolve().parent.parent / "sample_data/cohort.csv"
_QUICK_SECONDS, _REPEATS = 2.0, 4
# What each command writes is deleted before it, unless that is `KEEP`.
KEEP = "keep"
COMMANDS = {
    "check": ("check cohort.csv", KEEP),
    "localize": ("localize {fixed} -o boxes.csv", KEEP),
    "localize, a cohort": ("localize cohort.csv -o boxes", "boxes"),
    "crop": ("crop {fixed} -o organs", KEEP),
    "train-forest": ("train-forest cohort.csv -o forest.npz --organs {organ} --variations 4", KEEP),
    "register-linear": ("register-linear {fixed} {moving} -o linear.tfm", KEEP),
    "register": ("register {fixed} {moving} -o pair.npz", KEEP),
    "assess": ("assess {fixed} {moving} pair.npz -o verdict.csv", KEEP),
    "assess --map --plot": ("assess {fixed} {moving} pair.npz --map map.nii.gz --plot plot.png", KEEP),
    "export-transform": ("export-transform pair.npz -o field.nii.gz", KEEP),
    "export-transform --inverse --jacobian": (
        "export-transform pair.npz -o back.nii.gz --inverse --jacobian j.nii.gz",
        KEEP,
    ),
    "warp --labels": ("warp {labels} pair.npz --reference {fixed} -o warped.nii.gz --labels", KEEP),
    "warp, a .tfm": ("warp {moving} linear.tfm --reference {fixed} -o warped.nii.gz", KEEP),
    "warp, a field": ("warp {moving} field.nii.gz --reference {fixed} -o warped.nii.gz", KEEP),
    "warp --inverse": ("warp {fixed} pair.npz --reference {moving} -o warped.nii.gz --inverse", KEEP),
    "convert": ("convert {fixed} -o converted.nii.gz", KEEP),
    "warp-points": ("warp-points points.csv pair.npz --from moving -o moved.csv", KEEP),
    "import-transforms, one row": ("import-transforms cohort.csv transforms.csv -o imported", "imported"),
    "register-all-pairs": ("register-all-pairs cohort.csv -o out/pairs", "out"),
    "estimate-error": ("estimate-error cohort.csv out/pairs -o out/errors.csv", KEEP),
    "compose-loops": ("compose-loops cohort.csv out/pairs -o out/loops.npz", "out/loops.npz"),
    "estimate-dice": ("estimate-dice out/loops.npz -o out/dice.csv", KEEP),
    "select-atlas": ("select-atlas out/dice.csv -o out/selection.csv", KEEP),
    "segment": ("segment cohort.csv out/pairs out/dice.csv -o out/segmentations", "out/segmentations"),
    "score": ("score cohort.csv out/pairs --predictions out/segmentations -o scores.csv", "scores.csv"),
    "pack": ("pack cohort.csv out/pairs -o atlases.npz", KEEP),
    "apply": ("apply atlases.npz {last} -o applied.nii.gz --table applied.csv", KEEP),
    "report": ("report cohort.csv out", "out/report.html"),
    "accept": ("accept cohort.csv out {last_id}", "out/review"),
    "report, after that": ("report cohort.csv out", KEEP),
    "evaluate, one split": ("evaluate labelled.csv out/pairs -o evaluation --splits 1", "evaluation"),
    "run": ("run cohort.csv -o out", "out"),
    "run, nothing to do": ("run cohort.csv -o out", KEEP),
    "status": ("status cohort.csv out", KEEP),
}
# What else a first call has to make, in the study's cache.
_CACHED = {"out/segmentations": ".lessons-*", "scores.csv": ".scorer-*", "out/report.html": ".*.view"}
_FOR_CT = ("localize", "crop", "train-forest")


def least_seconds(action: Callable[[], object], output: str = KEEP) -> float:
    times: list[float] = []
    while not times or (min(times) < _QUICK_SECONDS and len(times) < _REPEATS):
        shutil.rmtree(output, ignore_errors=True)
        Path(output).unlink(missing_ok=True)
        for cached in Path().glob(f"out/pairs/.scans/{_CACHED[output]}") if output in _CACHED else ():
            cached.unlink()
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return min(times)


def shell(*arguments: str, **environment: str) -> None:
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=os.environ | environment)


def python(arguments: list[str]) -> None:
    """A subcommand only parses, and calls its function."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        if cli.main(["--quiet", *arguments], standalone_mode=False):
            raise click.ClickException(f"regqa {' '.join(arguments)} failed")


def time_cohort(cohort: Cohort, count: int, only: str) -> dict[str, tuple[float, float]]:
    scans = [scan for scan in cohort.scans if scan.labels][:count]
    fixed, moving = scans[:2]
    write_cohort(Path("labelled.csv"), scans)
    write_cohort(
        Path("cohort.csv"), [replace(scan, labels=None) if at > count // 2 else scan for at, scan in enumerate(scans)]
    )
    write_table("transforms.csv", ("moving", "fixed", "tool", "files"), [(moving.id, fixed.id, "itk", "field.nii.gz")])
    image = read_image(moving.image)
    write_table("points.csv", "xyz", image.grid.resized([10] * 3).points().reshape(-1, 3).tolist())
    names = {"fixed": fixed.image, "moving": moving.image, "labels": moving.labels, "organ": "label_1"}
    names |= {"last": scans[-1].image, "last_id": scans[-1].id}
    times = {}
    for name, (command, output) in COMMANDS.items():
        if re.search(only, name) and not (name.startswith(_FOR_CT) and why_not_hounsfield(image)):
            arguments = [word.format(**names) for word in command.split()]
            times[name] = (
                least_seconds(partial(shell, "-m", "regqa", *arguments), output),
                least_seconds(partial(python, arguments), output),
            )
    return times


@click.command(help=__doc__)
@click.argument("cohorts", nargs=-1, required=True, type=click.Path(exists=True, resolve_path=True, path_type=Path))
@work_option
@click.option("--scans", "counts", multiple=True, type=int, help="For each cohort in turn.  [default: 8]")
@click.option("--only", default="", help="A pattern for the commands to time. Their inputs must be in the work folder.")
def main(cohorts: tuple[Path, ...], work: Path, counts: tuple[int, ...], only: str) -> None:
    logging.disable(logging.WARNING)
    results = []
    for cohort, count in zip(cohorts, itertools.chain(counts, itertools.repeat(8)), strict=False):
        (work / cohort.name).mkdir(parents=True, exist_ok=True)
        with contextlib.chdir(work / cohort.name):
            results.append(time_cohort(read_cohort(cohort), count, only))
    print_table(
        ["command", *(f"{cohort.name}, {way}" for cohort in cohorts for way in ("shell", "Python"))],
        [
            [name, *(f"{each:.2f}" if each else "" for times in results for each in times.get(name, (0, 0)))]
            for name in COMMANDS
            if re.search(only, name)
        ],
    )
    bare = least_seconds(partial(shell, "-c", "import numpy, nibabel"))
    rows = [["import numpy, nibabel", bare], ["import regqa", least_seconds(partial(shell, "-c", "import regqa"))]]
    if re.search(only, name := "the first run on the sample cohort, compiling included"):
        first = work.resolve() / "first"
        command = partial(
            shell, "-m", "regqa", "run", str(SAMPLES), "-o", str(first), NUMBA_CACHE_DIR=str(first / "kernels")
        )
        rows.append([name, least_seconds(command, str(first))])
    print_table(["start-up", "seconds"], rows)


if __name__ == "__main__":
    main()
