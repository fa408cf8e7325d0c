"""Writing the report."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from regqa.core.arguments import checked
from regqa.core.errors import RegqaError
from regqa.core.image import Image
from regqa.core.messages import log, some_of
from regqa.core.overlap import number_labels
from regqa.core.resample import warp_labels
from regqa.core.transform import Transform
from regqa.execution.workers import Workers
from regqa.io.files import PathLike, write_text
from regqa.io.images import read_image, read_labels
from regqa.report.scans import ShownScan
from regqa.study.dice_tables import ALL, read_dice_table, read_held_out
from regqa.study.layout import Layout
from regqa.study.loop_files import read_loops
from regqa.study.pair_folder import CohortPairs
from regqa.study.segment_folder import SegmentFolder
from regqa.study.survey import Survey, survey_cohort

_FEWEST_PICTURES, _MOST_PICTURES = 12, 60


@checked
def report(
    cohort: PathLike,
    folder: PathLike,
    output: PathLike | None = None,
    atlases: Collection[str] | None = None,
    jobs: int | None = None,
) -> Path:
    """Write the report on a folder laid out as `run` does it, by default into that folder."""
    layout = Layout(Path(folder))
    output, volumes = Path(output or layout.report), layout.volumes
    for path, command in ((layout.loops, "compose-loops"), (layout.dice, "estimate-dice"), (volumes, "segment")):
        if not path.exists():
            raise RegqaError(f"{path}: is missing; write it with regqa {command}")
    with Workers(jobs) as workers:
        survey = survey_cohort(cohort, atlases, workers, layout.pairs)
        survey.cohort.protect([output], [layout.loops, layout.dice, layout.held_out, layout.selection, volumes])
        current = CohortPairs.open(survey, layout.pairs, verify=False).fingerprint
        table = read_loops(layout.loops)
        _require_current(layout.loops, table.fingerprint, current, "compose-loops")
        scans = _read_scans(layout, survey, current)
        shown = scans[: int(np.clip(sum(bool(scan.flags) for scan in scans), _FEWEST_PICTURES, _MOST_PICTURES))]
        pictures = workers.map(
            "Drawing",
            _draw,
            (survey, layout),
            [(scan.place, scan.worst.label) for scan in shown],
            lambda task: survey.cohort.ids[task[0]],
        )
    from regqa.report.page import render_page  # matplotlib is slow to import, and a run with nothing to do needs none

    write_text(output, render_page(survey, table, scans, pictures, read_held_out(layout.held_out, table.fingerprint)))
    return output


def _require_current(path: Path, made_from: str, current: str, command: str) -> None:
    if made_from not in ("", current):
        raise RegqaError(
            f"{path}: is stale: it was made from other pairs, labels or --atlases; mend it with regqa {command}"
        )


def _read_scans(layout: Layout, survey: Survey, current: str) -> list[ShownScan]:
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
        ShownScan(name, places[name], segments[name], labels[ALL]) for name, labels in estimates.by_target().items()
    ]
    return sorted(scans, key=lambda scan: (not scan.flags, np.nan_to_num(scan.worst.dice, nan=1)))


def _draw(context: tuple[Survey, Layout], task: tuple[int, int]) -> str:
    from regqa.report.pictures import contour_picture

    (survey, layout), (place, label) = context, task
    scan = survey.cohort.scans[place]
    image = read_image(scan.image)
    try:
        labels = read_labels(layout.segmentations / f"{scan.id}.nii.gz")
    except RegqaError:  # its rows say why
        labels = Image(np.zeros(image.grid.shape, np.int32), image.grid)
    if not labels.grid.matches(image.grid):  # an editor may have cropped it
        labels = warp_labels(labels, Transform.from_matrix(np.eye(4), image.grid), image.grid)
    values = np.append(survey.labels, np.setdiff1d(labels.voxels[labels.voxels != 0], survey.labels))
    order = np.argsort(values)
    numbered = np.append(0, order + 1)[number_labels(labels.voxels, values[order])]
    return contour_picture(image, numbered, int(np.argmax(values == label)) + 1)
