"""Make the forest that ships with regqa, from the training scans of the torso cohort alone."""

from pathlib import Path

import click

from regqa.cli import cli
from regqa.organs.forest_files import forest_path


@click.command(help=__doc__)
@click.argument("torso", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(torso: Path) -> None:
    cli(["train-forest", str(torso / "train.csv"), "--boxes", str(torso / "boxes.csv"), "-o", str(forest_path(None))])


if __name__ == "__main__":
    main()
