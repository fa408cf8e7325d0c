"""Which pairs a cohort needs, and the record of that in its pairs folder."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from regqa.core import limits
from regqa.core.boxes import Boxes
from regqa.core.choices import whole_number
from regqa.core.errors import NewerFormatError, RegqaError
from regqa.io.cohorts import PLAN_NAME, TEMPLATE, Cohort
from regqa.io.files import fingerprint, read_text, short_fingerprint, write_text

ENGINE_VERSION = 2  # raise it with any change to the transforms that registration gives
ALL_PAIRS_UP_TO = 100  # scans
DEFAULT_PARTNERS = 4
PARTNERS_WITHOUT_LABELS, PARTNERS_WITH_TEMPLATE = 6, 2
IMPORT_MARK = ".imported"
_PLAN_VERSION = 2
_FOREST_OF_VERSION_1 = "fd38c2e5870fd237243eceba0cfac24e"  # the fingerprint of the one that shipped

Partners = int | Literal["all"] | None


@dataclass(frozen=True)
class Plan:
    """The pairs that a folder should hold, and what each must have been made from."""

    contents: dict[str, str]  # for each id, the fingerprint of the scan
    layouts: dict[str, str]  # that of how its file stores it, since a pair file records the fixed file's grid
    keys: dict[str, str]  # that of the scan, the engine and the scan's forest or boxes
    moving_of: dict[str, list[str]] | None  # for each fixed id, the moving ids; None for all pairs
    given: dict[str, str]  # for "moving/fixed", the fingerprint of a transform that the user supplied
    corrected: list[str] = field(default_factory=list)  # the ids whose organs come from the user's boxes or forest
    imported: list[str] = field(default_factory=list)  # the ids whose registration to the template is the user's
    engine: int = 0  # its version, if the plan records it

    def pairs(self) -> Iterator[tuple[str, str]]:
        """(moving, fixed), with those of one fixed scan together."""
        for fixed in self.keys:
            yield from ((moving, fixed) for moving in self.moving_for(fixed))

    @property
    def size(self) -> int:
        return sum(len(self.moving_for(fixed)) for fixed in self.keys)

    def moving_for(self, fixed: str) -> list[str]:
        return (
            [moving for moving in self.keys if moving != fixed]
            if self.moving_of is None
            else self.moving_of.get(fixed, [])
        )

    def fingerprint(self, moving: str, fixed: str) -> str:
        return pair_fingerprint(
            self.keys[moving], self.keys[fixed], self.layouts[fixed], self.given.get(f"{moving}/{fixed}", "")
        )

    def basis(self, name: str, has_template: bool) -> str:
        """Of what a decision on that scan rests on, beside its labels."""
        return review_basis(self.contents[name], self.fingerprint(name, TEMPLATE) if has_template else "")

    def write(self, folder: Path) -> None:
        if Plan.find(folder) != self:
            write_text(folder / PLAN_NAME, json.dumps({"format_version": _PLAN_VERSION, **asdict(self)}, indent=1))

    @classmethod
    def read(cls, folder: Path) -> Plan:
        path = folder / PLAN_NAME
        if not path.exists():
            raise RegqaError(
                f"{folder}: holds no registrations; make them with regqa register-all-pairs or regqa import-transforms"
            )
        try:
            fields = json.loads(read_text(path, 1 << 31))
            if (version := fields.pop("format_version")) > _PLAN_VERSION:
                raise NewerFormatError(f"{path}: has a format version from a newer regqa; upgrade to read it")
            if version == 1 and not holds_imports(folder):
                fields["corrected"] = [
                    name
                    for name, key in fields["keys"].items()
                    if key not in (scan_key(fields["contents"][name], own, 1) for own in ("", _FOREST_OF_VERSION_1))
                ]
            return cls(**fields)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise RegqaError(
                f"{path}: is damaged; write it again with regqa register-all-pairs or regqa import-transforms"
            ) from error

    @classmethod
    def find(cls, folder: Path) -> Plan | None:
        """The folder's plan, or None if it is missing or damaged."""
        try:
            return cls.read(folder)
        except NewerFormatError:
            raise
        except RegqaError:
            return None


def holds_imports(folder: Path) -> bool:
    """A file's mere presence says so, because that outlasts any damage to the plan."""
    return (folder / IMPORT_MARK).exists()


def check_loop_count(path: Path, atlases: int, pairs: int, label_count: int) -> None:
    if (most := atlases * pairs * label_count) > limits.LOOP_VALUES:
        raise RegqaError(
            f"{path}: would give {most:,} loop values; the limit is {limits.LOOP_VALUES:,}, "
            "so use fewer --partners or --atlases"
        )


def scan_key(content: str, organ_source: str, engine: int | None = None) -> str:
    return fingerprint(engine or ENGINE_VERSION, content, organ_source)


def review_basis(content: str, registration: str = "") -> str:
    return short_fingerprint(content, registration)


def boxes_fingerprint(boxes: Boxes) -> str:
    return fingerprint(boxes.organs, [row[1:] for row in boxes.rows()])


def matrix_fingerprint(matrix: np.ndarray) -> str:
    return fingerprint((matrix + 0.0).tolist())


def pair_fingerprint(moving_key: str, fixed_key: str, fixed_layout: str, given: str) -> str:
    return fingerprint(moving_key, fixed_key, fixed_layout, given)


def choose_pairs(cohort: Cohort, partners: Partners) -> dict[str, list[str]] | None:
    """For each fixed id its moving ids, or None for all pairs. Atlases and a template are paired with everything."""
    scans = len(cohort.scans)
    atlases = [TEMPLATE] if cohort.has_template else [cohort.ids[atlas] for atlas in cohort.atlases]
    targets = [scan.id for scan in cohort.scans[cohort.has_template :] if not scan.labels]
    partners = _usual_partners(cohort) if partners is None else partners
    count = len(targets) if partners == "all" else whole_number("partners", partners, 0)
    if len(cohort.atlases) < 2 and not cohort.has_template and count < min(2, len(targets) - 1):
        raise RegqaError(
            f"{cohort.path}: with {'one' if atlases else 'no'} atlas, "
            "each target needs --partners 2 or more to lie in a loop"
        )
    pairs = min(scans * (scans - 1), 2 * scans * len(atlases) + len(targets) * count)
    if pairs > limits.PAIRS:
        raise RegqaError(
            f"{cohort.path}: would need {pairs:,} pairs; the limit is {limits.PAIRS:,}, "
            "so use fewer --partners or --atlases"
        )
    check_loop_count(cohort.path, len(cohort.atlases), pairs, label_count=1)
    if count >= len(targets) - 1:
        return None
    chosen = choose_partners(targets, count)
    return {
        fixed: atlases + chosen[fixed] if fixed in chosen else [name for name in cohort.ids if name != fixed]
        for fixed in cohort.ids
    }


def _usual_partners(cohort: Cohort) -> int | Literal["all"]:
    if cohort.has_template:
        return PARTNERS_WITH_TEMPLATE
    if not cohort.atlases:
        return PARTNERS_WITHOUT_LABELS
    return "all" if len(cohort.scans) <= ALL_PAIRS_UP_TO else DEFAULT_PARTNERS


def choose_partners(targets: list[str], count: int) -> dict[str, list[str]]:
    """Give each target at most `count` partners, mutually: its neighbours on a ring in the order of the ids' hashes.

    A new scan slips in at one place on the ring, so only the targets near it change partners.
    """
    ring = sorted(targets, key=fingerprint)
    size = len(ring)
    links = [(place, (place + step) % size) for place in range(size) for step in range(1, count // 2 + 1)]
    if count % 2:
        # One step further gives two links each. Keep those that both ends prefer to their other one.
        step = count // 2 + 1
        ranks = [fingerprint(ring[place], ring[(place + step) % size]) for place in range(size)]
        links += [
            (place, (place + step) % size)
            for place in range(size)
            if ranks[place] < min(ranks[place - step], ranks[(place + step) % size])
        ]
    chosen: dict[str, set[str]] = {name: set() for name in targets}
    for first, second in links:
        chosen[ring[first]].add(ring[second])
        chosen[ring[second]].add(ring[first])
    return {name: sorted(partners) for name, partners in chosen.items()}
