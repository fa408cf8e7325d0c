"""Register all pairs of a cohort's first scans with another tool, and list the results for import-transforms."""

import itertools
from pathlib import Path

import click

from measuring import cohort_argument, run_peer, work_option, write_cohort
from peers import PEERS, PeerRun
from regqa.io.cohorts import read_cohort
from regqa.io.tables import write_table


@click.command(help=__doc__)
@click.argument("peer", type=click.Choice(PEERS))
@cohort_argument
@work_option
@click.option("--scans", "count", default=24, show_default=True)
def main(peer: str, cohort: Path, work: Path, count: int) -> None:
    scans = read_cohort(cohort).scans[:count]
    runs = {
        (moving.id, fixed.id): PeerRun(peer, fixed.image, moving.image, True, work / peer / moving.id / fixed.id)
        for moving, fixed in itertools.permutations(scans, 2)
    }
    run_peer(list(runs.values()))
    write_cohort(work / "cohort.csv", scans)
    rows = [
        (*pair, peer, ";".join(str(path.relative_to(work)) for path in run.files()))
        for pair, run in runs.items()
        if not run.gave_up()
    ]
    write_table(work / "transforms.csv", ("moving", "fixed", "tool", "files"), rows)


if __name__ == "__main__":
    main()
