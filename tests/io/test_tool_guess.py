"""A tool is named only where its files leave no doubt."""

import pytest
import SimpleITK as sitk

from regqa.core.errors import RegqaError
from regqa.io.tool_guess import guess_tool
from tests.formats import copy_of, rewrite
from tests.imports import TOOL_FILES

ANTS, GREEDY, OTHERS = "3d/ants/torso_01/", "3d/greedy/torso_01/", "formats/3d/right/"


@pytest.mark.parametrize(
    ("names", "tool"),
    [
        ([f"{ANTS}0GenericAffine.mat", f"{ANTS}1Warp.nii.gz"], "ants"),
        (["inverses/0GenericAffine.mat", "inverses/1InverseWarp.nii.gz"], "ants"),
        (["3d/ants-h5/torso_01/Composite.h5"], "ants"),
        ([f"{GREEDY}warp.nii.gz"], "itk"),
        (["3d/elastix/torso_01/TransformParameters.1.txt"], "elastix"),
        ([f"{OTHERS}ras.lta"], "freesurfer"),
        ([f"{OTHERS}cpp.nii.gz"], "niftyreg"),
        ([f"{OTHERS}relative.nii.gz"], "fsl"),
        ([f"{OTHERS}coefficients.nii.gz"], "fsl"),
    ],
)
def test_marked_files_name_their_tool(names, tool):
    assert guess_tool([TOOL_FILES / name for name in names]) == tool


@pytest.mark.parametrize(
    "names",
    [
        [f"{GREEDY}affine.mat"],
        [f"{GREEDY}warp.nii.gz", f"{GREEDY}affine.mat"],
        [f"{OTHERS}flirt.mat"],
        [f"{OTHERS}aladin.txt"],
        [f"{OTHERS}absolute.nii.gz"],
        [f"{OTHERS}ras.lta", f"{OTHERS}cpp.nii.gz"],
        ["3d/cohort.csv"],
    ],
)
def test_doubt_names_the_file_and_asks_for_the_tool(names):
    with pytest.raises(RegqaError, match=f"{names[-1]}: .*--tool$"):
        guess_tool([TOOL_FILES / name for name in names])


@pytest.mark.parametrize("suffix", [".tfm", ".txt", ".mat", ".h5"])
def test_unnamed_itk_files_are_guessed_only_in_an_order_that_ants_shares(tmp_path, suffix):
    linear, field = tmp_path / f"linear{suffix}", TOOL_FILES / GREEDY / "warp.nii.gz"
    sitk.WriteTransform(sitk.Euler3DTransform(), linear)
    assert guess_tool([linear]) == guess_tool([field, linear]) == "itk"
    with pytest.raises(RegqaError, match="under ants, but before it under itk"):
        guess_tool([linear, field])


def test_vectors_with_another_name_are_not_itks(tmp_path):
    path = copy_of(tmp_path) / "right/positions.nii.gz"
    rewrite(path, intent_name=b"Mapping")
    with pytest.raises(RegqaError, match="--tool"):
        guess_tool([path])


@pytest.mark.parametrize("name", ["gone.tfm", "gone.nii"])
def test_a_missing_file_is_named(tmp_path, name):
    with pytest.raises(RegqaError, match=f"{name}: No such file"):
        guess_tool([tmp_path / name])
