"""A DICOM file's stored values."""

import tempfile
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.pixels import pixel_array

from regqa.io.dicom.frames import Frame, frame_count
from regqa.io.dicom.headers import DicomError, parsing
from regqa.io.itk_errors import itk_failure

PIXEL_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_LAYOUT = ("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation")


def read_planes(frame: Frame) -> np.ndarray:
    """All frames or tiles of the frame's file, unscaled, as (frames, rows, columns). Higher is always brighter.

    The header gives its pixels up, so this works once.
    """
    header = frame.header
    with parsing():
        is_compressed = header.file_meta.TransferSyntaxUID not in uid.UncompressedTransferSyntaxes
        values = _decompress(header) if is_compressed else pixel_array(header)
        if header.get("PhotometricInterpretation") == "MONOCHROME1" and values.dtype.kind != "f":
            values = ~values if values.dtype.kind == "i" else (1 << header.BitsStored) - 1 - values
        for keyword in filter(header.__contains__, PIXEL_KEYWORDS):
            delattr(header, keyword)  # or the scan would be in memory once more
        columns, rows = frame.shape
        tiled = values.reshape(frame_count(header), frame.tiles, rows, frame.tiles, columns)
    return tiled.swapaxes(2, 3).reshape(-1, rows, columns)


def _decompress(header: Dataset) -> np.ndarray:
    """ITK's GDCM knows every syntax, but scales by rules of its own. So it is given the pixels and nothing else."""
    import SimpleITK as sitk  # it is slow to import

    bare = Dataset({header[keyword].tag: header[keyword] for keyword in (*_LAYOUT, "PixelData")})
    bare.SOPClassUID, bare.SOPInstanceUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage, "2.25.0"
    bare.PhotometricInterpretation, bare.NumberOfFrames = "MONOCHROME2", frame_count(header)
    bare.file_meta = FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = syntax = header.file_meta.TransferSyntaxUID
    with tempfile.TemporaryDirectory() as folder:
        bare.save_as(path := Path(folder, "pixels.dcm"), enforce_file_format=True)
        try:
            with itk_failure(""):
                return sitk.GetArrayFromImage(sitk.ReadImage(path, imageIO="GDCMImageIO"))
        except ValueError:
            raise DicomError(f"has pixels that cannot be decoded as {syntax.name}") from None
