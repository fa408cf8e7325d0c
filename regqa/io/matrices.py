"""Matrices written out as text, and whether a warp that is listed with one has it built in."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regqa.core.image import Grid, apply_matrix
from regqa.core.transform import fit_matrix
from regqa.io.files import read_text
from regqa.io.images import errors_naming

_PROBES = 8  # along each axis
_FAR_NEARER = 3


def read_matrix(path: Path, what: str, sizes: Sequence[int] = (4,)) -> np.ndarray:
    text = read_text(path, 1 << 20)
    with errors_naming(path):
        return parse_matrix(text.splitlines(), what, sizes)


def parse_matrix(lines: list[str], what: str, sizes: Sequence[int] = (4,)) -> np.ndarray:
    try:
        # Some builds of FSL write their numbers in hexadecimal.
        rows = [[float.fromhex(word) if "0x" in word else float(word) for word in line.split()] for line in lines]
        matrix = np.array([row for row in rows if row])
    except ValueError:
        matrix = np.empty(0)
    if matrix.shape not in [(size, size) for size in sizes]:
        raise ValueError(f"is not {what}, which has {' or '.join(f'{size}×{size}' for size in sizes)} numbers")
    return checked_affine(matrix)


def checked_affine(matrix: np.ndarray) -> np.ndarray:
    if not np.isfinite(matrix).all() or abs(np.linalg.det(matrix)) < 1e-9:
        raise ValueError("holds a matrix that cannot be inverted")
    last_row = np.eye(len(matrix), dtype=int)[-1]
    if not np.allclose(matrix[-1], last_row, atol=1e-4):
        raise ValueError(f"holds a matrix whose last row is not {' '.join(map(str, last_row))}")
    return np.vstack([matrix[:-1], last_row])


def is_built_in(linear: sitk.Transform, warp: sitk.Transform, region: Grid) -> bool:
    """Whether the warp's linear trend over the region is far nearer to that transform than to the identity."""
    points = region.resized(np.minimum(region.shape, _PROBES)).points().reshape(-1, 3)
    ndim, by_matrix, by_warp = warp.GetDimension(), points.copy(), points.copy()
    for step, landed in ((linear, by_matrix), (warp, by_warp)):
        landed[:, :ndim] = [step.TransformPoint(point) for point in points[:, :ndim]]
    if np.allclose(by_matrix, points, atol=1e-3):
        return True  # or might as well be
    trend = apply_matrix(fit_matrix(points, by_warp), points)
    return bool(_FAR_NEARER * np.linalg.norm(trend - by_matrix) < np.linalg.norm(trend - points))
