"""The order in which views get the room that the page has for them."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from regqa.core.choices import Verdict
from regqa.core.errors import RegqaError
from regqa.io.cohorts import TEMPLATE
from regqa.io.files import fingerprint
from regqa.report.results import Results
from regqa.report.scans import JudgedScan
from regqa.study.reviews import Reviews

_WORST_FOR_EACH_SAMPLED = 3
_WORST_OF_THE_GOOD, _WITH_BOTH_VIEWS = 6, 24
_WORST_PAIRS, _SHOWINGS = 12, 2  # and in how many of them one scan may be


class Wish(NamedTuple):
    """For a scan's labels, or with a `moving` scan for that registration onto it."""

    fixed: str
    moving: str = ""

    def __str__(self) -> str:
        return f"{self.moving}/{self.fixed}" if self.moving else self.fixed


@dataclass(frozen=True)
class Wishes:
    results: Results
    scans: list[JudgedScan]  # worst first
    reviews: Reviews

    def of_scan(self, name: str) -> list[Wish]:
        """The one that says most comes first."""
        cohort = self.results.cohort
        labels = [Wish(name)] * bool(name in self.results.segments or cohort.scan(name).labels)
        pair = [self._telling_pairs[name]] if name in self._telling_pairs else []
        return (pair + labels if cohort.has_template else labels + pair) or [Wish(name)]

    def asked_for(self, names: Collection[str]) -> list[Wish]:
        wishes = []
        for name in names:
            moving, _, fixed = name.partition("/")
            if name in self._verdicts:
                wishes += self.of_scan(name)
            elif (moving, fixed) in self._pairs:
                wishes.append(Wish(fixed, moving))
            elif "," in name:
                wishes += self.asked_for([part.strip() for part in name.split(",") if part.strip()])
            else:
                raise RegqaError(f"{self.results.layout.root}: has no scan or registration {name!r} to show")
        return wishes

    @cached_property
    def sample(self) -> list[str]:
        """The good scans that wait for a decision, but for their worst, in an order that their results cannot sway."""
        return sorted(set(self._waiting) - set(self._worst), key=fingerprint)

    def in_order(self) -> list[Wish]:
        """A scan that is decided makes room for the next."""
        worst, sample, first = self._worst, self.sample, []
        for turn, start in enumerate(range(0, len(worst), _WORST_FOR_EACH_SAMPLED)):
            first += worst[start : start + _WORST_FOR_EACH_SAMPLED] + sample[turn : turn + 1]
        wishes = [
            wish for name in first for wish in self.of_scan(name)[: 1 + (self._verdicts[name] is not Verdict.GOOD)]
        ]
        wishes += self._worst_pairs()
        wishes += [self.of_scan(name)[0] for name in (*sample, *self._verdicts)]
        return list(
            dict.fromkeys(wishes + [wish for name in self._waiting[:_WITH_BOTH_VIEWS] for wish in self.of_scan(name)])
        )

    @cached_property
    def _verdicts(self) -> dict[str, Verdict]:
        return {scan.row.id: scan.row.verdict for scan in self.scans}

    @cached_property
    def _waiting(self) -> list[str]:
        """A sound atlas needs no decision."""
        decided = {name for name, review in self.reviews.items() if review.mark and not review.out_of_date}
        atlases = {scan.id for scan in self.results.cohort.scans if scan.labels}
        sound = {name for name in atlases - self.results.segments.keys() if self._verdicts.get(name) is Verdict.GOOD}
        return [name for name in self._verdicts if name not in decided and name not in sound]

    @cached_property
    def _worst(self) -> list[str]:
        doubted = sum(self._verdicts[name] is not Verdict.GOOD for name in self._waiting)
        return self._waiting[: doubted + _WORST_OF_THE_GOOD]

    @cached_property
    def _pairs(self) -> dict[tuple[str, str], Verdict]:
        """Those that were made, worst first."""
        registrations, places = self.results.registrations, self.results.cohort.places
        return {
            (moving, fixed): each.verdict
            for (moving, fixed), each in self.results.errors.worst_first
            if registrations.has(places[moving], places[fixed])
        }

    @cached_property
    def _telling_pairs(self) -> dict[str, Wish]:
        """For each scan its worst registration that is not another scan's fault, and of an atlas if it has any."""
        cohort = self.results.cohort
        chosen: dict[str, Wish] = {}
        if cohort.has_template:
            return {moving: Wish(fixed, moving) for moving, fixed in self._pairs if fixed == TEMPLATE}

        def unsuitability(pair: tuple[str, str]) -> tuple[bool, int]:
            return not cohort.scan(pair[0]).labels, self._verdicts[pair[0]].severity

        for moving, fixed in sorted(self._pairs, key=unsuitability):
            chosen.setdefault(fixed, Wish(fixed, moving))
        return chosen

    def _worst_pairs(self) -> Iterator[Wish]:
        """Those that only close a template's loops are nobody's result."""
        seen: Counter[str] = Counter()
        for pair, verdict in () if self.results.cohort.has_template else self._pairs.items():
            if verdict is Verdict.GOOD or seen.total() == 2 * _WORST_PAIRS:
                return
            if all(seen[name] < _SHOWINGS for name in pair):
                seen.update(pair)
                yield Wish(*pair[::-1])
