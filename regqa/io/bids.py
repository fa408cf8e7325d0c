"""BIDS data sets: anatomical scans, with their segmentations or masks among the derivatives."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from regqa.core.errors import RegqaError
from regqa.core.messages import some_of
from regqa.io import nifti
from regqa.io.descriptions import IMAGE_FOLDERS
from regqa.io.files import visible_entries
from regqa.io.image_files import stem
from regqa.io.legends import one_line
from regqa.io.scans import Found, Scan
from regqa.io.tables import read_table

_DRAWN = re.compile(r"dseg|mask|roi|(\w+-)?(seg|manual)(-manual)?")  # the last were usual before the standard had any
_NO_SCANS = ("probseg", "defacemask")
_OF_THE_DRAWING = ("label", "desc", "seg", "atlas", "scale", "hemi")  # entities that its scan does not share
_OWN_SPACE = ("space-orig", "space-individual", "space-native", "space-scanner", "space-T1w")
_NO_MAGNITUDE = {"part-phase", "part-real", "part-imag"}


@dataclass(frozen=True)
class _File:
    path: Path
    root: Path  # of its data set or pipeline
    words: tuple[str, ...]  # of its name: entities such as sub-01, and last the suffix

    @classmethod
    def all_in(cls, root: Path) -> list[_File]:
        paths = sorted([*root.glob("sub-*/anat/sub-*"), *root.glob("sub-*/ses-*/anat/sub-*")])
        return [cls(path, root, tuple((stem(path) or "").split("_"))) for path in paths if nifti.is_nifti(path)]

    @property
    def suffix(self) -> str:
        return self.words[-1]

    @property
    def is_drawn(self) -> bool:
        return bool(_DRAWN.fullmatch(self.suffix))

    @property
    def source(self) -> set[str]:
        """The words that say which scan it is, or was drawn on."""
        words = self.words[:-1] if self.is_drawn else self.words
        return {word for word in words if word.partition("-")[0] not in _OF_THE_DRAWING and word not in _OWN_SPACE}

    @property
    def kind(self) -> tuple[str, ...]:
        """What sets a drawing apart from others of its scan. The masks of several structures are of one kind."""
        own = [word for word in self.words if word not in self.source and word not in _OWN_SPACE]
        return self.root.name, *("label-*" if word.startswith("label-") else word for word in own)

    def is_drawn_on(self, scan: _File) -> bool:
        spaces = [{word for word in file.source if word.startswith("space-")} for file in (self, scan)]
        return self.source <= scan.source and spaces[0] == spaces[1]


def is_bids(root: Path) -> bool:
    has_images = any(entry.name.casefold() in IMAGE_FOLDERS for entry in visible_entries(root))
    return not has_images and (any(root.glob("sub-*/anat")) or any(root.glob("sub-*/ses-*/anat")))


def read_bids(root: Path, part: str) -> Found:
    """`part` has words between commas: the scans' suffix, and the pipeline or entities of the labels."""
    derivatives = root / "derivatives"
    pipelines = [derivatives, *filter(Path.is_dir, visible_entries(derivatives))] if derivatives.is_dir() else []
    own = _File.all_in(root)
    drawings = [file for file in (*own, *(file for each in pipelines for file in _File.all_in(each))) if file.is_drawn]
    images = [
        file for file in own if not (file.is_drawn or file.suffix in _NO_SCANS or _NO_MAGNITUDE & set(file.words))
    ]
    if not images:
        raise RegqaError(f"{root}: is not a cohort: it has no scans in sub-*/anat/")
    words = {word.strip().casefold() for word in part.split(",")} - {""}
    suffix = _choose_suffix(images, drawings, words)
    images, words = [file for file in images if file.suffix == suffix], words - {suffix.casefold()}
    of_subject = defaultdict(list)
    for file in drawings:
        of_subject[file.words[0]].append(file)
    fitting = {image: [file for file in of_subject[image.words[0]] if file.is_drawn_on(image)] for image in images}
    kind = _choose_kind(root, {file.kind for files in fitting.values() for file in files}, words)
    found = Found(withheld=[file.path for file in drawings])
    claims = Counter(file for files in fitting.values() for file in files)
    for image, files in fitting.items():
        files = [file for file in files if file.kind == kind]
        found.problems.extend(f"{file.path}: fits several scans by its name" for file in files if claims[file] > 1)
        labels = {file.path.with_name(re.sub(r"_label-[^_]+", "_label-*", file.path.name)) for file in files}
        if len(labels) > 1:
            found.problems.append(f"{image.path}: has several label maps: {some_of(sorted(map(str, labels)))}")
        is_one_map = bool(files) and files[0].suffix == "dseg"
        if is_one_map:
            _add_names(found, files[0])
        path = files[0].path if is_one_map and len(files) == 1 else min(labels, default=None)
        found.scans.append(Scan("_".join(image.words[:-1]), image.path, path))
    return found


def _choose_suffix(images: list[_File], drawings: list[_File], words: set[str]) -> str:
    """The one that is asked for, or else that the labels name, or T1w, or the commonest."""
    counts, drawn_on = Counter(file.suffix for file in images), {word for file in drawings for word in file.words}
    return max(
        sorted(counts), key=lambda each: (each.casefold() in words, each in drawn_on, each == "T1w", counts[each])
    )


def _choose_kind(root: Path, kinds: set[tuple[str, ...]], words: set[str]) -> tuple[str, ...]:
    """Within one pipeline, the plain `dseg` comes before those with more to their names, and before masks."""
    wanted = [kind for kind in sorted(kinds) if words <= {word.casefold() for word in kind}]
    if words and not wanted:
        known = some_of([",".join(kind) for kind in sorted(kinds)], 20) or "none"
        raise RegqaError(f"{root}: has no scans or labels for {','.join(sorted(words))!r}; its labels are {known}")
    if len({kind[0] for kind in wanted}) == 1:
        wanted = [kind for kind in wanted if kind[1:] == ("dseg",)] or wanted
    if len(wanted) > 1:
        choices = some_of([f"#{','.join(kind)}" for kind in wanted], 20)
        raise RegqaError(f"{root}: has several kinds of labels, so add one of these to its path: {choices}")
    return wanted[0] if wanted else ()


def _add_names(found: Found, labels: _File) -> None:
    """From the table beside the label map, or else from the pipeline's own."""
    tables = (
        labels.path.with_name(f"{'_'.join(labels.words)}.tsv"),
        labels.root / f"{'_'.join(labels.kind[1:])}.tsv",
        labels.root / "dseg.tsv",
    )
    if table := next(filter(Path.exists, tables), None):
        for row in read_table(table, ("index", "name")):
            value, name = int(row.number("index")), one_line(row["name"])
            if value and name and found.label_names.setdefault(value, name) != name:
                raise row.problem(f"calls {value} {name!r}, but another table calls it {found.label_names[value]!r}")
