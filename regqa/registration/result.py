"""A registration as users hold it."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from regqa.core.arguments import checked
from regqa.core.assessment import Assessment
from regqa.core.dense import jacobian_determinants, tabulate
from regqa.core.errors import RegqaError
from regqa.core.image import Image, apply_matrix
from regqa.core.messages import log
from regqa.core.resample import warp_series
from regqa.core.transform import PointMap, Transform
from regqa.io import nifti
from regqa.io.files import PathLike, fingerprint
from regqa.io.images import ImageSource, image_like, name_of, read_scan
from regqa.io.inputs import InputScan, Series, check_same_dimension
from regqa.io.itk_space import itk_dimension
from regqa.io.itk_transforms import is_itk_file, is_laid_flat, write_field
from regqa.io.pairs import Pair, read_pair, write_pair
from regqa.io.storage import Storage
from regqa.organs.hounsfield import why_not_hounsfield
from regqa.registration.backwards import is_backwards

_AIR_HU = -1024.0
_MOST_SAVED_NODES = 8_000_000  # of an inverse in a pair file


@dataclass(frozen=True, eq=False, repr=False)
class Registration:
    """Maps points of the fixed scan to points of the moving scan, and so carries images the other way."""

    pair: Pair
    name: str  # for messages
    is_inverse: bool = False
    assessor: Callable[[], Assessment] | None = None  # holds the scans

    def __repr__(self) -> str:
        return f"<Registration: {'the inverse of ' * self.is_inverse}{self.name}>"

    @classmethod
    def of(cls, transform: Transform, fixed: Storage, moving: Storage | None = None, name: str = "") -> "Registration":
        """A transform that has not been measured against its scans."""
        return cls(Pair(transform, fixed, "", math.nan, math.nan, moving=moving), name)

    @classmethod
    @checked
    def load(cls, path: PathLike, moving: ImageSource | None = None) -> "Registration":
        """Open a pair file. For its inverse, a file from 0.1.0 needs the `moving` scan, whose grid it lacks."""
        pair = read_pair(path)
        if moving is not None:
            scan, storage = read_scan(moving, allow_constant=True)
            check_same_dimension(path, pair.fixed.grid, name_of(moving), storage.grid)
            if is_backwards(pair, scan):
                raise RegqaError(f"{name_of(moving)}: is the fixed scan of {path}, not the moving one")
            pair = replace(pair, moving=storage)
        return cls(pair, str(path))

    @property
    def inverse(self) -> "Registration":
        """The same registration with fixed and moving exchanged."""
        return replace(self, is_inverse=not self.is_inverse)

    @property
    def transform(self) -> PointMap:
        return self.pair.transform.inverse if self.is_inverse else self.pair.transform

    @property
    def carried_scan(self) -> Storage | None:
        """The scan in whose space `warp` takes its images, if that is recorded."""
        return self.pair.fixed if self.is_inverse else self.pair.moving

    @property
    def similarity(self) -> float:
        """The mean size of the scans' local correlation after registration, from 0 to 1."""
        return self.pair.similarity

    @property
    def positive_jacobian(self) -> float:
        """The share of the fixed voxels at which space does not fold."""
        return self.pair.positive_jacobian

    def assess(self) -> Assessment:
        """The verdict, which an `inverse` shares."""
        if self.assessor is None:
            raise RegqaError(f"{self.name}: holds no scans to judge it by; call regqa.assess(fixed, moving, it)")
        return self.assessor()

    @checked
    def warp(self, image: ImageSource, labels: bool = False, reference: ImageSource | None = None) -> Any:
        """Carry an image, or a series of volumes, onto the fixed scan's grid or that of a `reference` in its space.

        A SimpleITK image gives a SimpleITK image. A nibabel image or a path gives a nibabel image.
        """
        series = Series.read(image, labels, self.carried_scan)
        return self.carry(series, None if reference is None else InputScan.read(reference, allow_constant=True))

    def carry(self, series: Series, reference: InputScan | None) -> Any:
        """`warp`, on images that are read already."""
        storage, first = reference.storage if reference else self._start(), series.volumes[0]
        check_same_dimension(self.name, self.pair.fixed.grid, name_of(series.source), first.grid)
        if reference:
            check_same_dimension(self.name, self.pair.fixed.grid, reference.name, storage.grid)
        given = first, reference and reference.image
        if is_backwards(self.pair, *(given[::-1] if self.is_inverse else given)):
            start, end = ("fixed", "moving") if self.is_inverse else ("moving", "fixed")
            raise RegqaError(
                f"{self.name}: would be applied backwards: it carries the {start} scan onto the {end} one, but "
                f"{name_of(series.source)} belongs to the {end} scan"
                + (f" or {reference.name} to the {start} one" if reference else "")
                + f"; {'leave out' if self.is_inverse else 'ask for'} its inverse"
            )
        warped = warp_series(series.volumes, self.transform, storage.grid, _beyond(first))
        return image_like(series.source, series.storage, warped, storage)

    def map_points(self, points: ArrayLike) -> np.ndarray:
        """From the fixed scan to the moving one, in RAS millimetres, with x, y and z along the last axis."""
        start, end = self._ends_for_space()
        in_grid = apply_matrix(np.linalg.inv(start.placement), as_points(points))
        return apply_matrix(end.placement, map_finite(self.transform, in_grid))

    @checked
    def save(self, path: PathLike) -> None:
        """As a pair file, or as an ITK displacement field if the name ends in .nii or .nii.gz."""
        if nifti.is_nifti(Path(path)):
            write_field(path, self.transform, self._start(), self._ends_for_space()[1])
        elif is_itk_file(Path(path)):
            raise RegqaError(f"{path}: a registration is saved as a pair file (.npz) or a field (.nii.gz)")
        else:
            write_pair(path, self.as_pair())

    def jacobian(self) -> Any:
        """A nibabel image on the fixed grid: the factor by which each voxel is larger in the moving scan."""
        storage = self._start()
        return image_like("", storage, jacobian_determinants(self.transform, storage.grid)[None], storage)

    def _start(self) -> Storage:
        """The scan whose points are mapped."""
        if not self.is_inverse:
            return self.pair.fixed
        if self.pair.moving is None:
            raise RegqaError(
                f"{self.name}: is from regqa 0.1.0 and does not record the moving scan's grid; "
                "give that scan as --reference"
            )
        return self.pair.moving

    def _ends_for_space(self) -> tuple[Storage, Storage]:
        """Both scans, for the planes that they lie in if they are slices."""
        fixed, moving = self.pair.fixed, self.pair.moving
        if moving is None and fixed.grid.ndim == 2 and (itk_dimension(fixed) == 3 or is_laid_flat(fixed)):
            log.warning(
                "%s: does not record the moving slice's plane, so that is taken for the fixed slice's; "
                "if they differ, give the moving scan as --reference",
                self.name,
            )
        return (moving or fixed, fixed) if self.is_inverse else (fixed, moving or fixed)

    def as_pair(self) -> Pair:
        """An inverse is tabulated."""
        if not self.is_inverse:
            return self.pair
        pair, start = self.pair, self._start()
        control = start.grid.spanning(math.ceil((start.grid.size / _MOST_SAVED_NODES) ** (1 / start.grid.ndim)))
        return replace(
            pair,
            transform=tabulate(lambda nodes: self.transform.map_points(nodes.points()), control),
            fixed=start,
            moving=pair.fixed,
            fingerprint=fingerprint("inverse", pair.fingerprint),
            fixed_voxels=pair.moving_voxels,
            moving_voxels=pair.fixed_voxels,
        )


def as_points(points: ArrayLike) -> np.ndarray:
    with suppress(TypeError, ValueError):
        if (array := np.asarray(points, float)).shape[-1:] == (3,):
            return array
    raise RegqaError("points must be numbers, with x, y and z along the last axis")


def map_finite(transform: PointMap, points: np.ndarray) -> np.ndarray:
    """A point that is missing stays missing."""
    mapped, known = np.full(points.shape, np.nan), np.isfinite(points).all(axis=-1)
    mapped[known] = transform.map_points(points[known])
    return mapped


def _beyond(image: Image) -> float:
    """Beyond a scan lies 0, as in ITK, except in CT, where 0 is water and air is wanted."""
    is_ct = image.voxels.dtype.kind == "f" and not why_not_hounsfield(image)
    return max(float(image.voxels.min()), _AIR_HU) if is_ct else 0.0
