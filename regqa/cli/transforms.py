"""Subcommands that apply or export a transform."""

from typing import Any

import click

from regqa.cli import options
from regqa.core.choices import Space

_moving_scan = options.path_option("--reference", "The moving scan, if a pair file from 0.1.0 asks for it.", "IMAGE")


@click.command()
@options.path_argument("source", metavar="INPUT")
@options.path_argument("transform")
@click.option(
    "--reference", type=options.PATH, required=True, metavar="IMAGE", help="The image whose grid the output takes."
)
@options.output("The warped image (.nii.gz).")
@click.option("--labels", is_flag=True, help="INPUT is a label map.")
@click.option("--inverse", is_flag=True, help="INPUT is in the fixed space, and the reference in the moving space.")
def warp(**settings: Any) -> None:
    """Apply a transform to an image or a series.

    INPUT is in the moving space, and the reference in the fixed space. TRANSFORM is a pair file, an ITK transform or an
    ITK displacement field.
    """
    from regqa.pipeline.single import warp

    warp(**settings)


@click.command("warp-points")
@options.path_argument("points")
@options.path_argument("transform")
@click.option(
    "--from", "from_scan", type=click.Choice(Space.names()), required=True, help="The scan that the points are in."
)
@options.output("The same table, with the points in the other scan.")
@_moving_scan
def warp_points(**settings: Any) -> None:
    """Move points from one scan into the other.

    POINTS is a table with the columns x, y and z, in RAS millimetres.
    """
    from regqa.pipeline.points import warp_points

    warp_points(**settings)


@click.command("export-transform")
@options.path_argument("pair_file")
@options.output("The field (.nii.gz).")
@click.option("--inverse", is_flag=True, help="From moving to fixed points, on the moving scan's grid.")
@options.path_option("--jacobian", "Also write the Jacobian determinant, on the same grid.")
@_moving_scan
def export_transform(**settings: Any) -> None:
    """Write a pair file as one ITK displacement field."""
    from regqa.pipeline.single import export_transform

    export_transform(**settings)
