"""What is known of one scan once its files are read, and when they must be read again."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from regqa.core.errors import RegqaError
from regqa.core.image import Image
from regqa.core.overlap import number_labels
from regqa.io.cohorts import Scan
from regqa.io.descriptions import channel_names_near
from regqa.io.drawings import read_drawing
from regqa.io.files import fingerprint, split_part, stamp_of, write_text
from regqa.io.image_files import files_of
from regqa.io.images import is_dicom, read_mask, read_scan
from regqa.io.storage import Storage
from regqa.io.voxels import label_values
from regqa.organs.hounsfield import why_not_hounsfield

CACHE_FOLDER = ".scans"  # in the pairs folder; deleting it costs only time
_FACTS_VERSION = 3
_QFORM_FIELDS = (
    "sform_code",
    "qform_code",
    "quatern_b",
    "quatern_c",
    "quatern_d",
    "qoffset_x",
    "qoffset_y",
    "qoffset_z",
)


@dataclass(frozen=True)
class Facts:
    """One scan, as read. The fingerprints are of the decoded contents, so they survive any way of saving the file."""

    stamp: str  # of the files' sizes and times: while it holds, they need not be read again
    voxels: str
    content: str  # the voxels, where they lie, and the mask
    layout: str  # how the file stores them, which outputs on its grid follow
    ndim: int
    size: int
    is_hounsfield: bool
    label_values: list[int]  # in the order of the file's own values, which a survey may replace by the cohort's
    label_content: str
    structures: list[list] = field(default_factory=list)  # if it draws them by name: each `Named`, in that order
    overlaps: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


def image_facts(image: Image, storage: Storage, mask: np.ndarray | None = None) -> Facts:
    def rounded(affine: np.ndarray) -> tuple[str, list]:
        """To a thousandth of a voxel, which is past the digits that formats disagree on."""
        return f"{image.grid.mean_spacing:.5g}", ((affine[:3] / image.grid.mean_spacing).round(3) + 0.0).tolist()

    header = storage.header
    qform = [header[name].tolist() for name in _QFORM_FIELDS] if header else None
    voxels = fingerprint(image.grid.shape, image.voxels.data)
    content, layout = (
        fingerprint(voxels, rounded(image.grid.affine), *([] if mask is None else [mask.data])),
        fingerprint(storage.shape, rounded(storage.affine), qform),
    )
    return Facts(
        "", voxels, content, layout, image.grid.ndim, image.grid.size, why_not_hounsfield(image) is None, [], ""
    )


def examine(_: None, scan: Scan) -> Facts:
    stamp, problems, storage = stamp_of_scan(scan), [], None
    try:
        image, storage = read_scan(scan.image)
        facts = replace(image_facts(image, storage, read_mask(scan.mask, storage) if scan.mask else None), stamp=stamp)
    except RegqaError as problem:
        problems.append(str(problem))
    try:
        if scan.labels and (storage or not is_dicom(scan.labels)):
            drawing = read_drawing(scan.labels, storage, dict(sorted(scan.listed)))
            values = label_values(scan.labels, drawing.labels)
            if not problems:
                facts = replace(
                    facts,
                    label_values=values.tolist(),
                    label_content=fingerprint(number_labels(drawing.labels.voxels, values).data),
                    structures=[list(each) for each in drawing.structures],
                    overlaps=drawing.overlaps,
                    left_out=drawing.left_out,
                )
    except RegqaError as problem:
        problems.append(str(problem))
    if problems:
        raise RegqaError("\n".join(problems))
    return facts


def stamp_of_scan(scan: Scan) -> str:
    """Names count too, since a mask's file names its structure, and a dataset.json may name the channel."""
    with suppress(OSError, RegqaError):
        path, part = split_part(scan.image)
        files = {source: files_of(source) for source in scan.sources()}
        stamps = [([file.name for file in own], stamp_of(*own)) for own in files.values()]
        parts = [split_part(source)[1] for source in files]
        channels = channel_names_near(path) if part else None
        return fingerprint(
            _FACTS_VERSION, bool(scan.labels), bool(scan.mask), stamps, parts, channels, sorted(scan.listed)
        )
    return ""


def recall(pairs: Path, scan: Scan) -> Facts | None:
    """What a pairs folder remembers of a scan whose files have not changed."""
    with suppress(OSError, ValueError, TypeError):
        facts = Facts(**json.loads(_memory(pairs, scan).read_bytes()))
        if facts.stamp and facts.stamp == stamp_of_scan(scan):
            return facts
    return None


def memorise(pairs: Path, scan: Scan, facts: Facts) -> None:
    if recall(pairs, scan) != facts:
        write_text(_memory(pairs, scan), json.dumps(asdict(facts)))


def _memory(pairs: Path, scan: Scan) -> Path:
    return pairs / CACHE_FOLDER / f"{scan.id}.facts"
