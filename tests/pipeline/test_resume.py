import importlib.util
import os
import resource
import shutil
import signal
import subprocess
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from regqa.execution.process import allowed_jobs
from regqa.execution.workers import Failure, Workers
from regqa.io.images import write_image
from regqa.pipeline import all_pairs
from tests.cluster import wait_until
from tests.commands import REGQA, contents, pair_times, refusal, regqa, results, rewritten, rows_of
from tests.phantoms import make_head, save, voxels_of


def test_any_number_of_jobs_gives_the_same_bytes(study, finished):
    regqa("run", study, "-o", study / "again", "--jobs", 2)
    ours, theirs = contents(study / "again"), contents(finished / "out")
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if ours[name] != theirs[name]] == ["report.html"]  # its title is the folder's name


def test_a_single_pair_is_the_cohorts_pair(finished, tmp_path):
    regqa("register", finished / "images/s6.nii.gz", finished / "images/s1.nii.gz", "-o", tmp_path / "p.npz")
    assert (tmp_path / "p.npz").read_bytes() == (finished / "out/pairs/s1/s6.npz").read_bytes()


def test_a_rerun_does_exactly_what_is_missing_damaged_or_stale(study, finished):
    pairs = study / "out/pairs"

    def redone():
        before = pair_times(pairs)
        regqa("run", study, "-o", study / "out")
        return rewritten(before, pairs)

    save(study / "images/s7.nii.gz", voxels_of(study / "images/s7.nii.gz").astype(np.int16))
    assert redone() == set()
    (pairs / "s0/s1.npz").unlink()
    os.truncate(pairs / "s2/s3.npz", 900)
    shutil.copy(pairs / "s4/s5.npz", pairs / "s4/s6.npz")
    assert "53 done, 0 failed, 3 left" in regqa("status", study / "out")
    assert redone() == {"s0/s1", "s2/s3", "s4/s6"}
    assert (study / "out/dice.csv").read_bytes() == (finished / "out/dice.csv").read_bytes()

    shutil.copy(study / "truth/s5.nii.gz", study / "labels")
    assert redone() == set()
    assert not (study / "out/segmentations/s5.nii.gz").exists()
    save(study / "images/s8.nii.gz", make_head(8)[0])
    assert redone() == {pair for other in range(8) for pair in (f"s8/s{other}", f"s{other}/s8")}
    times = (study / "images/s6.nii.gz").stat()
    os.utime(save(study / "images/s6.nii.gz", make_head(16)[0]), ns=(times.st_atime_ns, times.st_mtime_ns))
    assert redone() == {pair for pair in pair_times(pairs) if "s6" in pair}
    regqa("run", study, "-o", study / "fresh")
    assert results(study / "out") == results(study / "fresh")


def test_a_new_engine_redoes_every_pair(study, monkeypatch):
    monkeypatch.setattr("regqa.study.plan.ENGINE_VERSION", 0)
    assert "56 to register" in regqa("run", study, "-o", study / "out", "--dry-run")


def test_later_stages_name_the_command_that_mends_their_input(study):
    out = study / "out"
    compose = ("compose-loops", study, out / "pairs", "-o", out / "loops.npz")
    segment = ("segment", study, out / "pairs", out / "dice.csv", "-o", out / "segmentations")
    shutil.copy(study / "truth/s5.nii.gz", study / "labels")
    assert "loops.npz: stale" in regqa("status", study, out)
    assert "mend it with regqa compose-loops" in refusal(*segment)[0]
    assert "mend it with regqa compose-loops" in refusal("report", study, out)[0]
    regqa(*compose)
    assert "mend it with regqa estimate-dice" in refusal("report", study, out)[0]
    (out / "pairs/s0/s1.npz").unlink()
    assert "missing: s0/s1.npz; mend them with regqa register-all-pairs" in refusal(*compose)[0]
    save(study / "images/s6.nii.gz", make_head(16)[0])
    assert "have changed: s6; mend it with regqa register-all-pairs" in refusal(*segment)[0]


def test_no_command_overwrites_its_input_or_deletes_a_strangers_file(study):
    out, image = study / "out", study / "images/s0.nii.gz"
    (study / "link.nii.gz").symlink_to(image)
    before = contents(study)
    for arguments in (
        (
            "warp",
            image,
            out / "pairs/s0/s1.npz",
            "--reference",
            study / "images/s1.nii.gz",
            "-o",
            study / "link.nii.gz",
        ),
        ("register", study / "images/s1.nii.gz", image, "-o", study / "p.npz", "--warped", image),
        ("estimate-dice", out / "loops.npz", "-o", out / "loops.npz"),
        ("select-atlas", out / "dice.csv", "-o", out / "../out/dice.csv"),
        ("compose-loops", study, out / "pairs", "-o", out / "pairs/s0/s1.npz"),
        ("segment", study, out / "pairs", out / "dice.csv", "-o", study / "images"),
    ):
        assert "is an input of this command" in refusal(*arguments)[0]
    assert contents(study) == before

    mine = [out / "pairs/s0/notes.txt", out / "segmentations/s5.nii.gz", out / "loops.npz.parts/mine.part"]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    shutil.copy(study / "truth/s5.nii.gz", study / "labels")
    regqa("run", study, "-o", out)
    assert [path.read_text() for path in mine] == ["mine"] * 3


def test_outputs_follow_a_scan_that_is_saved_in_another_axis_order(study):
    save(study / "images/s7.nii.gz", voxels_of(study / "images/s7.nii.gz"), orientation="LPS")
    assert "7 to register" in regqa("run", study, "-o", study / "out")
    regqa("run", study, "-o", study / "fresh")
    assert results(study / "out") == results(study / "fresh")


def test_missing_segmentations_and_other_estimates_are_noticed(study):
    out = study / "out"
    (out / "segmentations/s6.nii.gz").unlink()
    assert "segmentations: stale" in regqa("status", out)
    assert "Segmenting: 1 of 1" in regqa("segment", study, out / "pairs", out / "dice.csv", "-o", out / "segmentations")
    assert "segmentations: done" in regqa("status", out)
    regqa("estimate-dice", out / "loops.npz", "-o", out / "dice.csv", "--method", "alg-add")
    assert "mend it with regqa segment" in refusal("report", study, out)[0]


def test_segmenting_goes_on_past_a_failure_and_resumes(study, monkeypatch):
    def write_all_but_one(path, *arguments):
        if path.name == "s6.nii.gz":
            raise MemoryError
        write_image(path, *arguments)

    segment = ("segment", study, study / "out/pairs", study / "out/dice.csv", "-o", study / "new", "--jobs", 1)
    with monkeypatch.context() as patch:
        patch.setattr("regqa.pipeline.segmentation.write_image", write_all_but_one)
        assert refusal(*segment) == ["Error: s6: ran out of memory; try fewer --jobs"]
    assert not (study / "new/volumes.csv").exists()
    assert "Segmenting: 1 of 1" in regqa(*segment)
    assert contents(study / "new") == contents(study / "out/segmentations")


def register_or_die(work, pair):
    if pair == ("s0", "s4"):
        os.kill(os.getpid(), signal.SIGKILL)
    if pair == ("s1", "s5"):
        raise MemoryError
    return all_pairs._register_one(work, pair)


def test_failed_pairs_are_named_while_the_rest_goes_on_and_a_rerun_mends_them(slices, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(all_pairs, "_register_one", register_or_die)
        (line,) = refusal("run", slices, "-o", slices / "out", "--jobs", 1)
    assert "2 pairs failed: s0/s4, s1/s5" in line
    status = regqa("status", slices / "out")
    assert "28 done, 2 failed, 0 left" in status
    assert "s0/s4: its worker was killed" in status
    assert len(rows_of(slices / "out/selection.csv")) == 3
    assert "2 to register" in regqa("run", slices, "-o", slices / "out")
    regqa("run", slices, "-o", slices / "fresh")
    assert results(slices / "out") == results(slices / "fresh")


_KEPT = []


def grow(context, _):
    _KEPT.append(np.ones(120_000_000, np.uint8))
    time.sleep(0.4)  # loky looks once a second
    return context, os.getpid()


def test_a_worker_that_grows_is_kept_with_its_context():
    assert importlib.util.find_spec("psutil"), "only with psutil does loky watch its workers' memory"
    with Workers(1) as workers:
        outcomes = {outcome for _, outcome in workers.attempt("", grow, "context", range(8), isolate=True)}
    assert [context for context, _ in outcomes] == ["context"]


def thread_counts(*_):
    import scipy.linalg  # noqa: F401
    from threadpoolctl import threadpool_info

    return {pool["num_threads"] for pool in threadpool_info()}


def test_workers_stay_within_the_cpus_of_the_job(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "8")
    assert allowed_jobs() == allowed_jobs(16) == 1
    with Workers(None) as workers:
        ((_, counts),) = workers.attempt("", thread_counts, None, [0], isolate=True)
    assert not isinstance(counts, Failure)
    assert counts == {1}


def alive_in_session(session):
    alive = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, _, its_session = path.read_text().rpartition(")")[2].split()[:4]
        except OSError:
            continue
        alive += [path.parent.name] * (int(its_session) == session and state != "Z")
    return alive


@pytest.mark.parametrize("seed", range(3))
def test_runs_that_are_killed_cut_short_and_finished_in_shards_give_the_same_dice(study, finished, seed):
    rng, out = np.random.default_rng(seed), study / "killed"
    for stop, least in zip(
        rng.permutation([signal.SIGKILL, signal.SIGINT, signal.SIGKILL]), sorted(rng.integers(1, 57, 3)), strict=True
    ):
        run = subprocess.Popen([*REGQA, "run", study, "-o", out], start_new_session=True, stderr=subprocess.DEVNULL)
        wait_until(lambda run=run, least=least: len(pair_times(out / "pairs")) >= least or run.poll() is not None)
        time.sleep(rng.exponential(0.5 if least > 40 else 0.05))
        if run.poll() is None:
            # Ctrl-C goes to the whole group; kill -9 to the parent alone is the harder case.
            (os.killpg if stop == signal.SIGINT else os.kill)(run.pid, stop)
        assert run.wait() in (0, 130, -stop)
        wait_until(lambda run=run: not alive_in_session(run.pid))
        assert all(
            content == (finished / "out" / name).read_bytes()
            for name, content in contents(out).items()
            if name.endswith((".npz", ".csv", ".gz"))
        )
    files = sorted(path for path in out.rglob("*") if path.is_file())
    for index in rng.choice(len(files), 8, replace=False):
        os.truncate(files[index], rng.integers(files[index].stat().st_size + 1))
    for stage in (
        ("register-all-pairs", study, "-o", out / "pairs"),
        ("compose-loops", study, out / "pairs", "-o", out / "loops.npz"),
    ):
        shards = [
            subprocess.Popen([*REGQA, "-q", *stage, "--shard", f"{index}/3", "--jobs", "1"]) for index in range(3)
        ]
        assert [shard.wait() for shard in shards] == [0, 0, 0]
    output = regqa("run", study, "-o", out)
    assert "0 to register" in output
    assert "Composing" not in output
    assert (out / "dice.csv").read_bytes() == (finished / "out/dice.csv").read_bytes()
    assert contents(out).keys() == contents(finished / "out").keys()


def test_a_full_disk_stops_with_one_line_and_no_half_file(study, finished):
    cap = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (8000, 8000))
    (study / "out/pairs/s0/s1.npz").unlink()
    result = subprocess.run(
        [*REGQA, "-q", "run", study, "-o", study / "out"], preexec_fn=cap, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (
        1,
        f"Error: {study}/out/pairs/s0/s1.npz: cannot be written: File too large\n",
    )
    assert contents(finished / "out").keys() - contents(study / "out").keys() == {"pairs/s0/s1.npz"}
    assert contents(study / "out").keys() < contents(finished / "out").keys()
