"""The structure set or segmentation that belongs to a scan."""

from collections.abc import Callable
from pathlib import Path

from pydicom import Dataset

from regqa.core.messages import some_of
from regqa.io.dicom import segmentations, structure_sets
from regqa.io.dicom.headers import DicomError, is_whole, parsing, read_header, referenced_series
from regqa.io.dicom.series import find_stack
from regqa.io.dicom.sheets import onto_slices
from regqa.io.storage import Storage
from regqa.io.structures import Structure, check_count


def read_dicom_structures(
    files: list[Path], part: str, scan: Storage | None, wants: Callable[[str], bool]
) -> tuple[list[Structure], Storage]:
    """`part` picks one of the files by its series number or modality. Without a `scan`, it is looked for beside it."""
    with parsing():
        headers = {file: read_header(file) for file in files}
        if not all(is_whole(header, file) for file, header in headers.items()):
            raise DicomError("is cut off or corrupt")
        path, header = _choose(headers, part, scan)
    scan = scan or _scan_beside(path)
    with parsing():
        is_own_series = bool(scan.dicom and scan.dicom.uid in referenced_series(header))
        if not is_own_series and not _shares_space(header, scan):
            raise DicomError("belongs to another scan: it refers to another series and another frame of reference")
        reader = segmentations if "SegmentSequence" in header else structure_sets
        drawn = reader.read(path, header, scan, wants)
    check_count(len(drawn.structures))
    structures = onto_slices(drawn, scan, is_own_series)
    if not structures and any(sheets for _, sheets in drawn.structures):
        raise ValueError("lies wholly outside its image, so it may belong to another scan")
    return structures, scan


def _choose(headers: dict[Path, Dataset], part: str, scan: Storage | None) -> tuple[Path, Dataset]:
    def names(header: Dataset) -> list[str]:
        return [str(header.get(keyword, "")).casefold() for keyword in ("SeriesNumber", "Modality")]

    # By the instance's UID, so that copies count once.
    chosen = list({own.get("SOPInstanceUID", file): (file, own) for file, own in headers.items()}.values())
    if part and not (chosen := [(file, own) for file, own in chosen if part.casefold() in names(own)]):
        raise DicomError(f"has no structure set or segmentation {part!r}")
    if scan and scan.dicom:
        chosen = [(file, own) for file, own in chosen if scan.dicom.uid in referenced_series(own)] or chosen
    if len(chosen) > 1:
        listed = some_of([file.name for file, _ in chosen])
        raise DicomError(f"holds {len(chosen)} structure sets or segmentations, so name one as the labels: {listed}")
    return chosen[0]


def _scan_beside(path: Path) -> Storage:
    try:
        return find_stack(path.parent, "").storage
    except ValueError as error:
        raise ValueError(f"needs the scan that it was drawn on, but its folder {error}") from error


def _shares_space(header: Dataset, scan: Storage) -> bool:
    """Unless both name their frames of reference, it is taken that they do."""
    spaces = {
        str(item.get("ReferencedFrameOfReferenceUID") or "") for item in header.get("StructureSetROISequence", [])
    }
    spaces = (spaces | {str(header.get("FrameOfReferenceUID") or "")}) - {""}
    own = scan.dicom.frames_of_reference if scan.dicom else frozenset()
    return not (spaces and own) or bool(spaces & own)
