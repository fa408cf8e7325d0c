"""The report: one HTML file that needs no network."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from regqa import __version__
from regqa.core.errors import RegqaError
from regqa.core.image import Image
from regqa.core.overlap import number_labels
from regqa.core.resample import warp_labels
from regqa.core.transform import Transform
from regqa.io.estimates import ALL, Estimate, read_estimates
from regqa.io.files import PathLike, write_text
from regqa.io.images import read_image, read_labels
from regqa.io.loop_tables import LoopTable, read_loops
from regqa.io.segment_tables import SEGMENT_TABLE, SegmentRow
from regqa.pipeline.estimate import suspect_atlases
from regqa.pipeline.layout import Layout
from regqa.pipeline.pair_folder import Registrations
from regqa.pipeline.pictures import colour_of, contour_picture
from regqa.pipeline.progress import log, some_of
from regqa.pipeline.segment_folder import SegmentFolder
from regqa.pipeline.survey import Survey, survey_cohort
from regqa.pipeline.workers import Workers
from regqa.quality import flags
from regqa.quality.estimation import estimate_calibrated
from regqa.quality.next_labels import suggest_labels
from regqa.quality.scoring import Score, score

_FEWEST_PICTURES, _MOST_PICTURES = 12, 60
_MOST_POINTS = 2000
_MOST_CELLS = 40_000
_SUGGESTIONS = 5
_SHADES = 16


@dataclass(frozen=True)
class _Scan:
    """A target as the page shows it."""

    id: str
    place: int
    segments: list[SegmentRow]
    atlases: list[Estimate]  # best first

    @property
    def judged(self) -> list[SegmentRow]:
        """The labels in view that have an estimate. An edited label has none, nor has a rare one that is absent."""
        estimated = [row for row in self.segments if not math.isnan(row.dice)]
        return [row for row in estimated if not row.flag.startswith(flags.OUT_OF_VIEW)] or estimated or self.segments

    @property
    def dice(self) -> float:
        return float(np.mean([row.dice for row in self.judged]))

    @property
    def dice_by_atlas(self) -> dict[str, float]:
        return {row.atlas: row.dice for row in self.atlases}

    @property
    def worst(self) -> SegmentRow:
        return min(self.judged, key=lambda row: row.dice)

    @property
    def flags(self) -> list[str]:
        reasons = []
        # That a rare label is absent is no reason to look at a scan.
        raised = {row.flag for row in self.segments if row.volume_ml or not flags.is_about_few(row.flag)}
        for reason in sorted(raised - {""}):
            names = [row.name or f"label {row.label}" for row in self.segments if row.flag == reason]
            reasons.append(reason if len(names) == len(self.segments) else f"{', '.join(names)}: {reason}")
        return reasons


@dataclass(frozen=True)
class _HeldOut:
    """Estimated against true Dice, for the mean over labels, on pairs of atlases."""

    points: list[tuple[str, str, float, float]]
    pairs: int
    scores: Score
    lowest: float  # where both axes start


def report(
    cohort: PathLike,
    folder: PathLike,
    output: PathLike | None = None,
    atlases: Collection[str] | None = None,
    jobs: int | None = None,
) -> Path:
    """Write the report on a folder laid out as `run` does it, by default into that folder."""
    layout = Layout(Path(folder))
    output, volumes = Path(output or layout.report), layout.segmentations / SEGMENT_TABLE
    for path, command in ((layout.loops, "compose-loops"), (layout.dice, "estimate-dice"), (volumes, "segment")):
        if not path.exists():
            raise RegqaError(f"{path}: is missing; write it with regqa {command}")
    with Workers(jobs) as workers:
        survey = survey_cohort(cohort, atlases, workers, layout.pairs)
        survey.cohort.protect([output], [layout.loops, layout.dice, layout.selection, volumes])
        current = Registrations.open(survey, layout.pairs, verify=False).fingerprint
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
    sound = {scan.place: scan.atlases[0].dice for scan in scans if not scan.flags and scan.place not in table.atlases}
    names = survey.cohort.label_names
    page = _template().render(
        version=__version__,
        title=survey.cohort.path.resolve().name,
        ids=survey.cohort.ids,
        atlases=[survey.cohort.ids[atlas] for atlas in survey.cohort.atlases],
        labels=[
            (value, names.get(value, f"label {value}"), colour_of(number))
            for number, value in enumerate(survey.labels.tolist())
        ],
        scans=scans,
        shown=list(zip(shown, pictures, strict=True)),
        heat_rows=scans[: _MOST_CELLS // len(table.atlases)],
        heat_floor=_floor([row.dice for scan in scans if not scan.flags for row in scan.atlases]),
        shade=lambda dice, floor: min(max(int((dice - floor) / (1 - floor) * _SHADES), 0), _SHADES - 1),
        shades=[to_hex(colour) for colour in colormaps["viridis"](np.linspace(0, 1, _SHADES))],
        suspects=suspect_atlases(table),
        held_out=_held_out(table),
        suggestions=suggest_labels(table, sound, _SUGGESTIONS),
    )
    write_text(output, page)
    return output


def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("regqa.pipeline")
    return jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    ).get_template("report.html")


def _require_current(path: Path, made_from: str, current: str, command: str) -> None:
    if made_from not in ("", current):
        raise RegqaError(
            f"{path}: is stale: it was made from other pairs, labels or --atlases; mend it with regqa {command}"
        )


def _read_scans(layout: Layout, survey: Survey, current: str) -> list[_Scan]:
    """Worst first: the flagged scans, then the rest, each by the estimated Dice of their worst label."""
    estimates, folder = read_estimates(layout.dice), SegmentFolder(layout.segmentations)
    _require_current(layout.dice, estimates.fingerprint, current, "estimate-dice")
    segments = folder.current_rows(estimates)
    if segments is None:
        raise RegqaError(f"{folder.path}: is stale or incomplete beside {layout.dice}; mend it with regqa segment")
    if outdated := [name for name, rows in segments.items() if not folder.is_described(rows)]:
        log.warning(
            "%s: is older than the edits to %s; bring it up to date with regqa segment", folder.table, some_of(outdated)
        )
        segments |= {name: folder.described(segments[name], survey.cohort.name_of) for name in outdated}
    places = survey.cohort.places
    scans = [_Scan(name, places[name], segments[name], labels[ALL]) for name, labels in estimates.by_target().items()]
    return sorted(scans, key=lambda scan: (not scan.flags, np.nan_to_num(scan.worst.dice, nan=1)))


def _draw(context: tuple[Survey, Layout], task: tuple[int, int]) -> str:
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


def _held_out(table: LoopTable) -> _HeldOut | None:
    if table.evidence is None or len(table.atlases) < 2:
        return None
    estimation = estimate_calibrated(table, on_atlases=True)
    known = np.flatnonzero(np.isfinite(estimation.true_dice[:, -1]))
    if len(known) < 2:
        return None
    true, dice, low, high = (
        array[known, -1] for array in (estimation.true_dice, estimation.dice, estimation.low, estimation.high)
    )
    points = [
        (table.ids[atlas], table.ids[scan], x, y)
        for (atlas, scan), x, y in zip(estimation.pairs[known].tolist(), true.tolist(), dice.tolist(), strict=True)
    ]
    scores = score(true[None], dice[None], low[None], high[None])
    return _HeldOut(points[:: len(points) // _MOST_POINTS + 1], len(points), scores, _floor([*true, *dice]))


def _floor(values: list[float]) -> float:
    """A round Dice at or below all the values."""
    return float(np.clip(np.floor(min(values, default=0) * 10) / 10, 0, 0.9))
