"""Arguments and options that several subcommands share."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from regqa.core.choices import Forgotten, Format, Verdict

PATH = click.Path(path_type=Path, readable=False)  # the library says what is wrong with a file, in one line
Names = list[str] | None


def path_argument(name: str, **settings: Any) -> Callable:
    return click.argument(name, type=PATH, **settings)


def path_option(name: str, description: str, metavar: str = "FILE") -> Callable:
    return click.option(name, type=PATH, metavar=metavar, help=description)


def output(description: str, metavar: str = "FILE") -> Callable:
    return click.option("-o", "--output", type=PATH, required=True, metavar=metavar, help=description)


def names_option(name: str, metavar: str, description: str) -> Callable:
    def split(_context: click.Context, _option: click.Parameter, text: str | None) -> Names:
        return None if text is None else [part.strip() for part in text.split(",") if part.strip()]

    return click.option(name, metavar=metavar, callback=split, help=description)


def _parse_shard(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d+)/(\d+)", text)) or int(match[1]) >= int(match[2]):
        raise click.BadParameter("write I/N, with I from 0 to N − 1, such as 0/8")
    return int(match[1]), int(match[2])


def _parse_partners(_context: click.Context, _option: click.Parameter, text: str | None) -> int | str | None:
    if text in (None, "all"):
        return text
    if not re.fullmatch(r"\d+", str(text)):
        raise click.BadParameter("write a whole number, or all")
    return int(str(text))


cohort = path_argument("cohort")
pairs = path_argument("pairs")
forest = path_option("--forest", "A forest from train-forest, in place of the one that ships with regqa.")
boxes = path_option("--boxes", "Use the boxes in DIR/<id>.csv where there are any.", "DIR")
linear = path_option("--linear", "Use the transforms in DIR/<moving id>/<fixed id>.tfm where there are any.", "DIR")
forget = click.option(
    "--forget",
    type=click.Choice(Forgotten.names()),
    multiple=True,
    help="Go back to the default for this. A study remembers each of these options until then.",
)
template = path_option("--template", "Register every scan to this one, plus a few pairs that close loops.", "IMAGE")
template_labels = path_option("--template-labels", "The template's label map, to carry to every scan.")
transforms = click.option(
    "--transforms",
    metavar="TABLE|PATTERN",
    help="Judge your own registrations. With --template, a pattern such as 'ants/{id}_Composite.h5' will do.",
)
tool = click.option(
    "--tool",
    metavar="NAME",
    help="ants, greedy, elastix, itk, fsl, freesurfer or niftyreg.  [default: as the files show]",
)
formats = click.option(
    "--format",
    "formats",
    type=click.Choice(Format.names(), case_sensitive=False),
    multiple=True,
    help="Also write the labels in this format, beside the NIfTI file. May be repeated.",
)
strict = click.option("--strict", is_flag=True, help="Exit with status 3 if a verdict is failed.")
fixed_mask = path_option("--fixed-mask", "Only the fixed scan's voxels inside this mask count.")
moving_mask = path_option("--moving-mask", "Only the moving scan's voxels inside this mask count.")
warped = path_option("--warped", "Also write the moving image on the fixed image's grid.")
atlases = names_option(
    "--atlases", "ID,ID", "Of the cohort's labels use only these, and treat the other scans as targets."
)
jobs = click.option(
    "-j", "--jobs", type=click.IntRange(1), metavar="N", help="CPUs to use.  [default: all that are allowed]"
)
shard = click.option("--shard", metavar="I/N", callback=_parse_shard, help="Do only part I of N, counted from 0.")
partners = click.option(
    "--partners",
    metavar="K",
    callback=_parse_partners,
    help="Pair each target with the atlases and only K other targets.  "
    "[default: all up to 100 scans, then 4; 6 with no atlas; 2 with a template]",
)
dry_run = click.option("--dry-run", is_flag=True, help="Check the cohort, say what the work would cost, and stop.")


def exit_if_failed(verdicts: Iterable[Verdict], strict: bool) -> None:
    if strict and Verdict.FAILED in verdicts:
        click.get_current_context().exit(3)
