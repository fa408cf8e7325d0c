"""Subcommands that check and register a cohort."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from regqa.cli import cluster, options


@click.command()
@options.cohort
@options.output("The folder for all results.", "DIR")
@options.template
@options.template_labels
@options.transforms
@options.tool
@options.path_option("--predictions", "Also score another tool's masks, DIR/<id>.nii.gz.", "DIR")
@options.formats
@options.forest
@options.boxes
@options.linear
@options.forget
@options.atlases
@options.partners
@options.jobs
@options.dry_run
@options.strict
@cluster.options
def run(
    cohort: Path, output: Path, jobs: int | None, dry_run: bool, strict: bool, predictions: Path | None, **given: Any
) -> None:
    """Go from a cohort to its report.

    Run it again to carry on after a stop or a change: only what is missing or stale is redone.
    """
    from regqa.pipeline.all_pairs import PairSettings
    from regqa.pipeline.chain import run
    from regqa.study.scan_tables import read_scan_verdicts

    settings = PairSettings(**{setting.name: given.pop(setting.name) for setting in fields(PairSettings)})
    formats = given.pop("formats")
    layout = run(cohort, output, settings, jobs, cluster.chosen(**given), dry_run, predictions, formats)
    if strict and not dry_run:
        options.exit_if_failed(read_scan_verdicts(layout.scans).values(), strict)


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
    labelled = f"{len(survey.cohort.atlases)} of them atlases, with labels {labels}" if labels else "with no labels"
    click.echo(f"{len(survey.facts)} scans in {survey.facts[0].ndim}D, {labelled}. No problems found.")


@click.command("register-all-pairs")
@options.cohort
@options.output("The folder of pair files.", "DIR")
@options.template
@options.transforms
@options.tool
@options.forest
@options.boxes
@options.linear
@options.forget
@options.atlases
@options.partners
@options.jobs
@options.shard
@options.dry_run
def register_all_pairs(
    cohort: Path, output: Path, jobs: int | None, shard: tuple[int, int] | None, dry_run: bool, **settings: Any
) -> None:
    """Register a cohort's scans onto each other."""
    from regqa.execution.shards import Shard
    from regqa.pipeline.all_pairs import PairSettings, register_all_pairs

    register_all_pairs(cohort, output, PairSettings(**settings), jobs, Shard(*shard or ()), dry_run)


@click.command("import-transforms")
@options.cohort
@options.path_argument("table")
@options.output("The folder of pair files.", "DIR")
@options.tool
@options.atlases
@options.jobs
def import_transforms(output: Path, **settings: Any) -> None:
    """Bring in other tools' registrations.

    TABLE has the columns moving, fixed, tool and files. Put a semicolon between a pair's files, or give them the
    columns file1, file2 and so on.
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
    from regqa.pipeline.status import status
    from regqa.study.pair_folder import State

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
    for name in found.edited:
        click.echo(f"  edited: {name}")
    if found.left or found.failures or found.changed_scans or set(found.outputs.values()) - {State.DONE}:
        click.echo(f"Carry on with {found.mending_command}.")
