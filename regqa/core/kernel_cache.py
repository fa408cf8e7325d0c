"""Compiled kernels on disk, in a form that a cluster can share.

Numba's own cache stops a program when a file is damaged or cannot be written, runs damaged machine code unchecked,
falls back on writing into the install, and misses a change to a helper in another file. Here a build is one file with
a checksum, named after all that decides it, and any trouble with it costs only a compilation.
"""

import hashlib
import inspect
import os
import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
from llvmlite import binding
from numba.core import caching, compiler, serialize
from numba.core.runtime import rtsys

_INLINED_HELPERS = ("compiled.py", "lanes.py", "sampling.py")


@cache
def _folder() -> Path:
    """One for each kind of CPU, each compiler, and each edition of the helpers that kernels inline."""
    cpu = numba.config.CPU_NAME or binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    helpers = [Path(__file__).with_name(name).read_bytes() for name in _INLINED_HELPERS]
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("regqa")
    return Path(root, _digest(cpu, sys.version, numba.__version__, numba.config.BOUNDSCHECK, helpers))


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


class KernelCache(caching.NullCache):
    """The builds of one function, behind the interface that Numba's dispatcher calls."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__name__}"
        self._source = Path(inspect.getfile(function))

    @property
    def cache_path(self) -> str:
        return str(_folder())

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            build = zlib.decompress(self._file(signature).read_bytes())
        except (OSError, zlib.error):
            return None
        rtsys.initialize(context)  # Numba would load all that compiling needs, which takes longer than a small job
        return compiler.CompileResult._rebuild(context, *pickle.loads(build))

    def save_overload(self, signature: Any, result: Any) -> None:
        """Jobs may write one file at once: a mixture fails its checksum, and the next to compile mends it."""
        path = self._file(signature)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(zlib.compress(serialize.dumps(result._reduce()), 1))
        except OSError:
            with suppress(OSError):
                path.unlink()

    def _file(self, signature: Any) -> Path:
        return _folder() / f"{self._name}-{_digest(self._source.read_bytes(), str(signature))}.nbc"
