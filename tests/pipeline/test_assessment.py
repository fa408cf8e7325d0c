import contextlib
from pathlib import Path

import matplotlib.image
import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

import regqa as api
from regqa.core.image import scale_and_shift
from tests.commands import exit_status, refusal, regqa, rows_of
from tests.imports import TOOL_FILES, spoil
from tests.phantoms import SAMPLES, make_head, nifti, save, voxels_of

FIXED, MOVING, PAIR = "images/s6.nii.gz", "images/s1.nii.gz", "out/pairs/s1/s6.npz"
TORSOS = [SAMPLES / f"images/torso_0{number}.nii.gz" for number in (0, 3)]


@pytest.fixture
def inside(study):
    with contextlib.chdir(study):
        yield study


@pytest.mark.usefixtures("inside")
def test_register_ends_with_the_verdict_that_assess_gives_its_file():
    line = regqa("--quiet", "register", FIXED, MOVING, "-o", "pair.npz", "--strict").strip()
    assert line.startswith("good (risk 0.0")
    assert regqa("--quiet", "assess", FIXED, MOVING, "pair.npz", "-o", "e.csv").strip() == line
    assert str(api.register(sitk.ReadImage(FIXED), nib.load(MOVING)).assess()) == line
    (row,) = rows_of("e.csv")
    assert list(row)[:6] == ["moving", "fixed", "verdict", "risk", "error_mm", "reason"]
    assert (row["moving"], row["fixed"], row["verdict"]) == ("s1", "s6", "good")
    assert regqa("--quiet", "register-linear", FIXED, MOVING, "-o", "l.tfm").strip().startswith("good")
    assert regqa("--quiet", "assess", FIXED, MOVING, "l.tfm").strip().startswith("good")


@pytest.mark.usefixtures("inside")
def test_risk_and_error_follow_a_known_shift():
    verdicts, shifts = [], (0, 3, 6, 12)
    for shift in shifts:
        regqa("export-transform", PAIR, "-o", "field.nii")
        spoil("field.nii", [0, shift, 0])
        verdicts.append(api.assess(FIXED, MOVING, "field.nii"))
    assert [each.error_mm for each in verdicts] == pytest.approx(shifts, abs=0.7)
    assert [each.risk for each in verdicts] == sorted(each.risk for each in verdicts)
    assert [each.verdict == "good" for each in verdicts] == [True, False, False, False]
    assert verdicts[-1].verdict == "failed"
    assert exit_status("assess", FIXED, MOVING, "field.nii") == 0
    assert exit_status("assess", FIXED, MOVING, "field.nii", "--strict") == 3


@pytest.mark.parametrize("orientation", ["RAS", "SPR"])
@pytest.mark.usefixtures("inside")
def test_the_map_shows_a_bulge_where_it_is(orientation):
    fixed = save(Path("fixed.nii"), make_head(6)[0], orientation=orientation)
    api.register(fixed, MOVING).save("field.nii")
    spoil("field.nii", [6, 0, 0], centre=(centre := np.array([11, 18, 16])))
    regqa("assess", fixed, MOVING, "field.nii", "--map", "map.nii.gz", "--plot", "plot.png")
    errors = voxels_of("map.nii.gz")
    np.testing.assert_allclose(nib.load("map.nii.gz").affine, nib.load(fixed).affine)
    assert np.linalg.norm(np.unravel_index(np.nanargmax(errors), errors.shape) - centre) < 3
    assert np.nanmax(errors) == pytest.approx(6, abs=1.5)
    assert np.nanmedian(errors) < 1
    assert np.isnan(errors[0, 0, 0])
    assert matplotlib.image.imread("plot.png").std() > 0.1


def mirrored(path):
    image = nib.as_closest_canonical(nib.load(path))
    return nib.Nifti1Image(image.get_fdata()[::-1], image.affine)


NEVER_GOOD = {
    "noise": lambda: (nifti(make_head(0)[0]), nifti(np.random.default_rng(0).normal(size=(30, 34, 28)))),
    "noise in 2D": lambda: (nifti(np.random.default_rng(0).normal(size=(56, 64))), nifti(make_head(0, (56, 64))[0])),
    "a head and a torso": lambda: (TORSOS[0], nifti(make_head(0)[0], scale_and_shift(6))),
    "a mirrored torso": lambda: (TORSOS[0], mirrored(TORSOS[1])),
}


@pytest.mark.parametrize("case", NEVER_GOOD)
def test_what_cannot_be_registered_is_never_good(case):
    scans = NEVER_GOOD[case]()
    verdicts = [api.register(*scans).assess()]
    api.register_linear(*scans, on_verdict=verdicts.append)
    assert [each.verdict != "good" for each in verdicts] == [True, True]
    assert ("left and right" in verdicts[0].reason) or "mirrored" not in case


def test_the_identity_is_good_only_where_the_scans_are_aligned():
    voxels = make_head(0)[0]
    assert api.assess(nifti(voxels), nifti(voxels + 1), np.eye(4)).verdict == "good"
    for shift in (4, 15, 500):
        moved = nifti(voxels, scale_and_shift(shift=[shift, 0, 0]) @ nifti(voxels).affine)
        assert api.assess(nifti(voxels), moved, np.eye(4)).verdict != "good"
    assert api.register(*TORSOS).assess().verdict == "good"
    assert api.assess(*TORSOS, np.eye(4)).verdict != "good"


@pytest.mark.parametrize("kind", ["2d", "3d"])
def test_other_tools_files_are_judged_as_they_wrote_them(kind):
    with contextlib.chdir(TOOL_FILES / kind):
        (row,) = rows_of("ants.csv")
        scans, files = [f"images/{row[side]}.nii.gz" for side in ("fixed", "moving")], row["files"].split(";")
        lines = {regqa("--quiet", "assess", *scans, *each).strip() for each in (files, files[::-1], [row["files"]])}
        assert len(lines) == 1
        assert api.assess(*scans, files).error_mm < api.assess(*scans, np.eye(4)).error_mm
        greedy = rows_of("greedy.csv")[0]["files"]
        assert "--tool" in refusal("assess", *scans, greedy)[0]
        assert api.assess(*scans, greedy, tool="greedy").error_mm < api.assess(*scans, np.eye(4)).error_mm


@pytest.mark.usefixtures("inside")
def test_mistakes_are_refused_and_no_input_is_overwritten():
    assert "give the fixed scan first" in refusal("assess", MOVING, FIXED, PAIR)[0]
    assert "gone.tfm" in refusal("assess", FIXED, MOVING, "gone.tfm")[0]
    assert MOVING in refusal("assess", FIXED, MOVING, PAIR, "--map", MOVING)[0]
    with pytest.raises(api.RegqaError, match="holds no scans"):
        api.Registration.load(PAIR).assess()
