"""What can be measured of a fused result without the truth. The same is measured on the atlases, to compare with."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from regqa.core.overlap import label_sizes, mean_present, quantile_present
from regqa.fusion.fused import Fused
from regqa.fusion.vote import Vote
from regqa.registration.contrast import apply_curve
from regqa.registration.grey import border_of

_GREY_QUANTILES = (0.15, 0.5, 0.85)


class LabelSigns(NamedTuple):
    """A value for each label, along the last axis. NaN where no atlas draws it, or it is not found."""

    expected: np.ndarray  # the Dice that the probabilities lead one to expect
    agreement: np.ndarray  # the mean Dice of the atlases with the result
    correlation: np.ndarray  # of the target's grey with theirs, along the label's edge
    size: np.ndarray  # the logarithm of its volume over theirs
    dark: np.ndarray  # how much brighter than theirs its darker voxels are,
    middle: np.ndarray  # and its middling ones,
    bright: np.ndarray  # and its brighter ones
    in_view: np.ndarray  # the share of theirs that lands inside the scan
    contact: np.ndarray  # its area on the scan's faces, over that of a cube of its size


class ScanSigns(NamedTuple):
    correlation: np.ndarray  # the mean over labels
    explained: np.ndarray  # the share of its grey's variance that an atlas explains
    longest: np.ndarray  # along any axis, the logarithm of how much longer it is than the atlases: the most,
    shortest: np.ndarray  # and the least
    extent: np.ndarray  # the logarithm of the size of its content
    mirror_lead: np.ndarray


def label_signs(fused: Fused) -> LabelSigns:
    vote, target = fused.vote, fused.vote.ballot.target
    sizes, at_faces = (label_sizes(each, target.label_count) for each in (fused.labels, border_of(fused.labels)))
    given, (usual_volume, in_view) = np.where(sizes > 0, sizes, np.nan), np.full((2, target.label_count), np.nan)
    for label, landed in target.landed.items():
        usual_volume[label - 1] = np.median([target.atlases[index].volumes[label] for index in landed])
        in_view[label - 1] = np.median(target.in_view(label))
    overlaps = (vote.overlaps(maps, fused.on_ballot) for maps in (fused.probabilities.maps, vote.counted))
    fits = np.where(sizes > 0, [*overlaps, vote.edge_correlations], np.nan)
    size, contact = (
        np.log(given * target.grid.voxel_volume / usual_volume),
        at_faces / given ** (1 - 1 / target.grid.ndim),
    )
    return LabelSigns._make([*fits, size, *_grey_differences(vote).T, in_view, contact])


def scan_signs(vote: Vote, signs: LabelSigns) -> ScanSigns:
    target = vote.ballot.target
    likenesses, content = target.likenesses.values(), target.grey.content.grid
    stretch = -quantile_present(np.array([each.stretch for each in likenesses]), 0.5)
    found = (
        mean_present(np.where(signs.in_view > 0.5, signs.correlation, np.nan)),
        np.median([each.explained for each in likenesses]),
        stretch.max(),
        stretch.min(),
        np.log(content.extent[content.axes]).mean(),
        target.mirror_lead(),
    )
    return ScanSigns(*np.array(found)[:, None])


def _grey_differences(vote: Vote) -> np.ndarray:
    """For each label, the target's grey in the place that the atlases vote for, less their own in the label."""
    ballot, target = vote.ballot, vote.ballot.target
    grey, differences = ballot.grey.voxels, np.full((target.label_count, len(_GREY_QUANTILES)), np.nan)
    for label, box in ballot.boxes.items():
        counted = vote.counted[label]  # the weighted vote would steer clear of what does not match
        if len(inside := grey[box][counted > counted.max() / 2]):
            usual = [
                apply_curve(target.atlases[index].greys[label], target.likenesses[index].curve)
                for index in target.landed[label]
            ]
            found = np.quantile(inside[:: len(inside) // 2000 + 1], _GREY_QUANTILES)
            differences[label - 1] = found - np.median(np.quantile(usual, _GREY_QUANTILES, axis=1), axis=1)
    return differences
