"""What is done, failed and left."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from regqa.core.errors import RegqaError
from regqa.io.cohorts import PLAN_NAME
from regqa.io.estimates import read_estimates
from regqa.io.files import PathLike
from regqa.io.loop_tables import read_loops
from regqa.io.segment_tables import SEGMENT_TABLE, read_segment_rows
from regqa.pipeline.layout import Layout
from regqa.pipeline.pair_folder import PairFolder, Registrations, State, changed_scans
from regqa.pipeline.plan import Plan
from regqa.pipeline.survey import survey_cohort
from regqa.pipeline.workers import Workers


@dataclass(frozen=True)
class Status:
    pairs: Counter[State]
    failures: dict[str, str]  # "moving/fixed" and the cause
    changed_scans: list[str]
    outputs: dict[str, State]  # of a run's later stages, by file name
    mending_command: str

    @property
    def left(self) -> int:
        return self.pairs.total() - self.pairs[State.DONE] - self.pairs[State.FAILED]


def status(folder: PathLike, cohort: PathLike | None = None, atlases: Collection[str] | None = None) -> Status:
    """`folder` is a pairs folder or the output of `run`. Only with the cohort are changed scans and labels noticed."""
    layout = Layout(Path(folder))
    is_run = not (layout.root / PLAN_NAME).exists() and layout.pairs.is_dir()
    path = layout.pairs if is_run else layout.root
    pairs = PairFolder(path, Plan.read(path))
    with Workers(None) as workers:
        survey = survey_cohort(cohort, atlases, workers, path) if cohort else None
    changed = set(changed_scans(survey, pairs.plan) if survey else [])
    states = {pair: State.STALE if changed.intersection(pair) else pairs.state(*pair) for pair in pairs.plan.pairs()}
    failures = {"/".join(pair): pairs.failure(*pair) for pair, state in states.items() if state is State.FAILED}
    outputs = {}
    if is_run:
        settled = not changed and set(states.values()) <= {State.DONE, State.FAILED}
        current = Registrations.open(survey, path, verify=False).fingerprint if survey and settled else None
        outputs = _output_states(layout, current, settled)
    return Status(Counter(states.values()), failures, sorted(changed), outputs, pairs.mending_command)


def _output_states(layout: Layout, current: str | None, settled: bool) -> dict[str, State]:
    """Each output is stale unless the pairs are settled and it was made from what the first of them was."""
    readers = {
        layout.loops: lambda path: read_loops(path).fingerprint,
        layout.dice: lambda path: read_estimates(path).fingerprint,
        layout.segmentations / SEGMENT_TABLE: lambda path: "".join(
            {row.fingerprint for row in read_segment_rows(path)}
        ),
    }
    states = {}
    for path, read in readers.items():
        try:
            made_from = read(path)
            current = current or made_from
            state = State.DONE if settled and made_from == current else State.STALE
        except RegqaError:
            state = State.DAMAGED if path.exists() else State.MISSING
        states[str(path.relative_to(layout.root))] = state
    for path, source in ((layout.selection, layout.dice), (layout.report, layout.segmentations / SEGMENT_TABLE)):
        follows = states[str(source.relative_to(layout.root))] is State.DONE
        states[path.name] = (
            State.MISSING
            if not path.exists()
            else State.DONE
            if follows and path.stat().st_mtime >= source.stat().st_mtime
            else State.STALE
        )
    return states
