"""The whole chain, from a cohort to its report."""

from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

from regqa.core.arguments import checked
from regqa.core.errors import RegqaError
from regqa.core.messages import each_warning_once, log
from regqa.execution.slurm import Slurm, require_slurm
from regqa.execution.workers import Workers
from regqa.io.cohorts import Cohort, read_cohort
from regqa.io.files import PathLike
from regqa.io.predictions import find_predictions
from regqa.pipeline.all_pairs import PairSettings, PairsFailed, register_all_pairs, register_on_slurm
from regqa.pipeline.compose import compose_loops, compose_on_slurm
from regqa.pipeline.errors import count_verdicts, estimate_error
from regqa.pipeline.estimate import estimate_dice, select_atlas
from regqa.pipeline.exporting import check_exports
from regqa.pipeline.reporting import report
from regqa.pipeline.scoring import ScoresFailed, score
from regqa.pipeline.segmentation import segment
from regqa.pipeline.status import status
from regqa.pipeline.template import carry_template_labels, judge_against_template
from regqa.quality.loop_table import targets_among
from regqa.study.finished import unless_unchanged
from regqa.study.layout import Layout
from regqa.study.pair_folder import CohortPairs
from regqa.study.plan import holds_imports
from regqa.study.scan_tables import read_scan_verdicts
from regqa.study.score_tables import prediction_of, read_score_rows
from regqa.study.subjects import Subjects
from regqa.study.survey import Survey, survey_cohort
from regqa.study.template import Template


@checked
def run(
    cohort: PathLike,
    output: PathLike,
    settings: PairSettings = PairSettings(),
    jobs: int | None = None,
    slurm: Slurm | None = None,
    dry_run: bool = False,
    predictions: PathLike | None = None,
    formats: Collection[str] = (),
    **options: Any,
) -> Layout:
    """Do whatever is missing or stale. If some pairs fail, the rest is finished before `PairsFailed` is raised.

    Each of the `settings` may also be given by its name, as in `partners=4`. A folder of `predictions` is
    remembered for as long as scores.csv is there.
    """
    layout, settings = Layout(Path(output)), settings.changed(options)
    failure: RegqaError | None = None
    outputs = [*layout.tables, layout.loops, layout.scans, layout.report]
    (listing := read_cohort(cohort)).protect(outputs, [settings.forest, settings.transforms])
    with each_warning_once(), Workers(jobs) as workers:
        predictions = _predictions(listing.with_atlases(settings.atlases), layout, settings, predictions)
        has_template = settings.template or Template.find(layout.pairs)
        check_exports(listing.with_atlases([] if has_template else settings.atlases), layout.segmentations, formats)
        try:
            _register(cohort, layout, settings, jobs, slurm, dry_run)
        except PairsFailed as error:
            failure = error
        if dry_run:
            return layout
        survey = survey_cohort(cohort, settings.atlases, workers, layout.pairs)
        registrations = CohortPairs.open(survey, layout.pairs, verify=False)
        _judge(cohort, layout, registrations, settings.atlases, jobs)
        if template := Template.find(layout.pairs):
            carry_template_labels(layout, template, registrations, jobs, formats)
        if survey.cohort.atlases:
            if slurm and not holds_imports(layout.pairs):
                compose_on_slurm(cohort, layout, settings.atlases, slurm)
            _segment(cohort, layout, settings.atlases, jobs, formats)
        if predictions:
            try:
                score(cohort, layout.pairs, predictions, layout.scores, settings.atlases, jobs)
            except ScoresFailed as error:
                failure = failure or error
        _report(cohort, layout, survey, settings.atlases, jobs)
    if failure:
        raise failure
    return layout


def _predictions(cohort: Cohort, layout: Layout, settings: PairSettings, given: PathLike | None) -> Path | None:
    """The folder that is given or was scored before, checked before any work."""
    if given:
        folder = Path(given)
    elif layout.scores.exists() and (scored := read_score_rows(layout.scores)):
        folder = prediction_of(layout.scores, next(iter(scored.values()))).parent
        if not folder.is_dir():
            raise RegqaError(f"{layout.scores}: is about {folder}, which is gone; give --predictions, or delete it")
    else:
        return None
    if not cohort.problems:
        if not cohort.atlases or settings.template:
            raise RegqaError(f"{folder}: predictions are scored against atlases, and this study has none")
        find_predictions(folder, [cohort.ids[target] for target in targets_among(len(cohort.ids), cohort.atlases)])
    return folder


def _register(
    cohort: PathLike, layout: Layout, settings: PairSettings, jobs: int | None, slurm: Slurm | None, dry_run: bool
) -> None:
    if settings.transforms and not (settings.template or Template.find(layout.pairs)):
        if "{id}" in str(settings.transforms):
            raise RegqaError("a pattern for --transforms needs a --template")
        if dry_run:
            raise RegqaError("--dry-run is for registering; --transforms without --template registers nothing")
        from regqa.pipeline.importing import import_transforms  # SimpleITK is slow to import

        import_transforms(cohort, settings.transforms, layout.pairs, settings.atlases, jobs, settings.tool)
    if holds_imports(layout.pairs) and not settings.template:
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


def _judge(
    cohort: PathLike, layout: Layout, registrations: CohortPairs, atlases: Collection[str] | None, jobs: int | None
) -> None:
    made_from = registrations.fingerprint_without_labels
    if not (template := Template.find(layout.pairs)):
        step = partial(estimate_error, cohort, layout.pairs, layout.errors, None, atlases, jobs)
        unless_unchanged(layout, step, [layout.errors], [], made_from)
        return
    outputs = [layout.errors, layout.offered, *[layout.regions] * bool(template.labels)]
    judge = partial(judge_against_template, cohort, layout, template, registrations, jobs)
    unless_unchanged(layout, judge, outputs, template.label_files, made_from)


def _segment(
    cohort: PathLike, layout: Layout, atlases: Collection[str] | None, jobs: int | None, formats: Collection[str]
) -> None:
    def estimate() -> None:
        estimate_dice(layout.loops, layout.dice)
        select_atlas(layout.dice, layout.selection)

    compose_loops(cohort, layout.pairs, layout.loops, atlases, jobs)
    unless_unchanged(layout, estimate, [layout.dice, layout.held_out, layout.selection], [layout.loops])
    segment(cohort, layout.pairs, layout.dice, layout.segmentations, atlases=atlases, jobs=jobs, formats=formats)


def _report(
    cohort: PathLike, layout: Layout, survey: Survey, atlases: Collection[str] | None, jobs: int | None
) -> None:
    step = partial(report, cohort, layout.root, atlases=atlases, jobs=jobs)
    subjects = Subjects(layout, read_cohort(cohort))
    subjects.refresh()  # before the inputs are noted, since it may change them
    inputs = [*layout.tables, layout.decisions]
    settings = subjects.study, survey.cohort.atlases, [str(scan.image.absolute()) for scan in survey.cohort.scans]
    is_new = unless_unchanged(layout, step, [layout.report, layout.scans], inputs, *settings)
    log.info("Scans: %s", count_verdicts(read_scan_verdicts(layout.scans).values()))
    log.info("Wrote %s" if is_new else "%s is up to date", layout.report)
