"""Registering a cohort."""

import time
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from regqa.core.arguments import check_argument, checked
from regqa.core.choices import Correction, Forgotten
from regqa.core.errors import RegqaError
from regqa.core.messages import log, some_of
from regqa.core.turns import LARGE_TURN, WRONG_HEADER, degrees_of
from regqa.execution.shards import Shard
from regqa.execution.slurm import Slurm, finish_in_arrays
from regqa.execution.workers import Failure, Workers
from regqa.io.cohorts import PLAN_NAME
from regqa.io.files import PathLike, sweep_partial
from regqa.io.pairs import write_pair
from regqa.study.corrections import RECORD_NAME, Corrections
from regqa.study.forecast import describe_work, pair_seconds
from regqa.study.layout import Layout
from regqa.study.members import study_cohort
from regqa.study.pair_folder import PairFolder, State
from regqa.study.pair_work import PairIds, PairWork
from regqa.study.plan import (
    Partners,
    Plan,
    choose_pairs,
    holds_imports,
)
from regqa.study.recovery import recover_corrections
from regqa.study.survey import Survey, survey_scans
from regqa.study.template import Template
from regqa.study.warm_up import warm_up


class PairsFailed(RegqaError):
    """Some pairs failed and are recorded as such. All the others are done."""

    def __init__(self, folder: PathLike, pairs: list[str]) -> None:
        super().__init__(
            f"{folder}: {len(pairs):,} pairs failed: {some_of(pairs)}; regqa status gives the causes "
            "and the command that retries them"
        )


@dataclass(frozen=True)
class PairSettings:
    """What a user can choose about a cohort's registrations."""

    forest: PathLike | None = None
    boxes: PathLike | None = None  # a folder of <id>.csv
    linear: PathLike | None = None  # a folder of <moving id>/<fixed id>.tfm
    partners: Partners = None
    atlases: Collection[str] | None = None
    forget: Collection[str] = ()  # names of these settings, which the pairs folder otherwise remembers
    template: PathLike | None = None
    template_labels: PathLike | None = None
    transforms: PathLike | None = None  # the user's own, to the template: a table, or a pattern with {id}
    tool: str | None = None  # that made them

    def __post_init__(self) -> None:
        for setting in fields(self):
            check_argument(setting.name, getattr(self, setting.name), setting.type)

    def changed(self, options: dict[str, Any]) -> "PairSettings":
        if unknown := sorted(options.keys() - {setting.name for setting in fields(self)}):
            raise RegqaError(f"there is no option {some_of(unknown)}")
        return replace(self, **options)


@checked
def register_all_pairs(
    cohort: PathLike,
    pairs: PathLike,
    settings: PairSettings = PairSettings(),
    jobs: int | None = None,
    shard: Shard = Shard(),
    dry_run: bool = False,
    **options: Any,
) -> int:
    """Bring a folder of pair files up to date, and return how many pairs that took.

    A pair that fails is recorded while the rest go on; `PairsFailed` is raised at the end. Each of the `settings`
    may also be given by its name.
    """
    started, settings = time.time(), settings.changed(options)
    with Workers(jobs) as workers:
        work = _plan(cohort, pairs, settings, workers)
        pending = work.pending(shard)
        log.info("%s", describe_work(work.survey, work.folder.plan, len(pending), workers.jobs))
        if dry_run:
            return len(pending)
        work.record()
        failures = _register(work, pending, workers, shard)
    if shard.count == 1:
        work.folder.remember_verified()
        sweep_partial(work.folder.path, started)
    if failures:
        raise PairsFailed(pairs, failures)
    return len(pending)


def register_on_slurm(cohort: PathLike, layout: Layout, settings: PairSettings, jobs: int | None, slurm: Slurm) -> None:
    """As `register_all_pairs`, with its shards as Slurm jobs."""
    with Workers(jobs) as workers:
        work = _plan(cohort, layout.pairs, settings, workers)
    folder, pairs, pending = work.folder, list(work.folder.plan.pairs()), work.pending(Shard())
    count = slurm.jobs_for(len(pending) * pair_seconds(work.survey), len(pairs))
    log.info("%s", describe_work(work.survey, folder.plan, len(pending), max(count, 1) * slurm.least_cpus))
    work.record()
    for pair in pending:
        folder.clear_failure(*pair)
    owner = {pair: index for index in range(count) for pair in Shard(index, count).of(pairs)}
    finish_in_arrays(
        "Registering pairs",
        {pair: owner[pair] for pair in pending},
        lambda pair: folder.state(*pair) in (State.DONE, State.FAILED),
        partial(_register_shard, cohort, layout, settings, count),
        layout.slurm_logs,
        slurm,
    )
    folder.remember_verified()
    if failed := ["/".join(pair) for pair in pending if folder.failure(*pair)]:
        raise PairsFailed(layout.pairs, failed)


def _register_shard(cohort: PathLike, layout: Layout, settings: PairSettings, count: int, index: int) -> None:
    with suppress(PairsFailed):  # they are recorded, and the submitting process names them
        register_all_pairs(cohort, layout.pairs, settings, shard=Shard(index, count))


def _plan(cohort: PathLike, pairs: PathLike, settings: PairSettings, workers: Workers) -> PairWork:
    """Check every input, and write nothing."""
    earlier = Plan.find(path := Path(pairs))
    if holds_imports(path):
        raise RegqaError(f"{pairs}: holds imported registrations, which this would overwrite; choose another folder")
    forgotten = [Forgotten(kind) for kind in settings.forget]
    template = _template(Template.find(path), settings, forgotten)
    listing = study_cohort(cohort, settings.atlases, template, pairs)
    listing.protect([path / PLAN_NAME])
    listing.report_if_unlabelled()
    choose_pairs(listing, settings.partners)  # so that too many are refused at once
    survey = survey_scans(listing, workers, pairs)
    given = {kind: getattr(settings, kind) for kind in Correction if getattr(settings, kind)}
    forget = [Correction(kind) for kind in forgotten if kind in Correction.names()]
    if earlier and not (path / RECORD_NAME).exists():
        remembered = recover_corrections(PairFolder(path, earlier), [*given, *forget])
    else:
        remembered = Corrections.read(path)
    images = {scan.id: scan.image for scan in listing.scans}
    corrections = remembered.updated(given, forget, images, survey.facts[0].ndim)
    if in_use := corrections.describe():
        log.info("This study uses %s", in_use)
    if template:
        _check_template(template, survey)
    return PairWork.of(survey, path, choose_pairs(survey.cohort, settings.partners), corrections, template)


def _template(earlier: Template | None, settings: PairSettings, forgotten: list[Forgotten]) -> Template | None:
    if earlier and Forgotten.TRANSFORMS in forgotten:
        earlier = Template(earlier.image, earlier.labels)
    given = settings.template, settings.template_labels, settings.transforms, settings.tool
    return Template.chosen(None if Forgotten.TEMPLATE in forgotten else earlier, *given)


def _check_template(template: Template, survey: Survey) -> None:
    if template.labels:
        template.read_labels()
    log.info(
        "This study %s the template %s, and reads none of the cohort's own labels",
        f"checks the registrations {template.transforms} to" if template.transforms else "is against",
        template.image,
    )
    for scan in survey.twins:
        log.info("%s is the template itself, so it is left out", scan.id)


def _register(work: PairWork, pending: list[PairIds], workers: Workers, shard: Shard) -> list[str]:
    if pending:
        warm_up(workers, any(facts.is_hounsfield for facts in work.survey.facts))
    names = list(dict.fromkeys(name for pair in pending for name in pair))
    first = len(names) * shard.index // shard.count  # shards start at different scans, and find the others' cached
    outcomes = dict(workers.attempt("Preparing scans", _prepare, work, names[first:] + names[:first], isolate=True))
    if without := [name for name in names if isinstance(outcomes[name], str) and outcomes[name]]:
        log.info(
            "Organs do not apply to %d of %d scans, so those are aligned by their images alone (%s: %s)",
            len(without),
            len(names),
            without[0],
            outcomes[without[0]],
        )
    failures, apart, turned = [], [], []
    for pair, outcome in workers.attempt("Registering pairs", _register_one, work, pending, isolate=True):
        if isinstance(outcome, Failure):
            work.folder.record_failure(*pair, outcome.cause)
            log.warning("the pair %s/%s failed: %s", *pair, outcome.cause)
            failures.append("/".join(pair))
            continue
        note, degrees = outcome
        if note:
            apart.append("/".join(pair))
        if degrees > LARGE_TURN and "/".join(pair) not in work.corrections.linear:
            turned.append(pair)
    if apart:
        log.warning("%d pairs have no anatomy in common: %s", len(apart), some_of(sorted(apart)))
    if turned:
        log.warning(
            "%d pairs are turned by more than %.0f°, most often those of %s; %s",
            len(turned),
            LARGE_TURN,
            some_of(_commonest_scans(turned)),
            WRONG_HEADER,
        )
    return sorted(failures)


def _commonest_scans(pairs: list[PairIds]) -> list[str]:
    counts = Counter(name for pair in sorted(pairs) for name in pair)
    return [name for name, count in counts.most_common() if 2 * count > max(counts.values())]


def _prepare(work: PairWork, name: str) -> str:
    return work.prepared(name).why_no_boxes


def _register_one(work: PairWork, pair: PairIds) -> tuple[str, float]:
    result = work.make(*pair)
    write_pair(work.folder.file(*pair), result)
    work.folder.clear_failure(*pair)
    return result.note, degrees_of(result.transform.linear)
