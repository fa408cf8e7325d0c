"""Training a forest from a cohort's label maps, organ masks or box table."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from regqa.core import limits
from regqa.core.arguments import checked
from regqa.core.errors import RegqaError
from regqa.core.image import Image
from regqa.core.messages import log, some_of
from regqa.execution.progress import progress
from regqa.execution.workers import Failure, Workers
from regqa.io.blocks import Block
from regqa.io.boxes import KnownBox, organ_name, read_known_boxes
from regqa.io.cohorts import Scan, read_cohort
from regqa.io.drawings import read_structures
from regqa.io.files import PathLike, protect_inputs
from regqa.io.images import read_labels, read_scan
from regqa.io.legends import unnamed
from regqa.io.voxels import label_values
from regqa.organs import train
from regqa.organs.augment import Example
from regqa.organs.features import MAX_EXTENT, coarsen
from regqa.organs.forest_files import write_forest
from regqa.organs.hounsfield import why_not_hounsfield
from regqa.organs.known_boxes import boxes_of_labels


@dataclass(frozen=True)
class _Sources:
    table: dict[str, dict[str, KnownBox]] | None
    names: Mapping[int, str]
    wanted: set[str] | None

    def wants(self, organ: str) -> bool:
        return self.wanted is None or organ in self.wanted

    def may_want(self, structure: str) -> bool:
        """One that has a value may be given another name."""
        return bool(self.names) or self.wants(organ_name(structure))


@checked
def train_forest(
    cohort: PathLike,
    output: PathLike,
    boxes: PathLike | None = None,
    names: Mapping[int, str] | None = None,
    organs: Collection[str] | None = None,
    seed: int = 0,
    jobs: int | None = None,
    effort: train.Effort = train.Effort(),
) -> train.Training:
    """Learn the organs in `boxes`, or else in the cohort's labels. `names` names label values; `organs` picks some."""
    listing = read_cohort(cohort)
    protect_inputs([output], [*listing.files(), boxes])
    sources = _Sources(
        read_known_boxes(boxes) if boxes else None,
        {**listing.label_names, **(names or {})},
        None if organs is None else set(map(organ_name, organs)),
    )
    scans = [scan for scan in listing.scans if (scan.labels if sources.table is None else scan.id in sources.table)]
    with Workers(jobs) as workers:
        outcomes = dict(workers.attempt("Reading scans", _read_example, sources, scans))
    problems, read = list(listing.problems), []
    for scan in scans:
        if isinstance(outcome := outcomes[scan], Failure):
            problems.append(outcome.message(scan.image))
        elif outcome[1]:
            read.append(outcome)
    if problems:
        raise RegqaError("\n".join(problems))
    found = tuple(sorted({organ for _, known in read for organ in known}))
    if absent := sorted((sources.wanted or set()) - set(found)):
        raise RegqaError(f"{boxes or cohort}: no scan shows {some_of(absent)}")
    if len(read) < 2 or len(found) > limits.ORGANS:
        raise RegqaError(
            f"{boxes or cohort}: training takes two or more scans with organs, and up to {limits.ORGANS} organs; "
            f"found {len(read)} and {len(found)}"
        )
    examples = [_example(coarse, known, found) for coarse, known in read]
    log.info("Learning %d organs from %d scans", len(found), len(examples))
    with progress("Growing trees", 2 * len(found)) as advance:
        training = train.grow_forest(found, examples, seed, workers.jobs, effort, advance)
    write_forest(output, training.forest)
    return training


def _example(coarse: Image, known: dict[str, KnownBox], organs: tuple[str, ...]) -> Example:
    boxes = [known.get(organ, KnownBox(np.full(6, np.nan), np.zeros(6, bool))) for organ in organs]
    return Example(coarse, np.array([box.faces for box in boxes]), np.array([box.cut for box in boxes]))


def _read_example(sources: _Sources, scan: Scan) -> tuple[Image, dict[str, KnownBox]]:
    image, storage = read_scan(scan.image)
    if reason := why_not_hounsfield(image) or (image.grid.extent.max() > MAX_EXTENT and "it is longer than any body"):
        raise RegqaError(f"{scan.image}: a forest learns from CT volumes, but {reason}")
    known = {}
    if sources.table is not None:
        known = sources.table[scan.id]
    elif scan.labels and (drawn := read_structures(scan.labels, storage, sources.may_want)):
        by_organ: dict[str, list[Block]] = {}
        for structure in drawn[0]:  # each whole, whatever it overlaps
            name, value, _ = structure.named
            by_organ.setdefault(organ_name(sources.names.get(value or 0, name)), []).append(structure.block)
        for organ, blocks in by_organ.items():
            (known[organ],) = boxes_of_labels(Image(Block.union(blocks).padded(image.grid), image.grid), np.array([1]))
    elif scan.labels:
        labels = read_labels(scan.labels, image.grid)
        values = label_values(scan.labels, labels)
        names = [organ_name(sources.names.get(value, unnamed(value))) for value in values.tolist()]
        known = dict(zip(names, boxes_of_labels(labels, values), strict=True))
    return coarsen(image), {organ: box for organ, box in known.items() if sources.wants(organ)}
