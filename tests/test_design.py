"""Rules that the design depends on."""

import re
import sys

from numba.core.dispatcher import Dispatcher

from tests.commands import regqa
from tests.phantoms import ROOT, SAMPLES

LAYERS = ["core", "io", "organs", "register", "quality", "pipeline", "cli"]


def test_imports_go_down_only():
    for height, layer in enumerate(LAYERS):
        for path in (ROOT / "regqa" / layer).glob("*.py"):
            imported = re.findall(r"(?:from|import) regqa\.(\w+)", path.read_text("utf-8"))
            assert not set(imported) & set(LAYERS[height + 1 :]), path


def test_each_cached_kernel_has_one_signature(study, slices):
    """Each further one would add to the first run's wait."""
    for cohort in (study, slices):
        regqa("run", cohort, "-o", cohort / "out", "--atlases", "s0,s1,s2", "--jobs", 1)
        regqa(
            "register",
            cohort / "images/s0.nii.gz",
            cohort / "images/s1.nii.gz",
            "-o",
            cohort / "p.npz",
            "--warped",
            cohort / "w.nii",
        )
    regqa("register", SAMPLES / "images/torso_00.nii.gz", SAMPLES / "images/torso_01.nii.gz", "-o", study / "p.npz")
    modules = [module for name, module in sys.modules.items() if name.startswith("regqa.")]
    kernels = {
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, Dispatcher) and value.stats.cache_path
    }
    assert len(kernels) > 20
    assert {kernel.__name__: kernel.signatures for kernel in kernels if len(kernel.signatures) > 1} == {}
