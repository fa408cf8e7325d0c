"""Signs that lie far outside the atlases' own: a structure that is absent or cut, or a scan that is something else."""

from typing import NamedTuple

import numpy as np

from regqa.core.overlap import quantile_present
from regqa.fusion.calibration import Trials
from regqa.fusion.signs import LabelSigns, ScanSigns
from regqa.quality import flags
from regqa.quality.spread import Norm, excess
from regqa.quality.verdicts import is_mirrored

_CHANCE = 0.002  # that one sign of a sound label is taken for unusual, if the atlases' spread is normal
_KEPT = (1, 1.3, 2), (0.8, 0.4, 0)  # of the estimate, by the excess
_LABEL_NORMS = {
    "correlation": Norm(0.7, 0.04),
    "size": Norm(0, 0.15),
    "dark": Norm(0, 0.025),
    "middle": Norm(0, 0.02),
    "bright": Norm(0, 0.025),
    "in_view": flags.IN_VIEW,
    "contact": Norm(0, 0.04),
}
_SCAN_NORMS = {
    "correlation": Norm(0.75, 0.025),
    "explained": Norm(0.6, 0.04),
    "longest": Norm(0.05, 0.04),
    "shortest": Norm(-0.05, 0.04),
    "extent": Norm(0, 0.05),
    "mirror_lead": Norm(0.9, 0.01),
}


class Doubts(NamedTuple):
    """For each label."""

    flags: np.ndarray
    kept: np.ndarray  # the share of the estimate that stands; nothing like a doubted label was seen in calibration
    in_view: np.ndarray  # the share of the structure that the scan shows, if it is cut


def find_doubts(signs: LabelSigns, scan: ScanSigns, trials: Trials) -> Doubts:
    own = _excesses(signs, trials.signs, _LABEL_NORMS)
    whole = _excesses(scan, trials.scan_signs, _SCAN_NORMS)
    unlike = np.maximum(-whole["correlation"], -whole["explained"])
    stretched = np.maximum(whole["longest"], -whole["shortest"])
    # A registration cannot follow a spacing that is far off, but then the scan's extent shows it.
    stretched = np.maximum(stretched, np.minimum(unlike, np.abs(whole["extent"])))
    mirrored = is_mirrored(scan.mirror_lead.item()) & (whole["mirror_lead"] > 0.5)
    absent = np.max([*(np.abs(own[name]) for name in ("dark", "middle", "bright")), -own["correlation"]], axis=0)
    is_out, is_cut = signs.in_view < flags.OUT_BELOW, np.maximum(-own["in_view"], own["contact"]) > 1
    findings: list[tuple[str, np.ndarray, np.ndarray | float]] = [
        (flags.OUT_OF_VIEW, is_out, 0),
        (flags.MIRRORED, mirrored, _KEPT[1][1]),
        (flags.WRONG_SPACING, stretched > 1, _kept(np.maximum(unlike, 1))),
        (flags.UNLIKE_ATLASES, unlike > 1, _kept(unlike)),
        (flags.PARTLY_IN_VIEW, is_cut, 1),
        (flags.NOT_FOUND, np.isnan(signs.size), 0),
        (flags.ABSENT, absent > 1, _kept(absent)),
        (flags.ODD_SIZE, np.abs(own["size"]) > 1, _kept(np.abs(own["size"]))),
    ]
    holds = [np.broadcast_to(found, is_out.shape) for _, found, _ in findings]
    usually_in_view = np.nan_to_num(quantile_present(trials.signs.in_view, 0.5), nan=1).clip(flags.OUT_BELOW)
    return Doubts(
        np.select(holds, [flag for flag, _, _ in findings], ""),
        np.min([np.where(found, kept, 1) for found, (_, _, kept) in zip(holds, findings, strict=True)], axis=0),
        np.where(is_cut, (signs.in_view / usually_in_view).clip(flags.OUT_BELOW, 1), 1),
    )


def _excesses(signs: tuple, on_atlases: tuple, norms: dict[str, Norm]) -> dict[str, np.ndarray]:
    return {
        name: excess(getattr(signs, name), getattr(on_atlases, name), norm, _CHANCE) for name, norm in norms.items()
    }


def _kept(by: np.ndarray) -> np.ndarray:
    return np.interp(by, *_KEPT)
