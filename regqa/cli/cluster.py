"""The options of run that send work to a cluster."""

import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

if TYPE_CHECKING:
    from regqa.pipeline.slurm import Slurm


def _parse_minutes(_context: click.Context, _option: click.Parameter, text: str) -> int:
    """Slurm's notation: minutes, minutes:seconds, hours:minutes:seconds, or days-hours[:minutes[:seconds]]."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text)):
        raise click.BadParameter("write minutes, or Slurm's hours:minutes:seconds or days-hours")
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = int(match[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
    return max(1, math.ceil(seconds / 60))


_OPTIONS = (
    click.option(
        "--executor",
        type=click.Choice(["local", "slurm"]),
        default="local",
        show_default=True,
        help="Where pairs and loops are computed.",
    ),
    click.option("--partition", metavar="NAME", help="Slurm: the partition."),
    click.option("--account", metavar="NAME", help="Slurm: the account."),
    click.option(
        "--time",
        "minutes",
        metavar="TIME",
        default="60",
        show_default=True,
        callback=_parse_minutes,
        help="Slurm: each job's limit, as minutes or H:MM:SS.",
    ),
    click.option("--memory", metavar="SIZE", default="4G", show_default=True, help="Slurm: each job's memory."),
    click.option(
        "--cpus", type=click.IntRange(1), metavar="N", default=1, show_default=True, help="Slurm: each job's CPUs."
    ),
    click.option(
        "--array-size",
        type=click.IntRange(1, 1000),
        metavar="N",
        help="Slurm: jobs in an array.  [default: about ten minutes of work each]",
    ),
)


def options(command: Callable) -> Callable:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def chosen(executor: str, **settings: Any) -> "Slurm | None":
    """What the options ask of Slurm, or None to work on this machine."""
    if executor == "slurm":
        from regqa.pipeline.slurm import Slurm

        return Slurm(**settings)
    context = click.get_current_context()
    if any(context.get_parameter_source(name) is ParameterSource.COMMANDLINE for name in settings):
        raise click.UsageError("the Slurm options need --executor slurm")
    return None
