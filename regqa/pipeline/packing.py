"""Packing a study's atlases, and applying them to a scan that is not in any cohort."""

import math
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from regqa.core.arguments import checked
from regqa.core.choices import Fusion
from regqa.core.errors import RegqaError
from regqa.core.messages import log
from regqa.core.overlap import restore_labels
from regqa.core.threads import spread, threads
from regqa.execution.process import allowed_jobs
from regqa.execution.workers import Workers
from regqa.io.files import PathLike, protect_inputs
from regqa.io.images import ImageSource, check_image_output, image_like, name_of, save_image, stem
from regqa.io.inputs import InputScan, check_same_dimension
from regqa.io.legends import Legend
from regqa.io.pairs import as_stored
from regqa.io.predictions import read_prediction
from regqa.organs.forest_files import ForestFile, read_forest
from regqa.pipeline.exporting import check_export, export_beside
from regqa.quality.calibration import MIN_ATLASES
from regqa.quality.target import Target
from regqa.registration.deformable import fit_finely
from regqa.registration.grey import content_in_grey
from regqa.registration.opinions import mirror_lead_of
from regqa.registration.prepared import prepare, starting_point
from regqa.study.corrections import Corrections
from regqa.study.marked_tables import write_marked_table
from regqa.study.packs import Pack
from regqa.study.pair_folder import CohortPairs
from regqa.study.plan import ENGINE_VERSION
from regqa.study.practice import scorers_of
from regqa.study.registered import Study
from regqa.study.score_tables import ScoreRow, score_rows
from regqa.study.segment_folder import checksum
from regqa.study.survey import survey_cohort
from regqa.study.teaching import Teachers
from regqa.study.volume_tables import VolumeRow, rows_from

_OF_PREDICTION = ("dice", "low", "high", "flag")


class Segmentation(NamedTuple):
    labels: Any  # in the kind of object that the scan was, and as a nibabel image for a path
    volumes: list[VolumeRow]
    scores: list[ScoreRow]  # of the prediction, if there is one

    def __str__(self) -> str:
        """A line for each label, and for each of the prediction's."""
        lines = [
            f"{row.name or f'label {row.label}'}: {_number(row.volume_ml, '.4g')} mL, {_estimate(row)}"
            for row in self.volumes
        ]
        return "\n".join(
            lines + [f"prediction, {row.name or f'label {row.label}'}: {_estimate(row)}" for row in self.scores]
        )


@checked
def pack(
    cohort: PathLike, pairs: PathLike, output: PathLike, atlases: Collection[str] | None = None, jobs: int | None = None
) -> None:
    """Write the atlases and their calibration to one file, which holds their pictures."""
    with Workers(jobs) as workers:
        survey = survey_cohort(cohort, atlases, workers, pairs)
        survey.require_atlases()
        registrations, listing = CohortPairs.open(survey, Path(pairs), verify=False), survey.cohort
        listing.protect([output], registrations.folder.files_like(Path(output)))
        if registrations.folder.plan.engine != ENGINE_VERSION:
            raise RegqaError(
                f"{pairs}: holds registrations by another tool or release, which would miscalibrate those of apply; "
                "make a folder for the pack with regqa register-all-pairs"
            )
        teachers = Teachers.of(study := Study(registrations), Fusion.WEIGHTED).taught(workers)
        scorer = scorers_of(teachers, workers).get(0)
    if not scorer:
        log.warning(
            "it takes %d atlases to correct the labels and to give intervals, so apply will do neither", MIN_ATLASES
        )
    forest = Corrections.read(Path(pairs)).forest
    Pack(
        str(output),
        teachers.key(0),
        survey.labels,
        listing.label_names,
        [study.atlas(index) for index in listing.atlases],
        [study.judging.scan(index) for index in listing.atlases],
        teachers.lessons[0],
        scorer,
        read_forest(forest) if forest else None,
        listing.label_colours,
    ).write(output)
    log.warning(
        "%s holds the pictures and labels of %d atlases, so share it as you would those scans",
        output,
        len(listing.atlases),
    )


@checked
def apply(
    pack: PathLike | Pack,
    image: ImageSource,
    output: PathLike | None = None,
    table: PathLike | None = None,
    prediction: ImageSource | None = None,
    mask: ImageSource | None = None,
    jobs: int | None = None,
    formats: Collection[str] = (),
) -> Segmentation:
    """Segment one scan as a cohort's run would, and score another tool's `prediction`. Nothing is written unless asked.

    Only the voxels inside the `mask` count in registration.
    """
    protect_inputs([output, table], [pack, image, prediction, mask])
    check_image_output(output)
    check_export(image, output, formats, [table, prediction, mask])
    with threads(allowed_jobs(jobs)), threadpool_limits(1):
        scan, atlases = InputScan.read(image, mask), pack if isinstance(pack, Pack) else Pack.load(pack)
        check_same_dimension(atlases.name, atlases.atlases[0].grey.grid, scan.name, scan.image.grid)
        masks = (
            None
            if prediction is None
            else read_prediction(prediction, scan.storage, atlases.values, atlases.label_names)
        )
        judged = atlases.lessons.segment(_registered(scan, atlases))
        name = (stem(Path(image)) or Path(image).name) if isinstance(image, PathLike) else name_of(image)
        scores = (
            score_rows(name, masks, scan.storage, judged, atlases.scorer, atlases.values, atlases.label_name)
            if masks
            else []
        )
    labels = image_like(image, scan.storage, restore_labels(judged.fused.labels, atlases.values)[None], scan.storage)
    if output:
        save_image(output, labels)
        legend = Legend(atlases.label_names, atlases.label_colours).completed(atlases.values.tolist())
        export_beside(Path(output), image, scan.storage, legend, formats, [prediction, mask])
    written = checksum(Path(output)) if output else ""
    rows = [
        row._replace(name=atlases.label_name(row.label), fingerprint=atlases.fingerprint, checksum=written)
        for row in rows_from(judged, name, atlases.values, scan.storage)
    ]
    if table:
        columns = [*VolumeRow._fields, *(f"prediction_{column}" for column in _OF_PREDICTION if scores)]
        write_marked_table(
            table, columns, ([*row, *(scores[at][2:6] if scores else ())] for at, row in enumerate(rows))
        )
    return Segmentation(labels, rows, scores)


def _registered(scan: InputScan, pack: Pack) -> Target:
    fixed = prepare(scan, ForestFile(read_already=pack.forest))
    transforms = spread(
        lambda moving: as_stored(fit_finely(fixed.pyramid, moving.pyramid, starting_point(fixed, moving).rough)),
        pack.prepared,
    )
    return Target(
        len(transforms),
        content_in_grey(scan.image, to_register=False),
        dict(enumerate(pack.atlases)),
        len(pack.values),
        lambda atlas, _: transforms[atlas],
        cache(lambda atlas, _: transforms[atlas].sketched()),
        lambda: mirror_lead_of(fixed, zip(pack.prepared, (each.linear for each in transforms), strict=True)),
    )


def _number(value: float, form: str) -> str:
    return "no" if math.isnan(value) else format(value, form)


def _estimate(row: VolumeRow | ScoreRow) -> str:
    interval = "" if math.isnan(row.high) else f" ({row.low:.2f} to {row.high:.2f})"
    return ("no estimate" if math.isnan(row.dice) else f"Dice {row.dice:.2f}{interval}") + f"; {row.flag}" * bool(
        row.flag
    )
