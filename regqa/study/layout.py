"""Where `run` puts things."""

import os
from dataclasses import dataclass
from pathlib import Path

from regqa.io.files import PathLike
from regqa.study.dice_tables import held_out_path
from regqa.study.reviews import DECISION_TABLE, REVIEW_FOLDER
from regqa.study.segment_folder import SEGMENTATIONS
from regqa.study.volume_tables import HELD_OUT_TABLE, VOLUME_TABLE


@dataclass(frozen=True)
class Layout:
    root: Path

    @classmethod
    def around(cls, pairs: PathLike) -> "Layout | None":
        """None if that folder is not named as a study's is."""
        folder = Path(os.path.abspath(pairs))
        return layout if (layout := cls(folder.parent)).pairs == folder else None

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
        return self.root / SEGMENTATIONS

    @property
    def volumes(self) -> Path:
        return self.segmentations / VOLUME_TABLE

    @property
    def held_out_labels(self) -> Path:
        return self.segmentations / HELD_OUT_TABLE

    @property
    def tables(self) -> dict[Path, str]:
        """Those of the stages before the report, in their order, each with a column of ids."""
        of_targets = [self.dice, self.held_out, self.selection, self.held_out_labels, self.volumes, self.scores]
        return {self.errors: "moving", self.regions: "id", **dict.fromkeys(of_targets, "target")}

    @property
    def decisions(self) -> Path:
        return self.root / DECISION_TABLE

    @property
    def accepted_atlases(self) -> Path:
        return self.root / REVIEW_FOLDER / "atlases"

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    @property
    def slurm_logs(self) -> Path:
        return self.root / "slurm"
