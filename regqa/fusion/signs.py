"""What can be measured of a fused result without the truth. The same is measured on the atlases, to compare with."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from regqa.core.box_filter import box_mean
from regqa.core.overlap import label_sizes, mean_present, quantile_present
from regqa.fusion.fused import Fused
from regqa.fusion.vote import Vote
from regqa.quality.scoring import pearson

_CORE, _RIM, _NEAR = 0.7, 0.15, 0.02  # of the votes around a voxel
_MOST_VOXELS = 20_000  # that a statistic is taken from
_SAME_CONTRAST = 0.6  # how well a rising line between two scans' greys does, against any curve


class LabelSigns(NamedTuple):
    """A value for each label, along the last axis. NaN where no atlas draws it, or it is not found."""

    expected: np.ndarray  # the Dice that the probabilities lead one to expect
    agreement: np.ndarray  # the mean Dice of the atlases with the result
    correlation: np.ndarray  # of the target's grey with theirs, along the label's edge
    size: np.ndarray  # the logarithm of its volume over theirs
    in_view: np.ndarray  # the share of theirs that lands inside the scan
    contact_x: np.ndarray  # its area on the scan's faces across that axis, over a side of a cube of its size
    contact_y: np.ndarray
    contact_z: np.ndarray
    # The rest are of the target's grey where the atlases vote for the label, whatever the result.
    misfit: np.ndarray  # the logarithm of its mean distance from theirs, against that distance outside the label
    unevenness: np.ndarray  # the same of its spread
    mismatch: np.ndarray  # the logarithm of what its correlation with theirs lacks
    offset: np.ndarray  # from theirs, against that of its surroundings
    contrast: np.ndarray  # with its surroundings; NaN, as is the rank, if the atlases have another kind of contrast
    rank: np.ndarray  # among all greys on the ballot


class ScanSigns(NamedTuple):
    correlation: np.ndarray  # the mean over labels
    explained: np.ndarray  # the share of its grey's variance that an atlas explains
    longest: np.ndarray  # along any axis, the logarithm of how much longer it is than the atlases: the most,
    shortest: np.ndarray  # and the least
    extent: np.ndarray  # the logarithm of the size of its content
    size: np.ndarray  # the mean over labels
    mirror_lead: np.ndarray


def label_signs(fused: Fused) -> LabelSigns:
    vote, target = fused.vote, fused.vote.ballot.target
    sizes = label_sizes(fused.labels, target.label_count)
    given, (usual_volume, in_view) = np.where(sizes > 0, sizes, np.nan), np.full((2, target.label_count), np.nan)
    for label in target.landed:
        usual_volume[label - 1], in_view[label - 1] = target.usual_volume(label), np.median(target.in_view(label))
    overlaps = (vote.overlaps(maps, fused.on_ballot) for maps in (fused.probabilities.maps, vote.counted))
    fits = np.where(sizes > 0, [*overlaps, vote.edge_correlations], np.nan)
    size, side = np.log(given * target.grid.voxel_volume / usual_volume), given ** (1 - 1 / target.grid.ndim)
    contacts = [
        label_sizes(fused.labels.take([0, -1], axis), target.label_count) * (length > 1) / side
        for axis, length in enumerate(target.grid.shape)
    ]
    return LabelSigns._make([*fits, size, in_view, *contacts, *_grey_signs(vote).T])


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
        mean_present(np.where(signs.in_view > 0.5, signs.size, np.nan)),
        target.mirror_lead(),
    )
    return ScanSigns(*np.array(found)[:, None])


def _grey_signs(vote: Vote) -> np.ndarray:
    """The plain count of votes gives the place, since the weighted one would steer clear of what does not match."""
    ballot, target = vote.ballot, vote.ballot.target
    radii, signs = ballot.grid.radii, np.full((target.label_count, 6), np.nan)
    all_greys = np.sort(_some(ballot.grey.voxels.ravel()))
    for label, box in ballot.boxes.items():
        near, far = (box_mean(vote.counted[label], radii(pixels)) for pixels in (1, 3))
        places = near > _CORE * near.max(), (far > _NEAR) & (near < _RIM), far > _RIM * far.max(), near < _RIM
        core, rim, both, outside = (_some(np.flatnonzero(each)) for each in places)
        if len(core) and len(rim):
            grey, look = (np.ascontiguousarray(each[box]) for each in (ballot.grey.voxels, vote.look))
            middle, difference = np.median(grey.take(core)), grey - look
            low, high = np.quantile(box_mean(grey, radii(1)).take(core), [0.2, 0.8])
            misfit, usual_misfit = (np.abs(difference.take(each)).mean() + 1e-3 for each in (core, outside))
            signs[label - 1] = (
                np.log(misfit / usual_misfit),
                np.log((high - low + 0.01) / usual_misfit),
                np.log(1.02 - np.nan_to_num(pearson(grey.take(both), look.take(both)))),
                np.median(difference.take(core)) - np.median(difference.take(rim)),
                middle - grey.take(rim).mean(),
                np.searchsorted(all_greys, middle) / len(all_greys),
            )
    if (
        not np.median([each.correlation / (each.explained + 1e-3) ** 0.5 for each in target.likenesses.values()])
        > _SAME_CONTRAST
    ):
        signs[:, -2:] = np.nan
    return signs


def _some(values: np.ndarray) -> np.ndarray:
    return values[:: len(values) // _MOST_VOXELS | 1]
