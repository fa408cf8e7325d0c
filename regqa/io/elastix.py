"""elastix's TransformParameters files, evaluated by transformix."""

import tempfile
from pathlib import Path, PureWindowsPath

import numpy as np
import SimpleITK as sitk

from regqa.core.errors import RegqaError
from regqa.core.image import Grid
from regqa.io.itk_files import reading
from regqa.io.itk_space import itk_geometry, itk_grid
from regqa.io.listing import Listed, Locate

_INITIAL_KEYS = ("InitialTransformParameterFileName", "InitialTransformParametersFileName")
_NO_INITIAL = "NoInitialTransform"

Stage = dict[str, tuple[str, ...]]


def parse(names: list[str], locate: Locate) -> list[Listed]:
    """The listed files, after any earlier stages. Those are sought beside the first, since folders move."""
    files = [locate(name) for name in names]
    while (initial := _initial_name(_read_stage(files[0]))) != _NO_INITIAL:
        beside = files[0].parent / PureWindowsPath(initial).name
        earlier = beside if beside.exists() and beside not in files else files[0].parent / initial
        if any(earlier.resolve() == path.resolve() for path in files):
            raise RegqaError(
                f"{files[0]}: its initial transform {initial} is listed after it; list the stages in order"
            )
        files = [earlier, *files]
    return [Listed(path) for path in files]


def fixed_grid(path: Path) -> tuple[Grid, int]:
    """The grid that elastix registered onto, among ITK's points, and its dimension."""
    stage = _read_stage(path)
    with reading(path, "an elastix parameter file"):
        size = np.array(stage["Size"], float)
        ndim = len(size)
        if ndim not in (2, 3) or size.min() < 1:
            raise ValueError(f"has the Size {' '.join(stage['Size'])}, which is not that of a 2D or 3D image")
        defaults = {"Index": [0] * ndim, "Origin": [0] * ndim, "Spacing": [1] * ndim, "Direction": np.eye(ndim)}
        index, origin, spacing, columns = (np.array(stage.get(key, usual), float) for key, usual in defaults.items())
        direction = columns.reshape(ndim, ndim).T
        return itk_grid(size, origin + direction @ (index * spacing), spacing, direction), ndim


def read(files: list[Path], region: Grid, ndim: int) -> sitk.Transform:
    """As a field on `region`. The transform holds everywhere, while the files' own grid may be a mere part."""
    stages = [_read_stage(path) for path in files]
    size, origin, spacing, direction = itk_geometry(region, ndim)
    output = {"Size": size, "Index": [0] * ndim, "Origin": origin, "Spacing": spacing, "Direction": direction.T}
    stages[-1].update({key: tuple(map(repr, np.array(values).ravel().tolist())) for key, values in output.items()})
    for stage in stages:
        for key in _INITIAL_KEYS:
            stage.pop(key, None)
        # Only the field is wanted, so the image that transformix insists on resampling is made cheap.
        stage.update(
            {"ResampleInterpolator": ("FinalNearestNeighborInterpolator",), "Resampler": ("DefaultResampler",)}
        )
    with reading(files[-1], "a transform that transformix can apply"), tempfile.TemporaryDirectory() as scratch:
        transformix = sitk.TransformixImageFilter()
        transformix.SetTransformParameterMaps(stages)
        transformix.SetMovingImage(sitk.Image([4] * ndim, sitk.sitkFloat32))
        transformix.SetOutputDirectory(scratch)
        transformix.ComputeDeformationFieldOn()
        transformix.LogToConsoleOff()
        transformix.Execute()
        return sitk.DisplacementFieldTransform(sitk.Cast(transformix.GetDeformationField(), sitk.sitkVectorFloat64))


def _read_stage(path: Path) -> Stage:
    with reading(path, "an elastix parameter file"):
        stage = dict(sitk.ReadParameterFile(str(path)))
        if not {"Transform", "Size"} <= stage.keys():
            raise ValueError("is not a TransformParameters file from elastix")
        if stage.get("UseDirectionCosines", ("true",))[0] != "true":
            raise ValueError("was made with UseDirectionCosines off, so it does not refer to the scans' own space")
    return stage


def _initial_name(stage: Stage) -> str:
    return next((stage[key][0] for key in _INITIAL_KEYS if key in stage), _NO_INITIAL)
