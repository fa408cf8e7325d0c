"""A study's template, and the user's own registrations to it, which the pairs folder remembers."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from regqa.core.errors import NewerFormatError, RegqaError
from regqa.core.image import Image
from regqa.core.overlap import number_labels
from regqa.io.descriptions import description_beside, label_names_beside
from regqa.io.drawings import Drawing, read_drawing
from regqa.io.files import PathLike, read_text, write_text
from regqa.io.image_files import files_of
from regqa.io.images import read_storage
from regqa.io.voxels import label_values

_RECORD_NAME = ".template.json"
_RECORD_VERSION = 1
_PATHS = ("image", "labels", "typed_in")


@dataclass(frozen=True)
class Template:
    image: Path
    labels: Path | None = None
    transforms: str = ""  # a table, or a pattern of files with {id}
    tool: str = ""
    typed_in: Path | None = None  # the folder from which `transforms` starts

    @classmethod
    def find(cls, pairs: Path) -> Template | None:
        path = pairs / _RECORD_NAME
        if not path.exists():
            return None
        try:
            record = json.loads(read_text(path, 1 << 20))
            if record.pop("format_version") > _RECORD_VERSION:
                raise NewerFormatError(f"{path}: has a format version from a newer regqa; upgrade to read it")
            return cls(**record | {name: (pairs.resolve() / record[name]).resolve() for name in _PATHS if record[name]})
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise RegqaError(f"{path}: is damaged; delete it, and give --template again") from error

    @classmethod
    def chosen(
        cls,
        earlier: Template | None,
        image: PathLike | None,
        labels: PathLike | None,
        transforms: PathLike | None,
        tool: str | None,
    ) -> Template | None:
        """What is given, and for the rest what is remembered, unless that belongs to another template."""
        if image and not (earlier and earlier.image == Path(image).resolve()):
            earlier = cls(Path(image).resolve())
        if earlier is None:
            if labels or transforms or tool:
                raise RegqaError("--template-labels, --transforms and --tool need a --template")
            return None
        template = replace(earlier, labels=Path(labels).resolve()) if labels else earlier
        if transforms:
            template = replace(template, transforms=str(transforms), tool="", typed_in=Path.cwd())
        if tool and not template.transforms:
            raise RegqaError("--tool needs --transforms")
        return replace(template, tool=tool) if tool else template

    def read_labels(self) -> tuple[Image, np.ndarray]:
        """Numbered from 1, and their values."""
        labels = self.drawing.labels
        values = label_values(self.labels or self.image, labels)
        return Image(number_labels(labels.voxels, values), labels.grid), values

    @property
    def drawing(self) -> Drawing:
        if self.labels is None:
            raise RegqaError(f"{self.image}: has no --template-labels")
        return read_drawing(self.labels, read_storage(self.image), label_names_beside(self.labels))

    @property
    def label_files(self) -> list[Path]:
        """With the dataset.json that may name them, or choose among them."""
        return [*files_of(self.labels), description_beside(self.labels)] if self.labels else []

    def write(self, pairs: Path) -> None:
        if self != self.find(pairs):
            paths = {name: os.path.relpath(path, pairs.resolve()) for name in _PATHS if (path := getattr(self, name))}
            write_text(pairs / _RECORD_NAME, json.dumps({"format_version": _RECORD_VERSION, **vars(self), **paths}))

    @staticmethod
    def forget(pairs: Path) -> None:
        (pairs / _RECORD_NAME).unlink(missing_ok=True)
