"""MINC 1 and 2, through nibabel. ITK opens only the second, and takes its RAS for LPS."""

import math
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.minc1 import MincError

from regqa.io.archive import check_claim
from regqa.io.extras import require_extra


def read(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The real values, with the fastest axis first as in other formats, and their affine."""
    with path.open("rb") as stream:
        if is_second := nib.Minc2Image.header_class.may_contain_header(stream.read(4)):
            require_extra("minc", "h5py", "MINC 2")
    try:
        image = (nib.Minc2Image if is_second else nib.Minc1Image).from_filename(path)
        if len(image.shape) != 3:
            raise ValueError(f"has {len(image.shape)} dimensions, and MINC is read only as one 3D volume")
        check_claim(math.prod(image.shape), [path])
        return np.asarray(image.dataobj).T, image.affine[:, [2, 1, 0, 3]]
    except (MincError, ImageFileError, LookupError, TypeError, AttributeError) as error:
        raise ValueError("is cut off, or is not a MINC volume") from error
