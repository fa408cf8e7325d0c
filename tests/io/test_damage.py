"""Seeded damage to headers. Whatever it does, a reader gives a result or one line that names the file."""

import os
import re

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from regqa.core.errors import RegqaError
from regqa.io.image_files import files_of
from regqa.io.images import read_image, read_labels, read_storage
from tests import dicoms
from tests.io.test_drawings import BOXES, CONTOURS, write_seg, write_segments
from tests.io.test_images import AFFINE, LABELS, SCAN
from tests.io.test_other_images import MINC_FILES, PICTURES, write_nrrd
from tests.phantoms import save

ROUNDS = int(os.environ.get("REGQA_FUZZ_ROUNDS", 60))
WORDS = [
    b"",
    b"-1",
    b"0",
    b"nan",
    b"1e999",
    b"99999999999",
    b"LIST",
    b"%d 0 9 1",
    b'"',
    b"\n",
    b"\\",
    b"\0",
    b"\xff\xfe",
]


def damaged(content, rng):
    """Half keep their length, as a binary header needs to stay parsable."""
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        words = list(re.finditer(rb"[\w.\-]+|[^\w\s\0]+", content[:3000]))
        start, stop = words[rng.integers(len(words))].span()
        word, way = WORDS[rng.integers(len(WORDS))], rng.integers(4)
        if way == 0:
            content[rng.integers(min(len(content), 3000))] = rng.integers(256)
        else:
            content[start:stop] = word if way == 1 else word.ljust(stop - start)[: stop - start]
    return content[: rng.integers(len(content))] if rng.random() < 0.1 else content


def by_itk(path):
    sitk.WriteImage(sitk.ReadImage(save(path.with_name("source.nii"), SCAN)), path)


def in_series(write):
    return lambda path: write(path, dicoms.write_series(path.with_name("ct")))


SCANS = {
    "a.nhdr": lambda path: write_nrrd(path, **{"space units": ["um"] * 3}),
    "a.mhd": by_itk,
    "pair.hdr": by_itk,
    "analyze.hdr": lambda path: nib.save(nib.AnalyzeImage(SCAN, AFFINE), path),
    "a.mgh": lambda path: nib.save(nib.MGHImage(SCAN, AFFINE), path),
    "a.mnc": lambda path: path.write_bytes((MINC_FILES / "tiny.mnc").read_bytes()),
    "a.tif": lambda path: PICTURES["a.tif"]().save(path),
    "im37.dcm": lambda path: dicoms.write_series(path.parent, dicoms.EVEN[:3]),
    "frames.dcm": lambda path: dicoms.write_multi_frame(path, dicoms.EVEN[:3]),
}
DRAWINGS = {
    "a.seg.nrrd": lambda path: write_segments(path, np.stack([LABELS == 1, LABELS == 2]), ("a", 1, 0), ("b", 1, 1)),
    "rs.dcm": in_series(lambda path, _: dicoms.write_structure_set(path, CONTOURS)),
    "seg.dcm": in_series(lambda path, scan: write_seg(path, scan, BOXES, "BINARY")),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", [*SCANS, *DRAWINGS])
def test_a_damaged_header_never_crashes_or_quotes_the_patient(tmp_path, name):
    (SCANS | DRAWINGS)[name](path := tmp_path / name)
    scan = read_storage(tmp_path / "ct" if (tmp_path / "ct").exists() else save(tmp_path / "scan.nii", SCAN))
    whole, rng, refusals = path.read_bytes(), np.random.default_rng(0), []
    for _ in range(ROUNDS):
        path.write_bytes(damaged(whole, rng))
        assert path in files_of(path)
        try:
            assert np.isfinite((read_image(path) if name in SCANS else read_labels(path, scan)).voxels).all()
        except RegqaError as error:
            refusals.append(str(error))
    assert refusals
    assert [line for line in refusals if not line.startswith(f"{path}: ") or re.search("(?i)\n|qz[a-z]{2}", line)] == []
