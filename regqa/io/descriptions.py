"""`dataset.json`, in which the Decathlon and nnU-Net name their labels and channels."""

import json
from contextlib import suppress
from pathlib import Path

from regqa.core.errors import RegqaError
from regqa.io.files import read_text

IMAGE_FOLDERS, LABEL_FOLDERS = ["images", "imagestr", "imagests"], ["labels", "labelstr"]
_NAME = "dataset.json"


def label_names_in(folder: Path) -> dict[int, str]:
    return {value: name for value, name in _numbered_names(folder / _NAME, "labels").items() if value}


def description_beside(label_map: Path) -> Path:
    """In its folder, or in the one above if that is a cohort's folder of labels."""
    folder = label_map.parent
    return (folder.parent if folder.name.casefold() in LABEL_FOLDERS else folder) / _NAME


def label_names_beside(label_map: Path) -> dict[int, str]:
    return label_names_in(description_beside(label_map).parent)


def channel_names_in(folder: Path) -> dict[int, str]:
    with suppress(RegqaError):  # other data sets put other things under these keys
        return _numbered_names(folder / _NAME, "channel_names") or _numbered_names(folder / _NAME, "modality")
    return {}


def channel_names_near(image: Path) -> dict[int, str]:
    """From a dataset.json in its folder or the one above."""
    folder = image.absolute().parent
    return channel_names_in(folder) or channel_names_in(folder.parent)


def choose_channel(part: str, names: dict[int, str]) -> int:
    """By its number, or its name in any case."""
    numbers = {name.casefold(): number for number, name in names.items()}
    if part.casefold() not in numbers and not part.isdecimal():
        known = f", or one of {', '.join(names.values())}" if names else ""
        raise ValueError(f"has no channel {part!r}; give a number from 0{known}")
    return numbers[part.casefold()] if part.casefold() in numbers else int(part)


def _numbered_names(path: Path, key: str) -> dict[int, str]:
    """The Decathlon maps values to names, and nnU-Net maps names to values or to lists of them."""
    if not path.exists():
        return {}
    try:
        entries = json.loads(read_text(path, 1 << 26)).get(key, {})
        pairs = [
            (key, value) if isinstance(value, str) and key.isdigit() else (value, key) for key, value in entries.items()
        ]
        return {int(value): name for value, name in pairs if not isinstance(value, list)}
    except (ValueError, AttributeError, TypeError) as error:
        raise RegqaError(f"{path}: is not a dataset description: {error}") from error
