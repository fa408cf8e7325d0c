"""A rough idea of a run's time and disk, from the figures in docs/benchmarks.md."""

import numpy as np

from regqa.registration.grey import MAX_WORKING_VOXELS
from regqa.registration.pyramid import DETAILED_FROM
from regqa.study.plan import Plan
from regqa.study.survey import Survey

_SECONDS_PER_PAIR, _SECONDS_PER_VOXEL = 0.03, 5e-7
_BYTES_PER_PAIR, _BYTES_PER_VOXEL, _BYTES_PER_DETAILED_VOXEL = 3000, 0.7, 6
_LOOPS_AGAINST_PAIRS = 0.5


def pair_seconds(survey: Survey) -> float:
    return _SECONDS_PER_PAIR + _SECONDS_PER_VOXEL * _working_voxels(survey)


def loop_seconds(survey: Survey, plan: Plan) -> float:
    return plan.size * pair_seconds(survey) * _LOOPS_AGAINST_PAIRS


def describe_work(survey: Survey, plan: Plan, pending: int, jobs: int) -> str:
    scans, atlases = len(survey.facts), len(survey.cohort.atlases)
    members = (
        f"{scans - 1:,} scans and the template"
        if survey.cohort.has_template
        else f"{scans:,} scans, {atlases:,} of them labelled"
    )
    summary = f"{members}: {plan.size:,} pairs, {pending:,} to register"
    if not pending:
        return summary
    duration = _roughly(pending * pair_seconds(survey) / jobs, {"s": 1, "min": 60, "h": 3600})
    may_be_detailed = any(facts.size >= DETAILED_FROM and not facts.is_hounsfield for facts in survey.facts)
    pair_bytes = _BYTES_PER_PAIR + _working_voxels(survey) * (
        _BYTES_PER_DETAILED_VOXEL if may_be_detailed else _BYTES_PER_VOXEL
    )
    size = _roughly(pending * pair_bytes, {"MB": 1e6, "GB": 1e9, "TB": 1e12})
    disk = f"at most {size}" if may_be_detailed else size
    return f"{summary}, in about {duration} on {jobs} CPU{'s' * (jobs > 1)} and {disk} of disk"


def _working_voxels(survey: Survey) -> float:
    return float(np.mean([min(facts.size, MAX_WORKING_VOXELS) for facts in survey.facts]))


def _roughly(amount: float, units: dict[str, float]) -> str:
    unit = max(
        (name for name, size in units.items() if amount >= 2 * size), key=units.__getitem__, default=next(iter(units))
    )
    return f"{max(1, round(amount / units[unit])):,} {unit}"
