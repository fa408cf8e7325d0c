"""Print estimated beside true Dice, for a run whose targets have labels that regqa was not shown."""

from pathlib import Path

import click
import numpy as np

from regqa.core.image import Image
from regqa.core.overlap import dice
from regqa.core.resample import warp_labels
from regqa.io.images import read_labels
from regqa.io.pairs import read_pair
from regqa.study.dice_tables import ALL, read_dice_table
from regqa.study.layout import Layout
from regqa.study.volume_tables import read_volume_rows


def mean_dice(labels: Image, truth: Image) -> float:
    return float(np.nanmean(dice(labels.voxels, truth.voxels, truth.voxels.max())))


@click.command(help=__doc__)
@click.argument("labels", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("out", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(labels: Path, out: Path) -> None:
    layout = Layout(out)
    segments = read_volume_rows(layout.volumes)
    print(f"\n{'target':<10} {'labels from':<12} {'estimated':>9} {'90% interval':>16} {'true':>6}")
    for target, rows in read_dice_table(layout.dice).by_target().items():
        truth = read_labels(labels / f"{target}.nii.gz")
        for row in rows[ALL]:
            transform = read_pair(layout.pairs / row.atlas / f"{target}.npz").transform
            true = mean_dice(warp_labels(read_labels(labels / f"{row.atlas}.nii.gz"), transform, truth.grid), truth)
            print(f"{target:<10} {row.atlas:<12} {row.dice:9.3f}   {row.low:.3f} to {row.high:.3f} {true:6.3f}")
        estimate = np.mean([row.dice for row in segments if row.target == target])
        true = mean_dice(read_labels(layout.segmentations / f"{target}.nii.gz"), truth)
        print(f"{target:<10} {'all, fused':<12} {estimate:9.3f} {'':16} {true:6.3f}")


if __name__ == "__main__":
    main()
