"""Rules that the design depends on."""

import ast
import graphlib
import re
import sys

import pytest
from numba.core.dispatcher import Dispatcher

from tests.commands import regqa
from tests.phantoms import ROOT, SAMPLES

LAYERS = [
    "core",
    "io",
    "organs",
    "registration",
    "quality",
    "fusion",
    "execution",
    "study",
    "report",
    "pipeline",
    "cli",
]


def imports():
    """For each module, the package's modules that it imports, at the top or inside a function."""
    paths = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in (ROOT / "regqa").rglob("*.py")}
    graph = {}
    for module, path in paths.items():
        named = set()
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                named |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, path
                named |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        graph[module] = named & paths.keys()
    return graph


def test_imports_go_down_only_and_in_no_circle():
    graph = imports()
    assert {module.split(".")[1] for module in graph} == {*LAYERS, "__init__", "__main__"}
    for module, imported in graph.items():
        if (layer := module.split(".")[1]) in LAYERS:
            assert all(LAYERS.index(other.split(".")[1]) <= LAYERS.index(layer) for other in imported), module
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize(
    ("layer", "unknown"),
    [
        ("quality", "regqa.io."),
        ("fusion", "regqa.io."),
        ("execution", r"regqa.(io|organs|registration|quality|core.image)"),
    ],
)
def test_quality_knows_no_files_and_execution_no_scans(layer, unknown):
    graph = imports()
    reached = [module for module in graph if module.startswith(f"regqa.{layer}.")]
    for module in reached:
        reached += graph[module] - set(reached)
    assert [module for module in reached if re.match(unknown, module)] == []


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
