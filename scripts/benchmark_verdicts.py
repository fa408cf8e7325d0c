"""Hold the verdicts against the true Dice of real registrations: regqa's, an earlier release's and the peers'.

First gather each cohort into one work folder, and then report on them all.
"""

import logging
import pickle
import random
import subprocess
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import regqa
from measuring import cohort_argument, print_table, run_peer_onto, work_option, write_cohort
from regqa.core.choices import Verdict
from regqa.core.overlap import dice, number_labels
from regqa.core.resample import warp_labels
from regqa.execution.workers import Workers
from regqa.io.cohorts import TEMPLATE, Scan, read_cohort
from regqa.io.images import read_labels
from regqa.io.tables import write_table
from regqa.pipeline.errors import examine_cohort
from regqa.quality.outliers import judge_together
from regqa.quality.verdicts import Examined, judge, risk_terms
from regqa.study.judging import Judging
from regqa.study.pair_folder import CohortPairs
from regqa.study.single_pair import examine_pair
from regqa.study.survey import survey_cohort

_FAILED, _GOOD = 0.5, 0.75  # of the Dice that a quarter of the cohort's registrations reach
_FREEDOM = 0.1  # little, as the two distances say much the same


class Case(NamedTuple):
    dice: float
    similarity: float
    alone: Examined | None
    together: Examined


Cases = dict[str, list[Case]]  # by tool


def gather_cases(cohort: Path, pairs: Path, labels: dict[str, Path], alone: int) -> list[Case]:
    with Workers(1) as workers:
        registrations = CohortPairs.open(survey_cohort(cohort, None, workers, pairs), pairs)
        together = examine_cohort(registrations, workers)
    judging, listed, cases = Judging(registrations), registrations.survey.cohort, []
    wanted = [pair for pair in together if not listed.has_template or pair[1] == TEMPLATE]
    sample = random.Random(0).sample(wanted, min(alone, len(wanted)))
    for names in wanted:
        pair, (source, target) = registrations.folder.load_whole(*names), (read_labels(labels[name]) for name in names)
        values = np.intersect1d(source.voxels, target.voxels)[1:]
        carried = warp_labels(source, pair.transform, target.grid)
        overlaps = dice(number_labels(carried.voxels, values), number_labels(target.voxels, values), len(values))
        moving, fixed = (listed.places[name] for name in names)
        examined = examine_pair(judging.scan(fixed), judging.scan(moving), pair.transform) if names in sample else None
        cases.append(Case(float(overlaps.mean()), pair.similarity, examined, together[names]))
    return cases


def peer_onto_template(peer: str, scans: list[Scan], work: Path) -> tuple[Path, Path]:
    """The first scan is the template. Returns the cohort and its pairs."""
    template, folder = scans[0], work / peer
    runs = dict(zip(scans[1:], run_peer_onto(template, peer, scans[1:], work), strict=True))
    files = {
        scan: ";".join(str(path.resolve()) for path in run.files()) for scan, run in runs.items() if not run.gave_up()
    }
    table, cohort = folder / "transforms.csv", write_cohort(folder / "cohort.csv", files)
    write_table(table, ("moving", "fixed", "tool", "files"), [(scan.id, TEMPLATE, peer, files[scan]) for scan in files])
    regqa.register_all_pairs(cohort, folder / "pairs", jobs=1, template=template.image, transforms=table)
    return cohort, folder / "pairs"


def truth(cases: Cases) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each tool, which registrations have failed and which are good."""
    reached = np.percentile([case.dice for each in cases.values() for case in each], 75)
    shares = {tool: np.array([case.dice for case in each]) / reached for tool, each in cases.items()}
    return {tool: (share < _FAILED, share >= _GOOD) for tool, share in shares.items()}


def fit_weights(cohorts: list[Cases]) -> np.ndarray:
    """Failed against good registrations. One small structure can fail unseen, which teaches nothing about the rest."""
    rows = [
        (risk_terms(examined.comparison.evidence), failed, 2 * number + failed)
        for number, cases in enumerate(cohorts)
        for tool, kinds in truth(cases).items()
        for case, failed, good in zip(cases[tool], *kinds, strict=True)
        for examined in (case.alone, case.together)
        if examined and (failed or good)
    ]
    terms, failures, groups = map(np.array, zip(*rows, strict=True))
    kept = ~failures | (terms[:, 1] > np.median(terms[~failures, 1]))
    weights = np.bincount(groups)[groups[kept]] ** -0.5  # so that the cohort with the most failures does not rule
    model = LogisticRegression(C=_FREEDOM).fit(terms[kept, 1:], failures[kept], weights / weights.mean())
    return np.append(model.intercept_, model.coef_)


def outcomes(cases: Cases, weights: np.ndarray, alone: bool) -> np.ndarray:
    """A row for each registration: whether it has failed, whether it is good, its severity, risk and similarity."""
    rows = []
    for tool, (failed, good) in truth(cases).items():
        if alone:
            verdicts = {at: judge(case.alone, weights) for at, case in enumerate(cases[tool]) if case.alone}
        else:
            verdicts = judge_together({at: case.together for at, case in enumerate(cases[tool])}, weights)
        rows += [
            (failed[at], good[at], each.verdict.severity, each.risk, cases[tool][at].similarity)
            for at, each in verdicts.items()
        ]
    return np.array(rows)


def summary(rows: np.ndarray) -> list[object]:
    failed, good, (severity, risk, similarity) = *rows[:, :2].T.astype(bool), rows[:, 2:].T
    areas = [roc_auc_score(failed, score) if failed.any() else "" for score in (risk, -similarity)]
    counts = [(failed, Verdict.GOOD), (good, Verdict.CHECK), (good, Verdict.FAILED)]
    return [len(rows), *areas, *(f"{np.sum(severity[kind] == said.severity)} of {kind.sum()}" for kind, said in counts)]


@click.group(help=__doc__)
def main() -> None:
    logging.disable(logging.WARNING)


@main.command()
@cohort_argument
@work_option
@click.option("--scans", "count", default=8, show_default=True, help="regqa registers all pairs of so many.")
@click.option("--peer", "peers", type=(str, int), multiple=True, help="A peer, and its number of registrations.")
@click.option("--released", type=click.Path(exists=True), help="The regqa command of an earlier release.")
@click.option("--alone", default=40, show_default=True, help="Of each tool, the pairs to judge one at a time too.")
def gather(
    cohort: Path, work: Path, count: int, peers: list[tuple[str, int]], released: str | None, alone: int
) -> None:
    """Register a cohort's first scans, and keep the evidence on each pair."""
    scans, work = [scan for scan in read_cohort(cohort).scans if scan.labels], work / cohort.stem
    labels = {scan.id: scan.labels for scan in scans if scan.labels}
    listed = write_cohort(work / "cohort.csv", scans[:count])
    regqa.register_all_pairs(listed, work / "regqa", jobs=1)
    folders = {"regqa": (listed, work / "regqa")}
    if released:
        subprocess.run([released, "register-all-pairs", listed, "-o", work / "released", "--jobs", "1"], check=True)
        folders["released"] = listed, work / "released"
    folders |= {peer: peer_onto_template(peer, scans[: number + 1], work) for peer, number in peers}
    for tool, folder in folders.items():
        if not (kept := work / f"{tool}.pickle").exists():
            kept.write_bytes(pickle.dumps(gather_cases(*folder, labels | {TEMPLATE: labels[scans[0].id]}, alone)))


@main.command()
@work_option
def report(work: Path) -> None:
    """Judge each cohort with weights that are fitted on the others, and print the weights fitted on all."""
    cohorts: dict[str, Cases] = {}
    for path in sorted(work.glob("*/*.pickle")):
        cohorts.setdefault(path.parent.name, {})[path.stem] = pickle.loads(path.read_bytes())
    weights = {name: fit_weights([cases for other, cases in cohorts.items() if other != name]) for name in cohorts}
    columns = ["pairs", "AUC", "similarity's AUC", "failures called good", "good called check", "good called failed"]
    for alone in (True, False):
        results = {name: outcomes(cases, weights[name], alone) for name, cases in cohorts.items()}
        results["all"] = np.concatenate(list(results.values()))
        title = "one pair at a time" if alone else "in a cohort"
        print_table([title, *columns], [[name, *summary(rows)] for name, rows in results.items()])
    print("RISK_WEIGHTS:", fit_weights(list(cohorts.values())).round(2).tolist())


if __name__ == "__main__":
    main()
