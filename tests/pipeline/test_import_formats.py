"""FSL's, FreeSurfer's and NiftyReg's files through import-transforms."""

import nibabel as nib
import numpy as np
import pytest

from regqa.core.image import Grid, apply_matrix, scale_and_shift
from regqa.io.images import read_storage
from regqa.io.pairs import read_pair
from tests.formats import FORMATS, copy_of, distance, recorded
from tests.imports import import_rows, refused_row
from tests.phantoms import make_cohort

ROWS = [
    (dimensions, row)
    for dimensions, start in (("2d", "left"), ("3d", "right"))
    for row in np.load(FORMATS / dimensions / "landed.npz")
    if row.startswith(start)
]


@pytest.mark.parametrize(("dimensions", "row"), ROWS)
def test_the_stored_pair_takes_points_where_the_tool_does(tmp_path, dimensions, row):
    folder, names = copy_of(tmp_path, dimensions), row.split(",")[:2]
    import_rows(folder, row)
    moving, fixed = (read_storage(folder / f"images/{name}.nii.gz") for name in names)
    points = recorded(Grid(fixed.volume_shape, np.linalg.solve(fixed.placement, fixed.affine)).points())
    mapped = read_pair(folder / f"pairs/{'/'.join(names)}.npz").transform.map_points(points.reshape(-1, 3))
    theirs = np.load(folder / "landed.npz")[row].reshape(-1, 3)
    assert distance(apply_matrix(moving.placement, mapped), theirs) < 0.1 * moving.grid.spacing.min()


@pytest.mark.parametrize(
    "listing",
    [
        "fsl,right/relative.nii.gz",
        "fnirt,right/coefficients.nii.gz",
        "freesurfer,right/ras.lta",
        "freesurfer,right/voxels.lta",
        "niftyreg,right/cpp.nii.gz",
        "niftyreg,right/positions.nii.gz",
    ],
)
def test_a_swapped_row_is_told_by_what_the_file_records(tmp_path, listing):
    assert "seem to be swapped" in refused_row(copy_of(tmp_path), f"right,left,{listing}")


def test_a_swapped_flirt_matrix_is_told_by_the_images(tmp_path):
    """The scans have different origins in FSL's coordinates, so the matrix has to be read again for the swap."""
    folder = make_cohort(tmp_path, scans=3, atlases=1, bend=0.3)
    scan = nib.load(folder / "images/s1.nii.gz")
    padded = np.pad(scan.get_fdata(), [(0, 0), (9, 0), (0, 0)])
    nib.save(nib.Nifti1Image(padded, scan.affine @ scale_and_shift(shift=[0, -9, 0])), folder / "images/s1.nii.gz")
    np.savetxt(folder / "flirt.mat", scale_and_shift(shift=[0, 9 * scan.header.get_zooms()[1], 0]))
    import_rows(folder, "s0,s1,flirt,flirt.mat")
    assert read_pair(folder / "pairs/s0/s1.npz").transform.linear == pytest.approx(np.eye(4), abs=1e-3)
    assert "fits s0 onto s1 far better" in refused_row(folder, "s1,s0,flirt,flirt.mat")
