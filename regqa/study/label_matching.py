"""One value for each structure, however each atlas numbers it."""

from dataclasses import replace

from regqa.core.messages import log, some_of
from regqa.io.cohorts import Cohort, Scan
from regqa.io.legends import Legend, Named, unnamed
from regqa.study.facts import Facts


def match_labels(cohort: Cohort, found: dict[Scan, Facts]) -> tuple[Cohort, dict[Scan, Facts]]:
    """The cohort with its atlases' names and colours, and their facts with the cohort's values."""
    drawn = {
        scan: [Named(*each) for each in found[scan].structures]
        for scan in cohort.scans
        if scan in found and scan.labels
    }
    structures = [each for own in drawn.values() for each in own]
    if not structures:
        return cohort, found
    legend = Legend.of(structures, cohort.label_names)
    matched = {
        scan: replace(found[scan], label_values=[legend.value_of(each.name) for each in own])
        for scan, own in drawn.items()
        if own
    }
    plain = [scan for scan in drawn if scan not in matched]
    guessed = _guessed(structures, legend, cohort.label_names)
    # One structure cannot be mistaken for another.
    has_several = len(legend.names) > 1 or any(len(found[scan].label_values) > 1 for scan in plain)
    problems = []
    if plain and guessed and has_several:
        problems.append(
            f"{plain[0].labels}: has only values, but other atlases draw by name ({some_of(guessed)}); "
            "name the values in dataset.json"
        )
    named = replace(cohort, label_names=legend.names, label_colours=legend.colours, problems=cohort.problems + problems)
    return named, found | matched


def _guessed(structures: list[Named], legend: Legend, listed: dict[int, str]) -> list[str]:
    """The names whose values regqa chose, and which may therefore mean something else in a plain label map."""
    values = {legend.value_of(name) for name, own, _ in structures if own != legend.value_of(name)} - listed.keys()
    return [legend.names[value] for value in sorted(values) if legend.names[value] != unnamed(value)]


def report_drawings(cohort: Cohort, facts: list[Facts]) -> None:
    """What became of structures that do not reach the label maps whole."""
    if overlaps := sorted({pair for each in facts for pair in each.overlaps}):
        log.warning("%s: where structures overlap, the smaller is kept: %s", cohort.path, some_of(overlaps, 10))
    if left_out := sorted({name for each in facts for name in each.left_out}):
        log.warning(
            "%s: dataset.json does not list these, so they are left out: %s", cohort.path, some_of(left_out, 10)
        )
