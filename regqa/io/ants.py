"""ANTs' names for its files, and its way of asking for an inverse."""

import re
from dataclasses import replace
from pathlib import Path

import SimpleITK as sitk

from regqa.core.errors import RegqaError
from regqa.io.images import stem
from regqa.io.itk_files import inverse_of, read_itk_transform
from regqa.io.listing import Listed, Locate

_BRACKETS = re.compile(r"\[\s*(?P<name>.+?)\s*(?:,\s*(?P<flag>[^,./]*?)\s*)?\]")
# Both start with the output prefix of their registration. The digit is the number of the stage.
_INVERSE_WARP = re.compile(r"(.*?)\d?InverseWarp")
_MATRIX = re.compile(r"(.*?)(?:\d?GenericAffine\.mat|Affine\.txt)")


def parse(names: list[str], locate: Locate) -> list[Listed]:
    """ANTsPy lists an inverse as the plain matrix and the InverseWarp, and inverts the matrix unasked. So does this."""
    files, flags = zip(*(parse_one(name, locate) for name in names), strict=True)
    undone = {_registration(_INVERSE_WARP, file.path, stem(file.path) or "") for file in files} - {None}
    result = []
    for file, flag in zip(files, flags, strict=True):
        name = file.path.name
        if _registration(_MATRIX, file.path, name) in undone:
            if flag == "0":
                raise ValueError(f"an InverseWarp needs the inverse of its matrix: write [{name},1]")
            file = replace(file, exponent=-1)
        elif undone and len(files) == 2 and not flag and stem(file.path) is None and not file.is_whole:
            raise ValueError(
                f"{name} is listed with an InverseWarp: write [{name},1] to invert it, "
                f"or [{name},0] if it is inverted already"
            )
        result.append(file)
    return result


def parse_one(text: str, locate: Locate) -> tuple[Listed, str | None]:
    """`file`, `[file]`, `[file,0]` or `[file,1]`, and the flag if there is one."""
    match = _BRACKETS.fullmatch(text)
    path, flag = (locate(match["name"]), match["flag"]) if match else (locate(text), None)
    if flag not in (None, "0", "1") or (not match and re.search(r",\s*-?\d+$", text)):
        raise ValueError(f"{text} is not understood: an inverse is written [file,1]")
    named_inverse = (stem(path) or path.stem).endswith(("InverseWarp", "InverseComposite"))
    return Listed(path, -1 if flag == "1" else 1, named_inverse, path.stem.endswith("Composite")), flag


def read(file: Listed) -> sitk.Transform:
    transform = read_itk_transform(file.path)
    if file.exponent == 1:
        return transform
    if not transform.IsLinear():
        raise RegqaError(
            f"{file.path}: is not linear, so [file,1] cannot invert it; list the InverseWarp or InverseComposite"
        )
    return inverse_of(file.path, transform)


def _registration(pattern: re.Pattern[str], path: Path, name: str) -> tuple[Path, str] | None:
    match = pattern.fullmatch(name)
    return (path.parent, match[1]) if match else None
