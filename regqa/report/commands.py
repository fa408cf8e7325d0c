"""Shell commands that the page offers. Paths are absolute, so the commands work from any folder."""

import json
import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from regqa.io import analyze, nifti
from regqa.io.files import PathLike, split_part
from regqa.io.image_files import METAIMAGE, MGH, NRRD, suffix_of
from regqa.study.facts import CACHE_FOLDER
from regqa.study.layout import Layout
from regqa.study.survey import Survey

_LABEL_MAPS = (*nifti.SUFFIXES, *NRRD, *METAIMAGE, *analyze.SUFFIXES, *MGH)  # that both viewers open


@dataclass(frozen=True)
class Commands:
    cohort: PathLike
    layout: Layout
    survey: Survey
    atlases: list[str] | None

    @property
    def accept(self) -> str:
        return _command("regqa", "accept", Path(self.cohort), self.layout.root, "--ratings", "ratings.csv")

    @property
    def report(self) -> str:
        chosen = [] if self.atlases is None else [f"--atlases={','.join(self.atlases)}"]
        return _command("regqa", "report", Path(self.cohort), self.layout.root, *chosen)

    def to_open(self, name: str, labels: Path | None) -> dict[str, str]:
        image = self._image(name)
        maps = [labels] if labels and suffix_of(labels) in _LABEL_MAPS else []
        code = "; ".join([_loading("Volume", image), *(_loading("Segmentation", path) for path in maps)])
        return {
            "ITK-SNAP": _command("itksnap", "-g", image, *["-s"] * len(maps), *maps),
            "Slicer": _command("Slicer", "--python-code", code),
        }

    def to_compare(self, moving: str, fixed: str) -> dict[str, str]:
        """The warped scan goes into the study's cache, where it replaces nothing of anyone's."""
        scans, warped = self.survey.cohort, self.layout.pairs / CACHE_FOLDER / "warped.nii.gz"
        pair, image = self.layout.pairs / moving / f"{fixed}.npz", self._image(fixed)
        warp = _command(
            "regqa", "warp", scans.scan(moving).image, pair, "--reference", scans.scan(fixed).image, "-o", warped
        )
        layers = f"background={_loading('Volume', image)}, foreground={_loading('Volume', warped)}"
        code = f"slicer.util.setSliceViewerLayers({layers}, foregroundOpacity=0.5)"
        return {
            "ITK-SNAP": f"{warp} && {_command('itksnap', '-g', image, '-o', warped)}",
            "Slicer": f"{warp} && {_command('Slicer', '--python-code', code)}",
        }

    def _image(self, name: str) -> Path:
        """Both viewers find a DICOM series from one of its files."""
        place = self.survey.cohort.places[name]
        path, within = split_part(self.survey.cohort.scans[place].image)[0], self.survey.facts[place].dicom_file
        return Path(os.path.normpath(path / within)) if within else path


def _loading(kind: str, path: Path) -> str:
    return f"slicer.util.load{kind}({json.dumps(_text(path), ensure_ascii=False)})"


def _command(*words: str | Path) -> str:
    return shlex.join(map(_text, words))


def _text(word: str | Path) -> str:
    return str(word.absolute()) if isinstance(word, Path) else word
