"""Signs that lie far outside the atlases' own: a structure that is absent or cut, or a scan that is something else."""

from typing import NamedTuple

import numpy as np

from regqa.core.overlap import quantile_present
from regqa.fusion.calibration import Trials
from regqa.fusion.signs import LabelSigns, ScanSigns
from regqa.quality import flags
from regqa.quality.spread import Norm, excess
from regqa.quality.verdicts import is_mirrored

# The chance that one sign of a sound label is taken for unusual: alone, and where several signs must agree.
_ALONE, _AGREEING, _ON_AVERAGE = 0.002, 0.005, 0.033
# By the excess, the share of the estimate that stands. A poor fit of the whole scan has lowered the estimate already.
_KEPT, _KEPT_IF_UNLIKE = ((1.1, 1.45, 2), (1, 0.5, 0)), ((1.4, 2.6), (1, 0))
_MOST_EXCESS = 2  # that one of several signs counts with
_UNSEEN = 0.3, 3.5  # the excess out of view that makes a cut: of a label that is unusually close to an edge, and of any
_GROSS = 3.5  # of excess; past this, one sign alone says how far a doubted label is marked down
_KEPT_IF_MIRRORED = 0.2
_OTHER_UNITS = 6  # the excess of an extent that no crop explains
_NOTHING_ALIKE = 2.5  # the excess of a scan that is something else altogether, mirrored or not
_NORMS = {
    "size": Norm(0, 0.15),
    "in_view": flags.IN_VIEW,
    **{f"contact_{axis}": Norm(0, 0.04) for axis in "xyz"},
    "misfit": Norm(0, 0.2),
    "mismatch": Norm(-1.5, 0.25),
    "unevenness": Norm(0.3, 0.25),
    "offset": Norm(0, 0.015),
    "contrast": Norm(np.nan, 0.02),
    "rank": Norm(np.nan, 0.04),
}
_SCAN_NORMS = {
    "correlation": Norm(0.75, 0.04),
    "explained": Norm(0.6, 0.04),
    "longest": Norm(0.05, 0.05),
    "shortest": Norm(-0.05, 0.05),
    "extent": Norm(np.nan, 0.06),
    "size": Norm(0, 0.1),
    "mirror_lead": Norm(0.9, 0.01),
}


class Doubts(NamedTuple):
    """For each label."""

    flags: np.ndarray
    kept: np.ndarray  # the share of the estimate that stands; nothing like a doubted label was seen in calibration
    in_view: np.ndarray  # the share of the structure that the scan shows, if it is cut


def find_doubts(signs: LabelSigns, scan: ScanSigns, trials: Trials) -> Doubts:
    def own(name: str, chance: float = _ALONE) -> np.ndarray:
        return excess(getattr(signs, name), getattr(trials.signs, name), _NORMS[name], chance)

    def whole(name: str, chance: float = _ALONE) -> np.ndarray:
        return excess(getattr(scan, name), getattr(trials.scan_signs, name), _SCAN_NORMS[name], chance)

    unlike = np.maximum(-whole("correlation"), -whole("explained"))
    # A scan that is cut short has a small extent and small labels too, but is not stretched.
    sizes = whole("extent", _AGREEING), whole("size", _AGREEING)
    larger, smaller = (
        np.minimum(side * np.median([whole(name, _AGREEING), *sizes], axis=0), 2 * side * whole(name, _AGREEING))
        for name, side in (("longest", 1), ("shortest", -1))
    )
    # A registration cannot follow a spacing that is far off, but then the scan's extent shows it.
    extent = np.abs(whole("extent"))
    stretched = np.max([larger, smaller, np.minimum(unlike, extent)], axis=0)
    mirrored = is_mirrored(scan.mirror_lead.item()) & (whole("mirror_lead", _AGREEING) > 1) & (unlike < _NOTHING_ALIKE)
    greys = [own(name, _ON_AVERAGE) for name in ("misfit", "mismatch", "unevenness")]
    greys += [np.abs(own(name, _ON_AVERAGE)) for name in ("offset", "contrast", "rank")]
    together, odd_size = np.sqrt(np.mean(np.clip(greys, 0, _MOST_EXCESS) ** 2, axis=0)), np.abs(own("size"))
    absent = np.where(together > 1, np.maximum(together, np.max(greys, axis=0) / _GROSS), together)
    at_edge = np.max([own(f"contact_{axis}") for axis in "xyz"], axis=0)
    unseen = -own("in_view")
    is_out, is_cut = signs.in_view < flags.OUT_BELOW, unseen > np.where(at_edge > 1, *_UNSEEN)
    findings: list[tuple[str, np.ndarray, np.ndarray | float]] = [
        (flags.WRONG_SPACING, extent > _OTHER_UNITS, 0),
        (flags.OUT_OF_VIEW, is_out, 0),
        (flags.MIRRORED, mirrored, _KEPT_IF_MIRRORED),
        (flags.WRONG_SPACING, stretched > 1, 1),
        (flags.UNLIKE_ATLASES, unlike > 1, np.interp(unlike, *_KEPT_IF_UNLIKE)),
        (flags.PARTLY_IN_VIEW, is_cut, 1),
        (flags.NOT_FOUND, np.isnan(signs.size), 0),
        (flags.ABSENT, absent > 1, np.interp(absent, *_KEPT)),
        (flags.ODD_SIZE, odd_size > 1, np.interp(odd_size, *_KEPT)),
    ]
    holds = [np.broadcast_to(found, is_out.shape) for _, found, _ in findings]
    usually_in_view = np.nan_to_num(quantile_present(trials.signs.in_view, 0.5), nan=1).clip(flags.OUT_BELOW)
    return Doubts(
        np.select(holds, [flag for flag, _, _ in findings], ""),
        np.min([np.where(found, kept, 1) for found, (_, _, kept) in zip(holds, findings, strict=True)], axis=0),
        np.where(is_cut, (signs.in_view / usually_in_view).clip(flags.OUT_BELOW, 1), 1),
    )
