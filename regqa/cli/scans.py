"""Subcommands for the forest, organs and one pair."""

import math
import re
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from regqa.cli import options
from regqa.core.choices import Model, Optimizer

if TYPE_CHECKING:
    from regqa.core.assessment import Assessment


def _parse_names(_context: click.Context, _option: click.Parameter, text: str | None) -> dict[int, str]:
    matches = [re.fullmatch(r"\s*(\d+)\s*=(.+)", part) for part in text.split(",")] if text else []
    if not all(matches):
        raise click.BadParameter("write VALUE=NAME with commas between, such as 1=liver,2=spleen")
    return {int(match[1]): match[2] for match in matches if match}


@click.command("train-forest")
@options.cohort
@options.output("The forest, an NPZ file.")
@options.path_option("--boxes", "Learn from this table of boxes, not from the cohort's labels.")
@click.option(
    "--names",
    metavar="1=liver,2=spleen",
    callback=_parse_names,
    help="Organ names for label values.  [default: from dataset.json]",
)
@options.names_option("--organs", "NAME,NAME", "Learn only these organs.")
@click.option(
    "--variations",
    type=click.IntRange(1),
    default=12,
    show_default=True,
    help="Random variations of each scan to learn from.",
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@options.jobs
def train_forest(variations: int, **settings: Any) -> None:
    """Learn where organs lie, from labelled CT scans."""
    from regqa.organs.train import Effort
    from regqa.pipeline.training import train_forest

    training = train_forest(effort=Effort(variations=variations), **settings)
    click.echo(f"Wall error on {training.held_out} held-out scans:")
    for organ, error in zip(training.forest.organs, training.wall_errors, strict=True):
        click.echo(f"  {organ:<24}{'in none of them' if math.isnan(error) else f'{error:5.1f} mm'}")


@click.command()
@options.path_argument("image", metavar="IMAGE|COHORT")
@options.output("The table of boxes, or a folder of them for a cohort.")
@options.forest
@options.path_option("--maps", "Also write the probability maps, one volume for each organ.")
@options.path_option("--plot", "Also draw the boxes on the scan, as PNG, JPEG, PDF or SVG.")
@options.jobs
def localize(**settings: Any) -> None:
    """Find the organs' boxes in CT.

    For a cohort, each output is a folder with a file for each scan.
    """
    from regqa.pipeline.single import localize

    localize(**settings)


@click.command()
@options.path_argument("image")
@options.output("The folder for <organ>.nii.gz.", "DIR")
@options.names_option("--organs", "NAME,NAME", "Only these organs.")
@click.option(
    "--margin", type=click.FloatRange(0), default=10.0, show_default=True, metavar="MM", help="Around each box."
)
@options.forest
@options.path_option("--boxes", "The scan's boxes, as localize writes them.")
def crop(**settings: Any) -> None:
    """Cut each organ in view out of a CT scan."""
    from regqa.pipeline.organs import crop

    crop(**settings)


@click.command("register-linear")
@options.path_argument("fixed")
@options.path_argument("moving")
@options.output("An ITK transform (.tfm) from fixed to moving points.")
@click.option("--model", type=click.Choice(Model.names()), default="affine", show_default=True)
@click.option("--optimizer", type=click.Choice(Optimizer.names()), default="sgd", show_default=True)
@options.forest
@options.path_option("--fixed-boxes", "The fixed scan's boxes, as localize writes them.")
@options.path_option("--moving-boxes", "The moving scan's boxes.")
@click.option("--no-organs", is_flag=True, help="Go by the images alone.")
@options.fixed_mask
@options.moving_mask
@options.warped
@options.jobs
@options.strict
def register_linear(no_organs: bool, strict: bool, **settings: Any) -> None:
    """Align two scans, guided by organs in torso CT."""
    from regqa.pipeline.single import register_linear

    register_linear(use_organs=not no_organs, on_verdict=partial(_announce, strict=strict), **settings)


@click.command()
@options.path_argument("fixed")
@options.path_argument("moving")
@options.output("The pair file (.npz).")
@options.path_option("--initial", "Take this ITK transform as the linear part.")
@options.forest
@options.fixed_mask
@options.moving_mask
@options.warped
@options.jobs
@options.strict
def register(strict: bool, **settings: Any) -> None:
    """Register two scans, linearly and then deformably."""
    from regqa.pipeline.single import register

    _announce(register(**settings).assess(), strict)


@click.command()
@options.path_argument("fixed")
@options.path_argument("moving")
@click.argument("transform", nargs=-1, required=True)
@click.option("-o", "--output", type=options.PATH, metavar="FILE", help="The verdict, as a table of one row.")
@options.tool
@click.option("--map", "error_map", type=options.PATH, metavar="FILE", help="The error in mm, on the fixed grid.")
@options.path_option("--plot", "Edges, a checkerboard and the error, as PNG, JPEG, PDF or SVG.")
@options.forest
@options.fixed_mask
@options.moving_mask
@options.jobs
@options.strict
def assess(strict: bool, **settings: Any) -> None:
    """Judge one registration, whoever made it.

    TRANSFORM is a pair file, or another tool's files as that tool takes them.
    """
    from regqa.pipeline.assessment import assess

    _announce(assess(**settings), strict)


def _announce(assessment: "Assessment", strict: bool) -> None:
    click.echo(assessment)
    options.exit_if_failed([assessment.verdict], strict)


@click.command()
@options.path_argument("image")
@options.output("The NIfTI file.")
def convert(**settings: Any) -> None:
    """Write a scan as NIfTI, as regqa reads it."""
    from regqa.pipeline.converting import convert

    convert(**settings)
