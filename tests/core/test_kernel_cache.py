import os
import resource
import subprocess
import sys
from functools import partial

import pytest

PROGRAM = """
import numpy as np
from regqa.core import resample
print(resample.within((2, 2, 2), np.float32([[1, 1, 1, 0], [5, 1, 1, 0]])), len(resample._mark_inside.stats.cache_hits))
"""
COMPILED, LOADED = "[ True False] 0\n", "[ True False] 1\n"


def run(cache, **settings):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, text=True, **settings)


@pytest.mark.parametrize(
    "damage", [lambda whole: b"", lambda whole: whole[:-999] + bytes(99) + whole[-900:]], ids=["emptied", "overwritten"]
)
def test_a_damaged_cache_is_compiled_again_and_mended(tmp_path, damage):
    assert run(tmp_path) == COMPILED
    for path in tmp_path.rglob("*.nb?"):
        path.write_bytes(damage(path.read_bytes()))
    assert [run(tmp_path), run(tmp_path)] == [COMPILED, LOADED]


def test_a_full_quota_or_an_unusable_folder_costs_only_the_compilation(tmp_path):
    assert run(tmp_path, preexec_fn=partial(resource.setrlimit, resource.RLIMIT_FSIZE, (500, 500))) == COMPILED
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    (tmp_path / "file").touch()
    assert [run(tmp_path / "file"), run(tmp_path / "file")] == [COMPILED, COMPILED]
