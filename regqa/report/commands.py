"""Shell commands that the page offers. Paths are absolute, so the commands work from any folder."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path

from regqa.io import analyze, nifti
from regqa.io.files import PathLike, split_part
from regqa.io.image_files import METAIMAGE, MGH, NRRD, suffix_of
from regqa.study.facts import CACHE_FOLDER
from regqa.study.layout import Layout
from regqa.study.pair_folder import CohortPairs

_VIEWABLE = (*nifti.SUFFIXES, *NRRD, *METAIMAGE, *analyze.SUFFIXES, *MGH)  # that both viewers open


@dataclass(frozen=True)
class Commands:
    cohort: PathLike
    layout: Layout
    registrations: CohortPairs
    atlases: list[str] | None

    @property
    def accept(self) -> str:
        return _command("regqa", "accept", Path(self.cohort), self.layout.root, "--ratings", "ratings.csv")

    @property
    def report(self) -> str:
        chosen = [] if self.atlases is None else [f"--atlases={','.join(self.atlases)}"]
        return _command("regqa", "report", Path(self.cohort), self.layout.root, *chosen)

    def to_open(self, name: str, labels: Path | None) -> dict[str, str]:
        steps, image = self._viewable(name)
        maps = [labels] if labels and suffix_of(labels) in _VIEWABLE else []
        code = "; ".join([_loading("Volume", image), *(_loading("Segmentation", path) for path in maps)])
        return _in_viewers(steps, [image, *["-s"] * len(maps), *maps], code)

    def to_compare(self, moving: str, fixed: str) -> dict[str, str]:
        (steps, image), scans = self._viewable(fixed), self.registrations.survey.cohort
        pair, warped = self.registrations.folder.file(moving, fixed), self._scratch / "warped.nii.gz"
        reference = scans.scan(fixed).image
        warp = _command("regqa", "warp", scans.scan(moving).image, pair, "--reference", reference, "-o", warped)
        layers = f"background={_loading('Volume', image)}, foreground={_loading('Volume', warped)}"
        code = f"slicer.util.setSliceViewerLayers({layers}, foregroundOpacity=0.5)"
        return _in_viewers([*steps, warp], [image, "-o", warped], code)

    @property
    def _scratch(self) -> Path:
        """Where a file replaces nothing of anyone's."""
        return self.layout.pairs / CACHE_FOLDER

    def _viewable(self, name: str) -> tuple[list[str], Path]:
        """The commands that make such a file, and the file. Those inside a DICOM folder may bear the patient's name."""
        image = self.registrations.survey.cohort.scan(name).image
        if suffix_of(image) in _VIEWABLE and not split_part(image)[1]:
            return [], image
        return [_command("regqa", "convert", image, "-o", copy := self._scratch / "scan.nii.gz")], copy


def _in_viewers(steps: list[str], for_snap: list[str | Path], for_slicer: str) -> dict[str, str]:
    return {
        "ITK-SNAP": " && ".join([*steps, _command("itksnap", "-g", *for_snap)]),
        "Slicer": " && ".join([*steps, _command("Slicer", "--python-code", for_slicer)]),
    }


def _loading(kind: str, path: Path) -> str:
    return f"slicer.util.load{kind}({json.dumps(_text(path), ensure_ascii=False)})"


def _command(*words: str | Path) -> str:
    return shlex.join(map(_text, words))


def _text(word: str | Path) -> str:
    return str(word.absolute()) if isinstance(word, Path) else word
