"""Subcommands that check and register a cohort."""

import math
import re
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from regqa.cli import options


def _parse_minutes(_context: click.Context, _option: click.Parameter, text: str) -> int:
    """Slurm's notation: minutes, minutes:seconds, hours:minutes:seconds, or days-hours[:minutes[:seconds]]."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text)):
        raise click.BadParameter("write minutes, or Slurm's hours:minutes:seconds or days-hours")
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = int(match[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
    return max(1, math.ceil(seconds / 60))


@click.command()
@options.cohort
@options.output("The folder for all results.", "DIR")
@options.forest
@options.atlases
@options.partners
@options.jobs
@options.dry_run
@click.option(
    "--executor",
    type=click.Choice(["local", "slurm"]),
    default="local",
    show_default=True,
    help="Where pairs and loops are computed.",
)
@click.option("--partition", metavar="NAME", help="Slurm: the partition.")
@click.option("--account", metavar="NAME", help="Slurm: the account.")
@click.option(
    "--time",
    "minutes",
    metavar="TIME",
    default="60",
    show_default=True,
    callback=_parse_minutes,
    help="Slurm: each job's limit, as minutes or H:MM:SS.",
)
@click.option("--memory", metavar="SIZE", default="4G", show_default=True, help="Slurm: each job's memory.")
@click.option(
    "--cpus", type=click.IntRange(1), metavar="N", default=1, show_default=True, help="Slurm: each job's CPUs."
)
@click.option(
    "--array-size",
    type=click.IntRange(1, 1000),
    metavar="N",
    help="Slurm: jobs in an array.  [default: about ten minutes of work each]",
)
@click.pass_context
def run(
    context: click.Context,
    /,
    cohort: Path,
    output: Path,
    forest: Path | None,
    atlases: options.Names,
    partners: Any,
    jobs: int | None,
    dry_run: bool,
    executor: str,
    **slurm: Any,
) -> None:
    """Go from a cohort to its report.

    Run it again to carry on after a stop or a change: only what is missing or stale is redone.
    """
    from regqa.pipeline.all_pairs import PairSettings
    from regqa.pipeline.chain import run
    from regqa.pipeline.slurm import Slurm

    if executor == "local" and any(context.get_parameter_source(name) is ParameterSource.COMMANDLINE for name in slurm):
        raise click.UsageError("the Slurm options need --executor slurm")
    settings = PairSettings(forest, partners=partners, atlases=atlases)
    run(cohort, output, settings, jobs, Slurm(**slurm) if executor == "slurm" else None, dry_run)


@click.command()
@options.cohort
@options.atlases
@options.jobs
def check(**settings: Any) -> None:
    """List all of a cohort's problems."""
    from regqa.pipeline.survey import check_cohort

    survey = check_cohort(**settings)
    names = survey.cohort.label_names
    labels = ", ".join(
        f"{value} ({names[value]})" if value in names else str(value) for value in survey.labels.tolist()
    )
    click.echo(
        f"{len(survey.facts)} scans in {survey.facts[0].ndim}D, {len(survey.cohort.atlases)} of them atlases, "
        f"with labels {labels}. No problems found."
    )


@click.command("register-all-pairs")
@options.cohort
@options.output("The folder of pair files.", "DIR")
@options.forest
@options.path_option("--boxes", "Use the boxes in DIR/<id>.csv where there are any.", "DIR")
@options.path_option("--linear", "Use the transforms in DIR/<moving id>/<fixed id>.tfm where there are any.", "DIR")
@options.atlases
@options.partners
@options.jobs
@options.shard
@options.dry_run
def register_all_pairs(
    cohort: Path, output: Path, jobs: int | None, shard: tuple[int, int] | None, dry_run: bool, **settings: Any
) -> None:
    """Register a cohort's scans onto each other."""
    from regqa.pipeline.all_pairs import PairSettings, register_all_pairs
    from regqa.pipeline.plan import Shard

    register_all_pairs(cohort, output, PairSettings(**settings), jobs, Shard(*shard or ()), dry_run)


@click.command("import-transforms")
@options.cohort
@options.path_argument("table")
@options.output("The folder of pair files.", "DIR")
@options.atlases
@options.jobs
def import_transforms(output: Path, **settings: Any) -> None:
    """Bring in other tools' registrations.

    They may come from ANTs, greedy, elastix or ITK. TABLE has the columns moving, fixed, tool and files. Put a
    semicolon between a pair's files, or give them the columns file1, file2 and so on.
    """
    from regqa.pipeline.importing import import_transforms

    import_transforms(pairs=output, **settings)


@click.command()
@options.path_argument("paths", nargs=-1, required=True, metavar="[COHORT] FOLDER")
@options.atlases
@click.pass_context
def status(context: click.Context, paths: tuple[Path, ...], atlases: options.Names) -> None:
    """Show what is done, failed and left.

    FOLDER is a pairs folder or the output of run. With the COHORT, changed scans and labels are noticed too.
    """
    from regqa.pipeline.pair_folder import State
    from regqa.pipeline.status import status

    if len(paths) > 2:
        raise click.UsageError("give a folder, or a cohort and a folder", context)
    found = status(paths[-1], paths[0] if len(paths) == 2 else None, atlases)
    kinds = ", ".join(
        f"{count:,} {state.value}" for state, count in found.pairs.items() if state not in (State.DONE, State.FAILED)
    )
    click.echo(
        f"pairs: {found.pairs[State.DONE]:,} done, {found.pairs[State.FAILED]:,} failed, {found.left:,} left"
        + f" ({kinds})" * bool(kinds)
    )
    for pair, cause in found.failures.items():
        click.echo(f"  failed: {pair}: {cause}")
    for name in found.changed_scans:
        click.echo(f"  new or changed: {name}")
    for name, state in found.outputs.items():
        click.echo(f"{name}: {state.value}")
    if found.left or found.failures or found.changed_scans or set(found.outputs.values()) - {State.DONE}:
        click.echo(f"Carry on with {found.mending_command}.")
