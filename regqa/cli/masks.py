"""Subcommands for other tools' masks, and for scans that come one at a time."""

from typing import Any

import click

from regqa.cli import options


@click.command()
@options.cohort
@options.pairs
@click.option("--predictions", type=options.PATH, required=True, metavar="DIR", help="The masks, as DIR/<id>.nii.gz.")
@options.output("The table of scores.")
@options.atlases
@options.jobs
def score(**settings: Any) -> None:
    """Estimate the Dice of another tool's masks."""
    from regqa.pipeline.scoring import score

    score(**settings)


@click.command()
@options.cohort
@options.pairs
@options.output("The pack (.npz).")
@options.atlases
@options.jobs
def pack(**settings: Any) -> None:
    """Put the atlases and their calibration in one file.

    The pack holds the atlases' pictures, so share it as you would the scans.
    """
    from regqa.pipeline.packing import pack

    pack(**settings)


@click.command()
@options.path_argument("pack")
@options.path_argument("image")
@options.output("The label map.")
@options.formats
@options.path_option("--table", "Also write the volumes, estimates and flags, with the columns of volumes.csv.")
@options.path_option("--prediction", "Also score another tool's mask of this scan.")
@options.path_option("--mask", "Only the scan's voxels inside this mask count in registration.")
@options.jobs
def apply(**settings: Any) -> None:
    """Segment one new scan with a pack."""
    from regqa.pipeline.packing import apply

    click.echo(apply(**settings))
