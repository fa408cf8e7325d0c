"""The stages that work on one scan or one pair."""

from pathlib import Path

import numpy as np

from regqa.core.boxes import Boxes
from regqa.core.errors import RegqaError
from regqa.core.image import Grid, Image
from regqa.core.messages import log
from regqa.core.resample import warp_image, warp_labels
from regqa.core.transform import Transform
from regqa.io.boxes import read_boxes, write_boxes
from regqa.io.files import PathLike, file_fingerprint, protect_inputs
from regqa.io.images import check_image_output, read_labels, read_scan, read_stored, write_image
from regqa.io.itk_space import itk_dimension
from regqa.io.itk_transforms import check_linear_output, is_laid_flat, read_linear, write_field, write_linear
from regqa.io.pairs import Pair, read_pair, write_pair
from regqa.io.storage import Storage
from regqa.organs.forest_files import ForestFile, forest_path, read_forest
from regqa.organs.hounsfield import why_not_hounsfield
from regqa.organs.localize import NoOrgans, find_organs
from regqa.registration.backwards import is_backwards
from regqa.registration.divergence import organ_maps
from regqa.registration.prepared import PreparedScan, align, anatomy_note, common_organs, register_pair
from regqa.study.pair_work import key_of
from regqa.study.plan import matrix_fingerprint, pair_fingerprint
from regqa.study.survey import image_facts


def localize(
    image: PathLike,
    output: PathLike,
    forest: PathLike | None = None,
    maps: PathLike | None = None,
    plot: PathLike | None = None,
) -> Boxes:
    """Write a CT scan's organ boxes, and on request their probability maps and a picture."""
    protect_inputs([output, maps, plot], [image, forest_path(forest)])
    check_image_output(maps)
    trees, (scan, storage) = read_forest(forest), read_scan(image)
    try:
        boxes = find_organs(scan, trees)
    except NoOrgans as reason:
        raise RegqaError(f"{image}: no organs can be placed in it: {reason}") from reason
    if plot:
        from regqa.report.pictures import plot_boxes  # matplotlib is slow to import

        plot_boxes(plot, scan, boxes)
    if maps:
        write_image(maps, organ_maps(boxes, scan.grid), storage)
    write_boxes(output, boxes)
    return boxes


def register_linear(
    fixed: PathLike,
    moving: PathLike,
    output: PathLike,
    model: str = "affine",
    optimizer: str = "sgd",
    forest: PathLike | None = None,
    fixed_boxes: PathLike | None = None,
    moving_boxes: PathLike | None = None,
    use_organs: bool = True,
    warped: PathLike | None = None,
) -> np.ndarray:
    """Write an ITK transform from fixed to moving points, and return it as a 4×4 matrix in RAS."""
    protect_inputs([output, warped], [fixed, moving, forest_path(forest), fixed_boxes, moving_boxes])
    check_linear_output(output)
    check_image_output(warped)
    scans = _read_pair(fixed, moving)
    if use_organs:
        first, second = _prepare_pair([fixed, moving], scans, forest, [fixed_boxes, moving_boxes])
    else:
        first, second = (PreparedScan.of(*scan, "they were turned off") for scan in scans)
    matrix = align(first, second, model, optimizer)
    write_linear(output, matrix, first.storage, second.storage)
    if warped:
        _write_warped(warped, scans[1][0], Transform.from_matrix(matrix, first.storage.grid), first.storage)
    return matrix


def register(
    fixed: PathLike,
    moving: PathLike,
    output: PathLike,
    initial: PathLike | None = None,
    forest: PathLike | None = None,
    warped: PathLike | None = None,
) -> Pair:
    """Write one pair file, the same as `register_all_pairs` would. `initial` takes the place of the linear stage."""
    protect_inputs([output, warped], [fixed, moving, initial, forest_path(forest)])
    check_image_output(warped)
    scans = _read_pair(fixed, moving)
    linear = read_linear(initial, scans[0][0].grid.ndim, [storage for _, storage in scans]) if initial else None
    first, second = _prepare_pair([fixed, moving], scans, forest, [None, None], quiet=linear is not None)
    facts = [image_facts(*scan) for scan in scans]
    fixed_key, moving_key = (key_of(each, file_fingerprint(forest_path(forest))) for each in facts)
    given = "" if linear is None else matrix_fingerprint(linear)
    pair = register_pair(first, second, pair_fingerprint(moving_key, fixed_key, facts[0].layout, given), linear)
    write_pair(output, pair)
    if warped:
        _write_warped(warped, scans[1][0], pair.transform, first.storage)
    return pair


def warp(source: PathLike, transform: PathLike, reference: PathLike, output: PathLike, labels: bool = False) -> None:
    """Resample an image in the moving space onto the grid of one in the fixed space."""
    protect_inputs([output], [source, transform, reference])
    check_image_output(output)
    reference_image, storage = read_scan(reference, allow_constant=True)
    image = read_labels(source) if labels else read_scan(source, allow_constant=True)[0]
    _check_same_dimension(reference, storage.grid, source, image.grid)
    if Path(transform).suffix.lower() in (".tfm", ".txt", ".mat", ".h5"):
        slices = [storage, read_stored(source)[1]] if storage.grid.ndim == 2 else []
        mapping = Transform.from_matrix(read_linear(transform, storage.grid.ndim, slices), storage.grid)
    else:
        pair = read_pair(transform)
        mapping = pair.transform
        _check_same_dimension(reference, storage.grid, transform, mapping.control)
        if is_backwards(pair, image, reference_image):
            raise RegqaError(
                f"{transform}: would be applied backwards: it carries the moving scan onto the fixed one, "
                f"but {source} belongs to the fixed scan or {reference} to the moving one; use the opposite pair"
            )
    if labels:
        write_image(output, warp_labels(image, mapping, storage.grid).voxels, storage)
    else:
        _write_warped(output, image, mapping, storage)


def export_transform(pair_file: PathLike, output: PathLike) -> None:
    """Write a pair file's whole transform as an ITK displacement field on the fixed grid."""
    protect_inputs([output], [pair_file])
    pair = read_pair(pair_file)
    fixed = pair.fixed
    if pair.moving is None or pair.moving_placement is None:
        moving = fixed
        if fixed.grid.ndim == 2 and (itk_dimension(fixed) == 3 or is_laid_flat(fixed)):
            log.warning(
                "%s: does not record the moving slice's plane, so the field takes it for the fixed slice's; "
                "if they differ, delete the file and register the pair again",
                pair_file,
            )
    else:
        moving = fixed.alike(pair.moving, pair.moving_placement)
        if itk_dimension(fixed) == 2 and is_laid_flat(moving):
            log.warning(
                "%s: the moving slice is tilted, and where ITK puts a tilted 2D file depends on its axis order; "
                "the field holds if that is the same as the fixed file's",
                pair_file,
            )
    write_field(output, pair.transform, fixed, moving)


def _read_pair(fixed: PathLike, moving: PathLike) -> list[tuple[Image, Storage]]:
    scans = [read_scan(fixed), read_scan(moving)]
    _check_same_dimension(fixed, scans[0][0].grid, moving, scans[1][0].grid)
    return scans


def _check_same_dimension(first: PathLike, first_grid: Grid, second: PathLike, second_grid: Grid) -> None:
    if first_grid.ndim != second_grid.ndim:
        raise RegqaError(f"{second}: is {second_grid.ndim}D, but {first} is {first_grid.ndim}D")


def _prepare_pair(
    paths: list[PathLike],
    scans: list[tuple[Image, Storage]],
    forest: PathLike | None,
    boxes: list[PathLike | None],
    quiet: bool = False,
) -> list[PreparedScan]:
    if forest:
        read_forest(forest)
    trees = ForestFile(forest)
    prepared = [
        PreparedScan.of(*scan, read_boxes(table) if table else trees) for scan, table in zip(scans, boxes, strict=True)
    ]
    if not quiet and not common_organs(*prepared):
        reasons = [
            f"{path}: {scan.why_no_boxes}" for path, scan in zip(paths, prepared, strict=True) if scan.why_no_boxes
        ]
        log.info(
            "Organs do not apply, so the scans are aligned by mutual information alone (%s)",
            reasons[0] if reasons else "their boxes share no organ",
        )
    if note := anatomy_note(*prepared):
        log.warning("%s and %s: %s", *paths, note)
    return prepared


def _write_warped(path: PathLike, moving: Image, transform: Transform, fixed: Storage) -> None:
    """Beyond the moving scan lies 0, as in ITK, except in CT, where 0 is water and air is wanted."""
    outside = 0.0 if why_not_hounsfield(moving) else max(float(moving.voxels.min()), -1024.0)
    write_image(path, warp_image(moving, transform, fixed.grid, outside).voxels, fixed)
