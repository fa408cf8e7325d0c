"""Where `run` puts things."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def pairs(self) -> Path:
        return self.root / "pairs"

    @property
    def loops(self) -> Path:
        return self.root / "loops.npz"

    @property
    def dice(self) -> Path:
        return self.root / "dice.csv"

    @property
    def selection(self) -> Path:
        return self.root / "selection.csv"

    @property
    def segmentations(self) -> Path:
        return self.root / "segmentations"

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    @property
    def slurm_logs(self) -> Path:
        return self.root / "slurm"
