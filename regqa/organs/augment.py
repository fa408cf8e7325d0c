"""More bodies from few: training scans stretched, turned, cropped and re-toned at random."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from regqa.core.image import Grid, Image, apply_matrix, scale_and_shift
from regqa.core.resample import sample_intensities
from regqa.core.transform import trace
from regqa.organs.features import SPACING, upright_grid
from regqa.organs.hounsfield import HU_RANGE

_SHORTEST_VIEW = 120.0  # mm


@dataclass(frozen=True, eq=False)
class Example:
    """A coarse scan and its known boxes. A row of NaN is an organ that is not labelled in it."""

    coarse: Image
    faces: np.ndarray  # (organs, 6)
    cut: np.ndarray  # (organs, 6): the image border cuts this face off, so it is only a bound


def vary(example: Example, rng: np.random.Generator) -> Example:
    source = example.coarse
    stretch = np.exp(rng.normal(0, 0.05) + rng.normal(0, 0.05, 3) + rng.normal(0.02, 0.06) * np.array([1, 1, 0]))
    change = scale_and_shift(stretch)
    change[:3, :3] = change[:3, :3] @ Rotation.from_rotvec(rng.normal(0, [1.5, 1.5, 3]), degrees=True).as_matrix()
    middle = apply_matrix(change, source.grid.centre)
    half = source.grid.extent * stretch / 2
    grid = upright_grid(np.array([middle - half, middle + half]) + rng.uniform(-0.5, 0.5, 3) * SPACING)
    positions = trace(grid, [], Grid(source.grid.shape, change @ source.grid.affine))
    varied = Image(_retone(_damage(sample_intensities(source.voxels, positions), rng), rng), grid)
    centres = apply_matrix(change, (example.faces[:, 0::2] + example.faces[:, 1::2]) / 2)
    halves = (example.faces[:, 1::2] - example.faces[:, 0::2]) * stretch / 2
    faces = np.stack([centres - halves, centres + halves], axis=2).reshape(-1, 6)
    return Example(varied.cropped(random_view(grid.shape, rng)), faces, example.cut)


def random_view(shape: tuple[int, ...], rng: np.random.Generator) -> tuple[slice, ...]:
    """Often a shorter stretch of the body, and sometimes a narrower field of view."""
    shortest = min(int(_SHORTEST_VIEW / SPACING), shape[2])
    length = int(rng.integers(shortest, shape[2] + 1)) if rng.random() < 0.65 else shape[2]
    first = int(np.clip(rng.integers(-length // 3, shape[2] - length + length // 3 + 1), 0, shape[2] - length))
    trims = (rng.random((2, 2)) * 0.12 * np.array(shape[:2])[:, None] * (rng.random() < 0.3)).astype(int)
    return (
        slice(trims[0, 0], shape[0] - trims[0, 1]),
        slice(trims[1, 0], shape[1] - trims[1, 1]),
        slice(first, first + length),
    )


def _damage(voxels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Now and then a table, a lump of metal, or air where a leg should be."""
    width, depth, height = voxels.shape
    if rng.random() < 0.2:
        table = voxels[:, rng.integers(min(3, depth)) :][:, :2]
        np.maximum(table, rng.uniform(-400, 400), out=table)
    if rng.random() < 0.1:
        x, y, z = (rng.uniform([0.2, 0.3, 0], [0.7, 0.6, 0.8]) * voxels.shape).astype(int)
        voxels[x : x + 6, y : y + 6, z : z + int(rng.integers(4, 25))] = HU_RANGE[1]
    if rng.random() < 0.1:
        side = slice(width // 2) if rng.random() < 0.5 else slice(width // 2, None)
        voxels[side, :, : int(height * rng.uniform(0.05, 0.3))] = HU_RANGE[0]
    return voxels


def _retone(voxels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Another scanner and contrast phase: each class of tissue moves a little, and bone may be clipped."""
    anchors = np.array([-1000.0, -500, -100, 40, 120, 300, 1500])
    moved = np.maximum.accumulate(anchors + rng.normal(0, [15, 40, 12, 12, 22, 50, 200]))
    toned = np.interp(voxels, anchors, moved)
    return (toned.clip(max=250) if rng.random() < 0.1 else toned).astype(np.float16)
