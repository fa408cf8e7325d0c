"""Subcommands that judge and use a cohort's registrations."""

import math
from typing import Any

import click

from regqa.cli import options
from regqa.core.choices import Fusion, Method


@click.command("estimate-error")
@options.cohort
@options.pairs
@options.output("The table of verdicts.")
@options.path_option("--maps", "Also write each pair's error in mm, as DIR/<moving id>/<fixed id>.nii.gz.", "DIR")
@options.atlases
@options.jobs
@options.strict
def estimate_error(strict: bool, **settings: Any) -> None:
    """Judge every registration, with no labels."""
    from regqa.pipeline.errors import estimate_error

    options.exit_if_failed([each.verdict for each in estimate_error(**settings).values()], strict)


@click.command("compose-loops")
@options.cohort
@options.pairs
@options.output("The loop table (.npz).")
@options.atlases
@options.jobs
@options.shard
def compose_loops(shard: tuple[int, int] | None, **settings: Any) -> None:
    """Compose every loop and gather the evidence.

    After shards, run it once more without --shard to join their parts.
    """
    from regqa.execution.shards import Shard
    from regqa.pipeline.compose import compose_loops

    compose_loops(shard=Shard(*shard) if shard else None, **settings)


@click.command("estimate-dice")
@options.path_argument("loops")
@options.output("The table of estimates.")
@click.option(
    "--method",
    type=click.Choice(Method.names()),
    default="calibrated",
    show_default=True,
)
@click.option("--per-target", is_flag=True, help="Solve one system of loops for each target, with the atlases only.")
def estimate_dice(**settings: Any) -> None:
    """Estimate the Dice of every atlas on every target."""
    from regqa.pipeline.estimate import estimate_dice

    estimate_dice(**settings)


@click.command("select-atlas")
@options.path_argument("dice")
@options.output("The table of chosen atlases.")
@click.option(
    "--top", type=click.IntRange(1), metavar="K", default=1, show_default=True, help="Atlases to list for each target."
)
def select_atlas(**settings: Any) -> None:
    """Name the best atlas for each target."""
    from regqa.pipeline.estimate import select_atlas

    select_atlas(**settings)


@click.command()
@options.cohort
@options.pairs
@options.path_argument("dice")
@options.output("The folder for <id>.nii.gz and volumes.csv.", "DIR")
@click.option("--fusion", type=click.Choice(Fusion.names()), default="weighted", show_default=True)
@options.formats
@options.atlases
@options.jobs
def segment(**settings: Any) -> None:
    """Fuse the atlases' labels on each target."""
    from regqa.pipeline.segmentation import segment

    segment(**settings)


@click.command()
@options.cohort
@options.pairs
@options.output("The folder for tables and plots.", "DIR")
@click.option(
    "--splits",
    type=click.IntRange(1),
    default=20,
    show_default=True,
    help="Random splits for each number of atlases and targets.",
)
@options.jobs
def evaluate(**settings: Any) -> None:
    """Test every estimator on a fully labelled cohort."""
    from regqa.pipeline.evaluation import evaluate

    means = evaluate(**settings)
    click.echo(
        f"{'method':<20}"
        + "".join(f"{name:>12}" for name in ("r", "ρ", "Dice lost", "rank error", "mean error", "coverage"))
    )
    for method, scores in means.items():
        click.echo(f"{method:<20}" + "".join(f"{'-' if math.isnan(value) else f'{value:.3f}':>12}" for value in scores))
