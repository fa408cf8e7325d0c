import os

from regqa.execution.process import ONE_THREAD

os.environ.update(ONE_THREAD)  # before NumPy loads, as the regqa command does

import shutil

import pytest

from tests.commands import regqa
from tests.phantoms import make_cohort


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A cohort of eight small 3D scans with five atlases, and its whole run in out/. Read it, but never write."""
    folder = make_cohort(tmp_path_factory.mktemp("finished"), scans=8, atlases=5)
    regqa("run", folder, "-o", folder / "out", "--jobs", 1)
    return folder


@pytest.fixture(scope="session")
def packed(finished, tmp_path_factory):
    """A pack of the atlases of `finished`, whose study is gone."""
    study, path = (
        shutil.copytree(finished, tmp_path_factory.mktemp("packing") / "study"),
        tmp_path_factory.mktemp("pack"),
    )
    regqa("pack", study, study / "out/pairs", "-o", path / "atlases.npz", "--jobs", 1)
    shutil.rmtree(study)
    return path / "atlases.npz"


@pytest.fixture
def study(finished, tmp_path):
    """A copy of `finished` to change."""
    return shutil.copytree(finished, tmp_path / "study")


@pytest.fixture
def slices(tmp_path):
    """A cohort of six 2D scans with three atlases, not yet run."""
    return make_cohort(tmp_path / "slices", scans=6, atlases=3, shape=(56, 64))
