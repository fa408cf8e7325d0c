"""A study's scans: its cohort's, with its template or with the atlases that its review has added."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from regqa.core.errors import RegqaError
from regqa.core.messages import log, some_of
from regqa.io.cohorts import Cohort, Scan, read_cohort
from regqa.io.files import PathLike
from regqa.study.facts import examine, recall
from regqa.study.layout import Layout
from regqa.study.plan import review_basis
from regqa.study.reviews import read_reviews
from regqa.study.template import Template


def study_cohort(
    path: PathLike, atlases: Collection[str] | None, template: Template | None, pairs: PathLike | None
) -> Cohort:
    cohort = read_cohort(path)
    if template is None:
        layout = Layout.around(pairs) if pairs else None
        return _with_accepted_atlases(cohort, atlases, layout) if layout else cohort.with_atlases(atlases)
    if atlases:
        raise RegqaError(f"{path}: a study against a template has no --atlases; give it --template-labels")
    cohort = cohort.with_template(template.image)
    return replace(cohort, withheld=[*cohort.withheld, *filter(None, [template.labels])])


def _with_accepted_atlases(cohort: Cohort, atlases: Collection[str] | None, layout: Layout) -> Cohort:
    """They join whichever `atlases` are chosen. Labels that the cohort itself gives a scan come first."""
    reviews = {name: review for name, review in read_reviews(layout.root).items() if review.atlas}
    unlabelled = {scan.id for scan in cohort.scans if not scan.labels and scan.id in reviews}
    cohort = cohort.with_atlases(atlases and [name for name in atlases if name not in unlabelled])
    scans, lapsed = list(cohort.scans), []
    for place, scan in enumerate(scans):
        if not scan.labels and (review := reviews.get(scan.id)):
            atlas = replace(scan, labels=layout.root / review.atlas, is_automatic=review.automatic)
            if (layout.root / review.atlas).exists() and _basis(scan, atlas, layout.pairs) == review.fingerprint:
                scans[place] = atlas
            else:
                lapsed.append(scan.id)
    if lapsed:
        log.warning(
            "%s: these are atlases no more, since the scan has changed or the accepted labels are gone: %s",
            layout.decisions,
            some_of(lapsed),
        )
    return replace(cohort, scans=scans)


def _basis(scan: Scan, as_atlas: Scan, pairs: Path) -> str:
    with suppress(RegqaError):  # the survey will say what is wrong
        return review_basis((recall(pairs, as_atlas) or recall(pairs, scan) or examine(None, scan)).content)
    return ""
