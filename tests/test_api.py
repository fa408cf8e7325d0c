import ast
import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

import regqa
from regqa.cli import cli
from regqa.core.image import scale_and_shift
from regqa.io.images import read_image
from tests.commands import contents
from tests.phantoms import ROOT, make_head, nifti, rotation, save

KINDS = {"path": str, "nibabel": nib.load, "SimpleITK": sitk.ReadImage}
FIXED, MOVING, LABELS = "images/s6.nii.gz", "images/s1.nii.gz", "labels/s1.nii.gz"


@pytest.fixture
def inside(study, monkeypatch):
    monkeypatch.chdir(study)
    return study


def test_importing_regqa_loads_no_library():
    program = "import sys; before = set(sys.modules); import regqa; print(*set(sys.modules) - before)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {name.split(".")[0] for name in loaded} - sys.stdlib_module_names == {"regqa"}


def test_every_command_is_a_function_that_editors_can_see():
    assert all(
        callable(getattr(regqa, name.replace("-", "_").replace("check", "check_cohort"))) for name in cli.commands
    )
    stub = ast.parse((ROOT / "regqa/__init__.pyi").read_text("utf-8")).body
    seen = {alias.name: node.module for node in stub if isinstance(node, ast.ImportFrom) for alias in node.names}
    assert seen == {name: getattr(regqa, name).__module__ for name in regqa.__all__}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.usefixtures("inside")
def test_each_kind_of_image_gives_the_cohorts_pair_and_gets_its_own_kind_back(kind, monkeypatch):
    fixed, moving, labels = map(KINDS[kind], (FIXED, MOVING, LABELS))
    expected = regqa.warp(LABELS, "out/pairs/s1/s6.npz", FIXED, "expected.nii", labels=True)
    before = contents(Path())
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", "nowhere")
        registration = regqa.register(fixed, moving)
        warped = registration.warp(labels, labels=True)
    assert contents(Path()) == before
    assert np.array_equal(registration.transform.field, regqa.Registration.load("out/pairs/s1/s6.npz").transform.field)
    if kind == "SimpleITK":
        sitk.WriteImage(warped, "warped.nii")
        warped = nib.load("warped.nii")
    assert np.array_equal(warped.dataobj, expected.dataobj)
    np.testing.assert_allclose(warped.affine, nib.load(FIXED).affine, atol=1e-5)


@pytest.mark.parametrize("shape", [(44, 50), (44, 1, 50), (20, 22, 18)])
def test_simpleitk_images_come_back_on_the_fixed_grid(tmp_path, shape):
    flat = tuple(size for size in shape if size > 1)
    paths = [
        save(
            tmp_path / f"{n}.nii",
            make_head(n, flat)[0].reshape(shape),
            rotation([0, 0, 20 * n]) @ scale_and_shift(2, 9),
        )
        for n in (1, 2)
    ]
    fixed, moving = map(sitk.ReadImage, paths)
    registration = regqa.register(fixed, moving)
    warped = registration.warp(moving)
    assert warped.IsSameImageGeometryAs(fixed)
    assert registration.inverse.warp(fixed).IsSameImageGeometryAs(moving)
    assert np.corrcoef(sitk.GetArrayFromImage(warped).ravel(), sitk.GetArrayFromImage(fixed).ravel())[0, 1] > 0.8
    if len(shape) == 3:
        series = registration.warp(sitk.JoinSeries([moving, moving * 2], 0, 2.5))
        assert series.GetSpacing()[3] == 2.5
        assert np.array_equal(sitk.GetArrayFromImage(series)[1], 2 * sitk.GetArrayFromImage(warped))


def test_the_callers_image_is_left_as_it_was():
    voxels = make_head(0)[0]
    voxels[3, 3, 3] = np.nan
    regqa.register_linear(nifti(voxels), nib.MGHImage(make_head(1)[0], nifti(voxels).affine))
    assert np.isnan(voxels[3, 3, 3])


@pytest.mark.usefixtures("inside")
def test_a_saved_inverse_is_a_pair_file_the_other_way():
    forward = regqa.Registration.load("out/pairs/s1/s6.npz")
    forward.inverse.save("inverse.npz")
    points = read_image(MOVING).grid.points()
    np.testing.assert_allclose(
        forward.map_points(regqa.Registration.load("inverse.npz").map_points(points)), points, atol=0.01
    )
    assert np.array_equal(forward.inverse.inverse.map_points(points), forward.map_points(points))
    with pytest.raises(regqa.RegqaError, match="backwards"):
        regqa.Registration.load("inverse.npz").warp(MOVING)


MISTAKES = {
    "method 'opt-mult'": lambda: regqa.estimate_dice("out/loops.npz", "new", method="opt-mult"),
    "fusion 'weigthed'": lambda: regqa.segment(".", "out/pairs", "out/dice.csv", "new", fusion="weigthed"),
    "model 'afine'": lambda: regqa.register_linear(FIXED, MOVING, "new.tfm", model="afine"),
    "optimizer 'adam'": lambda: regqa.register_linear(FIXED, MOVING, "new.tfm", optimizer="adam"),
    "space 'left'": lambda: regqa.warp_points("points.csv", "out/pairs/s1/s6.npz", "left"),
    "top must": lambda: regqa.select_atlas("out/dice.csv", "new", top=-1),
    "jobs must": lambda: regqa.register_all_pairs(".", "new", jobs=-1),
    "partners cannot be 'every'": lambda: regqa.run(".", "new", partners="every"),
    "atlases cannot be 's0'": lambda: regqa.run(".", "new", atlases="s0"),
    "no option atlas": lambda: regqa.run(".", "new", atlas=["s0"]),
    "cohort cannot be None": lambda: regqa.run(None, "new"),
    "not ndarray": lambda: regqa.register(np.ones((9, 9, 9)), MOVING),
    "missing a required argument": lambda: regqa.register(FIXED),
    "4×4": lambda: regqa.register(FIXED, MOVING, initial=np.eye(3)),
    "the nibabel image: is constant": lambda: regqa.register(nifti(np.ones((9, 9, 9))), MOVING),
    "the SimpleITK image: has 3 values": lambda: regqa.register(sitk.Image([9, 9, 9], sitk.sitkVectorUInt8), MOVING),
    "x, y and z": lambda: regqa.Registration.load("out/pairs/s1/s6.npz").map_points([[1, 2]]),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_bad_argument_raises_regqas_own_error(finished, cause):
    with contextlib.chdir(finished), pytest.raises(regqa.RegqaError, match=cause):
        MISTAKES[cause]()
    assert not list(finished.glob("new*"))


def test_an_oblique_header_gives_one_result_whichever_library_reads_it(tmp_path):
    paths = [save(tmp_path / f"{seed}.nii", make_head(seed)[0], orientation="oblique") for seed in (0, 1)]
    ours, theirs = regqa.register(*paths), regqa.register(*map(sitk.ReadImage, paths))
    assert np.array_equal(ours.transform.field, theirs.transform.field)
