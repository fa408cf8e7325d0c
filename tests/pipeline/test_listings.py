"""Inverses and roots, against the fields that ANTs and greedy make of the same listings.

scripts/make_inverse_files.py makes the files. torso_00 was registered onto torso_01.
"""

import shutil

import numpy as np
import pytest
import SimpleITK as sitk

from tests.commands import pair_times, refusal, regqa, rewritten
from tests.imports import TOOL_FILES, import_rows, miss, refused_row

FORWARDS, BACKWARDS = "torso_00,torso_01", "torso_01,torso_00"


@pytest.fixture
def files(tmp_path):
    return shutil.copytree(TOOL_FILES / "inverses", tmp_path / "inverses")


def own_field(path):
    return sitk.DisplacementFieldTransform(sitk.ReadImage(path, sitk.sitkVectorFloat64))


@pytest.mark.parametrize(
    ("scans", "tool", "cell", "field"),
    [
        (BACKWARDS, "ants", "[0GenericAffine.mat,1];1InverseWarp.nii.gz", "ants-inverse"),
        (BACKWARDS, "ants", "1InverseWarp.nii.gz; [ 0GenericAffine.mat , 1 ]", "ants-inverse"),
        (BACKWARDS, "ants", "0GenericAffine.mat;1InverseWarp.nii.gz", "ants-inverse"),
        (BACKWARDS, "ants", "[inverted.mat,0];[1InverseWarp.nii.gz]", "ants-inverse"),
        (BACKWARDS, "itk", "[0GenericAffine.mat,1];1InverseWarp.nii.gz", "ants-inverse"),
        (BACKWARDS, "ants", "[InverseComposite.h5,0]", "ants-composite"),
        (BACKWARDS, "greedy", "affine.mat,-1;inverse.nii.gz", "greedy-inverse"),
        (BACKWARDS, "greedy", "affine.mat,-1;root.nii.gz,-64", "greedy-root-inverse"),
        (BACKWARDS, "greedy", "root.nii.gz,-64;affine.mat, -1.0", "greedy-root-inverse"),
        (FORWARDS, "greedy", "root.nii.gz,64;affine.mat", "greedy-root"),
        (FORWARDS, "greedy", "affine.mat,1;root.nii.gz,64", "greedy-root"),
    ],
)
def test_a_listing_gives_the_tools_own_field(files, scans, tool, cell, field):
    sitk.WriteTransform(sitk.ReadTransform(files / "0GenericAffine.mat").GetInverse(), files / "inverted.mat")
    import_rows(files, f'{scans},{tool},"{cell}"')
    # Past a warp's edge the tools differ from each other, so the rim is left out.
    assert np.percentile(miss(files, scans, own_field(files / f"{field}.nii.gz")), 75) < 0.01


def test_a_composite_keeps_its_place_after_a_matrix(files):
    turn = sitk.Euler2DTransform((0, 0), 0.05, (1, 2))
    sitk.WriteTransform(turn, files / "turn.mat")
    import_rows(files, f"{BACKWARDS},ants,turn.mat;InverseComposite.h5")
    theirs = sitk.CompositeTransform([sitk.ReadTransform(files / "InverseComposite.h5"), turn])
    assert miss(files, BACKWARDS, theirs).max() < 0.2


@pytest.mark.parametrize(
    ("scans", "tool", "cell", "cause"),
    [
        (BACKWARDS, "ants", "[0GenericAffine.mat,0];1InverseWarp.nii.gz", "write [0GenericAffine.mat,1]"),
        (BACKWARDS, "ants", "renamed.mat;1InverseWarp.nii.gz", "or [renamed.mat,0] if it is inverted already"),
        (BACKWARDS, "ants", "[1InverseWarp.nii.gz,1]", "is not linear, so [file,1] cannot invert it"),
        (BACKWARDS, "ants", "[0GenericAffine.mat,true]", "an inverse is written [file,1]"),
        (BACKWARDS, "ants", "0GenericAffine.mat,-1", "an inverse is written [file,1]"),
        (BACKWARDS, "greedy", "[affine.mat,1]", "an inverse is written file,-1"),
        (BACKWARDS, "greedy", "affine.mat,-2", "not 1 or -1 for a matrix"),
        (FORWARDS, "greedy", "root.nii.gz,60", "a power of two for a warp"),
        (BACKWARDS, "greedy", "affine.mat;inverse.nii.gz", "an inverse and not listed as one"),
        (BACKWARDS, "greedy", "inverse.nii.gz;affine.mat,-1", "made on the grid of the moving scan"),
        (FORWARDS, "ants", "[0GenericAffine.mat,1];1InverseWarp.nii.gz", "seem to be swapped"),
        (FORWARDS, "ants", "InverseComposite.h5", "seem to be swapped"),
    ],
)
def test_a_listing_that_would_be_wrong_is_refused_with_its_cause(files, scans, tool, cell, cause):
    assert cause in refused_row(files, f'{scans},{tool},"{cell}"')


@pytest.mark.parametrize(
    ("columns", "row"),
    [
        ("files", "ants,[0GenericAffine.mat,1];1InverseWarp.nii.gz"),
        ("file1,file2,file3", "ants,[0GenericAffine.mat,1],1InverseWarp.nii.gz"),
        ("file1,file2", "greedy,affine.mat,-1"),
        ("files,note", "greedy,affine.mat,-1,"),
        ("files,note", "greedy,root.nii.gz,64;affine.mat"),
        ("files,note", "greedy,affine.mat;root.nii.gz,64"),
    ],
)
def test_an_unquoted_comma_is_named(files, columns, row):
    (files / "t.csv").write_text(f"moving,fixed,tool,{columns}\n{BACKWARDS},{row}\n")
    (line,) = refusal("import-transforms", files, files / "t.csv", "-o", files / "pairs")
    assert "t.csv, line 2" in line
    assert "put quotes around" in line


def test_a_number_in_a_column_of_ones_own_is_no_exponent(files):
    (files / "t.csv").write_text(f"moving,fixed,tool,files,seconds\n{FORWARDS},ants,0GenericAffine.mat,64\n")
    regqa("import-transforms", files, files / "t.csv", "-o", files / "pairs")
    assert miss(files, FORWARDS, sitk.ReadTransform(files / "0GenericAffine.mat")).max() < 0.01


def test_only_a_flag_that_changes_the_transform_converts_it_again(files):
    redone = []
    for cell in ("affine.mat;root.nii.gz", "affine.mat,1;root.nii.gz,1", "affine.mat;root.nii.gz,64"):
        before = pair_times(files / "pairs")
        import_rows(files, f'{FORWARDS},greedy,"{cell}"')
        redone.append(len(rewritten(before, files / "pairs")))
    assert redone == [1, 0, 1]
