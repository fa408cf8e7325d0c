import itertools

import numpy as np
import pytest
from scipy import ndimage

from regqa.core.assessment import Assessment
from regqa.core.choices import Verdict
from regqa.core.image import Grid, Image, scale_and_shift
from regqa.quality.blame import judge_scans
from regqa.quality.comparison import Comparison, Evidence
from regqa.quality.outliers import judge_together
from regqa.quality.regions import Regions
from regqa.quality.verdicts import Examined, Finding, judge, verdict_at
from tests.phantoms import smooth_noise

SOUND = Evidence(size=100, distance=1, agreement=0.7, cover=1, lead=0, offset=0, offset_gain=0, error=2)


def examined(*findings, **changes):
    return Examined(Comparison(SOUND._replace(**changes), None), list(findings))


def test_the_verdict_always_follows_from_the_risk_and_a_finding_never_lowers_it():
    rng, seen = np.random.default_rng(0), set()
    for _ in range(300):
        changes = {"distance": rng.lognormal(1.5, 1.2), "agreement": rng.random(), "lead": rng.normal(0, 0.1)}
        plain = judge(examined(**changes))
        for verdict in (Verdict.CHECK, Verdict.FAILED):
            found = judge(examined(Finding(verdict, "this"), **changes))
            assert found.verdict.severity == max(verdict.severity, plain.verdict.severity)
            assert found.verdict is verdict_at(found.risk)
        assert plain.verdict is verdict_at(plain.risk)
        assert 0 <= plain.risk <= found.risk <= 1
        seen.add(plain.verdict)
    assert seen == set(Verdict)


def test_a_registration_that_would_pass_alone_stands_out_of_a_tight_cohort():
    cohort = {number: examined(distance=0.2 + 0.02 * number) for number in range(10)} | {"far": examined(distance=2.5)}
    assert judge(cohort["far"]).verdict is Verdict.GOOD
    assert [name for name, each in judge_together(cohort).items() if each.verdict is not Verdict.GOOD] == ["far"]


@pytest.mark.parametrize("guilty", ["", "a", "ab", "abc"])
def test_scans_are_blamed_for_their_own_faults_only(guilty):
    pairs = {
        pair: Assessment(Verdict.FAILED, 0.9, 30, "bad") if is_bad else Assessment(Verdict.GOOD, 0, 1, "fine")
        for pair in itertools.permutations("abcdef", 2)
        for is_bad in [set(pair) & set(guilty) or set(pair) == {"e", "f"}]
    }
    assert "".join(name for name, each in judge_scans(pairs, "abcdef").items() if each.verdict != "good") == guilty


def test_regions_have_the_means_that_scipy_finds():
    rng, grid = np.random.default_rng(0), Grid((24, 26, 22), scale_and_shift([1, 2, 3], 5))
    values, labels = smooth_noise(rng, grid.shape, 6) + 5, np.indices(grid.shape)[0] // 6
    values[labels == 3] = np.nan
    means = Regions.of(Image(labels, grid)).means(Image(values, grid))
    np.testing.assert_allclose(means, ndimage.mean(values, labels, [1, 2, 3]), atol=0.15)
