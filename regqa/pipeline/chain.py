"""The whole chain, from a cohort to its report."""

from pathlib import Path
from typing import Any

from regqa.core.arguments import checked
from regqa.core.errors import RegqaError
from regqa.core.messages import log
from regqa.execution.slurm import Slurm, require_slurm
from regqa.io.cohorts import read_cohort
from regqa.io.files import PathLike
from regqa.pipeline.all_pairs import PairSettings, PairsFailed, register_all_pairs, register_on_slurm
from regqa.pipeline.compose import compose_loops, compose_on_slurm
from regqa.pipeline.estimate import estimate_dice, select_atlas
from regqa.pipeline.reporting import report
from regqa.pipeline.segmentation import segment
from regqa.pipeline.status import status
from regqa.study.layout import Layout
from regqa.study.plan import holds_imports
from regqa.study.volume_tables import VOLUME_TABLE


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
    volumes = layout.segmentations / VOLUME_TABLE
    read_cohort(cohort).protect(
        [layout.loops, layout.dice, layout.selection, volumes, layout.report], [settings.forest]
    )
    try:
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
    except PairsFailed as error:
        failure = error
    if dry_run:
        return layout
    if slurm and not holds_imports(layout.pairs):
        compose_on_slurm(cohort, layout, settings.atlases, slurm)
    compose_loops(cohort, layout.pairs, layout.loops, settings.atlases, jobs)
    estimate_dice(layout.loops, layout.dice)
    select_atlas(layout.dice, layout.selection)
    segment(cohort, layout.pairs, layout.dice, layout.segmentations, atlases=settings.atlases, jobs=jobs)
    log.info("Wrote %s", report(cohort, layout.root, atlases=settings.atlases, jobs=jobs))
    if failure:
        raise failure
    return layout
