"""DICOM files with a known geometry: scans, and contours on them."""

import nibabel as nib
import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.dataset import FileMetaDataset

from regqa.core.image import scale_and_shift
from regqa.io.storage import RAS_TO_LPS
from tests.phantoms import rotation

# From columns, rows and millimetres along the normal to LPS.
AXIAL = scale_and_shift([1.5, 1.25, 1], [-14, 9, -40])
OBLIQUE = rotation([70, -15, 10]) @ AXIAL
SHAPE, EVEN = (18, 15), 2.0 * np.arange(10)
REQUIRED = {"PatientName": "Qzname^Qzgiven", "PatientID": "QZID77", "PatientBirthDate": "19310405"}
PRIVATE = {"PatientAddress": "Qzstreet 4", "InstitutionName": "Qzclinic", "StudyDescription": "Qzillness"}


def item(**attributes):
    made = Dataset()
    made.update(attributes)
    return made


def slope_in_space(lps):
    """Linear, so that a voxel shows where it came from, also after interpolation."""
    return 3000 + lps @ np.array([7.0, -5.0, 11.0])


def worst_miss(image):
    """In grey values; a millimetre is 5 to 11."""
    return np.abs(image.voxels - slope_in_space(image.grid.points() * [-1, -1, 1])).max()


def plane_at(height, pose=AXIAL):
    """As rows by columns."""
    rows, columns = np.indices(SHAPE[::-1])
    return slope_in_space(nib.affines.apply_affine(pose, np.stack([columns, rows, rows * 0 + height], -1)))


def ras_affine(pose=AXIAL, gap=2.0):
    return RAS_TO_LPS @ pose @ scale_and_shift([1, 1, gap])


def geometry(height, pose):
    sizes = np.linalg.norm(pose[:3, :2], axis=0)
    return {
        "ImagePositionPatient": (pose @ [0, 0, height, 1])[:3].round(4).tolist(),
        "ImageOrientationPatient": (pose[:3, :2] / sizes).T.ravel().round(7).tolist(),
        "PixelSpacing": sizes[::-1].round(6).tolist(),
    }


def write_file(path, pixels=None, kind=uid.MRImageStorage, study=1, series=1, **attributes):
    dataset = item(
        SOPClassUID=kind,
        SOPInstanceUID=uid.generate_uid(),
        StudyInstanceUID=f"1.9.{study}",
        FrameOfReferenceUID=f"1.8.{study}",
        SeriesInstanceUID=f"1.7.{study}.{series}",
        SeriesNumber=series,
        Modality="MR",
        **REQUIRED | PRIVATE,
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    if pixels is not None:
        dataset.set_pixel_data(np.rint(pixels).astype(np.uint16), "MONOCHROME2", 16, generate_instance_uid=False)
    dataset.update(attributes)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_series(folder, heights=EVEN, pose=AXIAL, volume=None, prefix="im", **attributes):
    """The files' names are not in the slices' order. `volume` is columns by rows by slices."""
    for at, height in enumerate(heights):
        pixels = plane_at(height, pose) if volume is None else volume[:, :, at].T
        own = geometry(height, pose) | {"InstanceNumber": at + 1, "SliceThickness": 2} | attributes
        write_file(folder / f"{prefix}{at * 37 % 101}.dcm", pixels, **own)
    return folder


def write_multi_frame(path, heights=EVEN, pose=AXIAL, slopes=None, decimals=4, **attributes):
    slopes, shared = np.ones(len(heights)) if slopes is None else slopes, geometry(0, pose)
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=(pose @ [0, 0, height, 1])[:3].round(decimals).tolist())],
            PixelValueTransformationSequence=[item(RescaleSlope=float(slope), RescaleIntercept=-100)],
        )
        for height, slope in zip(heights, slopes, strict=True)
    ]
    groups = item(
        PixelMeasuresSequence=[item(PixelSpacing=shared["PixelSpacing"], SliceThickness=2)],
        PlaneOrientationSequence=[item(ImageOrientationPatient=shared["ImageOrientationPatient"])],
    )
    pixels = np.stack([(plane_at(height, pose) + 100) / slope for height, slope in zip(heights, slopes, strict=True)])
    return write_file(
        path,
        pixels,
        uid.EnhancedMRImageStorage,
        SharedFunctionalGroupsSequence=[groups],
        PerFrameFunctionalGroupsSequence=frames,
        **attributes,
    )


def rectangles(columns, rows, heights):
    """Around the pixels of two ranges, on each of the slices."""
    (left, right), (top, bottom) = np.subtract([columns, rows], 0.5)
    return [[(left, top, z), (right, top, z), (right, bottom, z), (left, bottom, z)] for z in heights]


def write_structure_set(path, structures, pose=AXIAL, study=1, drawn_on=1, series=50):
    """`structures` has each name's polygons, in columns, rows and millimetres along the normal."""

    def contour(polygon):
        return item(
            ContourGeometricType="CLOSED_PLANAR" if len(polygon) > 1 else "POINT",
            NumberOfContourPoints=len(polygon),
            ContourData=nib.affines.apply_affine(pose, polygon).round(3).ravel().tolist(),
        )

    scan = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=f"1.7.{study}.{drawn_on}")])
    return write_file(
        path,
        None,
        uid.RTStructureSetStorage,
        study,
        series,
        Modality="RTSTRUCT",
        ReferencedFrameOfReferenceSequence=[item(RTReferencedStudySequence=[scan])],
        StructureSetROISequence=[item(ROINumber=10 + at, ROIName=name) for at, name in enumerate(structures)],
        ROIContourSequence=[
            item(ReferencedROINumber=10 + at, ROIDisplayColor=[255, 0, at], ContourSequence=list(map(contour, own)))
            for at, own in enumerate(structures.values())
        ],
    )


def change(path, **attributes):
    dataset = dcmread(path)
    dataset.update(attributes)
    dataset.save_as(path)
