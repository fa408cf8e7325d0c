"""What happens to the other targets' labels and estimates when uncorrected segmentations are made atlases."""

import logging
import shutil
from pathlib import Path

import click
import numpy as np

import regqa
from measuring import (
    atlases_option,
    cohort_argument,
    labelled_scans,
    print_table,
    scans_option,
    work_option,
    write_cohort,
)
from regqa.core.overlap import dice
from regqa.io.cohorts import Scan
from regqa.io.images import read_labels
from regqa.quality.scoring import coverage
from regqa.study.layout import Layout
from regqa.study.reviews import read_reviews, write_reviews
from regqa.study.segment_folder import SegmentFolder


def outcome(cohort: Path, layout: Layout, atlases: list[str], others: list[Scan]) -> list[float]:
    regqa.compose_loops(cohort, layout.pairs, layout.loops, atlases)
    regqa.estimate_dice(layout.loops, layout.dice)
    rows, results = regqa.segment(cohort, layout.pairs, layout.dice, layout.segmentations, atlases=atlases), []
    for scan in others:
        maps = [
            read_labels(str(path)).voxels for path in (SegmentFolder(layout.segmentations).file(scan.id), scan.labels)
        ]
        reached = dice(maps[0], maps[1], max(row.label for row in rows))
        results += [(reached[row.label - 1], row.dice, row.low, row.high) for row in rows if row.target == scan.id]
    true, estimate, low, high = np.array(results).T
    return [true.mean(), estimate.mean(), np.abs(estimate - true).mean(), coverage(true, low, high)]


@click.command(help=__doc__)
@cohort_argument
@work_option
@scans_option
@atlases_option
@click.option("--accepted", default=8, show_default=True)
def main(cohort: Path, work: Path, count: int, atlases: int, accepted: int) -> None:
    logging.getLogger("regqa").setLevel(logging.ERROR)
    scans, layout = labelled_scans(cohort, count), Layout(work)
    listing, ids = write_cohort(work / "cohort.csv", scans), [scan.id for scan in scans]
    shutil.rmtree(layout.decisions.parent, ignore_errors=True)
    regqa.register_all_pairs(listing, layout.pairs, atlases=ids[:atlases], partners="all")
    study = listing, layout, ids[:atlases], scans[atlases + accepted :]
    rows = [["none", *outcome(*study)]]
    regqa.accept(listing, work, ids[atlases : atlases + accepted], as_atlas=True)
    rows.append(["they vote", *outcome(*study)])
    write_reviews(work, {name: each._replace(automatic=False) for name, each in read_reviews(work).items()})
    rows.append(["if they calibrated too", *outcome(*study)])
    print_table(["accepted atlases", "true Dice", "estimate", "its error", "inside the interval"], rows)


if __name__ == "__main__":
    main()
