"""Writing the report."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from regqa.core.arguments import checked
from regqa.core.choices import Verdict
from regqa.core.errors import RegqaError
from regqa.core.image import Image
from regqa.core.messages import log, some_of
from regqa.core.overlap import number_labels
from regqa.core.resample import warp_labels
from regqa.core.transform import Transform
from regqa.execution.workers import Workers
from regqa.io.cohorts import TEMPLATE
from regqa.io.files import PathLike, write_text
from regqa.io.images import read_labels, read_scan
from regqa.io.predictions import read_prediction
from regqa.report.held_out import HeldOutScans
from regqa.report.scans import Segmented, ShownPrediction, ShownScan, scan_rows
from regqa.study.dice_tables import ALL, read_dice_table, read_held_out
from regqa.study.error_tables import ErrorTable
from regqa.study.judging import Judging
from regqa.study.layout import Layout
from regqa.study.loop_files import read_loops
from regqa.study.pair_folder import CohortPairs
from regqa.study.pair_work import PairIds
from regqa.study.scan_tables import write_scan_rows
from regqa.study.score_tables import is_current, prediction_of, read_score_rows
from regqa.study.segment_folder import SegmentFolder
from regqa.study.survey import Survey, survey_cohort
from regqa.study.volume_tables import read_held_out_labels

_FEWEST_PICTURES, _MOST_PICTURES = 12, 60
_FEWEST_PAIRS, _MOST_PAIRS, _SHOWINGS = 4, 20, 2


class _Picture(NamedTuple):
    id: str
    label: int  # that its slices pass through
    prediction: Path | None = None


@checked
def report(
    cohort: PathLike,
    folder: PathLike,
    output: PathLike | None = None,
    atlases: Collection[str] | None = None,
    jobs: int | None = None,
) -> Path:
    """Write the report on a folder laid out as `run` does it. By default it goes into that folder, with scans.csv."""
    layout = Layout(Path(folder))
    page = Path(output or layout.report)
    with Workers(jobs) as workers:
        survey = survey_cohort(cohort, atlases, workers, layout.pairs)
        labelled = [(layout.loops, "compose-loops"), (layout.dice, "estimate-dice"), (layout.volumes, "segment")]
        for path, command in labelled if survey.cohort.atlases else [(layout.errors, "estimate-error")]:
            if not path.exists():
                raise RegqaError(f"{path}: is missing; write it with regqa {command}")
        survey.cohort.protect([page, layout.scans], [layout.loops, *layout.tables])
        registrations = CohortPairs.open(survey, layout.pairs, verify=False)
        segmented = _segmented(layout, registrations, workers) if survey.cohort.atlases else None
        errors = ErrorTable.read(layout.errors) if layout.errors.exists() else ErrorTable({})
        _require_current(layout.errors, errors.fingerprint, registrations.fingerprint_without_labels, "estimate-error")
        rows = scan_rows(survey.cohort, errors, segmented)
        shown = _pairs_to_show(errors, registrations)
        pictures = workers.map("Drawing pairs", _draw_pair, (Judging(registrations), errors), shown, "/".join)
    from regqa.report.page import render_page  # matplotlib is slow to import, and a run with nothing to do needs none

    if not output:
        write_scan_rows(layout.scans, rows)
    write_text(page, render_page(survey, rows, errors, dict(zip(shown, pictures, strict=True)), segmented))
    return page


def _segmented(layout: Layout, registrations: CohortPairs, workers: Workers) -> Segmented:
    survey, table = registrations.survey, read_loops(layout.loops)
    _require_current(layout.loops, table.fingerprint, registrations.fingerprint, "compose-loops")
    tried = SegmentFolder(layout.segmentations).held_out
    held_out_labels = read_held_out_labels(tried) if tried.exists() else []
    held_out_scans = HeldOutScans.of(held_out_labels)
    scans = _read_scans(layout, survey, registrations.fingerprint, held_out_scans.error_correlation)
    predictions = _read_predictions(layout, registrations)
    fused = [_Picture(scan.id, scan.worst.label) for scan in scans[: _pictures_for([scan.flags for scan in scans])]]
    predicted = [
        _Picture(each.overall.target, int(each.worst.label), each.path)
        for each in predictions[: _pictures_for([each.overall.flag for each in predictions])]
    ]
    pictures = workers.map("Drawing", _draw, (survey, layout), fused + predicted, lambda task: task.id)
    held_out = read_held_out(layout.held_out, table.fingerprint)
    return Segmented(
        table,
        scans,
        pictures[: len(fused)],
        held_out,
        held_out_labels,
        held_out_scans,
        predictions,
        pictures[len(fused) :],
    )


def _pictures_for(flags: Sequence[object]) -> int:
    return int(np.clip(sum(map(bool, flags)), _FEWEST_PICTURES, _MOST_PICTURES))


def _read_predictions(layout: Layout, registrations: CohortPairs) -> list[ShownPrediction]:
    predictions = []
    for name, rows in (read_score_rows(layout.scores) if layout.scores.exists() else {}).items():
        if not is_current(layout.scores, rows, registrations):
            raise RegqaError(
                f"{layout.scores}: is stale: {name}'s prediction or the study has changed; mend it with regqa score"
            )
        predictions.append(ShownPrediction(prediction_of(layout.scores, rows), rows[:-1], rows[-1]))
    return sorted(predictions, key=lambda each: np.nan_to_num(each.overall.dice, nan=1))


def _pairs_to_show(errors: ErrorTable, registrations: CohortPairs) -> list[PairIds]:
    """The worst, with no scan shown over and over. Where nothing is segmented, a few good ones too."""
    cohort = registrations.survey.cohort
    shown: list[PairIds] = []
    seen: Counter[str] = Counter()
    for pair, assessment in errors.worst_first:
        most = _MOST_PAIRS if assessment.verdict is not Verdict.GOOD else 0 if cohort.atlases else _FEWEST_PAIRS
        if len(shown) >= most:
            break
        is_wanted = pair[1] == TEMPLATE if cohort.has_template else all(seen[name] < _SHOWINGS for name in pair)
        if is_wanted and cohort.places.keys() >= set(pair) and registrations.has(*map(cohort.places.__getitem__, pair)):
            shown.append(pair)
            seen.update(pair)
    return shown


def _draw_pair(context: tuple[Judging, ErrorTable], pair: PairIds) -> str:
    from regqa.report.pictures import data_url
    from regqa.report.registration_pictures import registration_figure

    judging, table = context
    moving, fixed = map(judging.registrations.survey.cohort.places.__getitem__, pair)
    transform = judging.registrations.load(moving, fixed)
    assessment = replace(table.pairs[pair], errors=judging.compare(moving, fixed, transform).errors)
    return data_url(
        registration_figure(judging.scan(fixed).pyramid, judging.scan(moving).pyramid, transform, assessment)
    )


def _require_current(path: Path, made_from: str, current: str, command: str) -> None:
    if made_from not in ("", current):
        raise RegqaError(
            f"{path}: is stale: it was made from other pairs, labels or --atlases; mend it with regqa {command}"
        )


def _read_scans(layout: Layout, survey: Survey, current: str, error_correlation: float) -> list[ShownScan]:
    """Worst first: the flagged scans, then the rest, each by the estimated Dice of their worst label."""
    estimates, folder = read_dice_table(layout.dice), SegmentFolder(layout.segmentations)
    _require_current(layout.dice, estimates.fingerprint, current, "estimate-dice")
    segments = folder.current_rows(estimates)
    if segments is None:
        raise RegqaError(f"{folder.path}: is stale or incomplete beside {layout.dice}; mend it with regqa segment")
    if outdated := [name for name, rows in segments.items() if not folder.is_described(rows)]:
        log.warning(
            "%s: is older than the edits to %s; bring it up to date with regqa segment", folder.table, some_of(outdated)
        )
        segments |= {name: folder.described(segments[name], survey.cohort.label_name) for name in outdated}
    places = survey.cohort.places
    scans = [
        ShownScan(name, places[name], segments[name], labels[ALL], error_correlation)
        for name, labels in estimates.by_target().items()
    ]
    return sorted(scans, key=lambda scan: (not scan.flags, np.nan_to_num(scan.worst.dice, nan=1)))


def _draw(context: tuple[Survey, Layout], task: _Picture) -> str:
    from regqa.report.pictures import contour_picture

    survey, layout = context
    scan = survey.cohort.scan(task.id)
    image, storage = read_scan(scan.image)
    try:
        labels = read_labels(layout.segmentations / f"{scan.id}.nii.gz")
    except RegqaError:  # its rows say why
        labels = Image(np.zeros(image.grid.shape, np.int32), image.grid)
    if not labels.grid.matches(image.grid):  # an editor may have cropped it
        labels = warp_labels(labels, Transform.from_matrix(np.eye(4), image.grid), image.grid)
    maps = [labels.voxels]
    if task.prediction:
        maps.insert(0, read_prediction(task.prediction, storage, survey.labels, survey.cohort.label_names).voxels)
    values = np.append(survey.labels, np.setdiff1d(np.concatenate([each[each != 0] for each in maps]), survey.labels))
    order = np.argsort(values)
    numbered = [np.append(0, order + 1)[number_labels(each, values[order])] for each in maps]
    return contour_picture(image, int(np.argmax(values == task.label)) + 1, *numbered)
