"""greedy's RAS matrices and root warps, and the exponents that it writes after their names."""

import re
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regqa.io.images import stem
from regqa.io.itk_files import inverse_of, read_field
from regqa.io.listing import Listed, Locate
from regqa.io.matrices import read_matrix
from regqa.io.storage import RAS_TO_LPS

_EXPONENT = re.compile(r"(?P<name>.+?)\s*,\s*(?P<exponent>[+-]?\d*\.?\d+)")
_WARP_EXPONENTS = {2**squarings for squarings in range(17)}  # greedy's default is 64, and each squaring costs a pass


def parse(names: list[str], locate: Locate) -> list[Listed]:
    return [_parse_one(name, locate) for name in names]


def _parse_one(text: str, locate: Locate) -> Listed:
    if text.startswith("[") and text.endswith("]"):
        raise ValueError(f"{text} is not understood: for greedy, an inverse is written file,-1")
    match = _EXPONENT.fullmatch(text)
    if not match:
        return Listed(locate(text))
    path, exponent = locate(match["name"]), float(match["exponent"])
    if abs(exponent) not in ({1} if stem(path) is None else _WARP_EXPONENTS):
        raise ValueError(f"{text} has an exponent that is not 1 or -1 for a matrix, or a power of two for a warp")
    return Listed(path, int(exponent))


def read(file: Listed) -> sitk.Transform:
    if stem(file.path) is not None:
        return sitk.DisplacementFieldTransform(_power(read_field(file.path), file.exponent))
    linear = _read_matrix(file.path)
    return linear if file.exponent == 1 else inverse_of(file.path, linear)


def _read_matrix(path: Path) -> sitk.Transform:
    ras = read_matrix(path, "a greedy matrix", (3, 4))
    signs = RAS_TO_LPS.diagonal()[: len(ras)]
    lps = ras * np.outer(signs, signs)
    return sitk.AffineTransform(lps[:-1, :-1].ravel(), lps[:-1, -1])


def _power(field: sitk.Image, exponent: int) -> sitk.Image:
    """As greedy does it: reverse the root for a negative exponent, then compose it with itself again and again."""
    if exponent < 0:
        field = _like(field, -sitk.GetArrayViewFromImage(field))
    rim = [1] * field.GetDimension()
    for _ in range(abs(exponent).bit_length() - 1):
        vectors = sitk.GetArrayViewFromImage(field)
        # Past the edge, greedy fades to zero over one voxel.
        faded = _like(field, np.pad(vectors, [*zip(rim, rim, strict=True), (0, 0)]), start=-1)
        further = sitk.Resample(faded, field, sitk.DisplacementFieldTransform(sitk.Image(field)))
        field = _like(field, vectors + sitk.GetArrayViewFromImage(further))
    return field


def _like(field: sitk.Image, vectors: np.ndarray, start: int = 0) -> sitk.Image:
    """Other vectors on a field's lattice, from the index `start` along each axis."""
    image = sitk.GetImageFromArray(vectors, isVector=True)
    image.SetSpacing(field.GetSpacing())
    image.SetDirection(field.GetDirection())
    image.SetOrigin(field.TransformIndexToPhysicalPoint([start] * field.GetDimension()))
    return image
