import math
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from regqa.io.legends import Legend
from regqa.quality import flags
from regqa.report.held_out import HeldOutScans
from regqa.report.label_findings import LabelJudge
from regqa.report.results import Results
from regqa.report.views import disagreement
from regqa.report.volumes import Spread
from regqa.study.volume_tables import VolumeRow


def test_disagreement_against_counting():
    votes = np.random.default_rng(0).integers(-1, 3, (7, 500)).astype(np.int16)
    cast = [[vote for vote in column if vote >= 0] for column in votes.T]
    expected = [100 - 100 * max(Counter(each).values()) / len(each) for each in cast]
    assert np.abs(disagreement(list(votes)) - expected).max() <= 5


def test_outliers_are_far_on_either_side_and_never_a_matter_of_a_few_percent():
    usual = dict(zip("abcdefghij", np.exp(np.random.default_rng(0).normal(3, 0.1, 10)), strict=True))
    assert Spread.of(usual).outliers == []
    assert Spread.of(usual | {"large": 45, "empty": 0, "small": 6}).outliers == ["empty", "small", "large"]
    assert Spread.of(dict.fromkeys("abcdef", 10.0) | {"g": 11.0}).outliers == []
    assert Spread.of({"a": 10.0, "b": 10.0, "c": 99.0}).outliers == []


def findings(usual, *scans, suspects=None):
    """Each scan has a volume, a Dice and a flag for each label."""
    segments = {
        str(name): [VolumeRow(str(name), at, "", *row, "", "", "") for at, row in enumerate(rows, 1)]
        for name, rows in enumerate(scans)
    }
    held_out = HeldOutScans(float(np.mean(usual)), usual_by_label=dict(enumerate(usual, 1)))
    atlases = SimpleNamespace(held_out_scans=held_out, suspects=suspects or {}, rankings=segments)
    judge = LabelJudge(Results(None, None, None, Legend(), segments, atlases), atlases)
    return [judge.findings(name) for name in segments]


SOUND, FEW = [(100, 0.9, "")] * 7, flags.FEW_ATLASES.format(1, 5)


@pytest.mark.parametrize(
    ("usual", "last", "verdict"),
    [
        (0.9, (5, 0.85, ""), "good"),
        (0.9, (5, 0.42, ""), "check"),
        (0.45, (5, 0.42, ""), "good"),
        (0.9, (0, 0, flags.NOT_FOUND), "check"),
        (0.05, (0, 0, flags.NOT_FOUND), "good"),
        (0.5, (5, 0.5, FEW), "check"),
        (0.5, (0.001, 0.5, FEW), "good"),
        (0.5, (0, math.nan, f"{flags.NOT_FOUND}; {FEW}"), "good"),
    ],
)
def test_one_label_puts_a_scan_in_doubt_only_if_it_is_unusual_for_that_label(usual, last, verdict):
    (found,) = findings([0.9] * 7 + [usual], [*SOUND, last])
    assert (found.verdict, found.doubted) == (verdict, (8,) * (verdict == "check"))
    assert bool(found.reasons) == bool(found.causes) == (verdict == "check")


def test_a_rare_label_that_most_scans_get_doubts_none_but_a_poor_study_or_a_wrong_atlas_does():
    assert {found.verdict for found in findings([0.9] * 7 + [0.5], *[[*SOUND, (5, 0.5, FEW)]] * 3)} == {"good"}
    assert findings([0.42], [(5, 0.42, "")])[0].reasons == ("its estimated Dice is under 0.6",)
    first, second = findings([0.9] * 7, SOUND, SOUND, suspects={"1": [3]})
    assert (first.verdict, second.verdict, second.focus) == ("good", "check", 3)
