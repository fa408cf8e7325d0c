"""A registration in three planes: as edges, as a checkerboard, and as its error."""

import textwrap

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage

from regqa.core.assessment import Assessment
from regqa.core.image import IDENTITY
from regqa.core.resample import warp_image
from regqa.core.transform import Transform
from regqa.registration.pyramid import Pyramid
from regqa.report.pictures import mark_sides
from regqa.report.views import where_to_look

_ROWS = ("moving edges on the fixed scan", "checkerboard", "estimated error")
_SQUARES = 7
_EDGE_SHARE = 0.3  # of the ridges, the strongest
_EDGE_COLOUR = (1.0, 0.25, 0.1)


def registration_figure(
    fixed: Pyramid, moving: Pyramid, transform: Transform, assessment: Assessment, title: str = ""
) -> Figure:
    image, errors = fixed.finest, assessment.errors
    cuts = [0] if image.grid.ndim == 2 else [2, 1, 0]
    shapes = [np.delete(image.grid.shape, cut) for cut in cuts]
    heights = [float(np.clip(height / width, 0.2, 1.2)) for width, height in shapes]
    figure = Figure(figsize=(8, 1 + 2.35 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(cuts), len(_ROWS), squeeze=False, height_ratios=heights)
    through, same = (
        image.grid.nearest(where_to_look(image.grid, assessment)),
        Transform.from_matrix(IDENTITY, image.grid),
    )
    most = max(2.5 * np.nan_to_num(assessment.error_mm), 3 * image.grid.mean_spacing)
    for (edges, board, error), cut in zip(panels, cuts, strict=True):
        plane = image.cropped(
            tuple(slice(at, at + 1) if axis == cut else slice(None) for axis, at in enumerate(through))
        )
        grey, warped = (
            each.voxels.take(0, cut).T for each in (plane, warp_image(moving.finest, transform, plane.grid, 0))
        )
        rows, columns = np.indices(grey.shape) * _SQUARES // max(grey.shape)
        coloured = np.where(_edges(warped)[..., None], _EDGE_COLOUR, grey.clip(0, 1)[..., None])
        for axes, picture in ((edges, coloured), (board, np.where((rows + columns) % 2, warped, grey)), (error, grey)):
            axes.imshow(picture, "gray", origin="lower", vmin=0, vmax=1, interpolation="bilinear")
            axes.set_axis_off()
        if errors:
            sizes = warp_image(errors, same, plane.grid, np.nan).voxels.take(0, cut).T
            shown = error.imshow(sizes, "inferno", origin="lower", vmin=0, vmax=most, alpha=0.65)
        if len(cuts) > 1:
            mark_sides(edges, cut)
    for axes, name in zip(panels[0], _ROWS, strict=True):
        axes.set_title(name, size=9)
    if errors:
        figure.colorbar(shown, ax=panels[:, -1], label="mm", shrink=0.6, extend="max")
    if title:
        figure.suptitle("\n".join([title, *textwrap.wrap(str(assessment), 110)]), size=9, parse_math=False)
    return figure


def _edges(grey: np.ndarray) -> np.ndarray:
    """Where the slope is steeper than one pixel further up or down it, and among the steepest."""
    slopes = np.array([ndimage.gaussian_filter(grey, 1.0, order=order) for order in ((1, 0), (0, 1))])
    steepness = np.hypot(*slopes)
    step, places = slopes / (steepness + 1e-9), np.indices(grey.shape)
    beside = np.maximum(*(ndimage.map_coordinates(steepness, places + sign * step, order=1) for sign in (1, -1)))
    ridges = (steepness > beside) & (steepness > 1e-3)
    return ridges & (steepness >= np.quantile(steepness[ridges], 1 - _EDGE_SHARE)) if ridges.any() else ridges
