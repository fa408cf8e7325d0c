"""Pictures as files, and a scan with its organs' boxes."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from regqa.core.boxes import LEAST_IN_VIEW, Boxes
from regqa.core.colours import colour_of
from regqa.core.errors import RegqaError
from regqa.core.image import Image
from regqa.io.files import PathLike, atomic
from regqa.organs.features import coarsen

_VIEWS = {2: ("axial", "L", "R"), 1: ("coronal", "L", "R"), 0: ("sagittal", "P", "A")}  # by the axis that is cut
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
