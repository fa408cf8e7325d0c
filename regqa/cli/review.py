"""Subcommands for looking at a study and deciding on its scans."""

from typing import Any

import click

from regqa.cli import options
from regqa.core.choices import Decision
from regqa.core.messages import log


@click.command()
@options.cohort
@options.path_argument("folder")
@click.option("-o", "--output", type=options.PATH, metavar="FILE", help="The page.  [default: FOLDER/report.html]")
@click.option(
    "--show",
    metavar="ID|MOVING/FIXED",
    multiple=True,
    help="Include the pictures of this scan or registration in any case. May be repeated.",
)
@options.atlases
@options.jobs
def report(**settings: Any) -> None:
    """Write the page on which a study is reviewed.

    FOLDER is laid out as run leaves it.
    """
    from regqa.pipeline.reporting import report

    log.info("Wrote %s", report(**settings))


@click.command()
@options.cohort
@options.path_argument("folder")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@options.path_option("--ratings", "The decisions that the report has downloaded.")
@click.option("--as-atlas", is_flag=True, help="Also make atlases of the scans that are accepted here.")
@click.option("--reject", is_flag=True, help="Reject the IDs instead.")
@click.option("--withdraw", is_flag=True, help="Take back the decisions on the IDs.")
@click.option("--comment", metavar="TEXT", help="Keep this with the IDs.")
def accept(reject: bool, withdraw: bool, **settings: Any) -> None:
    """Keep your decisions in a study.

    FOLDER is the output of run. An accepted segmentation stays as it is in later runs, and a rejected scan is marked in
    every table.
    """
    from regqa.pipeline.accepting import accept

    if reject and withdraw:
        raise click.UsageError("give --reject or --withdraw, and not both")
    accept(decision=Decision.REJECTED if reject else Decision.UNDECIDED if withdraw else Decision.ACCEPTED, **settings)
