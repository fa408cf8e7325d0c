"""CPU time of the loops beside that of the registrations, on the first scans of a labelled cohort."""

import shutil
import time
from pathlib import Path

import click
from threadpoolctl import threadpool_limits

from measuring import cohort_argument, print_table, regqa, work_option, write_cohort
from regqa.io.cohorts import read_cohort
from regqa.pipeline.survey import check_cohort
from regqa.study.measures import loops_through
from regqa.study.pair_folder import CohortPairs
from regqa.study.registered import Study


@click.command(help=__doc__)
@cohort_argument
@work_option
@click.option("--scans", "count", default=70, show_default=True)
@click.option("--atlases", default=10, show_default=True)
@click.option("--jobs", default=1, show_default=True)
def main(cohort: Path, work: Path, count: int, atlases: int, jobs: int) -> None:
    threadpool_limits(1)
    scans = read_cohort(cohort).scans[:count]
    listing, chosen = write_cohort(work / "cohort.csv", scans), [scan.id for scan in scans[:atlases]]
    shutil.rmtree(work / "pairs", ignore_errors=True)
    (work / "loops.npz").unlink(missing_ok=True)
    pairs = regqa("register-all-pairs", listing, "-o", work / "pairs", "--jobs", jobs, "--partners", "all")
    composed = regqa(
        "compose-loops",
        listing,
        work / "pairs",
        "-o",
        work / "loops.npz",
        "--atlases",
        ",".join(chosen),
        "--jobs",
        jobs,
    )
    study = Study(CohortPairs.open(check_cohort(listing, chosen, 1), work / "pairs", verify=False))
    started = time.process_time()
    loops, _ = loops_through(study, range(len(scans)), range(atlases))
    alone = time.process_time() - started
    rows = [
        ["register-all-pairs", *map(round, pairs)],
        ["compose-loops", *map(round, composed)],
        [f"its {len(loops):,} loops alone", round(alone), "", ""],
    ]
    print_table(["stage", "CPU s", "peak MB", "wall s"], rows)


if __name__ == "__main__":
    main()
