"""What a study against a template gets beside its verdicts."""

import math
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from regqa.core.assessment import Assessment
from regqa.core.choices import Verdict
from regqa.core.image import Image
from regqa.core.messages import log, some_of
from regqa.core.overlap import label_sizes, restore_labels
from regqa.core.resample import warp_labels
from regqa.execution.workers import Workers
from regqa.io.cohorts import TEMPLATE
from regqa.io.files import PathLike, fingerprint, short_fingerprint
from regqa.io.images import read_storage, write_image
from regqa.io.pairs import write_pair
from regqa.pipeline.errors import estimate_error
from regqa.pipeline.exporting import export_segmentations
from regqa.quality.regions import Regions
from regqa.quality.verdicts import judge
from regqa.registration.prepared import register_pair
from regqa.study.error_tables import ErrorTable
from regqa.study.judging import Judging
from regqa.study.layout import Layout
from regqa.study.marked_tables import write_marked_table
from regqa.study.pair_folder import CohortPairs
from regqa.study.segment_folder import RowsByTarget, SegmentFolder, checksum
from regqa.study.template import Template
from regqa.study.volume_tables import VolumeRow, millilitres


def judge_against_template(
    cohort: PathLike, layout: Layout, template: Template, registrations: CohortPairs, jobs: int | None
) -> None:
    """Write the verdicts, the error in each region, and regqa's own registration where it beats the user's."""
    verdicts, imported = estimate_error(cohort, layout.pairs, jobs=jobs), registrations.folder.plan.imported
    doubted = [name for name in imported if verdicts[name, TEMPLATE].verdict is not Verdict.GOOD]
    tasks = [(name, verdicts[name, TEMPLATE].verdict) for name in doubted]
    with Workers(jobs) as workers:
        is_better = workers.map(
            "Registering anew", _offer, (Judging(registrations), layout), tasks, lambda task: task[0]
        )
    offered = [name for name, better in zip(doubted, is_better, strict=True) if better]
    for name in registrations.survey.cohort.ids:
        path = layout.offered / f"{name}.npz"
        if name in offered:
            offer = f"regqa's own is better: {path.relative_to(layout.root)}"
            verdicts[name, TEMPLATE] = replace(
                verdicts[name, TEMPLATE], reason=f"{verdicts[name, TEMPLATE].reason}; {offer}"
            )
        else:
            path.unlink(missing_ok=True)
    if offered:
        log.info("%s holds better registrations of %s", layout.offered, some_of(offered))
    if template.labels:
        _write_regions(
            layout, template, {moving: each for (moving, fixed), each in verdicts.items() if fixed == TEMPLATE}
        )
    ErrorTable(verdicts, registrations.fingerprint_without_labels).write(layout.errors)


def _offer(context: tuple[Judging, Layout], task: tuple[str, Verdict]) -> bool:
    (judging, layout), (name, to_beat) = context, task
    place = judging.registrations.survey.cohort.places[name]
    own = register_pair(judging.scan(0), judging.scan(place), "")
    if (
        to_beat is Verdict.CHECK
        and own.similarity <= judging.registrations.folder.load_whole(name, TEMPLATE).similarity
    ):
        return False
    if is_better := judge(judging.examine(place, 0, own)).verdict.severity < to_beat.severity:
        write_pair(layout.offered / f"{name}.npz", own)
    return is_better


def _write_regions(layout: Layout, template: Template, verdicts: dict[str, Assessment]) -> None:
    labels, values = template.read_labels()
    regions, names = Regions.of(labels), template.drawing.legend.names
    rows = [
        (name, value, names.get(value, ""), round(error, 2))
        for name, assessment in verdicts.items()
        if assessment.errors
        for value, error in zip(values.tolist(), regions.means(assessment.errors).tolist(), strict=True)
    ]
    write_marked_table(layout.regions, ("id", "label", "name", "error_mm"), rows)


@dataclass
class _Carrying:
    registrations: CohortPairs
    template: Template
    drawn: str  # the fingerprint of its labels
    folder: SegmentFolder
    earlier: RowsByTarget

    @cached_property
    def labels(self) -> tuple[Image, np.ndarray]:
        return self.template.read_labels()

    def recipe(self, name: str) -> str:
        plan = self.registrations.folder.plan
        return short_fingerprint(self.drawn, plan.fingerprint(name, TEMPLATE), plan.layouts[name])

    def is_done(self, name: str) -> bool:
        if name in self.earlier and self.folder.is_settled(name, self.registrations.folder.plan.basis(name, True)):
            return True
        return self.folder.holds(self.earlier.get(name, []), self.recipe(name))


def carry_template_labels(
    layout: Layout, template: Template, registrations: CohortPairs, jobs: int | None, formats: Collection[str]
) -> None:
    """Through the registration that was judged, whose doubts become the rows' flags."""
    if template.labels is None:
        return
    started, cohort, folder = time.time(), registrations.survey.cohort, SegmentFolder(layout.segmentations)
    ids = [cohort.ids[moving] for moving in registrations.moving_of[0]]
    cohort.protect([*map(folder.file, ids), folder.table])
    drawing = template.drawing
    drawn = fingerprint(drawing.labels.voxels.data)
    work = _Carrying(registrations, template, drawn, folder, folder.recorded_rows())
    if drawing.structures:
        folder.require_same_values(work.earlier, drawing.legend.names)
    with Workers(jobs) as workers:
        workers.map("Carrying labels", _carry, work, [name for name in ids if not work.is_done(name)], str)
    recorded, names = folder.recorded_rows(), drawing.legend.names
    folder.delete_own([rows for name, rows in recorded.items() if name not in ids], cohort.files())
    verdicts, listed = ErrorTable.read(layout.errors).pairs, []
    for name in ids:
        assessment = verdicts[name, TEMPLATE]
        flag = "" if assessment.verdict is Verdict.GOOD else f"its registration's verdict is {assessment.verdict}"
        for row in folder.described(recorded[name], lambda value: names.get(value, "")):
            listed.append(row._replace(name=names.get(row.label, ""), flag=row.flag if row.edited else flag))
    folder.finish(listed, recorded, started)
    legend = drawing.legend.completed(row.label for row in listed)
    export_segmentations(registrations.survey, folder, ids, formats, jobs, legend)


def _carry(work: _Carrying, name: str) -> None:
    cohort, (labels, values) = work.registrations.survey.cohort, work.labels
    storage, transform = read_storage(cohort.scan(name).image), work.registrations.folder.load(name, TEMPLATE)
    carried = warp_labels(labels, transform.inverse, storage.grid).voxels
    staged = work.folder.staged_file(name)
    write_image(staged, restore_labels(carried, values), storage)
    counts, stamps = label_sizes(carried, len(values)), (work.recipe(name), checksum(staged))
    rows = [
        VolumeRow(name, value, "", millilitres(count, storage.voxel_volume), math.nan, "", "", *stamps)
        for value, count in zip(values.tolist(), counts.tolist(), strict=True)
    ]
    work.folder.publish(rows, work.earlier.get(name), cohort.places)
