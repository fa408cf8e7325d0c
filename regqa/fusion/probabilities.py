"""A map for each label, held only in the box where the label can be, so that many labels cost little more than one."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from regqa.core.compiled import kernel
from regqa.core.image import Grid, Image, Region
from regqa.core.resample import resize, slabs
from regqa.quality.votes import shape_of

Maps = dict[int, np.ndarray]
FINE_SLAB = 8 << 20  # voxels
_TIE = 1e-5  # goes to the background


@dataclass(frozen=True)
class Probabilities:
    grid: Grid
    boxes: dict[int, Region]
    maps: Maps
    background: np.ndarray

    @classmethod
    def of(cls, grid: Grid, boxes: dict[int, Region], maps: Maps) -> Probabilities:
        """The background has what the labels leave. Where they claim more than all, each gives way, in place."""
        claimed = np.zeros(grid.shape, np.float32)
        for label, probability in maps.items():
            claimed[boxes[label]] += probability
        scale = 1 / claimed.clip(1)
        for label, probability in maps.items():
            probability *= scale[boxes[label]]
        return cls(grid, boxes, maps, (1 - claimed).clip(0))

    def copy(self) -> Probabilities:
        return replace(self, maps={label: probability.copy() for label, probability in self.maps.items()})

    def decided(self) -> np.ndarray:
        """The likeliest label at each voxel."""
        labels, highest = np.zeros(self.grid.shape, np.int32), self.background + _TIE
        for label, probability in self.maps.items():
            box = self.boxes[label]
            np.copyto(labels[box], label, where=probability > highest[box])
            np.maximum(highest[box], probability, out=highest[box])
        return labels

    def decided_on(self, grid: Grid) -> np.ndarray:
        """The same on a finer grid with the same field of view."""
        labels, scale = np.empty(grid.shape, np.int32), np.divide(grid.shape, self.grid.shape)
        boxes = {
            label: tuple(slice(int(part.start * by), int(part.stop * by)) for part, by in zip(box, scale, strict=True))
            for label, box in self.boxes.items()
        }
        for slab in slabs(grid, FINE_SLAB):
            part = grid.cropped(slab)
            inside = boxes_within(boxes, slab)
            maps = {label: self.on(label, part.cropped(box)) for label, box in inside.items()}
            background = resize(Image(self.background, self.grid), part).voxels
            labels[slab] = Probabilities(part, inside, maps, background).decided()
        return labels

    def on(self, label: int, grid: Grid) -> np.ndarray:
        return resize(Image(self.maps[label], self.grid.cropped(self.boxes[label])), grid).voxels


def boxes_within(boxes: dict[int, Region], slab: Region) -> dict[int, Region]:
    """The parts of the boxes that lie in one of a grid's `slabs`, counted from its first plane."""
    first, stop = slab[0].start, slab[0].stop
    return {
        label: (slice(max(box[0].start, first) - first, min(box[0].stop, stop) - first), *box[1:])
        for label, box in boxes.items()
        if box[0].start < stop and box[0].stop > first
    }


class Tally:
    """Weighted votes on all labels. An atlas abstains on a label that it does not draw."""

    def __init__(self, grid: Grid, boxes: dict[int, Region], drawn_by_all: set[int]) -> None:
        self._boxes, self._layout, end = boxes, np.zeros((max(boxes) + 1, 7), np.intp), 0
        for label, box in boxes.items():
            self._layout[label] = [*(part.start for part in box), *shape_of(box), end]
            end += math.prod(shape_of(box))
        self._votes, self._total = np.zeros(end, np.float32), np.zeros(grid.shape, np.float32)
        self._own_totals = {
            label: np.zeros(shape_of(box), np.float32) for label, box in boxes.items() if label not in drawn_by_all
        }

    def add(self, labels: np.ndarray, weights: np.ndarray, drawn: set[int]) -> None:
        _add_votes(labels, weights, self._layout, self._votes)
        self._total += weights
        for label in drawn & self._own_totals.keys():
            self._own_totals[label] += weights[self._boxes[label]]

    def shares(self) -> Maps:
        """This ends the tally."""
        shares = {}
        for label, box in self._boxes.items():
            total, first = self._own_totals.get(label, self._total[box]), self._layout[label, -1]
            shares[label] = self._votes[first : first + total.size].reshape(total.shape)
            shares[label] /= total
        return shares


@kernel
def _add_votes(labels: np.ndarray, weights: np.ndarray, layout: np.ndarray, votes: np.ndarray) -> None:
    """`layout` has a row for each label: its box's first voxel and shape, and where its map starts in `votes`."""
    for i in range(labels.shape[0]):
        for j in range(labels.shape[1]):
            for k in range(labels.shape[2]):
                label = np.uintp(labels[i, j, k])
                if label:
                    x, y, z = i - layout[label, 0], j - layout[label, 1], k - layout[label, 2]
                    rows, columns = layout[label, 4], layout[label, 5]
                    if 0 <= x < layout[label, 3] and 0 <= y < rows and 0 <= z < columns:
                        votes[np.uintp(layout[label, 6] + (x * rows + y) * columns + z)] += weights[i, j, k]
