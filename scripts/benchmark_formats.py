"""CPU seconds to read a 512×512×300 DICOM series, against SimpleITK, and to write and read its labels."""

import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import examples

from regqa.io.exports import SUFFIXES, write_labels
from regqa.io.images import read_image, read_labels, read_storage
from regqa.io.legends import Legend

SHAPE, STRUCTURES = (512, 512, 300), 10


def seconds(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, timer=time.process_time, repeat=3, number=1))


def write_series(folder: Path, is_compressed: bool) -> Path:
    """With a scanner's own header, from pydicom's samples."""
    folder.mkdir()
    rng, header = np.random.default_rng(0), examples.ct
    for height in range(SHAPE[2]):
        pixels = rng.integers(1000, 1100, SHAPE[:2], np.int16)
        header.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
        header.set_pixel_data(pixels, "MONOCHROME2", 16)
        header.ImagePositionPatient, header.InstanceNumber = [0, 0, height], height + 1
        if is_compressed:
            header.compress(pydicom.uid.JPEGLSLossless)
        header.save_as(folder / f"{height}.dcm")
    return folder


def read_with_simpleitk(folder: Path) -> sitk.Image:
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def balls() -> np.ndarray:
    labels, places = np.zeros(SHAPE, np.int32), np.ogrid[tuple(map(slice, SHAPE))]
    for value, centre in enumerate(np.random.default_rng(0).uniform(0.2, 0.8, (STRUCTURES, 3)) * SHAPE, 1):
        labels[sum((axis - at) ** 2 for axis, at in zip(places, centre, strict=True)) < 50**2] = value
    return labels


def main() -> None:
    with tempfile.TemporaryDirectory() as work:
        for name in ("JPEG-LS", "uncompressed"):
            scan = write_series(Path(work, name), name == "JPEG-LS")
            ours, theirs = (seconds(partial(read, scan)) for read in (read_image, read_with_simpleitk))
            print(f"{name}: regqa {ours:.1f} s, SimpleITK {theirs:.1f} s")
        storage, labels, legend = read_storage(scan), balls(), Legend().completed(range(1, STRUCTURES + 1))
        for kind, suffix in SUFFIXES.items():
            path = Path(work, f"labels{suffix}")
            writing = seconds(partial(write_labels, path, kind, labels, scan, storage, legend))
            reading = seconds(partial(read_labels, path, storage))
            changed = np.count_nonzero(read_labels(path, storage).voxels != labels)
            print(f"{kind}: written in {writing:.1f} s, read in {reading:.1f} s, {changed} voxels changed")


if __name__ == "__main__":
    main()
