"""Checking a cohort."""

from collections.abc import Collection

from regqa.core.arguments import checked
from regqa.execution.workers import Workers
from regqa.io.files import PathLike
from regqa.study.survey import Survey, survey_cohort


@checked
def check_cohort(cohort: PathLike, atlases: Collection[str] | None = None, jobs: int | None = None) -> Survey:
    """Read every scan and label map, and raise one error that lists all that is wrong."""
    with Workers(jobs) as workers:
        survey = survey_cohort(cohort, atlases, workers)
    survey.cohort.report_if_unlabelled()
    return survey
