"""Writing labels as contours on their scan's own slices (RTSTRUCT)."""

from datetime import datetime

import numpy as np
from pydicom import Dataset, uid
from pydicom.charset import default_encoding
from pydicom.dataelem import RawDataElement
from pydicom.dataset import FileMetaDataset
from pydicom.tag import Tag
from scipy import ndimage

from regqa import __version__
from regqa.core.colours import channels_of
from regqa.core.overlap import number_labels
from regqa.io.dicom import contours
from regqa.io.dicom.derived import DESCRIPTION, SERIES_NUMBER, acquired_planes, item, required_of, short_name
from regqa.io.dicom.frames import Frame, frame_count
from regqa.io.dicom.stacks import Stack
from regqa.io.legends import Legend

_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # retired, yet what planning systems expect here
_CONTOUR_DATA = Tag("ContourData")


def build(stored: np.ndarray, stack: Stack, legend: Legend) -> Dataset:
    structures, now = required_of(stack, legend), datetime.now()
    space, values = structures.FrameOfReferenceUID, np.array(list(legend.names))
    outlines: dict[int, list[Dataset]] = {value: [] for value in legend.names}
    for frame, plane in zip(stack.frames, acquired_planes(stored, stack), strict=True):
        regions = ndimage.find_objects(number_labels(plane, values), len(values))
        for value, region in zip(legend.names, regions, strict=True):
            for polygon in contours.trace(plane[region] == value) if region else []:
                outlines[value].append(_contour(frame, polygon + [part.start for part in region]))
    series = item(
        SeriesInstanceUID=stack.frames[0].header.SeriesInstanceUID,
        ContourImageSequence=[_reference(frame) for frame in stack.frames],
    )
    study = item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=structures.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    structures.update(
        item(
            SOPClassUID=uid.RTStructureSetStorage,
            SOPInstanceUID=uid.generate_uid(None),
            InstanceNumber=1,
            Modality="RTSTRUCT",
            SeriesInstanceUID=uid.generate_uid(None),
            SeriesNumber=SERIES_NUMBER,
            SeriesDescription=DESCRIPTION,
            OperatorsName="",
            Manufacturer="regqa",
            SoftwareVersions=__version__,
            StructureSetLabel="regqa",
            StructureSetDate=f"{now:%Y%m%d}",
            StructureSetTime=f"{now:%H%M%S}",
            ApprovalStatus="UNAPPROVED",
            ReferencedFrameOfReferenceSequence=[item(FrameOfReferenceUID=space, RTReferencedStudySequence=[study])],
            StructureSetROISequence=[
                item(
                    ROINumber=value,
                    ReferencedFrameOfReferenceUID=space,
                    ROIName=short_name(name),
                    ROIGenerationAlgorithm="AUTOMATIC",
                )
                for value, name in legend.names.items()
            ],
            ROIContourSequence=[
                item(
                    ReferencedROINumber=value,
                    ROIDisplayColor=channels_of(legend.colours[value]),
                    **{"ContourSequence": own} if own else {},
                )
                for value, own in outlines.items()
            ],
            RTROIObservationsSequence=[
                item(ObservationNumber=value, ReferencedROINumber=value, RTROIInterpretedType="", ROIInterpreter="")
                for value in legend.names
            ],
        )
    )
    structures.file_meta = FileMetaDataset()
    structures.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian  # the explicit form caps a contour at 64 kB
    return structures


def _contour(frame: Frame, polygon: np.ndarray) -> Dataset:
    """The points are given as text, so that pydicom makes no object of each number."""
    text = "\\".join(map("{:.8g}".format, (frame.position + polygon @ frame.steps).round(5).flat)).encode()
    text += b" " * (len(text) % 2)
    contour = item(
        ContourImageSequence=[_reference(frame)],
        ContourGeometricType="CLOSED_PLANAR",
        NumberOfContourPoints=len(polygon),
    )
    contour[_CONTOUR_DATA] = RawDataElement(_CONTOUR_DATA, "DS", len(text), text, 0, True, True)
    contour.set_original_encoding(True, True, default_encoding)
    return contour


def _reference(frame: Frame) -> Dataset:
    header = frame.header
    return item(
        ReferencedSOPClassUID=header.SOPClassUID,
        ReferencedSOPInstanceUID=header.SOPInstanceUID,
        **{"ReferencedFrameNumber": frame.index + 1} if frame_count(header) > 1 else {},
    )
