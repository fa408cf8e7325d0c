"""Which tool wrote a registration's files, where they leave no doubt."""

import re
from collections.abc import Sequence
from pathlib import Path

from regqa.core.errors import RegqaError
from regqa.io import nifti, niftyreg
from regqa.io.images import errors_naming, stem
from regqa.io.itk_files import FSL_INTENTS

_START = 1 << 16  # bytes
_BY_SUFFIX = {".lta": "freesurfer", **dict.fromkeys((".tfm", ".h5", ".hdf5", ".nrrd", ".nhdr", ".mha", ".mhd"), "itk")}
_BY_CONTENT = {
    # Its text, or its MATLAB file, which names the transform's class after five integers.
    "itk": re.compile(rb"\A#Insight Transform File|\A.{20}\w+Transform\w*_(?:double|float)_\d_\d\0", re.DOTALL),
    "elastix": re.compile(rb'^\s*\(Transform\s+"\w+"\s*\)', re.MULTILINE),
}
_NUMBERS = re.compile(rb"[\s\d.+\-a-fpxE]+")
_ANTS_NAME = re.compile(r"(?:GenericAffine\.mat|Affine\.txt|Composite\.h5|Warp\.nii(?:\.gz)?)$")


def guess_tool(paths: Sequence[Path]) -> str:
    """A key of `TOOLS`, for the files of one registration in the order that they are listed."""
    tools = [_writer_of(path) for path in paths]
    for path, tool in zip(paths, tools, strict=True):
        if tool != tools[0]:
            raise _doubt(path, f"is for {tool}, but {paths[0].name} is for {tools[0]}")
    if tools[0] != "itk":
        return tools[0]
    if any(_ANTS_NAME.search(path.name) for path in paths):
        return "ants"
    if [stem(path) is None for path in paths] == [True, False]:  # the one listing that the two read differently
        raise _doubt(paths[0], f"applies after {paths[1].name} under ants, but before it under itk")
    return "itk"


def _writer_of(path: Path) -> str:
    with errors_naming(path):
        if nifti.is_nifti(path):
            return _writer_of_nifti(path)
        with path.open("rb") as stream:
            start = stream.read(_START)
    by_content = (tool for tool, mark in _BY_CONTENT.items() if mark.search(start))
    if tool := _BY_SUFFIX.get(path.suffix.lower()) or next(by_content, None):
        return tool
    if _NUMBERS.fullmatch(start):
        raise _doubt(path, "is a plain matrix, which greedy, FSL and NiftyReg each mean differently")
    raise _doubt(path, "does not show which tool wrote it")


def _writer_of_nifti(path: Path) -> str:
    header = nifti.header_of(path)
    if niftyreg.is_transform(header):
        return "niftyreg"
    if header["intent_code"] in FSL_INTENTS:
        return "fsl"
    # ITK gives its vectors no name. Those that have one, such as SPM's, mean something else.
    is_itks = header["intent_code"] == nifti.VECTOR_INTENT and not header["intent_name"].item()
    if is_itks and header.get_data_shape()[3:] in ((1, 2), (1, 3)):
        return "itk"
    raise _doubt(path, "has a header that does not show which tool wrote it")


def _doubt(path: Path, cause: str) -> RegqaError:
    return RegqaError(f"{path}: {cause}; name the tool with --tool")
