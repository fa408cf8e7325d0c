import itertools

import numpy as np
import pytest

from regqa.core.image import Grid, Image, scale_and_shift
from regqa.core.overlap import dice
from regqa.core.transform import Transform
from regqa.io.images import read_labels
from regqa.io.pairs import read_pair
from regqa.quality.loops import LoopStart, loop_dice
from tests.core.test_resample import plain_map, plain_sample
from tests.phantoms import random_transform, rotation, smooth_noise


def plain_loop_dice(labels, hops, count):
    points = labels.grid.points()
    for transform in hops:
        points = plain_map(transform, points)
    returned = np.argmax(
        [plain_sample(labels.voxels == label, labels.grid, points) for label in range(count + 1)], axis=0
    )
    return dice(returned, labels.voxels, count)


@pytest.mark.parametrize(
    "grid", [Grid((27, 30, 22), rotation([4, 9, 0]) @ scale_and_shift([1, 1.5, 2])), Grid((1, 70, 61), np.eye(4))]
)
@pytest.mark.parametrize("seed", range(4))
def test_loop_dice_matches_a_plain_composition(grid, seed):
    """The labels touch the border and each other, come in several pieces, and one is missing."""
    rng = np.random.default_rng(seed)
    labels = Image(np.digitize(smooth_noise(rng, grid.shape, 4), [0.5, 1.2]).astype(np.int32), grid)
    first, *others = (
        random_transform(rng, grid.resized(np.maximum(grid.shape - rng.integers(5, size=3), 1))) for _ in range(7)
    )
    far = Transform(scale_and_shift(shift=[0, 17, 0]) @ others[0].linear, others[0].control, others[0].field)
    rest = [*zip(others[0::2], others[1::2], strict=True), (far, others[1])]
    expected = [plain_loop_dice(labels, [first, *hops], 3) for hops in rest]
    np.testing.assert_allclose(loop_dice(LoopStart.of(labels, 3), first, rest), expected, atol=1e-3)


def test_the_loop_table_holds_every_loop_from_an_atlas(finished):
    table = np.load(finished / "out/loops.npz")
    assert table["ids"].tolist() == [f"s{number}" for number in range(8)]
    assert table["labels"].tolist() == [1, 2]
    assert list(map(tuple, table["loops"])) == [loop for loop in itertools.permutations(range(8), 3) if loop[0] < 5]
    for (i, j, k), values in zip(table["loops"][::17], table["loop_dice"][::17], strict=True):
        hops = [
            read_pair(finished / f"out/pairs/s{moving}/s{fixed}.npz").transform
            for moving, fixed in ((k, i), (j, k), (i, j))
        ]
        np.testing.assert_allclose(
            values, plain_loop_dice(read_labels(finished / f"labels/s{i}.nii.gz"), hops, 2), atol=1e-3
        )


def test_a_lattice_stands_for_labels_with_very_many_edges_and_spares_a_small_one():
    rng, grid = np.random.default_rng(0), Grid((72, 70, 68), np.eye(4))
    labels = np.digitize(smooth_noise(rng, grid.shape, 2), [-0.8, -0.3, 0.3, 0.8]).astype(np.int32)
    labels[30:34, 30:34, 30:33] = 5
    start, hops = LoopStart.of(Image(labels, grid), 5), [random_transform(rng, grid, bend=0.1) for _ in range(3)]
    assert (start.weights.min(), start.weights.max()) == (1, 16)
    (found,) = loop_dice(start, hops[0], [tuple(hops[1:])])
    np.testing.assert_allclose(found, plain_loop_dice(Image(labels, grid), hops, 5), atol=0.015)
    same = Transform.from_matrix(np.eye(4), grid)
    assert (loop_dice(start, same, [(same, same)]) == 1).all()
