"""The options of run that send work to a cluster."""

import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

if TYPE_CHECKING:
    from regqa.execution.slurm import Slurm


def _parse_minutes(text: str) -> int:
    """Slurm's notation: minutes, minutes:seconds, hours:minutes:seconds, or days-hours[:minutes[:seconds]]."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text)):
        raise click.BadParameter("write minutes, or Slurm's hours:minutes:seconds or days-hours")
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = int(match[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
    return math.ceil(seconds / 60)


def _request(*names: str, metavar: str, default: str, parse: Callable[[str], object], what: str) -> Callable:
    """An option for something that each job asks for, unless its value is the word "site"."""
    return click.option(
        *names,
        metavar=metavar,
        default=default,
        show_default=True,
        callback=lambda _context, _option, text: None if text == "site" else parse(text),
        help=f'Slurm: each job\'s {what}. "site" leaves it to the site.',
    )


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
    _request(
        "--time",
        "minutes",
        metavar="TIME",
        default="60",
        parse=_parse_minutes,
        what="limit, as minutes or H:MM:SS, or 0 for none",
    ),
    _request("--memory", metavar="SIZE", default="4G", parse=str, what="memory"),
    _request("--cpus", metavar="N", default="1", parse=click.IntRange(1), what="CPUs"),
    click.option(
        "--array-size",
        type=click.IntRange(1, 1000),
        metavar="N",
        help="Slurm: jobs in an array.  [default: about ten minutes of work each]",
    ),
    click.option(
        "--sbatch",
        metavar="OPTION",
        multiple=True,
        help="Slurm: one more option for sbatch, as in --sbatch=--qos=long. May be repeated.",
    ),
)


def options(command: Callable) -> Callable:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def chosen(executor: str, **settings: Any) -> "Slurm | None":
    """What the options ask of Slurm, or None to work on this machine."""
    if executor == "slurm":
        from regqa.execution.slurm import Slurm

        return Slurm(**settings)
    context = click.get_current_context()
    if any(context.get_parameter_source(name) is ParameterSource.COMMANDLINE for name in settings):
        raise click.UsageError("the Slurm options need --executor slurm")
    return None
