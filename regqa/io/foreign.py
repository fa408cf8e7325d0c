"""Another tool's registration: from the names in a table to one SimpleITK transform."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regqa.core.image import Grid
from regqa.io import ants, elastix, freesurfer, fsl, fsl_space, greedy, itk_images, niftyreg, niftyreg_rows
from regqa.io.files import file_fingerprint, fingerprint
from regqa.io.images import errors_naming
from regqa.io.itk_files import grid_of_field
from regqa.io.itk_space import ItkSpace, are_one_grid
from regqa.io.listing import Listed, Locate, chain, in_registration_order
from regqa.io.storage import Storage

TOOLS: dict[str, Callable[[list[str], Locate], list[Listed]]] = {
    "ants": ants.parse,
    "greedy": greedy.parse,
    "elastix": elastix.parse,
    "itk": lambda names, locate: [ants.parse_one(name, locate)[0] for name in names],
    "fsl": fsl.parse,
    "flirt": fsl.parse,
    "fnirt": fsl.parse,
    "freesurfer": freesurfer.parse,
    "niftyreg": niftyreg_rows.parse,
}
_OTHER_NAMES = {"flirt": "fsl", "fnirt": "fsl"}


@dataclass(frozen=True)
class Foreign:
    """A transform between ITK's points, and the grids on which its files say that it was made."""

    ndim: int
    over: Callable[[Grid], sitk.Transform]  # the transform, valid at least on that grid
    first_grid: Grid | None  # of the step that applies first, if that has a grid
    last_grid: Grid | None
    is_one_step: bool
    is_inverse: bool = False
    swapped: Foreign | None = None  # what the files would mean with the scans swapped, where that differs


@dataclass(frozen=True)
class Listing:
    tool: str
    files: tuple[Listed, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "tool", _OTHER_NAMES.get(self.tool, self.tool))

    @property
    def paths(self) -> list[Path]:
        return [file.path for file in self.files]

    @property
    def is_niftyreg(self) -> bool:
        return self.tool == "niftyreg" or any(niftyreg.wrote(path) for path in self.paths)

    def space_of(self, scan: Path, storage: Storage) -> ItkSpace:
        """A scan as the tool that wrote the files reads it."""
        with errors_naming(scan):
            if self.tool == "fsl":
                return fsl_space.space_of(storage)
            if self.tool == "freesurfer":  # an LTA records how it read them, and is held to that
                return ItkSpace(storage, storage)
            return niftyreg.space_of(storage) if self.is_niftyreg else itk_images.space_of(scan, storage)

    def read(self, spaces: Sequence[ItkSpace] = ()) -> Foreign:
        """`spaces` are the fixed and the moving scan's, from `space_of`. Not every tool's files need them."""
        if self.tool == "elastix":
            grid, ndim = elastix.fixed_grid(self.paths[-1])
            return Foreign(ndim, partial(elastix.read, self.paths, ndim=ndim), grid, None, is_one_step=True)
        if self.tool == "fsl":
            steps = fsl.read(self.files, spaces)
            return replace(self._from_fsl(steps, spaces), swapped=self._from_fsl(steps, spaces[::-1]))
        whole = chain(self.paths[0], self._steps(spaces))
        count = whole.GetNumberOfTransforms()
        first, last = (grid_of_field(whole.GetNthTransform(place)) for place in (count - 1, 0))
        is_inverse = all(file.is_inverse for file in self.files)
        return Foreign(whole.GetDimension(), lambda _: whole, first, last, count == 1, is_inverse)

    def _steps(self, spaces: Sequence[ItkSpace]) -> list[sitk.Transform]:
        """In the order that they apply to a fixed point."""
        if self.tool in ("freesurfer", "niftyreg"):
            return (freesurfer.read if self.tool == "freesurfer" else niftyreg_rows.read)(self.files, spaces)
        steps = [(greedy.read if self.tool == "greedy" else ants.read)(file) for file in self.files]
        return steps if self.tool == "itk" else in_registration_order(self.files, steps)

    def _from_fsl(self, steps: list[sitk.Transform], spaces: Sequence[ItkSpace]) -> Foreign:
        """With no grids, since a warp's is held against the scans as it is read."""
        return Foreign(3, lambda _: chain(self.paths[0], fsl.between(steps, spaces)), None, None, len(steps) == 1)

    def fingerprint(self, ndim: int, spaces: Callable[[], list[ItkSpace]]) -> str:
        """Of the files, and of each way in which they are read other than plainly.

        A plain listing thus keeps its fingerprint from release to release. `spaces` gives the fixed and the moving
        scan, and is called only where they matter.
        """
        contents = [file_fingerprint(path) for path in self.paths]
        exponents = [file.exponent for file in self.files]
        roles, last = [file.role for file in self.files], self.files[-1]
        readings = {
            f"exponents {exponents}": set(exponents) != {1},
            f"roles {roles}": any(roles),
            "in order": self.tool == "ants" and len(self.files) == 2 and (last.is_inverse or last.is_whole),
            "NiftyReg": self.is_niftyreg,
            "on another grid": self.tool == "elastix" and not self._has_grid_of(spaces()[0]),
            "in the slices' planes": ndim == 2 and not all(map(_is_axial, spaces())),
        }
        return fingerprint(self.tool, contents, *(name for name, applies in readings.items() if applies))

    def _has_grid_of(self, fixed: ItkSpace) -> bool:
        grid, ndim = elastix.fixed_grid(self.paths[-1])
        return are_one_grid(grid, fixed.placed(ndim))


def _is_axial(space: ItkSpace) -> bool:
    return np.allclose(space.to_itk(2)[:2, 1:], space.to_itk(3)[:2, 1:])
