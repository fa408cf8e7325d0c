"""One mask for each structure, as TotalSegmentator, platipy and dcmrtstruct2nii write them."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from regqa.io.blocks import Block
from regqa.io.decoding import errors_naming, read_storage
from regqa.io.files import visible_entries
from regqa.io.image_files import matches_of, named_images, suffix_of
from regqa.io.label_maps import as_mask, has_fractions, read_fitted
from regqa.io.legends import Named
from regqa.io.storage import Storage
from regqa.io.structures import Structure, check_count

SCAN_NAMES = ("ct", "mr", "mri", "image")  # of a scan that lies among its masks, or beside their folder
_TOOLS_PREFIXES = r".*_RTSTRUCT_|Struct_|mask_"
_PREVIEW = "preview_"  # TotalSegmentator's picture of its result


def masks_in(path: Path) -> list[tuple[str, Path]]:
    """Each structure's name and file, in a folder or of a name with `*`, which then stands for the structure."""
    if matches := matches_of(path):
        before, _, after = path.name.rpartition("*")
        return [(file.name.removeprefix(before).removesuffix(after), file) for file in matches]
    folders = "|".join(f"{re.escape(folder.name)}_" for folder in (path.absolute(), path.absolute().parent))
    prefix = re.compile(rf"\A(?:{_TOOLS_PREFIXES}|{folders})(?=.)")
    return [
        (prefix.sub("", name), file)
        for name, file in (named_images(visible_entries(path)) if path.is_dir() else [])
        if suffix_of(file) not in ("", ".dcm") and name.casefold() not in SCAN_NAMES and not name.startswith(_PREVIEW)
    ]


def read_masks(
    masks: list[tuple[str, Path]], scan: Storage | None, wants: Callable[[str], bool]
) -> tuple[list[Structure], Storage]:
    """Without a `scan`, all must lie on the grid of the first."""
    check_count(len(masks))
    scan, structures = scan or read_storage(masks[0][1]), []
    for number, (name, file) in enumerate(masks, 1):
        if wants((named := Named.of(name, number)).name):
            with errors_naming(file):
                stored = read_fitted(file, scan.grid).voxels
                if block := Block(as_mask(stored), np.zeros(3, int)).tight():
                    _check_binary(stored[block.region][block.voxels])
                    structures.append(Structure(named, block))
    return structures, scan


def _check_binary(inside: np.ndarray) -> None:
    if np.rint(inside.min()) != np.rint(inside.max()) and not has_fractions(inside):
        raise ValueError("holds several labels, but each file in a folder of masks is one structure")
