"""Whether a bad verdict is the fault of the pair, or of one of its scans."""

import math
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import replace

from regqa.core.assessment import Assessment
from regqa.core.choices import Verdict

Pairs = Mapping[tuple[str, str], Assessment]
_MOST = 0.5
_FEWEST_PARTNERS = 2


def judge_scans(pairs: Pairs, ids: Iterable[str]) -> dict[str, Assessment]:
    """A scan earns the verdict that most of its pairs have, leaving out those with a scan that has earned it more."""
    own: dict[str, dict[tuple[str, str], Assessment]] = {name: {} for name in ids}
    for pair, assessment in pairs.items():
        for name in pair:
            own[name][pair] = assessment
    result: dict[str, Assessment] = {}
    for verdict in (Verdict.FAILED, Verdict.CHECK):
        for name in sorted(own.keys() - result.keys(), key=lambda name: (-_share(own[name], verdict), name)):
            if _share(own[name], verdict) > _MOST:
                result[name] = _summary(own[name], verdict)
                for pair in own[name]:
                    own[pair[pair[0] == name]].pop(pair)
    return {name: result.get(name) or _summary(left, Verdict.GOOD) for name, left in own.items()}


def with_blame(pairs: Pairs, scans: Mapping[str, Assessment]) -> dict[tuple[str, str], Assessment]:
    def blamed(pair: tuple[str, str], assessment: Assessment) -> Assessment:
        guilty = [name for name in pair if scans[name].verdict.severity >= assessment.verdict.severity]
        if assessment.verdict is Verdict.GOOD or not guilty:
            return assessment
        return replace(assessment, reason=f"{assessment.reason}; so it is with most pairs of {' and '.join(guilty)}")

    return {pair: blamed(pair, assessment) for pair, assessment in pairs.items()}


def _share(pairs: Pairs, verdict: Verdict) -> float:
    """Of those that are at least that bad. Trouble with one other scan alone may be that scan's fault."""
    bad = [pair for pair, each in pairs.items() if each.verdict.severity >= verdict.severity]
    return len(bad) / len(pairs) if len({frozenset(pair) for pair in bad}) >= _FEWEST_PARTNERS else 0.0


def _summary(pairs: Pairs, verdict: Verdict) -> Assessment:
    bad = sorted((each for each in pairs.values() if each.verdict is not Verdict.GOOD), key=lambda each: each.risk)
    if len(bad) == len(pairs) and verdict is Verdict.GOOD:
        return Assessment(Verdict.CHECK, math.nan, math.nan, "it has no good registration to judge it by")
    errors = [each.error_mm for each in pairs.values() if not math.isnan(each.error_mm)]
    reason = f"{len(pairs) - len(bad)} of its {len(pairs)} registrations are good"
    if verdict is not Verdict.GOOD:
        reason += f"; typically, {bad[len(bad) // 2].reason.split(';')[0]}"
    risk = statistics.median(each.risk for each in pairs.values())
    return Assessment(verdict, risk, statistics.median(errors) if errors else math.nan, reason)
