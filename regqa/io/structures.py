"""Structures that are drawn one by one, and the one label map that they make."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from regqa.core import limits
from regqa.core.image import Grid, Image
from regqa.core.messages import some_of
from regqa.io.blocks import Block
from regqa.io.legends import Legend, Named

_LEAST_KEPT = 0.05  # of a structure; less is only the rounding between it and those that cover it


@dataclass(frozen=True, eq=False)
class Structure:
    named: Named
    block: Block  # of booleans, on the scan's grid


def check_count(count: int) -> None:
    if count > limits.LABELS:
        raise ValueError(f"has {count:,} structures; the limit is {limits.LABELS:,}")


def paint(structures: list[Structure], legend: Legend, grid: Grid) -> tuple[Image, list[str]]:
    """The label map, and which structures lie over which. The smaller wins, as a tumour does in its organ."""
    by_value: dict[int, list[Block]] = {}
    for structure in structures:
        by_value.setdefault(legend.value_of(structure.named.name), []).append(structure.block)
    blocks = {value: Block.union(parts) for value, parts in by_value.items()}
    sizes = {value: np.count_nonzero(block.voxels) for value, block in blocks.items()}
    voxels, overlaps = np.zeros(grid.shape, np.int32), []
    for value in sorted(blocks, key=lambda value: (sizes[value], legend.names[value])):
        inside, part = blocks[value].voxels, voxels[blocks[value].region]
        taken = part[inside & (part != 0)]
        covering = [legend.names[other] for other in np.unique(taken).tolist()]
        if sizes[value] - len(taken) < _LEAST_KEPT * sizes[value]:
            raise ValueError(
                f"{legend.names[value]} is all but covered by {some_of(covering)}, and a voxel has one label; "
                "list the structures to use in dataset.json"
            )
        overlaps += [f"{name} over {legend.names[value]}" for name in covering]
        part[inside & (part == 0)] = value
    return Image(voxels, grid), overlaps
