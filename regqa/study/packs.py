"""A pack: atlases and all that they have taught, in one file that needs none of their study's."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from regqa.core import limits
from regqa.core.arguments import checked
from regqa.core.image import Image
from regqa.core.threads import spread
from regqa.fusion.lessons import Lessons
from regqa.fusion.scorer import Scorer
from regqa.io.archive import open_archive, prefixed, require, unprefixed, write_archive
from regqa.io.files import PathLike
from regqa.organs.forest import Forest
from regqa.organs.forest_files import forest_arrays, forest_from
from regqa.quality.carry import Atlas
from regqa.registration.prepared import PreparedScan
from regqa.registration.pyramid import GREY_LEVELS
from regqa.study.lesson_files import Arrays, lesson_arrays, lessons_from, scorer_arrays, scorer_from
from regqa.study.scan_cache import image_from, prepared_arrays, prepared_from

_COLOUR = re.compile("(#[0-9a-f]{6})?")


@dataclass(frozen=True, eq=False, repr=False)
class Pack:
    name: str  # for messages
    fingerprint: str
    values: np.ndarray  # of the labels
    label_names: dict[int, str]
    atlases: list[Atlas]
    prepared: list[PreparedScan]  # the same, as they are registered
    lessons: Lessons
    scorer: Scorer | None
    forest: Forest | None  # if the study has its own
    label_colours: dict[int, str]  # as the atlases have them

    def __repr__(self) -> str:
        return f"<Pack: {len(self.atlases)} atlases from {self.name}>"

    def label_name(self, label: int) -> str:
        return self.label_names.get(label, "")

    def write(self, path: PathLike) -> None:
        arrays = prefixed("lessons", lesson_arrays(self.lessons))
        arrays |= prefixed("scorer", scorer_arrays(self.scorer) if self.scorer else {})
        arrays |= prefixed("forest", forest_arrays(self.forest) if self.forest else {})
        for number, (atlas, prepared) in enumerate(zip(self.atlases, self.prepared, strict=True)):
            arrays |= prefixed(f"atlas{number}", _atlas_arrays(atlas))
            arrays |= prefixed(f"prepared{number}", prepared_arrays(prepared))
        names = np.array([self.label_name(value) for value in self.values.tolist()])
        write_archive(
            path,
            "pack",
            fingerprint=self.fingerprint,
            labels=self.values,
            names=names,
            colours=np.array([self.label_colours.get(value, "") for value in self.values.tolist()]),
            atlases=len(self.atlases),
            **arrays,
        )

    @classmethod
    @checked
    def load(cls, path: PathLike) -> Pack:
        """Read a pack once, to `apply` it to many scans."""
        with open_archive(path, "pack") as arrays:
            values, numbers = arrays["labels"].astype(np.int64), range(int(arrays["atlases"]))
            lessons = lessons_from(unprefixed("lessons", arrays))
            scorer, forest = unprefixed("scorer", arrays), unprefixed("forest", arrays)
            require(
                0 < len(values) == len(lessons.is_whole) <= limits.LABELS and (np.diff(values, prepend=0) > 0).all(),
                "its labels are malformed",
            )
            require(0 < len(numbers) <= len(arrays), "its atlases are miscounted")
            pack = cls(
                str(path),
                str(arrays["fingerprint"]),
                values,
                dict(zip(values.tolist(), arrays["names"].astype(str).tolist(), strict=True)),
                spread(lambda number: _atlas_from(unprefixed(f"atlas{number}", arrays), len(values)), numbers),
                [prepared_from(unprefixed(f"prepared{number}", arrays)) for number in numbers],
                lessons,
                scorer_from(scorer) if scorer else None,
                forest_from(forest) if forest else None,
                dict(zip(values.tolist(), arrays["colours"].astype(str).tolist(), strict=True)),
            )
            require(not pack.scorer or pack.scorer.of_truths.shape[2] == len(values), "its scorer is malformed")
            require(all(map(_COLOUR.fullmatch, pack.label_colours.values())), "its colours are malformed")
            return pack


def _atlas_arrays(atlas: Atlas) -> Arrays:
    return {
        "grey": np.rint(atlas.grey.voxels * GREY_LEVELS).astype(np.uint16),
        "grey_affine": atlas.grey.grid.affine,
        "labels": atlas.labels.voxels.astype(np.min_scalar_type(max(atlas.volumes))),
        "labels_affine": atlas.labels.grid.affine,
    }


def _atlas_from(arrays: Arrays, label_count: int) -> Atlas:
    grey, labels = (image_from(arrays[name], arrays[f"{name}_affine"]) for name in ("grey", "labels"))
    require(0 < labels.voxels.max() <= label_count, "an atlas's labels are malformed")  # kernels check no index
    return Atlas.of(
        Image(grey.voxels.astype(np.float32) / GREY_LEVELS, grey.grid),
        Image(labels.voxels.astype(np.int32), labels.grid),
    )
