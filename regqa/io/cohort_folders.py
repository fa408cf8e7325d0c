"""Cohorts in folders: `images/` beside `labels/`, as the Decathlon and nnU-Net have them, or a folder for each scan."""

import re
from pathlib import Path

from regqa.core.errors import RegqaError
from regqa.core.messages import log, some_of
from regqa.io.decoding import errors_naming
from regqa.io.descriptions import IMAGE_FOLDERS, LABEL_FOLDERS, channel_names_in, choose_channel
from regqa.io.dicom import sniffing
from regqa.io.files import files_under, visible_entries, with_part
from regqa.io.image_files import PICTURES, is_dicom_file, named_images, suffix_of
from regqa.io.mask_files import SCAN_NAMES, masks_in
from regqa.io.scans import Found, Scan

LIKE_LABELS = re.compile(r"lab[el]|lbl|lable|seg|mask|annot|truth|contour|atlas|(^|_)(gt|rois?)($|_)", re.IGNORECASE)
_MASK_FOLDERS = ("segmentations", "structures")  # TotalSegmentator's and platipy's
_OUTPUTS = ("pairs", "plan.json", "volumes.csv")


def read_folder(root: Path, part: str) -> Found:
    folders = _subfolders(root)

    def named_files(*names: str) -> list[tuple[str, Path]]:
        return [each for name in names if name in folders for each in named_images(visible_entries(folders[name]))]

    images, labels = named_files(*IMAGE_FOLDERS), named_files(*LABEL_FOLDERS)
    if not images:
        return _read_scan_folders(root, part)
    if (labels or "images" not in folders) and _are_channels(images, labels):
        with errors_naming(root):
            images, part = _one_channel(images, choose_channel(part or "0", channel_names_in(root))), ""
    by_name: dict[str, Path] = {}
    problems, known = [], {name.casefold() for name, _ in images}
    for name, path in labels:
        if name.casefold() not in known:
            problems.append(f"{path}: has no image of the same name")
        elif by_name.setdefault(name.casefold(), path) != path:
            problems.append(f"{path}: is a second label map for {name!r}")
    scans = [Scan(name, with_part(path, part), by_name.get(name.casefold())) for name, path in sorted(images)]
    like_labels = [
        folder.name for name, folder in folders.items() if LIKE_LABELS.search(name) and not name.startswith("labels")
    ]
    return Found(scans, problems, [path for _, path in named_files("labelsts")], like_labels)


def holds_several_scans(root: Path) -> bool:
    """As against the subfolders of one DICOM study."""
    folders = _subfolders(root)
    is_disc = (root / "DICOMDIR").exists()  # which often has a folder IMAGES
    if (folders.keys() & IMAGE_FOLDERS and not is_disc) or any(map(_converted_scans, folders.values())):
        return True
    from regqa.io.dicom.headers import study_of  # pydicom is slow to import

    firsts = (next(filter(_is_dicom_image, files_under(folder)), None) for folder in folders.values())
    return len({study_of(file) for file in firsts if file}) > 1


def _subfolders(root: Path) -> dict[str, Path]:
    return {entry.name.casefold(): entry for entry in visible_entries(root) if entry.is_dir()}


def _are_channels(images: list[tuple[str, Path]], labels: list[tuple[str, Path]]) -> bool:
    """nnU-Net adds `_0000` and so on to a scan's id. If label maps carry such numbers too, they are part of the ids."""
    names = {name for name, _ in images}
    are_numbered = all(re.search(r"_\d{4}$", name) and f"{name[:-4]}0000" in names for name in names)
    return are_numbered and names.isdisjoint(name for name, _ in labels)


def _one_channel(images: list[tuple[str, Path]], channel: int) -> list[tuple[str, Path]]:
    chosen = [(name[:-5], path) for name, path in images if int(name[-4:]) == channel]
    if lacking := {name[:-5] for name, _ in images} - {name for name, _ in chosen}:
        raise ValueError(f"has no channel {channel} of {some_of(sorted(lacking))}")
    return chosen


def _read_scan_folders(root: Path, part: str) -> Found:
    """Each is named by its scan's id, and holds a converted scan with its masks, or a DICOM study."""
    found, empty = Found(), []
    for folder in filter(Path.is_dir, visible_entries(root)):
        if converted := _converted_scans(folder):
            word = "" if part.isdecimal() else part  # a number is a channel
            chosen = [
                path for name, path in converted if (word or "ct").casefold() in re.split(r"[\W_]", name.casefold())
            ]
            chosen = chosen or [path for _, path in converted if not word]
            if len(chosen) == 1:
                found.scans.append(Scan(folder.name, with_part(chosen[0], "" if word else part), _masks_of(folder)))
            else:
                names = some_of([path.name for _, path in converted])
                found.problems.append(f"{folder}: holds {names}; add # and a word of one's name to {root}")
        elif any(map(sniffing.is_image_class, kinds := set(map(sniffing.class_of, files_under(folder))))):
            is_drawn = not kinds.isdisjoint(sniffing.DRAWINGS)
            found.scans.append(Scan(folder.name, with_part(folder, part), folder if is_drawn else None))
        elif not any((folder / name).exists() for name in _OUTPUTS):
            empty.append(folder.name)
    if not found.scans:
        raise RegqaError(
            f"{root}: is not a cohort: it has no scans in images/, imagesTr/, sub-*/anat/ or a folder for each scan"
        )
    if empty:
        log.warning("%s: these folders hold no scan, and are left out: %s", root, some_of(empty))
    return found


def _converted_scans(folder: Path) -> list[tuple[str, Path]]:
    """TotalSegmentator's `ct.nii.gz`, or what is in platipy's `IMAGES/`."""

    def images_in(place: Path) -> list[tuple[str, Path]]:
        named = named_images(visible_entries(place))
        return [
            (name, path)
            for name, path in named
            if suffix_of(path) not in ("", ".dcm", *PICTURES) and not is_dicom_file(path)
        ]

    named = [(name, path) for name, path in images_in(folder) if name.casefold() in SCAN_NAMES]
    return named or (images_in(inner) if (inner := _subfolders(folder).get("images")) else [])


def _masks_of(folder: Path) -> Path | None:
    """dcmrtstruct2nii puts them beside the scan."""
    places = [inner for name, inner in _subfolders(folder).items() if name in _MASK_FOLDERS]
    return next((place for place in [*places, folder / "mask_*.nii.gz"] if masks_in(place)), None)


def _is_dicom_image(path: Path) -> bool:
    return sniffing.is_image_class(sniffing.class_of(path))
