"""Writing labels as a binary DICOM segmentation (SEG) of their scan's own frames."""

import highdicom
import numpy as np
from highdicom.seg import Segmentation, SegmentDescription
from pydicom import Dataset, uid
from pydicom.sr.coding import Code
from pydicom.valuerep import format_number_as_ds

from regqa import __version__
from regqa.core.colours import channels_of
from regqa.core.overlap import number_labels
from regqa.io.dicom.derived import (
    DESCRIPTION,
    SERIES_NUMBER,
    acquired_planes,
    is_multi_frame,
    item,
    required_of,
    short_name,
)
from regqa.io.dicom.frames import Frame
from regqa.io.dicom.stacks import Stack
from regqa.io.legends import Legend

_TISSUE = Code("85756007", "SCT", "Tissue")  # a label's name does not give its code, and Slicer's default is this too
_ALGORITHM = Code("123111", "DCM", "Deformable Models")
_OF_THE_IMAGE = (
    "SOPClassUID",
    "SOPInstanceUID",
    "SeriesInstanceUID",
    "Modality",
    "Rows",
    "Columns",
    "LossyImageCompression",
)


def build(stored: np.ndarray, stack: Stack, legend: Legend) -> Dataset:
    """The standard numbers segments from 1, so they are known by their names."""
    values, shared = np.array(list(legend.names)), required_of(stack, legend)
    planes = np.zeros((len(stack.frames), *stored.shape[1::-1]), np.min_scalar_type(len(values)))
    order = np.argsort([frame.index for frame in stack.frames], kind="stable")
    acquired = acquired_planes(stored, stack)
    for plane, at in zip(planes, order, strict=True):
        plane[...] = number_labels(acquired[at].T, values)
    frames = [stack.frames[at] for at in order]
    algorithm = highdicom.AlgorithmIdentificationSequence("regqa", _ALGORITHM, __version__)
    segments = [
        SegmentDescription(
            number,
            short_name(name),
            _TISSUE,
            _TISSUE,
            "AUTOMATIC",
            algorithm,
            display_color=highdicom.color.CIELabColor.from_rgb(*channels_of(legend.colours[value])),
        )
        for number, (value, name) in enumerate(legend.names.items(), 1)
    ]
    return Segmentation(
        _sources(frames, shared),
        planes,
        "BINARY",
        segments,
        series_instance_uid=uid.generate_uid(None),
        series_number=SERIES_NUMBER,
        sop_instance_uid=uid.generate_uid(None),
        instance_number=1,
        manufacturer="regqa",
        manufacturer_model_name="regqa",
        software_versions=__version__,
        device_serial_number="0",
        content_creator_name="regqa^",
        content_label="REGQA",
        series_description=DESCRIPTION,
    )


def _sources(frames: list[Frame], shared: Dataset) -> list[Dataset]:
    """Stand-ins for the scan's files, since highdicom would copy all that those say of the patient and the site."""
    sizes = np.linalg.norm(frames[0].steps, axis=1)
    measures = item(PixelSpacing=_decimals(sizes[::-1]), SliceThickness=_decimals(np.abs([frames[0].thickness]))[0])
    orientation = item(ImageOrientationPatient=_decimals(frames[0].steps / sizes[:, None]))
    positions = [item(ImagePositionPatient=_decimals(frame.position)) for frame in frames]

    def source(frame: Frame, *parts: Dataset) -> Dataset:
        made = item(**{name: frame.header.get(name) for name in _OF_THE_IMAGE if frame.header.get(name) is not None})
        for part in (shared, *parts):
            made.update(part)
        return made

    if not is_multi_frame(frames[0].header):
        return [source(frame, measures, orientation, place) for frame, place in zip(frames, positions, strict=True)]
    groups = item(
        NumberOfFrames=len(frames),
        SharedFunctionalGroupsSequence=[item(PixelMeasuresSequence=[measures], PlaneOrientationSequence=[orientation])],
        PerFrameFunctionalGroupsSequence=[item(PlanePositionSequence=[place]) for place in positions],
    )
    return [source(frames[0], groups)]


def _decimals(numbers: np.ndarray) -> list[str]:
    return [format_number_as_ds(number) for number in numbers.round(9).ravel().tolist()]
