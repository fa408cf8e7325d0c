import io
import resource
import subprocess
import zipfile
from functools import partial

import numpy as np
import pytest

from regqa.core.errors import NewerFormatError, RegqaError, WriteError
from regqa.io.files import atomic
from regqa.io.pairs import read_pair, write_pair
from regqa.organs.forest_files import forest_path, read_forest
from regqa.study.loop_files import read_loops
from tests.commands import REGQA


@pytest.fixture
def artifacts(finished):
    return {
        read_pair: finished / "out/pairs/s0/s1.npz",
        read_loops: finished / "out/loops.npz",
        read_forest: forest_path(None),
    }


def resave(source, path, **changes):
    np.savez(path, **{**np.load(source), **changes})
    return path


def test_a_pair_file_is_written_again_byte_for_byte(finished, tmp_path):
    write_pair(tmp_path / "again.npz", read_pair(finished / "out/pairs/s0/s1.npz"))
    assert (tmp_path / "again.npz").read_bytes() == (finished / "out/pairs/s0/s1.npz").read_bytes()


def test_newer_versions_other_kinds_and_pickles_are_refused(artifacts, tmp_path):
    for read, path in artifacts.items():
        with pytest.raises(NewerFormatError, match=r"a\.npz: has format version 99"):
            read(resave(path, tmp_path / "a.npz", format_version=99))
        with pytest.raises(RegqaError, match="pickled"):
            read(resave(path, tmp_path / "a.npz", extra=np.array([{}], object)))
    with pytest.raises(RegqaError, match="is a pair file, not a loops file"):
        read_loops(artifacts[read_pair])


def test_damage_anywhere_is_noticed_or_harmless(artifacts, tmp_path):
    rng, whole = np.random.default_rng(0), artifacts[read_pair].read_bytes()
    expected, refused = read_pair(artifacts[read_pair]).transform, 0
    for place in [*rng.integers(len(whole), size=100), *range(0, 400, 3), *range(len(whole) - 400, len(whole), 3)]:
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :]):
            (tmp_path / "a.npz").write_bytes(damaged)
            try:
                transform = read_pair(tmp_path / "a.npz").transform
            except RegqaError:
                refused += 1
            else:
                assert np.array_equal(transform.field, expected.field)
                assert np.array_equal(transform.linear, expected.linear)
    assert refused > 500


def test_indices_that_would_run_a_kernel_out_of_bounds_are_refused(artifacts, tmp_path):
    forest = np.load(artifacts[read_forest])
    for name in ("face_link", "organ_roots", "organ_feature", "wide_probes"):
        with pytest.raises(RegqaError, match="malformed"):
            read_forest(resave(artifacts[read_forest], tmp_path / "a.npz", **{name: forest[name] * 3 + 20_000}))
    with pytest.raises(RegqaError, match="not triples of scans"):
        read_loops(resave(artifacts[read_loops], tmp_path / "a.npz", loops=np.load(artifacts[read_loops])["loops"] + 1))


def test_an_archive_that_claims_more_than_it_holds_is_refused_under_a_memory_cap(tmp_path):
    member = io.BytesIO()
    np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": (9000,) * 3})
    with zipfile.ZipFile(tmp_path / "loops.npz", "w") as archive:
        archive.writestr("loop_dice.npy", member.getvalue())
    cap = partial(resource.setrlimit, resource.RLIMIT_AS, (2 << 30, 2 << 30))
    result = subprocess.run(
        [*REGQA, "estimate-dice", "loops.npz", "-o", "dice.csv"],
        cwd=tmp_path,
        preexec_fn=cap,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert (
        result.stderr == "Error: loops.npz: is not a whole loops file: "
        "loop_dice.npy claims 5,832,000,000,000 bytes that it does not hold\n"
    )


def test_a_failed_write_leaves_the_old_file_and_no_scrap(tmp_path):
    def write_until_full():
        with atomic(tmp_path / "a.csv") as scratch:
            scratch.write_text("half")
            raise OSError(28, "No space left on device")

    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(WriteError, match=r"a\.csv: cannot be written: No space"):
        write_until_full()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
