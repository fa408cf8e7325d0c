"""Where `run` puts things."""

from dataclasses import dataclass
from pathlib import Path

from regqa.study.dice_tables import held_out_path
from regqa.study.volume_tables import VOLUME_TABLE


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def pairs(self) -> Path:
        return self.root / "pairs"

    @property
    def errors(self) -> Path:
        return self.root / "errors.csv"

    @property
    def scans(self) -> Path:
        return self.root / "scans.csv"

    @property
    def regions(self) -> Path:
        return self.root / "regions.csv"

    @property
    def scores(self) -> Path:
        return self.root / "scores.csv"

    @property
    def offered(self) -> Path:
        return self.root / "offered"

    @property
    def loops(self) -> Path:
        return self.root / "loops.npz"

    @property
    def dice(self) -> Path:
        return self.root / "dice.csv"

    @property
    def held_out(self) -> Path:
        return held_out_path(self.dice)

    @property
    def selection(self) -> Path:
        return self.root / "selection.csv"

    @property
    def segmentations(self) -> Path:
        return self.root / "segmentations"

    @property
    def volumes(self) -> Path:
        return self.segmentations / VOLUME_TABLE

    @property
    def tables(self) -> list[Path]:
        """Those of the stages before the report."""
        return [self.errors, self.regions, self.dice, self.held_out, self.selection, self.volumes, self.scores]

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    @property
    def slurm_logs(self) -> Path:
        return self.root / "slurm"
