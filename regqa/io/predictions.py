"""Another tool's label maps."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from regqa.core.errors import RegqaError
from regqa.core.image import Image
from regqa.core.messages import log, some_of
from regqa.core.overlap import MASK_VALUE
from regqa.io import exports
from regqa.io.decoding import ImageSource
from regqa.io.drawings import read_drawing
from regqa.io.files import file_fingerprint, fingerprint, visible_entries
from regqa.io.image_files import files_of, named_images
from regqa.io.legends import Legend
from regqa.io.nifti import is_nifti
from regqa.io.storage import Storage


def find_predictions(folder: Path, targets: list[str]) -> dict[str, Path]:
    """The file of each target that has one. nnU-Net leaves its probabilities beside them, as .npz."""
    if not folder.is_dir():
        raise RegqaError(f"{folder}: is not a folder")
    found: dict[str, Path] = {}
    ids = {name.casefold(): name for name in targets}
    entries = named_images([each for each in visible_entries(folder) if each.suffix.lower() != ".npz"])
    as_nifti = {stem for stem, path in entries if is_nifti(path)}
    for stem, path in entries:
        is_export = stem in as_nifti and path.name.endswith(tuple(exports.SUFFIXES.values()))
        if (name := ids.get(stem.casefold())) and not is_export and found.setdefault(name, path) != path:
            raise RegqaError(f"{folder}: has two predictions for {name}: {found[name].name} and {path.name}")
    if not found:
        raise RegqaError(f"{folder}: has no prediction that is named after a target, such as {targets[0]}.nii.gz")
    if absent := [name for name in targets if name not in found]:
        log.warning("%s: has no prediction for %s", folder, some_of(absent))
    return found


def prediction_fingerprint(path: Path) -> str:
    return fingerprint([(file.name, file_fingerprint(file)) for file in files_of(path)])


def read_prediction(source: ImageSource, scan: Storage, values: np.ndarray, names: Mapping[int, str]) -> Image:
    """With the `values` of the atlases' labels. Named structures are matched by the labels' `names`."""
    labels = read_drawing(source, scan, Legend(dict(names)).completed(values.tolist()).names).labels
    if len(values) == 1 and labels.voxels.max() in (1, MASK_VALUE) and not (labels.voxels % labels.voxels.max()).any():
        return Image(((labels.voxels > 0) * values[0]).astype(np.int32), labels.grid)  # a mask can mean no other
    return labels
