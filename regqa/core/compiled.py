"""Numba decorators with the project's settings and a compile cache that a cluster can share."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
import platformdirs
from llvmlite import binding

# Numba widens to float64 at every bare constant, so kernels wrap them in this.
f32: Callable[[Any], float] = cast(Any, np.float32)

# NaN keeps its meaning, so the flags that assume finite numbers stay off.
_FAST_MATH = {"contract", "reassoc", "arcp", "nsz", "afn"}
_OPTIONS: dict[str, Any] = {"fastmath": _FAST_MATH, "error_model": "numpy", "nogil": True}


def _cache_folder() -> str:
    """One folder for each kind of CPU and each edition of the helpers that kernels inline.

    Numba numbers the builds of a function as it meets them, so jobs that start together on unlike nodes would
    overwrite each other's. With one folder for each CPU and one signature for each kernel, they all write the same
    build. Numba also misses a change to a helper in another file.
    """
    key = hashlib.sha256(f"{binding.get_host_cpu_name()} {binding.get_host_cpu_features().flatten()}".encode())
    for helpers in ("compiled.py", "lanes.py", "sampling.py"):
        key.update(Path(__file__).with_name(helpers).read_bytes())
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("regqa")
    return os.path.join(root, key.hexdigest()[:16])


_CACHE_FOLDER = _cache_folder()


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. Always call it with the same types: see `_cache_folder`."""
    hosts_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _CACHE_FOLDER
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder is writable, so each process compiles for itself
        return numba.njit(**_OPTIONS)(function)
    finally:
        numba.config.CACHE_DIR = hosts_folder


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper that only kernels call. It must neither allocate nor return an array.

    In exchange it counts no references, which would cost more than its own work.
    """
    return numba.njit(forceinline=True, _nrt=False, **_OPTIONS)(function)
