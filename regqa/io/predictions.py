"""Another tool's label maps."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from regqa.core.errors import RegqaError
from regqa.core.image import Grid, Image
from regqa.core.messages import log, some_of
from regqa.io.cohorts import visible_entries
from regqa.io.files import file_fingerprint
from regqa.io.images import ImageSource, read_labels, stem

_MASK_VALUE = 255


def find_predictions(folder: Path, targets: list[str]) -> dict[str, Path]:
    """The file of each target that has one. Tools leave other files there too."""
    if not folder.is_dir():
        raise RegqaError(f"{folder}: is not a folder")
    found: dict[str, Path] = {}
    ids = {name.casefold(): name for name in targets}
    for path in visible_entries(folder):
        if (name := ids.get((stem(path) or "").casefold())) and found.setdefault(name, path) != path:
            raise RegqaError(f"{folder}: has two predictions for {name}: {found[name].name} and {path.name}")
    if not found:
        raise RegqaError(f"{folder}: has no prediction that is named after a target, such as {targets[0]}.nii.gz")
    if absent := [name for name in targets if name not in found]:
        log.warning("%s: has no prediction for %s", folder, some_of(absent))
    return found


def prediction_fingerprint(path: Path) -> str:
    return file_fingerprint(path)


def read_prediction(source: ImageSource, image_grid: Grid, values: np.ndarray, names: Mapping[int, str]) -> Image:
    """With the `values` of the atlases' labels."""
    labels = read_labels(source, image_grid)
    if len(values) == 1 and labels.voxels.max() in (1, _MASK_VALUE) and not (labels.voxels % labels.voxels.max()).any():
        return Image(((labels.voxels > 0) * values[0]).astype(np.int32), labels.grid)  # a mask can mean no other
    return labels
