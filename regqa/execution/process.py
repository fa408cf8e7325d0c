"""How regqa sets up a process of its own."""

import gc
import os
import sys

from regqa.core.choices import whole_number

# There is one process for each CPU, so no library may start threads.
ONE_THREAD = dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
        "NUMBA_NUM_THREADS",
        "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
    ),
    "1",
)


def allowed_jobs(requested: int | None = None) -> int:
    """At most the CPUs that the affinity mask, the control group and Slurm all grant."""
    import loky  # slow to import, and most commands start nothing

    granted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    allowed = min(loky.cpu_count(), int(granted)) if granted else loky.cpu_count()
    return allowed if requested is None else min(whole_number("jobs", requested), allowed)


class _PydicomOnlyOnRequest:
    """nibabel imports pydicom if it can, for a header extension that regqa never reads. That slows every start."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pydicom" and "nibabel.nifti1" in sys.modules and not hasattr(sys.modules["nibabel"], "nifti1"):
            raise ModuleNotFoundError(name)


def spare_nibabel_pydicom() -> None:
    """For a process of regqa's own."""
    sys.meta_path.insert(0, _PydicomOnlyOnRequest())


def collect_garbage_seldom() -> None:
    """For a process of regqa's own. Importing and compiling make many objects that last, and few that are garbage."""
    gc.set_threshold(200_000)
