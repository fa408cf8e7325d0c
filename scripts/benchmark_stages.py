"""CPU time and memory of each stage, on the first scans of a labelled cohort."""

import shutil
from pathlib import Path

import click

from measuring import cohort_argument, print_table, regqa, work_option, write_cohort
from regqa.io.cohorts import read_cohort
from regqa.study.layout import Layout


@click.command(help=__doc__)
@cohort_argument
@work_option
@click.option("--scans", "count", default=70, show_default=True)
@click.option("--atlases", multiple=True, default=[10], show_default=True, help="May be repeated.")
def main(cohort: Path, work: Path, count: int, atlases: tuple[int, ...]) -> None:
    scans, out = read_cohort(cohort).scans[:count], Layout(work / "out")
    listing = write_cohort(work / "cohort.csv", scans)
    shutil.rmtree(out.root, ignore_errors=True)
    pairs = regqa("register-all-pairs", listing, "-o", out.pairs, "--partners", "all", "--jobs", 1)
    errors = regqa("estimate-error", listing, out.pairs, "-o", out.errors, "--jobs", 1)
    for some in atlases:
        options = "--atlases", ",".join(scan.id for scan in scans[:some]), "--jobs", 1
        costs = {
            "estimate-error": errors,
            "compose-loops": regqa("compose-loops", listing, out.pairs, "-o", out.loops, *options),
            "estimate-dice": regqa("estimate-dice", out.loops, "-o", out.dice),
            "segment": regqa("segment", listing, out.pairs, out.dice, "-o", out.segmentations, *options),
            "report": regqa("report", listing, out.root, *options),
        }
        seconds, megabytes, _ = zip(*costs.values(), strict=True)
        rows = [
            [stage, round(cost.cpu_seconds), round(cost.megabytes)]
            for stage, cost in ({"register-all-pairs": pairs} | costs).items()
        ]
        print_table(
            [f"{some} atlases", "CPU s", "peak MB"],
            [*rows, ["after registration", round(sum(seconds)), round(max(megabytes))]],
        )


if __name__ == "__main__":
    main()
