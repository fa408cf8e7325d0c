"""Programs that some tests need. CI must have them all; elsewhere a test without its program is skipped."""

import os
import shutil

import pytest


def need(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {', '.join(missing)}")
    return shutil.which(programs[0])
