"""The whole chain, from a cohort to its report."""

from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

from regqa.core.arguments import checked
from regqa.core.errors import RegqaError
from regqa.core.messages import log
from regqa.execution.slurm import Slurm, require_slurm
from regqa.execution.workers import Workers
from regqa.io.cohorts import read_cohort
from regqa.io.files import PathLike
from regqa.pipeline.all_pairs import PairSettings, PairsFailed, register_all_pairs, register_on_slurm
from regqa.pipeline.compose import compose_loops, compose_on_slurm
from regqa.pipeline.estimate import estimate_dice, select_atlas
from regqa.pipeline.reporting import report
from regqa.pipeline.segmentation import segment
from regqa.pipeline.status import status
from regqa.study.finished import unless_unchanged
from regqa.study.layout import Layout
from regqa.study.plan import holds_imports


@checked
def run(
    cohort: PathLike,
    output: PathLike,
    settings: PairSettings = PairSettings(),
    jobs: int | None = None,
    slurm: Slurm | None = None,
    dry_run: bool = False,
    **options: Any,
) -> Layout:
    """Do whatever is missing or stale. If some pairs fail, the rest is finished before `PairsFailed` is raised.

    Each of the `settings` may also be given by its name, as in `partners=4`.
    """
    layout, settings, failure = Layout(Path(output)), settings.changed(options), None
    read_cohort(cohort).protect(
        [layout.loops, layout.dice, layout.held_out, layout.selection, layout.volumes, layout.report], [settings.forest]
    )
    with Workers(jobs):
        try:
            _register(cohort, layout, settings, jobs, slurm, dry_run)
        except PairsFailed as error:
            failure = error
        if dry_run:
            return layout
        if slurm and not holds_imports(layout.pairs):
            compose_on_slurm(cohort, layout, settings.atlases, slurm)
        _judge_and_segment(cohort, layout, settings.atlases, jobs)
    if failure:
        raise failure
    return layout


def _register(
    cohort: PathLike, layout: Layout, settings: PairSettings, jobs: int | None, slurm: Slurm | None, dry_run: bool
) -> None:
    if holds_imports(layout.pairs):
        if settings.boxes or settings.linear:
            raise RegqaError(f"{layout.pairs}: holds imported registrations, which no correction can change")
        log.info("Using the imported registrations in %s", layout.pairs)
        if failed := status(layout.pairs).failures:
            raise PairsFailed(layout.pairs, list(failed))
    elif slurm and not dry_run:
        require_slurm()
        register_on_slurm(cohort, layout, settings, jobs, slurm)
    else:
        register_all_pairs(cohort, layout.pairs, settings, jobs, dry_run=dry_run)


def _judge_and_segment(cohort: PathLike, layout: Layout, atlases: Collection[str] | None, jobs: int | None) -> None:
    def estimate() -> None:
        estimate_dice(layout.loops, layout.dice)
        select_atlas(layout.dice, layout.selection)

    compose_loops(cohort, layout.pairs, layout.loops, atlases, jobs)
    estimates = [layout.dice, layout.held_out, layout.selection]
    unless_unchanged(layout, estimate, estimates, [layout.loops])
    segment(cohort, layout.pairs, layout.dice, layout.segmentations, atlases=atlases, jobs=jobs)
    write_report = partial(report, cohort, layout.root, atlases=atlases, jobs=jobs)
    is_new = unless_unchanged(
        layout, write_report, [layout.report], [*estimates, layout.volumes], Path(cohort).resolve()
    )
    log.info("Wrote %s" if is_new else "%s is up to date", layout.report)
