"""The command line. Each subcommand parses, calls one library function and prints.

The library is imported inside the subcommands, so that --help need not wait for NumPy and Numba.
"""

import atexit
import gc
import logging
import os
import signal
import sys
from typing import Any

import click

from regqa import __version__
from regqa.cli import cohorts, masks, quality, review, scans, transforms
from regqa.core.errors import RegqaError
from regqa.execution.process import ONE_THREAD, collect_garbage_seldom, spare_nibabel_pydicom


class _Commands(click.Group):
    """Lists the commands in the order of use, and turns a fault in the input into one line for each cause."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (RegqaError, MemoryError) as error:
            lines = str(error).splitlines() if isinstance(error, RegqaError) else ["ran out of memory"]
        except KeyboardInterrupt:
            click.echo("Stopped. Run the same command again to carry on.", err=True)
            ctx.exit(130)
        for line in lines:
            click.echo(f"Error: {line}", err=True)
        ctx.exit(1)


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write("Warning: " * (record.levelno >= logging.WARNING) + record.getMessage(), sys.stderr)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__)
@click.option("-q", "--quiet", is_flag=True, help="Print warnings and errors only.")
def cli(quiet: bool) -> None:
    """Medical image registration that knows when it has failed.

    Start with "regqa run COHORT -o OUT". A COHORT is a CSV with the columns id, image and labels, or a folder with
    images/ and labels/. Scans with labels, if there are any, are the atlases.
    """
    log = logging.getLogger("regqa")
    log.handlers = [_Lines()]
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)  # what matters of a header is raised


for command in (
    cohorts.run,
    cohorts.check,
    scans.train_forest,
    scans.localize,
    scans.crop,
    scans.register_linear,
    scans.register,
    scans.assess,
    cohorts.register_all_pairs,
    cohorts.import_transforms,
    quality.estimate_error,
    quality.compose_loops,
    quality.estimate_dice,
    quality.select_atlas,
    quality.segment,
    masks.score,
    masks.pack,
    masks.apply,
    review.report,
    review.accept,
    cohorts.status,
    transforms.warp,
    transforms.warp_points,
    transforms.export_transform,
    scans.convert,
    quality.evaluate,
):
    cli.add_command(command)


def main() -> None:
    os.environ.update(ONE_THREAD)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a time limit gets the same clean stop as Ctrl-C
    collect_garbage_seldom()
    spare_nibabel_pydicom()
    atexit.register(gc.freeze)  # spares Python a last search for garbage
    cli(prog_name="regqa")
