"""Labels in any of the forms that people draw them in."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

from regqa.core.image import Grid, Image
from regqa.core.messages import some_of
from regqa.io import mask_files
from regqa.io.decoding import ImageSource, errors_naming, is_dicom, name_of
from regqa.io.dicom import sniffing
from regqa.io.files import PathLike, files_under, split_part
from regqa.io.image_files import NRRD, is_dicom_file, suffix_of
from regqa.io.label_maps import as_labels, read_fitted
from regqa.io.legends import Legend, Named, name_key
from regqa.io.storage import Storage
from regqa.io.structures import Structure, paint

OnScan = Storage | Grid | None  # DICOM's drawings lie on a scan's own slices, which only its storage knows


@dataclass(frozen=True, eq=False)
class Drawing:
    labels: Image
    legend: Legend
    structures: list[Named] = field(default_factory=list)  # in the order of their values; none in a plain label map
    overlaps: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


def read_drawing(source: ImageSource, scan: OnScan = None, listed: dict[int, str] | None = None) -> Drawing:
    """`listed` are the labels of a dataset.json. If there are any, only structures of those names are read."""
    if named := read_named(source, scan, listed or {}):
        return named[0]
    with errors_naming(name_of(source)):
        fitted = read_fitted(source, scan.grid if isinstance(scan, Storage) else scan)
        return Drawing(Image(as_labels(fitted.voxels), fitted.grid), Legend(listed or {}))


def read_named(source: ImageSource, scan: OnScan, listed: dict[int, str]) -> tuple[Drawing, Storage] | None:
    """Structures as one label map, and the scan that it lies on. None for a plain label map."""
    keys, left_out = set(map(name_key, listed.values())), []

    def wants(name: str) -> bool:
        if not (is_wanted := not keys or name_key(name) in keys):
            left_out.append(name)
        return is_wanted

    if (found := read_structures(source, scan, wants)) is None:
        return None
    structures, storage = found
    with errors_naming(name_of(source)):
        if left_out and not structures:
            if _is_nrrd(source):  # Slicer's segments have values, which the list names as it does a label map's
                return None
            raise ValueError(f"has none of the structures that dataset.json lists, but {some_of(left_out)}")
        legend = Legend.of([each.named for each in structures], listed)
        labels, overlaps = paint(structures, legend, storage.grid)
    by_value = {legend.value_of(each.named.name): each.named for each in reversed(structures)}
    return Drawing(labels, legend, [by_value[value] for value in sorted(by_value)], overlaps, left_out), storage


def read_structures(
    source: ImageSource, scan: OnScan, wants: Callable[[str], bool] = lambda _: True
) -> tuple[list[Structure], Storage] | None:
    """Each that is drawn and wanted, whole, and the scan that they lie on. None for a plain label map."""
    if not isinstance(source, PathLike):
        return None
    path, part = split_part(source)
    with errors_naming(source):
        storage = Storage(scan.shape, scan.affine) if isinstance(scan, Grid) else scan
        if drawn := dicom_drawings(path):
            from regqa.io.dicom.drawings import read_dicom_structures  # pydicom is slow to import

            return read_dicom_structures(drawn, part, storage, wants)
        if masks := mask_files.masks_in(path):
            return mask_files.read_masks(masks, storage, wants)
        if _is_nrrd(path) and path.stat():
            from regqa.io import slicer  # and so is SimpleITK

            if segments := slicer.read_segments(path):
                structures, storage = slicer.read_structures(path, segments, storage)
                return [each for each in structures if wants(each.named.name)], storage
        if path.is_dir() and not any(map(is_dicom_file, files_under(path))):
            raise ValueError("is a folder with no masks, structure set or segmentation")
    return None


def dicom_drawings(path: Path) -> list[Path]:
    """The structure sets and segmentations that a file is, or that a folder holds."""
    files: Collection[Path] = files_under(path) if path.is_dir() else [path] * is_dicom(path)
    return [file for file in files if sniffing.class_of(file) in sniffing.DRAWINGS]


def _is_nrrd(source: ImageSource) -> bool:
    return isinstance(source, PathLike) and suffix_of(Path(source)) in NRRD
