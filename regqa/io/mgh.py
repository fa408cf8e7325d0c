"""FreeSurfer's volumes."""

import math
from io import IOBase
from pathlib import Path
from typing import cast

import nibabel as nib
import numpy as np
from nibabel.freesurfer.mghformat import MGHError

from regqa.io import nifti
from regqa.io.archive import check_claim


def read(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The voxels and their affine, in the scanner's space."""
    with nifti.open_nifti(path) as stream:
        try:
            image = nib.MGHImage.from_stream(cast(IOBase, stream))
        except (MGHError, KeyError, TypeError) as error:
            raise ValueError("is cut off, or is not a FreeSurfer volume") from error
        check_claim(math.prod(map(int, image.shape)), [path])
        voxels = nifti.voxels_of(image)
        nifti.read_to_end(stream)
    return voxels, image.affine
