"""The transform files of ANTs, greedy, elastix and ITK, each read into one SimpleITK transform."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

import numpy as np
import SimpleITK as sitk

from regqa.core.errors import RegqaError
from regqa.io import nifti
from regqa.io.files import read_text
from regqa.io.images import blaming, stem
from regqa.io.itk_images import itk_failure
from regqa.io.itk_transforms import swap_ras_lps
from regqa.io.storage import Storage

_INITIAL_KEYS = ("InitialTransformParameterFileName", "InitialTransformParametersFileName")
_NO_INITIAL = "NoInitialTransform"


@contextmanager
def _reading(path: Path, what: str) -> Iterator[None]:
    with blaming(path), itk_failure(f"is not {what}"):
        path.stat()
        yield


def read_itk_transform(path: Path) -> sitk.Transform:
    """A transform file, or a displacement field stored as an image."""
    if stem(path) is not None:
        return _read_field(path)
    with _reading(path, "an ITK transform"):
        # ITK reads a text transform that stops early as if the rest were the identity.
        if path.suffix.lower() in (".tfm", ".txt") and "FixedParameters:" not in read_text(path, 1 << 31):
            raise ValueError("is cut off, or is not an ITK transform")
        return sitk.ReadTransform(str(path))


def _read_field(path: Path) -> sitk.Transform:
    with _reading(path, "a displacement field"):
        if path.name.lower().endswith(nifti.SUFFIXES):  # ITK would fill a file that is cut off with zeros
            with nifti.open_nifti(path) as stream:
                header = nifti.read_header(stream)
                Storage(header.get_data_shape()[:3], np.eye(4))
                nifti.read_voxels(stream, header)
        field = sitk.ReadImage(str(path))
        if field.GetNumberOfComponentsPerPixel() != field.GetDimension():
            raise ValueError("is an image, not a displacement field")
        return sitk.DisplacementFieldTransform(sitk.Cast(field, sitk.sitkVectorFloat64))


def _read_greedy_file(path: Path) -> sitk.Transform:
    if stem(path) is not None:
        return _read_field(path)
    rows = [line.split() for line in read_text(path, 1 << 20).splitlines() if line.strip()]
    with blaming(path):
        if len(rows) not in (3, 4) or any(len(row) != len(rows) for row in rows):
            raise ValueError("is not a greedy matrix, which has 3×3 or 4×4 numbers")
        lps = swap_ras_lps(np.array(rows, float))
    return sitk.AffineTransform(lps[:-1, :-1].ravel(), lps[:-1, -1])


def _chain(files: list[Path], steps: list[sitk.Transform]) -> sitk.Transform:
    """Apply the steps to a fixed point from first to last. ITK's composites run the other way."""
    if len({step.GetDimension() for step in steps}) > 1:
        raise RegqaError(f"{files[0]}: is listed with a transform of another dimension")
    return sitk.CompositeTransform(steps[::-1])


def _warp_then_linear(files: list[Path], read: Callable[[Path], sitk.Transform]) -> sitk.Transform:
    """One warp with one matrix means linear(x + u(x)), in whichever order they are listed."""
    steps = [read(path) for path in files]
    return _chain(files, sorted(steps, key=lambda step: step.IsLinear()) if len(steps) == 2 else steps)


def source_files(tool: str, files: list[Path]) -> list[Path]:
    """The listed files, after any earlier elastix stages. Those are sought beside the first, since folders move."""
    while tool == "elastix" and (initial := _initial_name(_read_stage(files[0]))) != _NO_INITIAL:
        beside = files[0].parent / PureWindowsPath(initial).name
        earlier = beside if beside.exists() and beside not in files else files[0].parent / initial
        if any(earlier.resolve() == path.resolve() for path in files):
            raise RegqaError(
                f"{files[0]}: its initial transform {initial} is listed after it; list the stages in order"
            )
        files = [earlier, *files]
    return files


def _read_elastix(files: list[Path]) -> sitk.Transform:
    stages = [_read_stage(path) for path in source_files("elastix", files)]
    for stage in stages:
        for key in _INITIAL_KEYS:
            stage.pop(key, None)
        # Only the field is wanted, so the image that transformix insists on resampling is made cheap.
        stage.update(
            {"ResampleInterpolator": ("FinalNearestNeighborInterpolator",), "Resampler": ("DefaultResampler",)}
        )
    with _reading(files[-1], "a transform that transformix can apply"), tempfile.TemporaryDirectory() as scratch:
        Storage(tuple(int(size) for size in stages[-1]["Size"]), np.eye(4))
        transformix = sitk.TransformixImageFilter()
        transformix.SetTransformParameterMaps(stages)
        transformix.SetMovingImage(sitk.Image([4] * len(stages[-1]["Size"]), sitk.sitkFloat32))
        transformix.SetOutputDirectory(scratch)
        transformix.ComputeDeformationFieldOn()
        transformix.LogToConsoleOff()
        transformix.Execute()
        return sitk.DisplacementFieldTransform(sitk.Cast(transformix.GetDeformationField(), sitk.sitkVectorFloat64))


def _read_stage(path: Path) -> dict[str, tuple[str, ...]]:
    with _reading(path, "an elastix parameter file"):
        stage = dict(sitk.ReadParameterFile(str(path)))
        if not {"Transform", "Size"} <= stage.keys():
            raise ValueError("is not a TransformParameters file from elastix")
        if stage.get("UseDirectionCosines", ("true",))[0] != "true":
            raise ValueError("was made with UseDirectionCosines off, so it does not refer to the scans' own space")
    return stage


def _initial_name(stage: dict[str, tuple[str, ...]]) -> str:
    return next((stage[key][0] for key in _INITIAL_KEYS if key in stage), _NO_INITIAL)


READERS: dict[str, Callable[[list[Path]], sitk.Transform]] = {
    "ants": lambda files: _warp_then_linear(files, read_itk_transform),
    "greedy": lambda files: _warp_then_linear(files, _read_greedy_file),
    "elastix": _read_elastix,
    "itk": lambda files: _chain(files, [read_itk_transform(path) for path in files]),
}
