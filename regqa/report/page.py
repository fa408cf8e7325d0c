"""The report: one HTML file that needs no network."""

from collections import Counter
from typing import Any

import jinja2

from regqa import __version__
from regqa.core.choices import Verdict
from regqa.core.messages import some_of
from regqa.quality.next_labels import suggest_labels
from regqa.report.held_out import HeldOut, round_floor
from regqa.report.label_findings import POOR_DICE
from regqa.report.results import AtlasResults, Results
from regqa.report.scans import JudgedScan
from regqa.report.views import View

_MOST_CELLS = 20_000
_SUGGESTIONS = 5
_SHADES = 16


def render_page(
    results: Results, scans: list[JudgedScan], study: dict[str, Any], views: dict[str, View], blocks: list[str]
) -> str:
    cohort = results.cohort
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("regqa.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template("report.html").render(
        version=__version__,
        title=f"{cohort.path.resolve().name}, {results.layout.root.resolve().name}",
        counts=Counter(scan.row.verdict for scan in scans),
        causes=Counter(cause for scan in scans for cause in scan.causes).most_common(),
        pair_counts=Counter(each.verdict for each in results.errors.pairs.values()),
        results=results,
        cohort=cohort,
        study=study | {"views": views},
        blocks=blocks,
        shades=_SHADES,
        atlases=results.atlases and _about_atlases(results, results.atlases, scans),
    )


def _about_atlases(results: Results, atlases: AtlasResults, scans: list[JudgedScan]) -> dict[str, object]:
    cohort, rankings = results.cohort, atlases.rankings
    targets = [scan.row for scan in scans if scan.row.id in rankings]
    sound = [row.id for row in targets if row.verdict is Verdict.GOOD]
    unlabelled = {cohort.places[name]: rankings[name][0].dice for name in sound if not cohort.scan(name).labels}
    floor = round_floor([row.dice for name in sound for row in rankings[name]])
    usual = atlases.held_out_scans.usual_by_label
    poor = sorted((value for value, dice in usual.items() if dice < POOR_DICE), key=usual.__getitem__)
    return {
        "ids": [cohort.ids[atlas] for atlas in cohort.atlases],
        "automatic": some_of([scan.id for scan in cohort.scans if scan.is_automatic]),
        "poor_labels": some_of([f"{results.title(value)} ({usual[value]:.2f})" for value in poor]),
        "heat": {
            row.id: {each.atlas: each.dice for each in rankings[row.id]}
            for row in targets[: _MOST_CELLS // len(cohort.atlases)]
        },
        "floor": floor,
        "shade": lambda dice: min(max(int((dice - floor) / (1 - floor) * _SHADES), 0), _SHADES - 1),
        "single": HeldOut.of(atlases.held_out or []),
        "fused": HeldOut.of(atlases.held_out_labels),
        "suggestions": suggest_labels(atlases.table, unlabelled, _SUGGESTIONS),
    }
