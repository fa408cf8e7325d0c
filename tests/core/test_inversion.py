from functools import partial

import numpy as np
import pytest

from regqa.core.dense import jacobian_determinants
from regqa.core.image import Grid, apply_matrix, scale_and_shift
from regqa.core.resample import slabs
from regqa.core.transform import Transform
from regqa.registration.folding import unfold
from tests.phantoms import random_transform, rotation


@pytest.mark.parametrize("shape", [(48, 56, 40), (1, 120, 104)])
@pytest.mark.parametrize("seed", range(3))
def test_points_come_back_through_a_transform_that_nearly_folds(shape, seed):
    rng, grid = np.random.default_rng(seed), Grid(shape, scale_and_shift([1, 1.5, 2], [0, 700, -40]))
    folded = random_transform(rng, grid, bend=1.2)
    transform = Transform(folded.linear, folded.control, unfold(folded.field))
    indices = (rng.random((20_000, 3)) * 1.4 - 0.2) * (np.array(shape) - 1)
    points = apply_matrix(grid.affine, indices)
    back = transform.inverse.map_points(transform.map_points(points))
    assert np.abs(apply_matrix(grid.inverse, back) - indices).max() < 0.1
    traced = transform.inverse.trace(grid, grid)[..., :3]
    assert np.abs(transform.map_points(apply_matrix(grid.affine, traced)) - grid.points()).max() < 0.05


def test_the_jacobian_is_the_same_in_slabs(monkeypatch):
    grid = Grid((20, 18, 16), rotation([5, 10, -8]) @ scale_and_shift([1, 1.5, 2]))
    transform = random_transform(np.random.default_rng(0), grid)
    monkeypatch.setattr("regqa.core.dense.slabs", partial(slabs, voxels=1000))
    slopes = np.stack(np.gradient(transform.map_points(grid.points()), axis=(0, 1, 2)), axis=-1)
    expected = np.linalg.det(slopes) / np.linalg.det(grid.affine)
    np.testing.assert_allclose(jacobian_determinants(transform, grid), expected, atol=1e-3)
