"""Numba decorators with the project's settings."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np

from regqa.core.kernel_cache import KernelCache

# Numba widens to float64 at every bare constant, so kernels wrap them in this.
f32: Callable[[Any], float] = cast(Any, np.float32)

# NaN keeps its meaning, so the flags that assume finite numbers stay off.
_FAST_MATH = {"contract", "reassoc", "arcp", "nsz", "afn"}
_OPTIONS: dict[str, Any] = {"fastmath": _FAST_MATH, "error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. Always call it with the same types: each set costs a compilation."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    dispatcher._cache = KernelCache(function)
    return dispatcher


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper that only kernels call. It must neither allocate nor return an array.

    In exchange it counts no references, which would cost more than its own work.
    """
    return numba.njit(forceinline=True, _nrt=False, no_cpython_wrapper=True, **_OPTIONS)(function)
