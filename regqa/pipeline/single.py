"""The stages that work on one scan or one pair. An image may be a path, a nibabel image or a SimpleITK image."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from regqa.core.arguments import checked
from regqa.core.assessment import Assessment
from regqa.core.boxes import Boxes
from regqa.core.choices import Model, Optimizer
from regqa.core.errors import RegqaError
from regqa.core.messages import log
from regqa.core.threads import spread, threads
from regqa.core.transform import Transform
from regqa.core.turns import LARGE_TURN, WRONG_HEADER, degrees_of
from regqa.execution.process import allowed_jobs
from regqa.io.boxes import read_boxes, write_boxes
from regqa.io.cohorts import is_cohort
from regqa.io.files import PathLike, protect_inputs
from regqa.io.image_files import files_of
from regqa.io.images import ImageSource, check_image_output, name_of, save_image
from regqa.io.inputs import InputScan, Series, check_same_dimension
from regqa.io.itk_transforms import check_linear_output, is_itk_file, read_linear, write_linear
from regqa.organs.forest_files import ForestFile, forest_path, read_forest
from regqa.registration.prepared import (
    PreparedScan,
    align,
    anatomy_note,
    common_organs,
    prepare,
    register_pair,
    starting_point,
)
from regqa.registration.result import Registration
from regqa.registration.starts import Start, or_as_scanned


@checked
def localize(
    image: ImageSource,
    output: PathLike | None = None,
    forest: PathLike | None = None,
    maps: PathLike | None = None,
    plot: PathLike | None = None,
    jobs: int | None = None,
) -> Boxes | dict[str, Boxes]:
    """Find a CT scan's organ boxes, and on request write them, their probability maps and a picture.

    For a cohort in place of the `image`, the outputs are folders, and the boxes come back by id.
    """
    from regqa.pipeline import organs  # warping need not wait for workers to be imported

    if isinstance(image, PathLike) and is_cohort(Path(image)):
        return organs.localize_cohort(image, output, forest, maps, plot, jobs)
    protect_inputs([output, maps, plot], [image, forest_path(forest)])
    check_image_output(maps)
    boxes = organs.localize_scan(image, read_forest(forest), maps, plot)
    organs.warn_if_turned(name_of(image), boxes)
    if output:
        write_boxes(output, boxes)
    return boxes


@checked
def register_linear(
    fixed: ImageSource,
    moving: ImageSource,
    output: PathLike | None = None,
    model: str = "affine",
    optimizer: str = "sgd",
    forest: PathLike | None = None,
    fixed_boxes: PathLike | Boxes | None = None,
    moving_boxes: PathLike | Boxes | None = None,
    use_organs: bool = True,
    warped: PathLike | None = None,
    fixed_mask: ImageSource | None = None,
    moving_mask: ImageSource | None = None,
    jobs: int | None = None,
    on_verdict: Callable[[Assessment], object] | None = None,
) -> np.ndarray:
    """The 4×4 matrix from fixed to moving points in RAS. `output` gets it as an ITK transform.

    The result is judged only if there is an `on_verdict` to call with the `Assessment`.
    """
    model, optimizer, boxes = Model(model), Optimizer(optimizer), (fixed_boxes, moving_boxes)
    protect_inputs([output, warped], [fixed, moving, forest_path(forest), *boxes, fixed_mask, moving_mask])
    if output:
        check_linear_output(output)
    check_image_output(warped)
    with threads(allowed_jobs(jobs)):
        scans = read_both(fixed, moving, fixed_mask, moving_mask)
        if use_organs:
            first, second = prepare_both(scans, forest, boxes)
        else:
            first, second = spread(lambda scan: prepare(scan, "they were turned off"), scans)
        start = align(first, second, model, optimizer)
    matrix, transform = start.linear, Transform.from_matrix(start.linear, first.storage.grid)
    _warn_of_turn(matrix, scans[0].name, scans[1].name)
    if output:
        write_linear(output, matrix, first.storage, second.storage)
    if warped:
        _write_warped(warped, Registration.of(transform, first.storage), scans[1])
    if on_verdict:
        on_verdict(_assess(first, second, transform, or_as_scanned(start), jobs))
    return matrix


@checked
def register(
    fixed: ImageSource,
    moving: ImageSource,
    output: PathLike | None = None,
    initial: PathLike | np.ndarray | None = None,
    forest: PathLike | None = None,
    warped: PathLike | None = None,
    fixed_mask: ImageSource | None = None,
    moving_mask: ImageSource | None = None,
    jobs: int | None = None,
) -> Registration:
    """Register two scans as `register_all_pairs` would. Only voxels inside a mask count.

    `initial` takes the place of the linear stage: an ITK transform's file, or a matrix from `register_linear`.
    """
    from regqa.study.pair_work import single_fingerprint  # as in `localize`

    protect_inputs([output, warped], [fixed, moving, initial, forest_path(forest), fixed_mask, moving_mask])
    check_image_output(warped)
    if isinstance(initial, np.ndarray):
        check_matrix("initial", initial)
    with threads(allowed_jobs(jobs)):
        scans = read_both(fixed, moving, fixed_mask, moving_mask)
        if isinstance(initial, PathLike):
            initial = read_linear(initial, scans[0].image.grid.ndim, [scan.storage for scan in scans])
        first, second = prepare_both(scans, forest, (None, None), quiet=initial is not None)
        fingerprint, names = single_fingerprint(*scans, forest, initial), [scan.name for scan in scans]
        to_warp = scans[1] if warped else None
        del scans  # large ones hold more memory than all the rest of the work
        start = starting_point(first, second, initial)
        pair = register_pair(first, second, fingerprint, start)
    for scan in (first, second):
        scan.pyramid.memo.clear()  # the result keeps the scans for `assess`, but need not keep their descriptors
    if initial is None:
        _warn_of_turn(pair.transform.linear, *names)
    assessor = partial(_assess, first, second, pair.transform, start, jobs)
    registration = Registration(pair, f"{names[1]} onto {names[0]}", assessor=assessor)
    if output:
        registration.save(output)
    if warped and to_warp:
        _write_warped(warped, registration, to_warp)
    return registration


@checked
def warp(
    source: ImageSource,
    transform: PathLike | Registration,
    reference: ImageSource,
    output: PathLike | None = None,
    labels: bool = False,
    inverse: bool = False,
) -> Any:
    """Resample an image in the moving space onto the grid of one in the fixed space, or the `inverse` way.

    It answers in the kind of object that `source` is, and with a nibabel image for a path.
    """
    drawn_in = files_of(Path(source)) if labels and isinstance(source, PathLike) else []
    protect_inputs([output], [source, *drawn_in, transform, reference])
    check_image_output(output)
    if isinstance(transform, PathLike) and not is_itk_file(Path(transform)):
        transform = Registration.load(transform)
    if isinstance(transform, Registration):
        transform = transform.inverse if inverse else transform
    own_scan = transform.carried_scan if isinstance(transform, Registration) else None
    target, series = InputScan.read(reference, allow_constant=True), Series.read(source, labels, own_scan)
    check_same_dimension(target.name, target.storage.grid, name_of(source), series.storage.grid)
    if isinstance(transform, Registration):
        registration = transform
    else:
        from regqa.registration.itk_registrations import read_itk_registration  # SimpleITK is slow to import

        storages, sources = [target.storage, series.storage], [reference, source]
        if inverse:
            storages, sources = storages[::-1], sources[::-1]
        registration = read_itk_registration(Path(transform), storages, sources)
        registration = registration.inverse if inverse else registration
    warped = registration.carry(series, target)
    if output:
        save_image(output, warped)
    return warped


@checked
def export_transform(
    pair_file: PathLike | Registration,
    output: PathLike,
    inverse: bool = False,
    jacobian: PathLike | None = None,
    reference: ImageSource | None = None,
) -> None:
    """Write the whole transform as an ITK displacement field on the fixed grid, or its `inverse` on the moving grid.

    `reference` is the moving scan, whose grid a pair file from 0.1.0 does not record.
    """
    protect_inputs([output, jacobian], [pair_file, reference])
    check_image_output(output)
    check_image_output(jacobian)
    registration = pair_file if isinstance(pair_file, Registration) else Registration.load(pair_file, reference)
    registration = registration.inverse if inverse else registration
    registration.save(output)
    if jacobian:
        save_image(jacobian, registration.jacobian())


def check_matrix(name: str, matrix: np.ndarray) -> np.ndarray:
    if not (matrix.shape == (4, 4) and np.isfinite(matrix).all() and np.linalg.det(matrix)):
        raise RegqaError(f"{name} must be a 4×4 matrix that can be inverted")
    return matrix.astype(float)


def _assess(
    fixed: PreparedScan, moving: PreparedScan, transform: Transform, start: Start, jobs: int | None
) -> Assessment:
    from regqa.quality.verdicts import judge  # as in `localize`
    from regqa.study.single_pair import examine_pair

    with threads(allowed_jobs(jobs)):
        return judge(examine_pair(fixed, moving, transform, start))


def read_both(
    fixed: ImageSource, moving: ImageSource, fixed_mask: ImageSource | None, moving_mask: ImageSource | None
) -> tuple[InputScan, InputScan]:
    first, second = InputScan.read_several([(fixed, fixed_mask), (moving, moving_mask)])
    check_same_dimension(first.name, first.image.grid, second.name, second.image.grid)
    return first, second


def prepare_both(
    scans: Sequence[InputScan], forest: PathLike | None, boxes: Sequence[PathLike | Boxes | None], quiet: bool = False
) -> list[PreparedScan]:
    trees = ForestFile.checked(forest)
    given = [read_boxes(table) if isinstance(table, PathLike) else table for table in boxes]
    prepared = spread(lambda which: prepare(scans[which], given[which] or trees), range(2))
    if not quiet and not common_organs(*prepared):
        reasons = [
            f"{scan.name}: {ready.why_no_boxes}"
            for scan, ready in zip(scans, prepared, strict=True)
            if ready.why_no_boxes
        ]
        log.info(
            "Organs do not apply, so the scans are aligned by their images alone (%s)",
            reasons[0] if reasons else "their boxes share no organ",
        )
    if note := anatomy_note(*prepared):
        log.warning("%s and %s: %s", scans[0].name, scans[1].name, note)
    return prepared


def _warn_of_turn(linear: np.ndarray, fixed: str, moving: str) -> None:
    if (degrees := degrees_of(linear)) > LARGE_TURN:
        log.warning("%s is turned by %.0f° against %s; %s", moving, degrees, fixed, WRONG_HEADER)


def _write_warped(path: PathLike, registration: Registration, moving: InputScan) -> None:
    save_image(path, registration.carry(Series(moving.name, [moving.image], moving.storage), None))
