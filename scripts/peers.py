"""Run greedy, ANTs and elastix on one thread, and keep the files that each tool writes.

A linear run fits a similarity transform. A deformable run fits an affine transform and then a warp.
The clock covers the registration alone: no imports, file reading or conversion.
"""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

os.environ["ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"] = "1"
sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)

PEERS = ("greedy", "ants", "elastix")


@dataclass(frozen=True)
class PeerRun:
    """One registration by one peer, with its files in `folder`."""

    peer: str
    fixed: Path
    moving: Path
    deformable: bool
    folder: Path

    def execute(self) -> None:
        """Register the pair, unless the folder already holds the result."""
        if (self.folder / "cost.json").exists():
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        fixed, moving = (sitk.ReadImage(path, sitk.sitkFloat32) for path in (self.fixed, self.moving))
        try:
            getattr(self, f"_run_{self.peer}")(fixed, moving)
        except RuntimeError as error:
            (self.folder / "gave_up.txt").write_text(str(error))

    def cost(self) -> dict[str, float]:
        """CPU `seconds`, and the peak `megabytes` of the process so far."""
        return json.loads((self.folder / "cost.json").read_text())

    def gave_up(self) -> bool:
        return (self.folder / "gave_up.txt").exists()

    def files(self) -> list[Path]:
        """The tool's own transform files, linear part first."""
        names = {
            "greedy": ["affine.mat", "warp.nii.gz"],
            "ants": ["0GenericAffine.mat", "1Warp.nii.gz"],
            "elastix": ["TransformParameters.0.txt", "TransformParameters.1.txt"],
        }[self.peer]
        return [self.folder / name for name in names[: 1 + self.deformable]]

    def transform(self) -> sitk.Transform:
        """The result as SimpleITK reads it, from fixed to moving points in LPS."""
        if self.peer == "elastix":
            return self._elastix_transform()
        linear_file, *warp_files = self.files()
        if self.peer == "ants":
            linear = sitk.ReadTransform(linear_file)
        else:
            ras = np.loadtxt(linear_file)
            signs = np.where(np.arange(len(ras)) < 2, -1.0, 1.0)
            lps = ras * np.outer(signs, signs)
            linear = sitk.AffineTransform(lps[:-1, :-1].ravel(), lps[:-1, -1])
        warps = [sitk.DisplacementFieldTransform(sitk.ReadImage(path, sitk.sitkVectorFloat64)) for path in warp_files]
        return sitk.CompositeTransform([linear, *warps])

    @contextmanager
    def _clock(self) -> Iterator[None]:
        started = time.process_time()
        try:
            yield
        finally:
            seconds = time.process_time() - started
            megabytes = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
            (self.folder / "cost.json").write_text(json.dumps({"seconds": seconds, "megabytes": megabytes}))

    def _run_greedy(self, fixed: sitk.Image, moving: sitk.Image) -> None:
        """Weighted local correlation, from the image centres, with a fourth level for large images."""
        from picsl_greedy import Greedy2D, Greedy3D

        greedy, window = (Greedy3D(), "2x2x2") if fixed.GetDimension() == 3 else (Greedy2D(), "4x4")
        small = min(fixed.GetSize()) < 64
        common = f"-threads 1 -V 0 -m WNCC {window} -i fixed moving"
        affine = f"-a -dof {12 if self.deformable else 7} -ia-image-centers -n {'100x50x0' if small else '100x50x20x0'}"
        warp = f"-it affine -n {'100x50x10' if small else '100x100x50x10'}"
        with self._clock():
            greedy.execute(f"{common} {affine} -o affine", fixed=fixed, moving=moving, affine=None)
            if self.deformable:
                greedy.execute(f"{common} {warp} -o warp", warp=None)
        np.savetxt(self.files()[0], greedy["affine"])
        if self.deformable:
            sitk.WriteImage(greedy["warp"], self.files()[1])

    def _run_ants(self, fixed: sitk.Image, moving: sitk.Image) -> None:
        """ANTsPy's presets, untouched."""
        import ants

        images = [ants.from_sitk(image) for image in (fixed, moving)]
        with self._clock():
            ants.registration(*images, "SyN" if self.deformable else "Similarity", outprefix=f"{self.folder}/")
        (self.folder / "1InverseWarp.nii.gz").unlink(missing_ok=True)

    def _run_elastix(self, fixed: sitk.Image, moving: sitk.Image) -> None:
        """The default parameter maps, from the centres of gravity, carrying on when the overlap is small."""
        stages = [
            sitk.GetDefaultParameterMap(name) for name in (["affine", "bspline"] if self.deformable else ["rigid"])
        ]
        first = {
            "AutomaticTransformInitialization": "true",
            "AutomaticTransformInitializationMethod": "CenterOfGravity",
        }
        if not self.deformable:
            first["Transform"] = "SimilarityTransform"
        every = {
            "RequiredRatioOfValidSamples": "0.02",
            "MaximumNumberOfSamplingAttempts": "20",
            "ResampleInterpolator": "FinalLinearInterpolator",
        }
        for stage in stages:
            for key, value in (every | first if stage is stages[0] else every).items():
                stage[key] = [value]
        elastix = sitk.ElastixImageFilter()
        elastix.SetParameterMaps(stages)
        elastix.SetFixedImage(fixed)
        elastix.SetMovingImage(moving)
        elastix.SetNumberOfThreads(1)
        elastix.SetOutputDirectory(str(self.folder))
        elastix.LogToConsoleOff()
        with self._clock():
            elastix.Execute()

    def _elastix_transform(self) -> sitk.Transform:
        stages = [sitk.ReadParameterFile(str(path)) for path in self.files()]
        if not self.deformable:
            centre = np.array(stages[0]["CenterOfRotationPoint"], float)
            similarity = sitk.Similarity3DTransform() if len(centre) == 3 else sitk.Similarity2DTransform()
            similarity.SetCenter(centre)
            similarity.SetParameters(np.array(stages[0]["TransformParameters"], float))
            return similarity
        transformix = sitk.TransformixImageFilter()
        transformix.SetTransformParameterMaps(stages)
        transformix.SetMovingImage(sitk.ReadImage(self.moving, sitk.sitkFloat32))
        transformix.SetOutputDirectory(str(self.folder))
        transformix.ComputeDeformationFieldOn()
        transformix.LogToConsoleOff()
        transformix.Execute()
        return sitk.DisplacementFieldTransform(sitk.Cast(transformix.GetDeformationField(), sitk.sitkVectorFloat64))
