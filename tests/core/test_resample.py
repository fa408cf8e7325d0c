import numpy as np
import pytest
from scipy import ndimage

from regqa.core.box_filter import box_mean
from regqa.core.image import Grid, Image, apply_matrix, bounding_region, scale_and_shift
from regqa.core.overlap import dice, number_labels
from regqa.core.resample import resize, resize_part, warp_image, warp_labels
from regqa.core.transform import Transform
from tests.phantoms import random_transform, rotation, smooth_noise

GRIDS = [
    Grid((17, 20, 15), rotation([5, 10, -8]) @ scale_and_shift([1, 1.5, 2], [900, -40, 3])),
    Grid((1, 30, 27), scale_and_shift([1, 0.5, 0.7], [0, -40, 3])),
]


def plain_map(transform, points):
    nodes = apply_matrix(transform.control.inverse, points)
    shifts = [
        ndimage.map_coordinates(transform.field[..., axis], np.moveaxis(nodes, -1, 0), order=1, mode="nearest")
        for axis in range(3)
    ]
    return apply_matrix(transform.linear @ transform.control.affine, nodes + np.stack(shifts, axis=-1))


def plain_sample(voxels, grid, points):
    indices = apply_matrix(grid.inverse, points)
    inside = ((indices >= -0.5) & (indices <= np.array(grid.shape) - 0.5)).all(axis=-1)
    return ndimage.map_coordinates(voxels.astype(float), np.moveaxis(indices, -1, 0), order=1, mode="nearest") * inside


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("seed", range(3))
def test_points_images_and_labels_are_mapped_as_scipy_maps_them(grid, seed):
    rng = np.random.default_rng(seed)
    transform, voxels = random_transform(rng, grid), smooth_noise(rng, grid.shape, 1.5).astype(np.float32)
    landed = plain_map(transform, grid.points())
    np.testing.assert_allclose(transform.map_points(grid.points()), landed, atol=1e-4)
    np.testing.assert_allclose(
        warp_image(Image(voxels, grid), transform, grid, 0).voxels, plain_sample(voxels, grid, landed), atol=1e-4
    )
    labels = np.digitize(voxels, [-0.5, 0, 0.3, 1]).astype(np.int32)
    likeliest = np.argmax([plain_sample(labels == label, grid, landed) for label in range(5)], axis=0)
    assert np.array_equal(warp_labels(Image(labels, grid), transform, grid).voxels, likeliest)


@pytest.mark.parametrize("shape", [(9, 8, 7), (1, 12, 3), (5, 4, 6, 4)])
@pytest.mark.parametrize("radius", [1, 3, 8])
def test_box_mean_matches_scipy(shape, radius):
    voxels = np.random.default_rng(0).random(shape, np.float32)
    sums, counts = (
        ndimage.uniform_filter(array, 2 * radius + 1, mode="constant", axes=(0, 1, 2))
        for array in (voxels, np.ones(shape))
    )
    np.testing.assert_allclose(box_mean(voxels, radius), sums / counts, atol=1e-5)


@pytest.mark.parametrize("shape", [(8, 10, 7), (30, 31, 33)])
def test_resizing_keeps_a_ramp_in_place(shape):
    grid, slope = GRIDS[0], np.array([0.3, -0.2, 0.1])
    resized = resize(Image((grid.points() @ slope).astype(np.float32), grid), grid.resized(shape))
    np.testing.assert_allclose(
        resized.voxels[2:-2, 2:-2, 2:-2], (resized.grid.points() @ slope)[2:-2, 2:-2, 2:-2], atol=0.03
    )


def test_cropping_keeps_voxels_where_they_are():
    mask = np.zeros(GRIDS[0].shape, bool)
    mask[3:6, 0:2, 14] = True
    region = bounding_region(mask, 1)
    assert region == (slice(2, 7), slice(0, 3), slice(13, 15))
    np.testing.assert_allclose(GRIDS[0].cropped(region).points(), GRIDS[0].points()[region])


def test_dice_of_numbered_labels():
    values = np.array([7, 300, 900])
    first, second = (number_labels(np.array(labels), values) for labels in ([7, 7, 300, 0, 5], [7, 0, 0, 300, 0]))
    np.testing.assert_allclose(dice(first, second, 3), [2 / 3, 0, np.nan])


def test_a_part_is_resized_as_its_copy_would_be():
    rng = np.random.default_rng(0)
    image, region = Image(rng.random((300, 70, 90), np.float32), Grid((300, 70, 90), np.eye(4))), np.s_[5:, :61, 3:]
    copy = image.cropped(region)
    grid = copy.grid.with_spacing(2.3)
    part = resize_part(image, region, grid, np.sqrt)
    np.testing.assert_allclose(part.voxels, resize(Image(np.sqrt(copy.voxels), copy.grid), grid).voxels, atol=1e-6)


def test_a_transform_with_fewer_nodes_agrees_at_them():
    control = Grid((94, 96, 92), np.eye(4))
    field = np.zeros((*control.shape, 4), np.float32)
    field[..., :3] = 2 * np.sin(control.points()[..., ::-1] / 9)
    transform = Transform(np.diag([1.1, 0.9, 1, 1]), control, field)
    for fewer in (transform.smoothed(), transform.sketched()):
        nodes = fewer.control.points()[:-1]  # the last may lie past the first grid
        assert fewer.control.size < control.size / 7
        np.testing.assert_allclose(fewer.map_points(nodes), transform.map_points(nodes), atol=0.03)
