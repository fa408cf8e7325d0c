"""The data from which the page's script builds the review."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from regqa.io.cohorts import TEMPLATE
from regqa.report.commands import Commands
from regqa.report.results import Results
from regqa.report.scans import JudgedScan
from regqa.report.views import View
from regqa.report.volumes import Spread
from regqa.report.wishes import Wish, Wishes
from regqa.study.subjects import Subjects

_RATED = "decision", "comment", "time", "checksum", "fingerprint"
_HOT = 3  # times the usual error gets the error map's last colour


@dataclass(frozen=True)
class Contents:
    results: Results
    wishes: Wishes
    subjects: Subjects
    commands: Commands
    _texts: dict[str, int] = field(default_factory=lambda: defaultdict(count().__next__))  # each is stored once

    def study(self) -> dict[str, Any]:
        survey, errors = self.results.registrations.survey, self.results.errors.worst_first
        is_ct = 2 * sum(facts.is_hounsfield for facts in survey.facts) > len(survey.facts)
        known = [each.error_mm for _, each in errors if not math.isnan(each.error_mm)]
        places = self.results.cohort.places
        return {
            "key": self.subjects.study,
            "ids": self.results.cohort.ids,
            "template": TEMPLATE if self.results.cohort.has_template else None,
            "radiological": is_ct or survey.facts[0].ndim == 2,  # so that a picture looks as it does anywhere else
            "hotError": float(f"{max(_HOT * float(np.median(known or [1])), 0.01):.1g}"),
            "commands": {"accept": self.commands.accept, "report": self.commands.report},
            "labels": self._labels(),
            "scans": [self._scan(scan) for scan in self.wishes.scans],
            "pairs": [
                [places[moving], places[fixed], each.verdict.severity, _short(each.error_mm), self._texts[each.reason]]
                for (moving, fixed), each in errors
            ],
            "texts": list(self._texts),
        }

    def views(self, views: dict[Wish, View]) -> tuple[dict[str, View], list[str]]:
        """Each layer's data gives way to its place in a list, so that the page parses none before it is wanted."""
        blocks: dict[str, int] = defaultdict(count().__next__)
        listed = {}
        for wish, view in views.items():
            layers = {name: layer | {"data": blocks[layer["data"]]} for name, layer in view.get("layers", {}).items()}
            commands = {"commands": self.commands.to_compare(wish.moving, wish.fixed)} if wish.moving else {}
            listed[str(wish)] = view | {"layers": layers, **commands}
        return listed, list(blocks)

    def _labels(self) -> list[dict[str, Any]]:
        volumes: dict[int, dict[str, float]] = {value: {} for value in self.results.legend.names}
        for name, rows in self.results.label_rows.items():
            for row in rows:
                if not math.isnan(row.volume):
                    volumes.setdefault(row.value, {})[name] = row.volume
        colours = self.results.legend.completed(self.results.legend.names).colours
        return [
            {"value": value, "name": self.results.title(value), "colour": colours.get(value)}
            | (Spread.of(own)._asdict() if own else {})
            for value, own in sorted(volumes.items())
        ]

    def _scan(self, scan: JudgedScan) -> dict[str, Any]:
        row, name = scan.row, scan.row.id
        subject, review = self.subjects.of(name), self.wishes.reviews.get(name)
        return {
            "id": name,
            "verdict": row.verdict,
            "dice": [_short(each) for each in (row.dice, row.low, row.high)],
            "error": _short(row.error_mm),
            "reason": row.reason,
            "causes": scan.causes,
            "focus": scan.labels.focus,
            "doubted": scan.labels.doubted,
            "drawnBy": self._drawn_by(name),
            "isAtlas": bool(self.results.cohort.scan(name).labels),
            "isPredicted": name in self.results.scores,
            "sampled": self._sampled.get(name),
            "labels": [
                [
                    each.value,
                    _short(each.volume),
                    self._texts[each.flag],
                    *map(_short, (each.dice, each.low, each.high, each.error)),
                ]
                for each in self.results.label_rows.get(name, [])
            ],
            "views": [str(wish) for wish in self.wishes.of_scan(name)],
            "commands": self.commands.to_open(name, subject.file),
            "checksum": subject.checksum,
            "fingerprint": subject.fingerprint,
            "kept": review and {key: getattr(review, key) for key in _RATED},
        }

    @cached_property
    def _sampled(self) -> dict[str, int]:
        return {name: turn for turn, name in enumerate(self.wishes.sample)}

    def _drawn_by(self, name: str) -> str:
        """Whose are the contours of its label view, other than a prediction's."""
        if not (rows := self.results.segments.get(name)):
            return "the atlas's labels"
        if rows[0].edited:
            return "the edited segmentation"
        return "the template's labels" if self.results.cohort.has_template else "regqa's segmentation"


def _short(number: float) -> float | None:
    return None if math.isnan(number) else float(f"{number:.4g}")
