"""The report: one HTML file that needs no network."""

import math
from dataclasses import dataclass

import jinja2
import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from regqa import __version__
from regqa.quality import flags
from regqa.quality.estimation import estimate_calibrated
from regqa.quality.flags import suspect_atlases
from regqa.quality.loop_table import LoopTable
from regqa.quality.next_labels import suggest_labels
from regqa.quality.scoring import Score, score
from regqa.report.pictures import colour_of
from regqa.study.dice_tables import DiceRow
from regqa.study.survey import Survey
from regqa.study.volume_tables import VolumeRow

_MOST_POINTS = 2000
_MOST_CELLS = 40_000
_SUGGESTIONS = 5
_SHADES = 16


@dataclass(frozen=True)
class ShownScan:
    """A target as the page shows it."""

    id: str
    place: int
    segments: list[VolumeRow]
    atlases: list[DiceRow]  # best first

    @property
    def judged(self) -> list[VolumeRow]:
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
    def worst(self) -> VolumeRow:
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


def render_page(survey: Survey, table: LoopTable, scans: list[ShownScan], pictures: list[str]) -> str:
    """`pictures` are those of the first scans."""
    sound = {scan.place: scan.atlases[0].dice for scan in scans if not scan.flags and scan.place not in table.atlases}
    names = survey.cohort.label_names
    return _template().render(
        version=__version__,
        title=survey.cohort.path.resolve().name,
        ids=survey.cohort.ids,
        atlases=[survey.cohort.ids[atlas] for atlas in survey.cohort.atlases],
        labels=[
            (value, names.get(value, f"label {value}"), colour_of(number))
            for number, value in enumerate(survey.labels.tolist())
        ],
        scans=scans,
        shown=list(zip(scans, pictures, strict=False)),
        heat_rows=scans[: _MOST_CELLS // len(table.atlases)],
        heat_floor=_floor([row.dice for scan in scans if not scan.flags for row in scan.atlases]),
        shade=lambda dice, floor: min(max(int((dice - floor) / (1 - floor) * _SHADES), 0), _SHADES - 1),
        shades=[to_hex(colour) for colour in colormaps["viridis"](np.linspace(0, 1, _SHADES))],
        suspects=suspect_atlases(table),
        held_out=_held_out(table),
        suggestions=suggest_labels(table, sound, _SUGGESTIONS),
    )


def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("regqa.report")
    return jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    ).get_template("report.html")


def _held_out(table: LoopTable) -> _HeldOut | None:
    if table.evidence is None or len(table.atlases) < 2:
        return None
    estimates = estimate_calibrated(table, on_atlases=True)
    known = np.flatnonzero(np.isfinite(estimates.true_dice[:, -1]))
    if len(known) < 2:
        return None
    true, dice, low, high = (
        array[known, -1] for array in (estimates.true_dice, estimates.dice, estimates.low, estimates.high)
    )
    points = [
        (table.ids[atlas], table.ids[scan], x, y)
        for (atlas, scan), x, y in zip(estimates.pairs[known].tolist(), true.tolist(), dice.tolist(), strict=True)
    ]
    scores = score(true[None], dice[None], low[None], high[None])
    return _HeldOut(points[:: len(points) // _MOST_POINTS + 1], len(points), scores, _floor([*true, *dice]))


def _floor(values: list[float]) -> float:
    """A round Dice at or below all the values."""
    return float(np.clip(np.floor(min(values, default=0) * 10) / 10, 0, 0.9))
