"""What the forest sees of a voxel: mean Hounsfield units in boxes at fixed offsets from it."""

from dataclasses import dataclass

import numpy as np

from regqa.core.box_filter import box_mean
from regqa.core.compiled import f32, inlined, kernel
from regqa.core.image import Grid, Image, apply_matrix, bounding_region, scale_and_shift, voxels_in
from regqa.core.resample import resize_part, sample_intensities
from regqa.core.transform import trace
from regqa.organs.hounsfield import HU_RANGE, TISSUE_HU, clipped_air

SPACING = 5.0  # mm: coarser than any scanner, so that trees cannot lean on sharpness or noise
WINDOWS = ((-900, -200), (-150, 130), (120, 400))  # air and lung; fat and soft tissue; bone and contrast
MAX_EXTENT = 3000.0  # mm


def shrink(image: Image) -> Image:
    """The scan on its own axes in voxels of `SPACING`, with its air restored and its padding slices left out."""
    air = clipped_air(image) + 8

    def in_range(voxels: np.ndarray) -> np.ndarray:
        voxels = voxels.clip(*HU_RANGE)
        voxels[voxels <= air] = HU_RANGE[0]
        return voxels

    # Padding goes before any smoothing, which would leave a last slice that is half air.
    densest = image.voxels.max(axis=(0, 1), keepdims=True)
    body = (slice(None), slice(None), bounding_region(in_range(densest) > TISSUE_HU)[2])
    return resize_part(image, body, image.grid.cropped(body).with_spacing(SPACING), in_range)


def coarsen(image: Image) -> Image:
    """The scan on an upright grid of `SPACING`, cut to the body with a little air at its sides."""
    return upright_body(shrink(image))


def upright_body(smooth: Image) -> Image:
    smooth = smooth.cropped(bounding_region(smooth.voxels > TISSUE_HU, (3, 3, 0)))
    grid = upright_grid(smooth.grid.corners())
    return Image(sample_intensities(smooth.voxels, trace(grid, [], smooth.grid)), grid)


def upright_grid(corners: np.ndarray) -> Grid:
    low, high = corners.min(axis=0), corners.max(axis=0)
    shape = voxels_in(high - low, SPACING).clip(2)
    return Grid(tuple(shape.tolist()), scale_and_shift(SPACING, (low + high - (shape - 1) * SPACING) / 2))


def draw_probes(rng: np.random.Generator, count: int, reach: float) -> np.ndarray:
    """Random features of shape (count, 2, 7): a box minus a second one, which half of them leave out.

    A box is a window's number (−1 if left out), an offset and a half-width, the last two in voxels.
    """
    distance = reach / SPACING * rng.random((count, 2, 1))
    offsets = np.rint(rng.normal(size=(count, 2, 3)) * distance * [0.55, 0.45, 0.55])
    half_widths = np.rint(rng.random((count, 2, 3)) * (1.5 + distance / 4))
    windows = np.repeat(rng.choice(len(WINDOWS), (count, 1, 1), p=[0.3, 0.45, 0.25]), 2, axis=1)
    windows[::2, 1] = -1
    return np.concatenate([windows, offsets, half_widths], axis=2).astype(np.int32)


@dataclass(frozen=True, eq=False)
class Appearance:
    """A coarse scan, ready to be probed."""

    grid: Grid
    integrals: np.ndarray
    body: np.ndarray
    girth: float  # mm: the side of a square as large as the body's usual cross-section

    @classmethod
    def of(cls, coarse: Image) -> "Appearance":
        integrals = np.zeros((len(WINDOWS), *np.add(coarse.grid.shape, 1)), np.uint32)
        for integral, (low, high) in zip(integrals, WINDOWS, strict=True):
            _integrate(coarse.voxels, low, high, integral)
        # Smoothing takes in the lungs and leaves out a thin table.
        body = box_mean((coarse.voxels > TISSUE_HU).astype(np.float32), 4) > 0.25
        return cls(coarse.grid, integrals, body, SPACING * float(np.median(body.sum(axis=(0, 1)))) ** 0.5)

    def features(self, voxels: np.ndarray, probes: np.ndarray) -> np.ndarray:
        """One byte for each voxel and probe. `voxels` holds indices, one voxel to a row."""
        return _probe(self.integrals, np.ascontiguousarray(voxels, np.intp), probes)

    def positions(self, voxels: np.ndarray) -> np.ndarray:
        return apply_matrix(self.grid.affine, voxels)

    def voxels_at(self, points: np.ndarray) -> np.ndarray:
        """The voxels that hold those points which are in view."""
        voxels = np.rint(apply_matrix(self.grid.inverse, points)).astype(np.intp)
        return voxels[((voxels >= 0) & (voxels < self.grid.shape)).all(axis=1)]


@kernel
def _integrate(voxels: np.ndarray, low: int, high: int, integral: np.ndarray) -> None:
    """Sums may wrap around: the differences between them stay right."""
    scale = f32(255 / (high - low))
    for i in range(voxels.shape[0]):
        for j in range(voxels.shape[1]):
            line = 0
            for k in range(voxels.shape[2]):
                line += int(min(max((voxels[i, j, k] - low) * scale, 0.0), 255.0))
                integral[i + 1, j + 1, k + 1] = line
            for k in range(1, voxels.shape[2] + 1):
                integral[i + 1, j + 1, k] += integral[i, j + 1, k] + integral[i + 1, j, k] - integral[i, j, k]


@inlined
def _span(centre: int, half_width: int, size: int) -> tuple[np.uintp, np.uintp]:
    """A box beyond the field of view shrinks onto its edge, the best guess at what lies there."""
    return np.uintp(min(max(centre - half_width, 0), size - 1)), np.uintp(
        min(max(centre + half_width, 0), size - 1) + 1
    )


@inlined
def _box_mean(integrals: np.ndarray, probes: np.ndarray, number: int, box: int, voxels: np.ndarray, row: int) -> float:
    w = np.uintp(probes[number, box, 0])
    x0, x1 = _span(voxels[row, 0] + probes[number, box, 1], probes[number, box, 4], integrals.shape[1] - 1)
    y0, y1 = _span(voxels[row, 1] + probes[number, box, 2], probes[number, box, 5], integrals.shape[2] - 1)
    z0, z1 = _span(voxels[row, 2] + probes[number, box, 3], probes[number, box, 6], integrals.shape[3] - 1)
    upper = integrals[w, x1, y1, z1] - integrals[w, x1, y1, z0] - integrals[w, x1, y0, z1] + integrals[w, x1, y0, z0]
    lower = integrals[w, x0, y1, z1] - integrals[w, x0, y1, z0] - integrals[w, x0, y0, z1] + integrals[w, x0, y0, z0]
    return f32(np.uint32(upper - lower)) / f32(np.intp((x1 - x0) * (y1 - y0) * (z1 - z0)))


@inlined
def _feature_at(integrals: np.ndarray, probes: np.ndarray, number: int, voxels: np.ndarray, row: int) -> int:
    mean = _box_mean(integrals, probes, number, np.intp(0), voxels, row)
    if probes[number, 1, 0] >= 0:
        mean = (mean - _box_mean(integrals, probes, number, np.intp(1), voxels, row) + f32(255)) / f32(2)
    return int(mean)


@kernel
def _probe(integrals: np.ndarray, voxels: np.ndarray, probes: np.ndarray) -> np.ndarray:
    features = np.empty((len(voxels), len(probes)), np.uint8)
    for number in range(len(probes)):
        for row in range(len(voxels)):
            features[row, number] = _feature_at(integrals, probes, number, voxels, row)
    return features


def find_leaves(trees: tuple, integrals: np.ndarray, voxels: np.ndarray, probes: np.ndarray) -> np.ndarray:
    """The leaf that each voxel reaches in each tree, computing only the features on its way.

    All voxels go down one level at a time, so that the CPU can work on several at once.
    """
    leaves = np.empty((len(trees[0]), len(voxels)), np.int32)
    _descend(trees, integrals, voxels, probes, *np.empty((2, len(voxels)), np.intp), leaves)
    return leaves


@kernel
def _descend(
    trees: tuple,
    integrals: np.ndarray,
    voxels: np.ndarray,
    probes: np.ndarray,
    nodes: np.ndarray,
    rows: np.ndarray,
    leaves: np.ndarray,
) -> None:
    roots, feature, threshold, link = trees
    for tree in range(len(roots)):
        waiting = len(voxels)
        for row in range(waiting):
            nodes[row], rows[row] = roots[tree], row
        while waiting:
            kept = 0
            for place in range(waiting):
                row = rows[place]
                node = nodes[row]
                leaves[tree, row] = link[node]
                if feature[node] >= 0:
                    right = _feature_at(integrals, probes, feature[node], voxels, row) > threshold[node]
                    nodes[row] = node + 1 + right * (link[node] - node - 1)
                    rows[kept] = row
                    kept += 1
            waiting = kept
