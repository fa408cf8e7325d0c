"""The organs of a scan or a cohort: their boxes, and the volumes inside those."""

import math
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from regqa.core.arguments import checked
from regqa.core.boxes import LEAST_IN_VIEW, Boxes
from regqa.core.errors import RegqaError
from regqa.core.image import Grid, Image, apply_matrix, box_corners
from regqa.core.messages import log, some_of
from regqa.core.turns import LARGE_TURN, WRONG_HEADER
from regqa.execution.workers import Failure, Workers
from regqa.io import nifti
from regqa.io.boxes import organ_name, read_boxes, write_boxes
from regqa.io.cohorts import Scan, read_cohort
from regqa.io.files import PathLike, protect_inputs
from regqa.io.images import ImageSource, name_of, read_stored, write_image
from regqa.io.inputs import InputScan
from regqa.io.voxels import as_intensities
from regqa.organs.forest import Forest
from regqa.organs.forest_files import ForestFile, read_forest
from regqa.organs.localize import NoOrgans, find_organs
from regqa.registration.divergence import organ_maps


def localize_scan(image: ImageSource, forest: Forest, maps: PathLike | None, plot: PathLike | None) -> Boxes:
    scan = InputScan.read(image)
    boxes = _boxes_in(scan, forest)
    if plot:
        from regqa.report.pictures import plot_boxes  # matplotlib is slow to import

        plot_boxes(plot, scan.image, boxes)
    if maps:
        write_image(maps, organ_maps(boxes, scan.image.grid), scan.storage)
    return boxes


@dataclass(frozen=True)
class _Localisation:
    forest: ForestFile
    maps: PathLike | None
    plots: PathLike | None

    def extras(self, scan: Scan) -> tuple[Path | None, Path | None]:
        return (
            Path(self.maps, f"{scan.id}.nii.gz") if self.maps else None,
            Path(self.plots, f"{scan.id}.png") if self.plots else None,
        )


def localize_cohort(
    cohort: PathLike,
    output: PathLike | None,
    forest: PathLike | None,
    maps: PathLike | None,
    plots: PathLike | None,
    jobs: int | None,
) -> dict[str, Boxes]:
    """Write `<id>.csv` for each scan, as `--boxes` reads them. Scans without organs are named at the end."""
    listing, work = read_cohort(cohort), _Localisation(ForestFile.checked(forest), maps, plots)
    if listing.problems:
        raise RegqaError("\n".join(listing.problems))
    if output and Path(output).suffix.lower() == ".csv":
        raise RegqaError(f"{output}: a cohort's boxes go into a folder, as one table for each scan")
    tables = {scan.id: Path(output, f"{scan.id}.csv") for scan in listing.scans} if output else {}
    listing.protect(
        [*tables.values(), *(path for scan in listing.scans for path in work.extras(scan) if path)], [forest]
    )
    found, problems, kept = {}, [], []
    with Workers(jobs) as workers:
        for scan, outcome in workers.attempt("Finding organs", _localize_one, work, listing.scans):
            if isinstance(outcome, Failure):
                problems.append(outcome.message(scan.image))
                continue
            found[scan.id] = outcome
            warn_if_turned(scan.image, outcome)
            if (table := tables.get(scan.id)) and not table.exists():
                write_boxes(table, outcome)
            elif table and not _holds(table, outcome):
                kept.append(table.name)
    if kept:
        log.warning(
            "%s: these hold other boxes, perhaps corrected, and stay until you delete them: %s",
            output,
            some_of(sorted(kept)),
        )
    if problems:
        raise RegqaError("\n".join(sorted(problems)))
    return {name: found[name] for name in listing.ids}


@checked
def crop(
    image: ImageSource,
    output: PathLike,
    organs: Collection[str] | None = None,
    margin: float = 10.0,
    forest: PathLike | None = None,
    boxes: PathLike | Boxes | None = None,
) -> dict[str, Path]:
    """Write `<organ>.nii.gz` for each organ in view: the scan's own voxels in its box and `margin` mm around."""
    if not 0 <= margin < math.inf:
        raise RegqaError(f"the margin must be 0 mm or more, not {margin}")
    stored, storage = read_stored(image)
    scan = InputScan(name_of(image), Image(as_intensities(stored), storage.grid), storage, None)
    if storage.grid.ndim == 2:
        raise RegqaError(f"{scan.name}: no organs can be placed in it: it is a 2D image")
    found = read_boxes(boxes) if isinstance(boxes, PathLike) else boxes or _boxes_in(scan, read_forest(forest))
    warn_if_turned(scan.name, found)
    wanted = list(found.organs) if organs is None else [organ_name(organ) for organ in organs]
    if unknown := [organ for organ in wanted if organ not in found.organs]:
        raise RegqaError(f"there is no organ {some_of(unknown)}; the organs are {', '.join(found.organs)}")
    chosen = found.only(wanted)
    regions = {
        organ: region
        for organ, faces, share in zip(wanted, chosen.faces, chosen.in_view, strict=True)
        if share > LEAST_IN_VIEW and (region := _region_of(faces, margin, storage.grid))
    }
    if not regions:
        raise RegqaError(f"{scan.name}: does not show {some_of(wanted)}")
    if organs is not None and (absent := [organ for organ in wanted if organ not in regions]):
        log.warning("%s: does not show %s", scan.name, some_of(absent))
    files = {organ: Path(output, re.sub(r"^\.|[/\\\0]", "_", organ) + ".nii.gz") for organ in regions}
    protect_inputs(files.values(), [image, boxes, forest])
    for organ, region in regions.items():
        part = storage.cropped(region)
        nifti.write(files[organ], nifti.to_image(part.to_stored(stored[region]), part))
    return files


def warn_if_turned(name: object, boxes: Boxes) -> None:
    if boxes.degrees_turned > LARGE_TURN:
        log.warning("%s: the body is turned by %.0f°; %s", name, boxes.degrees_turned, WRONG_HEADER)


def _boxes_in(scan: InputScan, forest: Forest) -> Boxes:
    try:
        return find_organs(scan.image, forest)
    except NoOrgans as reason:
        raise RegqaError(f"{scan.name}: no organs can be placed in it: {reason}") from reason


def _localize_one(work: _Localisation, scan: Scan) -> Boxes:
    return localize_scan(scan.image, work.forest.forest, *work.extras(scan))


def _holds(table: Path, boxes: Boxes) -> bool:
    with suppress(RegqaError):
        return read_boxes(table).rows() == boxes.rows()
    return False


def _region_of(faces: np.ndarray, margin: float, grid: Grid) -> tuple[slice, ...] | None:
    """The voxels that a widened box touches, or None if they make no volume."""
    corners = apply_matrix(grid.inverse, box_corners(faces[0::2] - margin, faces[1::2] + margin))
    starts, stops = (
        np.rint(end).astype(int).clip(0, grid.shape) for end in (corners.min(axis=0), corners.max(axis=0) + 1)
    )
    return tuple(map(slice, starts.tolist(), stops.tolist())) if (stops - starts > 1).all() else None
