"""ITK's transforms and fields, to apply as they are."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from regqa.core.errors import RegqaError
from regqa.core.image import Grid
from regqa.core.transform import Transform
from regqa.io.files import PathLike
from regqa.io.foreign import Foreign, Listing
from regqa.io.images import ImageSource, errors_naming, name_of
from regqa.io.itk_conversion import exact_transform, transform_in_space
from regqa.io.itk_files import matrix_of
from regqa.io.itk_space import ItkSpace, are_one_grid
from regqa.io.itk_transforms import read_linear
from regqa.io.listing import Listed
from regqa.io.storage import RAS_TO_LPS, Storage
from regqa.registration.backwards import are_nested
from regqa.registration.result import Registration


def read_itk_registration(path: Path, storages: Sequence[Storage], sources: Sequence[ImageSource]) -> Registration:
    """`storages` and `sources` are those of a fixed and a moving image."""
    listing = Listing("itk", (Listed(path),))
    foreign, grid = listing.read(), storages[0].grid
    if foreign.over(grid).IsLinear():
        transform = Transform.from_matrix(read_linear(path, grid.ndim, storages), grid)
    elif foreign.ndim < grid.ndim:
        raise RegqaError(f"{path}: is a 2D transform, but the images are 3D")
    else:
        spaces = _spaces(listing, foreign, storages, sources)
        fixed, moving = (space.placed(foreign.ndim) for space in spaces)
        if (own := foreign.first_grid) and are_one_grid(own, moving) and not are_nested(own, fixed):
            raise RegqaError(
                f"{path}: would be applied backwards: it lies on the grid of {name_of(sources[1])}, "
                "so that is its fixed scan"
            )
        with errors_naming(path):
            transform = exact_transform(foreign, *spaces)
    return Registration.of(transform, storages[0], storages[1], str(path))


def read_itk_point_map(path: Path) -> tuple[Transform, int]:
    """Between RAS points with no scan at hand, and the transform's dimension."""
    foreign = Listing("itk", (Listed(path),)).read()
    anywhere = Grid((1, 1, 1), np.eye(4))
    if (mapping := foreign.over(anywhere)).IsLinear():
        return Transform.from_matrix(RAS_TO_LPS @ matrix_of(path, mapping) @ RAS_TO_LPS, anywhere), foreign.ndim
    if not foreign.first_grid:
        raise RegqaError(f"{path}: is neither linear nor a field; bring it in with regqa import-transforms")
    with errors_naming(path):
        return transform_in_space(foreign, foreign.first_grid), foreign.ndim


def _spaces(
    listing: Listing, foreign: Foreign, storages: Sequence[Storage], sources: Sequence[ImageSource]
) -> list[ItkSpace]:
    """As regqa reads the headers, unless the field lies where only the other tool puts the scan."""
    stated, own = [ItkSpace.stated(storage) for storage in storages], foreign.first_grid
    paths = [Path(source) for source in sources if isinstance(source, PathLike)]
    if own and len(paths) == 2 and not are_one_grid(own, stated[0].placed(foreign.ndim)):
        with suppress(RegqaError):
            theirs = list(map(listing.space_of, paths, storages))
            if are_one_grid(own, theirs[0].placed(foreign.ndim)):
                return theirs
    return stated
