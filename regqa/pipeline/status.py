"""What is done, failed and left."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from regqa.core.arguments import checked
from regqa.core.errors import RegqaError
from regqa.execution.workers import Workers
from regqa.io.cohorts import PLAN_NAME
from regqa.io.files import PathLike
from regqa.study.dice_tables import read_dice_table
from regqa.study.error_tables import ErrorTable
from regqa.study.layout import Layout
from regqa.study.loop_files import read_loops
from regqa.study.pair_folder import CohortPairs, PairFolder, State, changed_scans
from regqa.study.plan import Plan, holds_imports
from regqa.study.score_tables import is_current, read_score_rows
from regqa.study.segment_folder import SegmentFolder
from regqa.study.survey import survey_cohort
from regqa.study.template import Template


@dataclass(frozen=True)
class Status:
    pairs: Counter[State]
    failures: dict[str, str]  # "moving/fixed" and the cause
    changed_scans: list[str]
    outputs: dict[str, State]  # of a run's later stages, by file name
    mending_command: str
    edited: list[str]  # the targets whose segmentation regqa did not write

    @property
    def left(self) -> int:
        return self.pairs.total() - self.pairs[State.DONE] - self.pairs[State.FAILED]


@checked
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
    outputs, edited = {}, []
    if is_run:
        settled = not changed and set(states.values()) <= {State.DONE, State.FAILED}
        current = CohortPairs.open(survey, path, verify=False) if survey and settled else None
        was_unlabelled = Template.find(path) or (layout.scans.exists() and not layout.loops.exists())
        outputs = _output_states(
            layout, current, settled, bool(survey.cohort.atlases) if survey else not was_unlabelled
        )
        folder_of_labels = SegmentFolder(layout.segmentations)
        edited = [name for name, rows in folder_of_labels.recorded_rows().items() if folder_of_labels.is_edited(rows)]
    unfinished = changed or set(states.values()) != {State.DONE}
    command = "regqa run" if is_run and not (unfinished and holds_imports(path)) else pairs.mending_command
    return Status(Counter(states.values()), failures, sorted(changed), outputs, command, edited)


def _output_states(layout: Layout, current: CohortPairs | None, settled: bool, has_atlases: bool) -> dict[str, State]:
    """Each output is stale unless the one that it follows from is done, and it was made from that one."""

    def errors_are_current() -> bool:
        made_from = ErrorTable.read(layout.errors).fingerprint
        return current is None or made_from == current.fingerprint_without_labels

    def loops_are_current() -> bool:
        made_from = read_loops(layout.loops).fingerprint
        return current is None or made_from == current.fingerprint

    def estimates_are_current() -> bool:
        return read_dice_table(layout.dice).fingerprint == read_loops(layout.loops).fingerprint

    def segmentations_are_current() -> bool:
        rows = segmentations.current_rows(read_dice_table(layout.dice))
        return rows is not None and all(map(segmentations.is_described, rows.values()))

    def scores_are_current() -> bool:
        scored = read_score_rows(layout.scores).values()
        return current is None or all(is_current(layout.scores, rows, current) for rows in scored)

    def state(path: Path, source: State, is_fresh: Callable[[], bool]) -> State:
        if not path.exists():
            return State.MISSING
        try:
            return State.DONE if source is State.DONE and is_fresh() else State.STALE
        except RegqaError:
            return State.DAMAGED

    def follows(path: Path, *sources: Path) -> Callable[[], bool]:
        return lambda: all(path.stat().st_mtime >= source.stat().st_mtime for source in sources)

    pairs, segmentations = State.DONE if settled else State.STALE, SegmentFolder(layout.segmentations)
    errors, decisions = state(layout.errors, pairs, errors_are_current), [layout.decisions] * layout.decisions.exists()
    if not has_atlases:
        return {
            layout.errors.name: errors,
            layout.report.name: state(layout.report, errors, follows(layout.report, layout.errors, *decisions)),
        }
    loops = state(layout.loops, pairs, loops_are_current)
    dice = state(layout.dice, loops, estimates_are_current)
    segmented = state(segmentations.table, dice, segmentations_are_current)
    scores = {layout.scores.name: state(layout.scores, pairs, scores_are_current)} if layout.scores.exists() else {}
    sources = [segmentations.table, *[layout.scores] * len(scores), *decisions]
    shown = segmented if set(scores.values()) <= {State.DONE} else State.STALE
    return {
        layout.errors.name: errors,
        layout.loops.name: loops,
        layout.dice.name: dice,
        layout.selection.name: state(layout.selection, dice, follows(layout.selection, layout.dice)),
        layout.segmentations.name: segmented,
        **scores,
        layout.report.name: state(layout.report, shown, follows(layout.report, *sources)),
    }
