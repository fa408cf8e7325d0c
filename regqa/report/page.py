"""The report: one HTML file that needs no network."""

from collections import Counter

import jinja2
import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from regqa import __version__
from regqa.core.colours import colour_of
from regqa.quality.flags import suspect_atlases
from regqa.quality.next_labels import suggest_labels
from regqa.report.held_out import HeldOut, round_floor
from regqa.report.scans import Segmented
from regqa.study.error_tables import ErrorTable
from regqa.study.pair_work import PairIds
from regqa.study.scan_tables import ScanRow
from regqa.study.survey import Survey

_MOST_CELLS = 40_000
_MOST_PAIRS = 500
_SUGGESTIONS = 5
_SHADES = 16


def render_page(
    survey: Survey, rows: list[ScanRow], errors: ErrorTable, pictures: dict[PairIds, str], segmented: Segmented | None
) -> str:
    return _template().render(
        version=__version__,
        title=survey.cohort.path.resolve().name,
        rows=rows,
        counts=Counter(row.verdict for row in rows),
        pairs=errors.worst_first[:_MOST_PAIRS],
        pair_counts=Counter(each.verdict for each in errors.pairs.values()),
        pair_pictures=[(pair, errors.pairs[pair], picture) for pair, picture in pictures.items()],
        has_template=survey.cohort.has_template,
        **(_about_segmentations(survey, segmented) if segmented else {"scans": []}),
    )


def _about_segmentations(survey: Survey, segmented: Segmented) -> dict[str, object]:
    table, scans, held_out = segmented.table, segmented.scans, segmented.held_out
    sound = {scan.place: scan.atlases[0].dice for scan in scans if not scan.flags and scan.place not in table.atlases}
    names = survey.cohort.label_names
    return {
        "ids": survey.cohort.ids,
        "atlases": [survey.cohort.ids[atlas] for atlas in survey.cohort.atlases],
        "labels": [
            (value, names.get(value, f"label {value}"), colour_of(number))
            for number, value in enumerate(survey.labels.tolist())
        ],
        "scans": scans,
        "shown": list(zip(scans, segmented.pictures, strict=False)),
        "heat_rows": scans[: _MOST_CELLS // len(table.atlases)],
        "heat_floor": round_floor([row.dice for scan in scans if not scan.flags for row in scan.atlases]),
        "shade": lambda dice, floor: min(max(int((dice - floor) / (1 - floor) * _SHADES), 0), _SHADES - 1),
        "shades": [to_hex(colour) for colour in colormaps["viridis"](np.linspace(0, 1, _SHADES))],
        "suspects": suspect_atlases(table),
        "held_out": HeldOut.of(held_out or []),
        "fused_held_out": HeldOut.of(segmented.held_out_labels),
        "held_out_scans": segmented.held_out_scans,
        "predictions": segmented.predictions,
        "shown_predictions": list(zip(segmented.predictions, segmented.prediction_pictures, strict=False)),
        "is_tested": held_out is not None,
        "suggestions": suggest_labels(table, sound, _SUGGESTIONS),
    }


def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("regqa.report")
    return jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    ).get_template("report.html")
