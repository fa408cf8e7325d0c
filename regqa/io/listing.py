"""The files that a table lists for one registration, and the order in which they apply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import SimpleITK as sitk

from regqa.core.errors import RegqaError
from regqa.io import nifti

Locate = Callable[[str], Path]  # from a name in the table


@dataclass(frozen=True)
class Listed:
    path: Path
    exponent: int = 1  # −1 for its inverse
    named_inverse: bool = False  # the tool has already inverted it
    is_whole: bool = False  # it holds a registration's linear part too
    role: str = ""  # what the table says of it, in the tool's own word

    @property
    def is_inverse(self) -> bool:
        return self.exponent < 0 or self.named_inverse


def in_registration_order(files: Sequence[Listed], steps: list[sitk.Transform]) -> list[sitk.Transform]:
    """A registration's warp applies before its matrix, and the inverse of both the other way round.

    That holds in whichever order the two are listed. Any other listing keeps its order.
    """
    inverses = {file.is_inverse for file in files}
    if len(files) != 2 or len(inverses) > 1 or any(file.is_whole for file in files):
        return steps
    return sorted(steps, key=lambda step: step.IsLinear() != files[0].is_inverse)


def matrix_and_warp(files: list[Listed], joiner: str) -> list[Listed]:
    """In that order, for a tool whose row takes at most one of each. `joiner` is its command for longer chains."""
    are_warps = [nifti.is_nifti(file.path) for file in files]
    if len(set(are_warps)) < len(files):
        raise ValueError(f"lists more than one matrix or more than one warp; join them with {joiner}")
    return files[::-1] if are_warps[0] else files


def chain(path: Path, steps: list[sitk.Transform]) -> sitk.CompositeTransform:
    """Apply the steps to a fixed point from first to last. ITK's composites run the other way."""
    if len({step.GetDimension() for step in steps}) > 1:
        raise RegqaError(f"{path}: is listed with a transform of another dimension")
    composite = sitk.CompositeTransform(steps[::-1])
    composite.FlattenTransform()
    return composite
