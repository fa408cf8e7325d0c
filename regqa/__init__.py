"""Medical image registration that knows when it has failed.

Each name is imported when it is first used, so that `import regqa` costs nothing.
"""

import importlib
from typing import Any

__version__ = "0.2.0.dev0"

_NAMES_BY_MODULE = {
    "core.assessment": ("Assessment",),
    "core.errors": ("RegqaError",),
    "execution.shards": ("Shard",),
    "execution.slurm": ("Slurm",),
    "pipeline.accepting": ("accept",),
    "pipeline.all_pairs": ("PairSettings", "PairsFailed", "register_all_pairs"),
    "pipeline.assessment": ("assess",),
    "pipeline.chain": ("run",),
    "pipeline.compose": ("compose_loops",),
    "pipeline.converting": ("convert",),
    "pipeline.errors": ("estimate_error",),
    "pipeline.estimate": ("estimate_dice", "select_atlas"),
    "pipeline.evaluation": ("evaluate",),
    "pipeline.importing": ("import_transforms",),
    "pipeline.organs": ("crop",),
    "pipeline.packing": ("Segmentation", "apply", "pack"),
    "pipeline.points": ("warp_points",),
    "pipeline.reporting": ("report",),
    "pipeline.scoring": ("score",),
    "pipeline.segmentation": ("segment",),
    "pipeline.single": ("export_transform", "localize", "register", "register_linear", "warp"),
    "pipeline.status": ("status",),
    "pipeline.survey": ("check_cohort",),
    "pipeline.training": ("train_forest",),
    "registration.result": ("Registration",),
    "study.packs": ("Pack",),
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = sorted(_MODULES)

# A package's first import binds its name here. That is done with now, so that `regqa.report` is always the stage.
importlib.import_module("regqa.report")
del globals()["report"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'regqa' has no attribute {name!r}")
    return getattr(importlib.import_module(f"regqa.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
