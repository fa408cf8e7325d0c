"""How regqa sets up a process of its own."""

import gc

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


def collect_garbage_seldom() -> None:
    """For a process of regqa's own. Importing and compiling make many objects that last, and few that are garbage."""
    gc.set_threshold(200_000)
