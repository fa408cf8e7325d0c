"""Between a slice's pixels and closed polygons. A pixel is inside if its centre is, or lies on the polygon."""

import contourpy
import numpy as np

from regqa.io.blocks import Block

_ON_CENTRE = 0.02  # pixels by which a rounded coordinate may miss one
# A little inside the pixels' edges, so that readers which round each vertex to a pixel get the same mask too.
_LEVEL = 0.52


def fill(polygons: list[np.ndarray], shape: tuple[int, ...]) -> Block | None:
    """The pixels inside by the even-odd rule, so that a polygon in another is a hole. None if they miss the slice."""
    edges = np.concatenate([[each, np.roll(each, -1, axis=0)] for each in polygons], axis=1)
    edges = np.where(np.abs(edges - np.rint(edges)) < _ON_CENTRE, np.rint(edges), edges)
    start = np.ceil(edges[0].min(axis=0)).clip(0, shape).astype(int)
    size = (np.floor(edges[0].max(axis=0)) + 1).clip(0, shape).astype(int) - start
    if size.min() < 1:
        return None
    edges = edges - start
    rows, places, is_counted = _crossings(edges, size[0])
    toggles = np.zeros((size[0], size[1] + 1), np.uint8)
    np.bitwise_xor.at(toggles, (rows[is_counted], np.ceil(places[is_counted]).clip(0, size[1]).astype(int)), 1)
    inside = np.bitwise_xor.accumulate(toggles, axis=1)[:, :-1].astype(bool)
    _mark_outline(inside, edges)
    _mark_outline(inside.T, edges[..., ::-1])
    return Block(inside[..., None], np.append(start, 0))


def trace(mask: np.ndarray) -> list[np.ndarray]:
    """A polygon for each island. Its holes are joined to it by the standard's keyholes, which every reader takes."""
    generator = contourpy.contour_generator(z=np.pad(mask.T, 1).astype(float), fill_type="OuterOffset")
    polygons = []
    for points, offsets in zip(*generator.filled(_LEVEL, 2), strict=True):
        outline, *holes = (ring[:-1] - 1 for ring in np.split(np.asarray(points), np.asarray(offsets)[1:-1]))
        for hole in sorted(holes, key=lambda ring: ring[:, 1].min()):
            outline = _with_keyhole(outline, hole)
        polygons.append(_corners_only(outline))
    return polygons


def _mark_outline(pixels: np.ndarray, edges: np.ndarray) -> None:
    """Those on whose centres a vertex lies, or an edge crosses their row."""
    rows, places, _ = _crossings(edges, len(pixels))
    points = np.concatenate([np.column_stack([rows, places]), edges[0]])
    centres = np.rint(points)
    is_hit = (np.abs(points - centres) < _ON_CENTRE) & (centres >= 0) & (centres < pixels.shape)
    pixels[*centres[is_hit.all(axis=1)].astype(int).T] = True


def _crossings(edges: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row that an edge meets, where it does, and whether that counts: a vertex must not count for two edges."""
    ends = edges[:, edges[0, :, 0] != edges[1, :, 0]]
    low, high = ends[..., 0].min(axis=0), ends[..., 0].max(axis=0)
    first = np.ceil(low).clip(0, count).astype(int)
    counts = ((np.floor(high) + 1).clip(0, count).astype(int) - first).clip(0)
    which = np.repeat(np.arange(len(first)), counts)
    rows = first[which] + np.arange(len(which)) - (counts.cumsum() - counts)[which]
    here, there = ends[:, which]
    places = here[:, 1] + (rows - here[:, 0]) / (there[:, 0] - here[:, 0]) * (there[:, 1] - here[:, 1])
    return rows, places, rows < high[which]


def _with_keyhole(outline: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """The channel runs from the hole's top straight up a column of pixels, on which each outline has a vertex."""
    top = int(hole[:, 1].argmin())
    above = np.flatnonzero(np.isclose(outline[:, 0], hole[top, 0], rtol=0) & (outline[:, 1] < hole[top, 1]))
    gate = above[outline[above, 1].argmax()]
    return np.concatenate([outline[: gate + 1], hole[top:], hole[: top + 1], outline[gate:]])


def _corners_only(polygon: np.ndarray) -> np.ndarray:
    before, after = polygon - np.roll(polygon, 1, axis=0), np.roll(polygon, -1, axis=0) - polygon
    return polygon[np.abs(before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0]) > 1e-9]
