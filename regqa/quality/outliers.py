"""Registrations that stand out from their cohort's, though no fixed limit would catch them."""

import statistics
from collections.abc import Mapping
from typing import TypeVar

import numpy as np
import scipy  # loads ndimage when it is first used, which a run with nothing to do never does

from regqa.core.assessment import Assessment
from regqa.core.box_filter import box_mean
from regqa.core.choices import Verdict
from regqa.core.image import Image, apply_matrix
from regqa.quality.comparison import Comparison
from regqa.quality.verdicts import RISK_WEIGHTS, Examined, Finding, judge, with_findings

Key = TypeVar("Key")
_FEWEST = 6  # registrations that show what is usual
_UNUSUAL = 3.5  # standard deviations
_LEAST_SPREAD = 0.15  # in logarithms, so that a tight cohort is not held to trifles
_TRIFLE = 0.01  # of the scan's size
_MAD_TO_SD = 1.4826
_SAMPLE = 200  # maps that show what is usual at each place
_NEAR = 5  # voxels of a map, across
_LEAST_MISFIT, _TRIFLING_MISFIT = 0.25, 0.05  # added to the usual: a share of its median, and an amount
_UNUSUAL_MISFIT, _UNUSUAL_PEAK = 2.5, 1.6  # times what is usual at the place, and times the usual registration's worst
_NOTICEABLE = 0.05  # of the scan's size
_AROUND_PEAK = 0.8


def judge_together(examined: Mapping[Key, Examined], weights: np.ndarray = RISK_WEIGHTS) -> dict[Key, Assessment]:
    """Each registration alone, and then those that have not failed against what is usual among them."""
    verdicts = {key: judge(each, weights) for key, each in examined.items()}
    left = {key: examined[key].comparison for key, each in verdicts.items() if each.verdict is not Verdict.FAILED}
    # Those onto a template may be another tool's, with errors of another size.
    onto_template = {key: each for key, each in left.items() if each.errors}
    others = {key: each for key, each in left.items() if key not in onto_template}
    findings = _unusual_places(onto_template) | _unusually_far(onto_template) | _unusually_far(others)
    return verdicts | {
        key: with_findings(verdicts[key], [finding])
        for key, finding in findings.items()
        if verdicts[key].verdict is Verdict.GOOD
    }


def _unusually_far(compared: Mapping[Key, Comparison]) -> dict[Key, Finding]:
    if len(compared) < _FEWEST:
        return {}
    distances = np.array([each.evidence.distance / each.evidence.size for each in compared.values()]) + _TRIFLE
    low, usual = np.percentile(np.log(distances), [25, 50])  # failures do not reach the lower half
    scores = (np.log(distances) - usual) / max((usual - low) * _MAD_TO_SD, _LEAST_SPREAD)
    factors = distances / np.median(distances)
    return {
        key: Finding(Verdict.CHECK, f"it lies {factor:.1f} times as far from other ways to register as is usual here")
        for key, score, factor in zip(compared, scores, factors, strict=True)
        if score > _UNUSUAL
    }


def _unusual_places(compared: Mapping[Key, Comparison]) -> dict[Key, Finding]:
    """Of registrations onto one fixed scan, those that misfit at a place near which the others fit."""
    maps = {key: (each.errors, each.local) for key, each in compared.items() if each.errors and each.local}
    if len(maps) < _FEWEST:
        return {}
    sample = list(maps.values())[:: len(maps) // _SAMPLE + 1]
    content = np.mean([np.isfinite(errors.voxels) for errors, _ in sample], axis=0) > 0.5
    if not content.any():
        return {}
    usual = _typical([scipy.ndimage.maximum_filter(local.misfit, _NEAR) for _, local in sample])
    usual += _LEAST_MISFIT * np.median(usual[content]) + _TRIFLING_MISFIT
    # Where scans seldom match, as in the neck, no registration is expected to be right.
    match = _typical([local.match for _, local in sample])
    weights = np.minimum(match / (np.percentile(match[content], 75) + 1e-3), 1) ** 2 / usual
    least = _NOTICEABLE * next(iter(compared.values())).evidence.size

    def scores(key: Key) -> np.ndarray:
        errors, local = maps[key]
        return local.misfit * weights * (errors.voxels > least)

    peaks = {key: float(scores(key).max()) for key in maps}
    limit = max(_UNUSUAL_MISFIT, _UNUSUAL_PEAK * statistics.median(peaks.values()))
    return {key: Finding(Verdict.CHECK, _where(maps[key][0], scores(key))) for key in maps if peaks[key] > limit}


def _typical(maps: list[np.ndarray]) -> np.ndarray:
    return box_mean(np.median(maps, axis=0), 1)


def _where(errors: Image, scores: np.ndarray) -> str:
    sizes = np.where(scores > _AROUND_PEAK * scores.max(), errors.voxels, 0)
    point = apply_matrix(errors.grid.affine, np.unravel_index(sizes.argmax(), sizes.shape))
    place = f" near RAS {', '.join(f'{round(each)}' for each in point)}" if errors.grid.ndim == 3 else ""
    return f"it is about {sizes.max():.0f} mm off in one place{place}, where the other scans fit"
