"""Regression forests as plain arrays."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from regqa.organs.features import Appearance, find_leaves


@dataclass(frozen=True, eq=False)
class Trees:
    """A group of trees for each target. Nodes are in depth-first order, so a left child follows its parent."""

    roots: np.ndarray  # (groups, trees) int32
    feature: np.ndarray  # (nodes,) int16, −1 at a leaf
    threshold: np.ndarray  # (nodes,) uint8: a feature up to this goes left
    link: np.ndarray  # (nodes,) int32: the right child, or a leaf's row
    mean: np.ndarray  # (leaves, faces) float16: mm from the voxel to the face
    sd: np.ndarray  # (leaves, faces) float16

    @classmethod
    def joined(cls, parts: list[Trees], groups: int) -> Trees:
        nodes = np.cumsum([0] + [len(part.feature) for part in parts])
        leaves = np.cumsum([0] + [len(part.mean) for part in parts])
        links = [part.link + np.where(part.feature < 0, leaves[at], nodes[at]) for at, part in enumerate(parts)]
        roots = np.concatenate([part.roots.ravel() + nodes[at] for at, part in enumerate(parts)])
        stacked = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in ("feature", "threshold", "mean", "sd")
        }
        return cls(
            roots=roots.reshape(groups, -1).astype(np.int32), link=np.concatenate(links).astype(np.int32), **stacked
        )

    def predict(
        self, group: int, appearance: Appearance, voxels: np.ndarray, probes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each voxel's offset to the faces, and its variance within and between the trees' leaves."""
        leaves = find_leaves(
            (self.roots[group], self.feature, self.threshold, self.link),
            appearance.integrals,
            np.ascontiguousarray(voxels),
            probes,
        )
        mean, sd = self.mean[leaves].astype(np.float32), self.sd[leaves].astype(np.float32)
        return mean.mean(axis=0), (sd**2).mean(axis=0) + mean.var(axis=0)


@dataclass(frozen=True, eq=False)
class Forest:
    """A first pass with a group of trees for each organ, and a second with a group for each face."""

    organs: tuple[str, ...]
    wide_probes: np.ndarray
    near_probes: np.ndarray
    by_organ: Trees
    by_face: Trees
    sd_scale: float = 1.0  # makes the faces' standard deviations true on held-out scans
    # To tell anatomy that it does not know: the spread of the first pass, and the body's girth, on held-out scans.
    usual_doubt: float = np.inf
    usual_girth: float = 1.0
