"""Forest files."""

from dataclasses import dataclass, fields
from functools import cached_property
from importlib import resources
from pathlib import Path

import numpy as np

from regqa.io.archive import open_archive, require, write_archive
from regqa.io.files import PathLike
from regqa.organs.features import WINDOWS
from regqa.organs.forest import Forest, Trees

_NUMBERS = ("sd_scale", "usual_doubt", "usual_girth")
_TYPES = {
    "roots": np.int32,
    "feature": np.int16,
    "threshold": np.uint8,
    "link": np.int32,
    "mean": np.float16,
    "sd": np.float16,
}


def forest_path(path: PathLike | None) -> Path:
    """The given forest, or the one that ships with regqa."""
    return Path(path) if path else Path(str(resources.files("regqa.organs") / "torso-forest.npz"))


@dataclass(frozen=True)
class ForestFile:
    """A forest that is read only if a scan turns out to be CT."""

    path: PathLike | None = None
    read_already: Forest | None = None

    @classmethod
    def checked(cls, path: PathLike | None) -> "ForestFile":
        """A user's own file is read at once, so that a bad one is refused whatever the scans."""
        file = cls(path)
        if path:
            _ = file.forest
        return file

    @cached_property
    def forest(self) -> Forest:
        return self.read_already or read_forest(self.path)


def write_forest(path: PathLike, forest: Forest) -> None:
    write_archive(path, "forest", **forest_arrays(forest))


def forest_arrays(forest: Forest) -> dict[str, np.ndarray]:
    arrays = {name: getattr(forest, name) for name in ("organs", "wide_probes", "near_probes", *_NUMBERS)}
    for prefix, trees in (("organ", forest.by_organ), ("face", forest.by_face)):
        arrays |= {f"{prefix}_{part.name}": getattr(trees, part.name) for part in fields(Trees)}
        # Leaves are numbered in order, and a right child is near its parent: both compress well as differences.
        arrays[f"{prefix}_link"] = np.where(trees.feature < 0, 0, trees.link - np.arange(len(trees.link))).astype(
            np.int32
        )
    return arrays


def read_forest(path: PathLike | None = None) -> Forest:
    with open_archive(forest_path(path), "forest") as arrays:
        return forest_from(arrays)


def forest_from(arrays: dict[str, np.ndarray]) -> Forest:
    """Inside `open_archive`."""
    organs = tuple(arrays["organs"].astype(str).tolist())
    probes = [np.ascontiguousarray(arrays[name], np.int32) for name in ("wide_probes", "near_probes")]
    for boxes in probes:
        require(
            boxes.shape[1:] == (2, 7) and boxes[:, 0, 0].min() >= 0 and boxes[..., 0].max() < len(WINDOWS),
            "its features are malformed",
        )
        require(boxes[..., 4:].min() >= 0, "its features are malformed")
    by_organ = _read_trees(arrays, "organ", len(organs), 6, len(probes[0]))
    by_face = _read_trees(arrays, "face", 6 * len(organs), 1, len(probes[1]))
    return Forest(organs, probes[0], probes[1], by_organ, by_face, *(float(arrays[name]) for name in _NUMBERS))


def _read_trees(arrays: dict[str, np.ndarray], prefix: str, groups: int, faces: int, features: int) -> Trees:
    """The kernels check no index, so every one is checked here."""
    parts = {name: np.ascontiguousarray(arrays[f"{prefix}_{name}"], dtype) for name, dtype in _TYPES.items()}
    is_leaf, nodes = parts["feature"] < 0, np.arange(len(parts["feature"]))
    parts["link"] = np.where(is_leaf, np.cumsum(is_leaf) - 1, parts["link"] + nodes).astype(np.int32)
    trees = Trees(**parts)
    require(
        trees.roots.ndim == 2
        and len(trees.roots) == groups
        and 0 <= trees.roots.min() <= trees.roots.max() < len(nodes)
        and trees.threshold.shape == trees.feature.shape == nodes.shape
        and trees.feature.max() < features
        and (is_leaf | (trees.link > nodes) & (trees.link < len(nodes))).all()
        and trees.mean.shape == trees.sd.shape == (is_leaf.sum(), faces),
        "its trees are malformed",
    )
    return trees
