"""Slices of scans with boxes or contours on them."""

import base64
import io
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from regqa.core.boxes import LEAST_IN_VIEW, Boxes
from regqa.core.colours import colour_of
from regqa.core.errors import RegqaError
from regqa.core.image import Image, bounding_region
from regqa.io.files import PathLike, atomic
from regqa.organs.features import coarsen
from regqa.organs.hounsfield import why_not_hounsfield

_VIEWS = {2: ("axial", "L", "R"), 1: ("coronal", "L", "R"), 0: ("sagittal", "P", "A")}  # by the axis that is cut
_SOFT_TISSUE = (-250, 450)
_SHADING = np.array([(0, 0, 0, 0), (1, 0.15, 0.15, 0.55), (0.2, 0.5, 1, 0.55)])  # the same, more and less
_PLOT_FORMATS = ("png", "pdf", "svg", "jpg", "jpeg")


def check_picture_name(path: PathLike) -> str:
    """Its format."""
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in _PLOT_FORMATS:
        raise RegqaError(f"{path}: a picture's name must end in one of {', '.join(_PLOT_FORMATS)}")
    return kind


def save_figure(path: PathLike, figure: Figure) -> None:
    kind = check_picture_name(path)
    with atomic(path) as scratch:
        figure.savefig(scratch, format=kind, dpi=110)


def data_url(figure: Figure) -> str:
    stream = io.BytesIO()
    figure.savefig(stream, format="jpeg", dpi=100, pil_kwargs={"quality": 85, "subsampling": 0})
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"


def mark_sides(axes: Axes, cut: int) -> None:
    for side, name in enumerate(_VIEWS[cut][1:]):
        axes.text(
            0.02 + 0.96 * side, 0.5, name, color="white", size=8, ha=("left", "right")[side], transform=axes.transAxes
        )


def plot_boxes(path: PathLike, scan: Image, boxes: Boxes) -> None:
    """The boxes that are in view, on the mean of the middle of the body from the front and from the side."""
    coarse = coarsen(scan)
    corners = coarse.grid.corners()
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    for axes, cut in zip(figure.subplots(1, 2), (1, 0), strict=True):
        across, depth = 1 - cut, coarse.grid.shape[cut]
        picture = coarse.voxels.clip(-400, 500).take(range(depth // 4, depth - depth // 4), cut).mean(axis=cut)
        limits = [limit(corners[:, axis]) for axis in (across, 2) for limit in (np.min, np.max)]
        axes.imshow(picture.T, "gray", origin="lower", extent=limits, interpolation="bicubic")
        for number in np.flatnonzero(boxes.in_view > LEAST_IN_VIEW).tolist():
            low, high = boxes.faces[number, 0::2][[across, 2]], boxes.faces[number, 1::2][[across, 2]]
            name = boxes.organs[number].replace("$", r"\$")
            axes.add_patch(
                Rectangle(
                    tuple(low),
                    *(high - low),
                    fill=False,
                    color=colour_of(number),
                    linewidth=1.5,
                    label=name if cut else None,
                )
            )
        axes.set(title=_VIEWS[cut][0], xlabel=f"{'xy'[across]} (mm, RAS)", ylabel="z (mm)")
    if (boxes.in_view > LEAST_IN_VIEW).any():
        figure.legend(loc="outside right center", frameon=False)
    save_figure(path, figure)


def contour_picture(scan: Image, focus: int, numbered: np.ndarray, reference: np.ndarray | None = None) -> str:
    """A JPEG data URL of slices through the label `focus`, or else through any, with every label's contour.

    With a `reference`, what the map has more or less than that is shaded, and the slices pass through most of it.
    """
    other = numbered if reference is None else reference
    mask = (numbered == focus) | (other == focus)
    mask = mask if mask.any() else numbered > 0
    tight = bounding_region(mask)
    reach = 0.45 * scan.grid.cropped(tight).extent[scan.grid.axes].max()
    region = bounding_region(mask, np.ceil(reach / scan.grid.spacing).astype(int))
    scan, numbered, other, mask = scan.cropped(region), numbered[region], other[region], mask[region]
    shading = np.where(numbered == other, 0, np.where((numbered > 0) & (other != focus), 1, 2))
    mask = differs if (differs := mask & (shading > 0)).any() else mask
    window = (
        np.percentile(scan.voxels.ravel()[:: scan.grid.size // 100_000 | 1], [1, 99.5])
        if why_not_hounsfield(scan)
        else _SOFT_TISSUE
    )
    cuts = [0] if scan.grid.ndim == 2 else list(_VIEWS)
    figure = Figure(figsize=(7.2, 2.5), facecolor="black")
    figure.subplots_adjust(0, 0, 1, 1, 0.02)
    for axes, cut in zip(figure.subplots(1, len(cuts), squeeze=False)[0], cuts, strict=True):
        areas = mask.sum(axis=tuple(axis for axis in range(3) if axis != cut))
        place = int(areas.argmax()) if areas.any() else len(areas) // 2
        _draw_slice(axes, scan, numbered, cut, place, window)
        if reference is not None:
            axes.imshow(_SHADING[shading.take(place, cut).T], origin="lower", aspect=axes.get_aspect())
    return data_url(figure)


def _draw_slice(
    axes: Axes, scan: Image, numbered: np.ndarray, cut: int, place: int, window: np.ndarray | tuple[int, int]
) -> None:
    across, up = np.delete(scan.grid.spacing, cut)
    axes.imshow(
        scan.voxels.take(place, cut).T,
        "gray",
        origin="lower",
        aspect=up / across,
        vmin=window[0],
        vmax=window[1],
        interpolation="bilinear",
    )
    labels = numbered.take(place, cut).T
    for number in np.unique(labels[labels > 0]):
        axes.contour(labels == number, [0.5], colors=colour_of(number - 1), linewidths=1.1)
    if scan.grid.ndim == 3:
        mark_sides(axes, cut)
    axes.set_axis_off()
