"""Dice overlap."""

import numpy as np

MASK_VALUE = 255  # what a mask of one structure is often saved as, in place of its label


def dice_from_counts(shared: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Dice for each label, and NaN where neither map has the label."""
    with np.errstate(invalid="ignore"):
        return 2 * shared / (first + second)


def dice(first: np.ndarray, second: np.ndarray, label_count: int) -> np.ndarray:
    """Dice of labels 1 to `label_count` between two maps that hold no other value but 0."""
    return dice_from_counts(*(label_sizes(each, label_count) for each in (first * (first == second), first, second)))


def dice_between(first: np.ndarray, second: np.ndarray, label_count: int) -> np.ndarray:
    """The Dice of each label of the first map, in rows, with each of the second. It is 0 where both are absent."""
    either, side = (first > 0) | (second > 0), label_count + 1
    shared = np.bincount(first[either] * side + second[either], minlength=side**2).reshape(side, side)
    return np.nan_to_num(dice_from_counts(shared[1:, 1:], shared.sum(axis=1)[1:, None], shared.sum(axis=0)[1:]))


def label_sizes(numbered: np.ndarray, label_count: int) -> np.ndarray:
    """The voxels of each of labels 1 to `label_count`."""
    return np.bincount(numbered[numbered > 0], minlength=label_count + 1)[1:]


def number_labels(voxels: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Replace each of the sorted `labels` by its place among them, counted from 1, and anything else by 0."""
    numbered = np.zeros(voxels.shape, np.int32)
    drawn = voxels != 0
    values = voxels[drawn]
    places = np.searchsorted(labels, values).clip(max=len(labels) - 1)
    numbered[drawn] = np.where(labels[places] == values, places + 1, 0)
    return numbered


def restore_labels(numbered: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The reverse of `number_labels`, in the smallest type that holds them."""
    return np.append(0, labels).astype(np.min_scalar_type(labels.max()))[numbered]


def mean_present(values: np.ndarray, axis: int = -1) -> np.ndarray:
    """The mean of what is not NaN, and quietly NaN where nothing is left."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=axis) / np.isfinite(values).sum(axis=axis)


def quantile_present(values: np.ndarray, quantile: float) -> np.ndarray:
    """Down the first axis, of what is not NaN, and quietly NaN where nothing is left."""
    if not len(values):
        return np.full(values.shape[1:], np.nan)
    ordered = np.sort(values, axis=0)  # NaN goes last; `np.nanquantile` would loop over the columns in Python
    place = (np.count_nonzero(~np.isnan(values), axis=0, keepdims=True) - 1).clip(0) * quantile
    below, above = (np.take_along_axis(ordered, end(place).astype(int), 0) for end in (np.floor, np.ceil))
    return (below + (above - below) * (place % 1))[0]
