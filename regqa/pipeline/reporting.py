"""Writing the report."""

import json
from collections.abc import Collection
from pathlib import Path

from regqa.core.arguments import checked
from regqa.execution.workers import Workers
from regqa.io.cohorts import read_cohort
from regqa.io.files import PathLike, write_text
from regqa.report.commands import Commands
from regqa.report.contents import Contents
from regqa.report.drawing import draw_views
from regqa.report.results import Results, require_stages
from regqa.report.scans import judge_study
from regqa.report.wishes import Wishes
from regqa.study.layout import Layout
from regqa.study.pair_folder import CohortPairs
from regqa.study.scan_tables import write_scan_rows
from regqa.study.subjects import Subjects
from regqa.study.survey import survey_cohort

_PAGE_BYTES = 50_000_000  # for pictures and data; the tables add a few percent
_LEAST_FOR_PICTURES = 20_000_000


@checked
def report(
    cohort: PathLike,
    folder: PathLike,
    output: PathLike | None = None,
    atlases: Collection[str] | None = None,
    jobs: int | None = None,
    show: Collection[str] = (),
) -> Path:
    """Write the report on a folder laid out as `run` does it. By default it goes into that folder, with scans.csv.

    The scans in `show`, and its registrations as "moving/fixed", get their pictures in any case.
    """
    from regqa.report.page import render_page  # a run with nothing to do need not wait for Jinja

    layout = Layout(Path(folder))
    page = Path(output or layout.report)
    with Workers(jobs) as workers:
        survey = survey_cohort(cohort, atlases, workers, layout.pairs)
        require_stages(layout, bool(survey.cohort.atlases))
        survey.cohort.protect([page, layout.scans], [layout.loops, layout.decisions, *layout.tables])
        results = Results.read(layout, CohortPairs.open(survey, layout.pairs, verify=False))
        subjects, scans = Subjects(layout, read_cohort(cohort)), judge_study(results)
        reviews = subjects.checked(subjects.reviews) if output else subjects.refresh()
        wishes = Wishes(results, scans, reviews)
        asked = list(dict.fromkeys(wishes.asked_for(show)))
        commands = Commands(cohort, layout, results.registrations, None if atlases is None else list(atlases))
        study = (contents := Contents(results, wishes, subjects, commands)).study()
        room = max(_PAGE_BYTES - len(json.dumps(study)), _LEAST_FOR_PICTURES)
        views = draw_views(results, subjects, list(dict.fromkeys(asked + wishes.in_order())), len(asked), room, workers)
    if not output:
        write_scan_rows(layout.scans, [scan.row for scan in scans], reviews)
    write_text(page, render_page(results, scans, study, *contents.views(views)))
    return page
