"""Moving a table of points from one scan into the other."""

from pathlib import Path

import numpy as np

from regqa.core.arguments import checked
from regqa.core.choices import Space
from regqa.core.image import Grid, apply_matrix
from regqa.core.messages import log
from regqa.io.files import PathLike, protect_inputs
from regqa.io.images import ImageSource
from regqa.io.itk_space import itk_dimension
from regqa.io.itk_transforms import is_itk_file
from regqa.io.points import PointTable
from regqa.registration.result import Registration, map_finite


@checked
def warp_points(
    points: PathLike,
    transform: PathLike | Registration,
    from_scan: str,
    output: PathLike | None = None,
    reference: ImageSource | None = None,
) -> np.ndarray:
    """Map a table's x, y and z, in RAS millimetres, `from_scan` "fixed" or "moving" into the other.

    `reference` is the moving scan, whose plane a slice's pair file from 0.1.0 does not record.
    """
    backwards = Space(from_scan) is Space.MOVING
    protect_inputs([output], [points, transform, reference])
    if isinstance(transform, PathLike) and is_itk_file(Path(transform)):
        table, moved = _by_itk_file(points, Path(transform), backwards)
    else:
        registration = transform if isinstance(transform, Registration) else Registration.load(transform, reference)
        table = PointTable.read(points, itk_dimension(registration.pair.fixed))
        pair, registration = registration.pair, registration.inverse if backwards else registration
        moved = registration.map_points(table.points)
        if scan := pair.moving if registration.is_inverse else pair.fixed:
            grid = Grid(scan.grid.shape, scan.placement @ scan.grid.affine)
            _warn_if_outside(points, table.points, grid, f"the {from_scan} scan")
    if output:
        table.write(output, moved)
    return moved


def _by_itk_file(points: PathLike, path: Path, backwards: bool) -> tuple[PointTable, np.ndarray]:
    from regqa.registration.itk_registrations import read_itk_point_map  # SimpleITK is slow to import

    transform, ndim = read_itk_point_map(path)
    table = PointTable.read(points, ndim)
    moved = map_finite(transform.inverse if backwards else transform, table.points)
    if transform.control.size > 1:
        _warn_if_outside(points, moved if backwards else table.points, transform.control, f"the field {path}")
    return table, moved


def _warn_if_outside(path: PathLike, points: np.ndarray, grid: Grid, what: str) -> None:
    """That is how points in LPS, in voxels or from the other scan usually show."""
    indices = apply_matrix(grid.inverse, points)
    outside = ((indices < -1) | (indices > grid.shape))[:, np.array(grid.shape) > 1].any(axis=1)
    if outside.any():
        log.warning(
            "%s: %d of %d points lie outside %s, where the transform is only continued; are they in RAS millimetres?",
            path,
            outside.sum(),
            len(points),
            what,
        )
