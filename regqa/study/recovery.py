"""The corrections behind a folder that has no record of them: 0.1.0 kept none, and a copy may lack hidden files."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np

from regqa.core.boxes import Boxes
from regqa.core.choices import Correction
from regqa.core.errors import RegqaError
from regqa.core.messages import some_of
from regqa.io.archive import open_archive
from regqa.io.cohorts import TEMPLATE
from regqa.io.pairs import read_pair
from regqa.study.corrections import Corrections
from regqa.study.pair_folder import PairFolder
from regqa.study.plan import ENGINE_VERSION, boxes_fingerprint, matrix_fingerprint, scan_key


def recover_corrections(folder: PairFolder, stated: Collection[Correction]) -> Corrections:
    """Take them from the pair files and the cache. What these lack must be `stated`: given anew, or forgotten."""
    plan = folder.plan
    boxes = {name: found for name in plan.corrected if (found := _cached_boxes(folder, name))}
    given = plan.given.keys() - {f"{name}/{TEMPLATE}" for name in plan.imported}
    linear = {pair: matrix for pair in sorted(given) if (matrix := _given_matrix(folder, pair)) is not None}
    for lost, kinds in (
        (set(plan.corrected) - boxes.keys(), (Correction.FOREST, Correction.BOXES)),
        (given - linear.keys(), (Correction.LINEAR,)),
    ):
        if lost and not set(kinds) & set(stated):
            raise RegqaError(
                f"{folder.path}: {some_of(sorted(lost), 3)} were registered with "
                f"{' or '.join(f'--{kind}' for kind in kinds)}, of which the folder has no record; "
                f"give that once more, or --forget {kinds[0]} for automatic pairs"
            )
    return Corrections(None, boxes, linear)


def _cached_boxes(folder: PairFolder, name: str) -> Boxes | None:
    with suppress(RegqaError), open_archive(folder.prepared_file(name), "scan") as arrays:
        boxes = Boxes(tuple(arrays["organs"].tolist()), arrays["faces"], arrays["sd"], arrays["in_view"])
        made_from = folder.plan.contents[name], boxes_fingerprint(boxes)
        if folder.plan.keys[name] in (scan_key(*made_from, engine + 1) for engine in range(ENGINE_VERSION)):
            return boxes
    return None


def _given_matrix(folder: PairFolder, pair: str) -> np.ndarray | None:
    with suppress(RegqaError):
        matrix = read_pair(folder.file(*pair.split("/"))).transform.linear
        if matrix_fingerprint(matrix) == folder.plan.given[pair]:
            return matrix
    return None
