"""Running regqa's subcommands, and reading what they write."""

import csv
import re
import sys

from click.testing import CliRunner

from regqa.cli import cli

REGQA = [sys.executable, "-m", "regqa"]


def _invoke(arguments):
    return CliRunner().invoke(cli, [str(argument) for argument in arguments], catch_exceptions=False)


def regqa(*arguments):
    """Run a subcommand that must succeed, and return all that it printed."""
    result = _invoke(arguments)
    assert result.exit_code == 0, result.output
    return result.output


def refusal(*arguments):
    """Run a subcommand that must fail cleanly, and return its error lines."""
    result = _invoke(arguments)
    assert result.exit_code != 0, result.output
    return [line for line in result.stderr.splitlines() if line.startswith("Error: ")]


def exit_status(*arguments):
    return _invoke(arguments).exit_code


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def pair_times(folder):
    """When each pair file was written."""
    return {f"{path.parent.name}/{path.stem}": path.stat().st_mtime_ns for path in folder.glob("*/*.npz")}


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and ".scans" not in path.parts
    }


def results(study):
    """Its `contents`, without what the page says of the study's own place."""
    found = contents(study)
    page = found["report.html"].decode().replace(str(study.resolve()), "").replace(f", {study.name}<", "<")
    return found | {"report.html": re.sub(r'"key":"\w+"', "", page)}


def rewritten(before, folder):
    return {pair for pair, time in pair_times(folder).items() if before.get(pair) != time}
