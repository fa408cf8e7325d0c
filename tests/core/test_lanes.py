"""These lean on Numba's and LLVM's internals, so a new release of either breaks them first."""

import numba
import numpy as np
import pytest

from regqa.core.lanes import (
    RUN,
    byte_distance,
    high_product,
    higher,
    lane,
    load4,
    load16,
    load_run,
    load_whole,
    lower,
    point_at,
    products,
    store,
    store_run,
    total,
    truncated,
)

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(("load", "width"), [(load4, 4), (load16, 16)])
def test_arithmetic_on_vectors_and_numbers_matches_numpy(load, width):
    @numba.njit
    def compute(rows, results):
        first, second = load(rows, 1), load(rows, 2)
        running = first
        running += second
        running *= 3
        running -= 0.5
        for row, vector in enumerate((first + second, 2 - first, first * second, first / second, 1 / first, running)):
            store(results, row, vector)
        store(results, 6, lower(first, second))
        store(results, 7, higher(first, 0))
        return total(first), lane(second, width - 1)

    rows, results = RNG.normal(size=(3, width)).astype(np.float32), np.full((9, width), 7, np.float32)
    _, first, second = rows
    assert compute(rows, results) == pytest.approx((first.sum(), second[-1]), abs=1e-5)
    expected = first + second, 2 - first, first * second, first / second, 1 / first, (first + second) * 3 - 0.5
    np.testing.assert_allclose(results[:6], expected, rtol=1e-5, atol=1e-6)
    assert np.array_equal(results[6:], [np.minimum(first, second), first.clip(0), np.full(width, 7)])


def test_bytes_are_unsigned_and_need_no_alignment():
    @numba.njit
    def compute(rows, halves):
        store(halves, 1, load16(rows, 2) * 0.5)
        return byte_distance(rows, (0, 2, 3, 3), rows, (1, 2, 4, 4)), total(load16(rows, 4))

    rows, halves = RNG.integers(256, size=81, dtype=np.uint8)[1:].reshape(5, 16), np.zeros((3, 16), np.uint8)
    rows[3], rows[4] = 0, 255
    assert compute(rows, halves) == (np.abs(rows[0].astype(int) - rows[1]).sum() + 32 * 255, 16 * 255)
    assert np.array_equal(halves, [[0] * 16, rows[2] // 2, [0] * 16])


def test_whole_numbers_are_signed():
    @numba.njit
    def compute(rows, results):
        first, second = (load_whole(rows, 0) - load_whole(rows, 1)) * 100, load_whole(rows, 1) + 3
        store(results, 0, products(first, second))
        store(results, 1, products(high_product(first, 30_000), second))

    rows, results = RNG.integers(256, size=(2, 16), dtype=np.uint8), np.zeros((2, 8), np.float32)
    compute(rows, results)
    first, second = (rows[0].astype(int) - rows[1]) * 100, rows[1].astype(int) + 3
    assert np.array_equal(results, np.reshape([first * second, (first * 30_000 >> 16) * second], (2, 8, 2)).sum(axis=2))


def test_a_point_is_made_of_any_numbers_and_loses_its_fractions():
    result = np.ones((1, 4), np.float32)
    numba.njit(lambda result, whole: store(result, 0, truncated(point_at(whole, 2.75, True))))(result, 700)
    assert result.tolist() == [[700, 2, 1, 0]]


def test_runs_start_anywhere():
    numbers = np.arange(40, dtype=np.float32)
    numba.njit(lambda numbers: store_run(numbers, 21, load_run(numbers, 3)))(numbers)
    assert numbers.tolist() == [*range(21), *range(3, 3 + RUN), 37, 38, 39]
