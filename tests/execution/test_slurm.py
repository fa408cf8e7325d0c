import json
import logging
import os
import re
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from regqa.core.errors import RegqaError
from regqa.execution import slurm as job_arrays
from regqa.execution.slurm import Slurm
from tests.cluster import FakeSlurm, ask, one_node_slurm, wait_until
from tests.commands import pair_times, refusal, regqa
from tests.phantoms import ROOT

pytestmark = pytest.mark.xdist_group("slurm")
OUT = "on cluster's $nodes, 100%j"
# No file is hidden here, so jobs that were cut short need not be waited for.
IMPATIENT_REGQA = "import regqa.cli, regqa.execution.slurm as a; a._HIDDEN_FILE_SECONDS = 0; regqa.cli.main()"


@pytest.fixture(scope="module")
def slurm():
    with pytest.MonkeyPatch.context() as patch, one_node_slurm(patch):
        patch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        yield


def start(study, *options):
    return subprocess.Popen(
        [sys.executable, "-c", IMPATIENT_REGQA, "run", ".", "-o", OUT, "--executor", "slurm", *map(str, options)],
        cwd=study,
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.mark.usefixtures("slurm")
def test_jobs_that_are_cut_short_are_sent_in_again_with_the_same_result(study, finished):
    out = study / OUT
    run = start(
        study, "--array-size", 3, "--partition", "short", "--account", "lab", "--time", "0:30:00", "--memory", "1G"
    )
    wait_until(lambda: pair_times(out / "pairs") or run.poll() is not None)
    assert ask("squeue", "--noheader", "--format=%P %a %l %m %C").splitlines()[0] == "short lab 30:00 1G 1"
    # Slurm checks time limits only twice a minute, so end the array as a limit would: with its signals.
    ask("scancel", "--name=regqa")
    log = run.communicate()[1]
    assert run.returncode == 0, log
    assert log.count("Sent in") == 3
    assert list((out / "slurm").glob("*_0.log"))
    assert "Registering pairs: 56 of 56" in log
    assert (out / "dice.csv").read_bytes() == (finished / "out/dice.csv").read_bytes()


@pytest.mark.usefixtures("slurm")
def test_jobs_know_the_template(study):
    run = start(study, "--template", study / "images/s0.nii.gz")
    log = run.communicate()[1]
    assert run.returncode == 0, log
    assert "Sent in" in log
    assert "s1/template" in pair_times(study / OUT / "pairs")


@pytest.mark.usefixtures("slurm")
def test_ctrl_c_cancels_the_jobs(study):
    run = start(study, "--array-size", 40)
    wait_until(lambda: ask("squeue", "--noheader", "--states=RUNNING") or run.poll() is not None)
    run.send_signal(signal.SIGINT)
    run.communicate()
    assert run.returncode == 130
    assert not ask("squeue", "--noheader", "--states=PENDING,RUNNING")
    wait_until(lambda: not ask("squeue", "--noheader"))


@pytest.mark.usefixtures("slurm")
def test_a_request_that_slurm_refuses_gets_one_line(study):
    (line,) = refusal("run", study, "-o", study / "new", "--executor", "slurm", "--partition", "nowhere")
    assert "invalid partition" in line.lower()


@pytest.mark.usefixtures("slurm")
def test_the_example_sbatch_script(study, finished):
    script = shutil.copy(ROOT / "scripts/example.sbatch", study)
    for stage in ("pairs", "loops", "finish"):
        array = ["--array=0"] if stage == "finish" else ["--array=0-1"]
        subprocess.run(["sbatch", *array, script, stage, ".", "batch"], cwd=study, check=True)
        wait_until(lambda: not ask("squeue", "--noheader"))
    assert (study / "batch/dice.csv").read_bytes() == (finished / "out/dice.csv").read_bytes()
    assert (study / "batch/report.html").exists()


@pytest.mark.usefixtures("slurm")
def test_a_job_that_can_never_start_is_cancelled_with_one_line(study):
    (line,) = refusal("run", study, "-o", study / "new", "--executor", "slurm", "--partition", "brief", "--time", 6)
    assert re.search("Partition(Config|TimeLimit); its jobs are cancelled$", line)  # Slurm gives one, then the other
    assert not ask("squeue", "--noheader")


@pytest.mark.usefixtures("slurm", "clock")
def test_the_users_filters_hide_a_job_neither_from_squeue_nor_from_scancel(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        for name in ("SQUEUE_PARTITION", "SQUEUE_NAMES", "SCANCEL_PARTITION", "SCANCEL_NAME"):
            patch.setenv(name, "brief")
        with pytest.raises(RegqaError, match="JobHeldUser; its jobs are cancelled"):
            finish(tmp_path, lambda: False, Slurm(sbatch=["--hold"]))
    assert not ask("squeue", "--noheader")


@pytest.mark.usefixtures("slurm")
def test_a_job_gets_what_was_asked_for_as_text_and_nothing_of_the_allocation_around(tmp_path, monkeypatch):
    def describe_job(path, shard):
        asked = subprocess.check_output(["squeue", "-h", "-j", os.environ["SLURM_JOB_ID"], "-o", "%l|%a|%k"], text=True)
        path.write_text(json.dumps({**os.environ, "shard": shard, "asked": asked}))

    outer = ("ARRAY_JOB_ID", "ARRAY_TASK_ID", "CPUS_PER_TASK", "MEM_PER_NODE", "NTASKS")
    for name in outer:
        monkeypatch.setenv(f"SLURM_{name}", "777")
    monkeypatch.chdir(tmp_path)
    text, seen = "a'b\"$(touch ran)\ntouch ran", Path("seen.json")
    options = ["--mem-per-cpu=100M", f"--comment={text}", "--chdir=/"]
    slurm = Slurm(account="$(touch ran)", minutes=0, cpus=None, sbatch=options)
    job_arrays.finish_in_arrays("Work", {seen: 5}, Path.exists, partial(describe_job, seen), Path(text), slurm)
    job = json.loads(seen.read_text())
    assert job["asked"] == f"UNLIMITED|$(touch ran)|{text}\n"
    assert (job["shard"], job["SLURM_MEM_PER_CPU"]) == (5, "100")
    assert "777" not in [job.get(f"SLURM_{name}") for name in outer]
    assert not Path("ran").exists()


def test_without_slurm_it_says_what_to_install(study, monkeypatch):
    monkeypatch.setenv("PATH", str(study))
    assert "install Slurm" in refusal("run", study, "-o", study / "new", "--executor", "slurm")[0]
    assert "to register" in regqa("run", study, "-o", study / "new", "--executor", "slurm", "--dry-run")


class Clock:
    now = 0.0

    def sleep(self, seconds):
        self.now += seconds
        assert self.now < 86400, "still waiting after a day"


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only by sleeping, and then at once."""
    clock = Clock()
    monkeypatch.setattr(job_arrays, "monotonic", lambda: clock.now)
    monkeypatch.setattr(job_arrays, "sleep", clock.sleep)
    return clock


@pytest.fixture
def fake(tmp_path, monkeypatch, clock, caplog):
    caplog.set_level(logging.INFO, "regqa")
    return FakeSlurm(tmp_path / "bin", monkeypatch)


def finish(folder, is_done, slurm=None):
    job_arrays.finish_in_arrays("Work", {"item": 0}, lambda _: is_done(), print, folder / "logs", slurm or Slurm())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", "--time=60 --mem=4G --cpus-per-task=1"),
        ("--time site --memory site --cpus site", ""),
        (
            "--time 0 --cpus 2 --sbatch=--qos=long --sbatch -Cbig",
            "--time=0 --mem=4G --cpus-per-task=2 --qos=long -Cbig",
        ),
        ("--sbatch=--mem-per-gpu=1G --sbatch=--cpus-per-gpu=2", "--time=60 --mem-per-gpu=1G --cpus-per-gpu=2"),
    ],
)
def test_sbatch_gets_the_options_that_were_chosen_and_no_others(slices, fake, options, expected):
    fake.program("sbatch", "echo 'no\nthanks' >&2; exit 1")
    (line,) = refusal("run", slices, "-o", slices / "out", "--jobs", 1, "--executor", "slurm", *options.split())
    assert line == "Error: sbatch refused the jobs: no thanks"
    assert fake.calls("sbatch")[0].partition("--job-name=regqa")[2].split() == expected.split()


@pytest.mark.parametrize("option", ["long", "--", "--array=0-3", "--arr=1", "-a1", "--wait", "--wrap=ls", "-Q"])
def test_an_option_that_would_lose_the_jobs_is_refused(slices, option):
    (line,) = refusal("run", slices, "-o", slices / "out", "--executor", "slurm", "--dry-run", f"--sbatch={option}")
    assert "is not an sbatch option" in line or "cannot be used" in line


def test_a_path_that_slurm_would_change_is_refused(tmp_path, fake):
    with pytest.raises(RegqaError, match="backslash"):
        finish(tmp_path / "a\\b", lambda: False)
    assert not fake.calls("sbatch")


def test_jobs_are_followed_and_cancelled_on_the_cluster_that_took_them(tmp_path, fake):
    fake.program("sbatch", "echo 'Welcome!'; echo '7;far'")
    fake.program("squeue", "echo 'CLUSTER: far'; [ $1 = --clusters=far ] && echo 'PENDING|short|PartitionConfig'")
    with pytest.raises(RegqaError, match="array 7 on far cannot start"):
        finish(tmp_path, lambda: False)
    assert len(fake.calls("sbatch")) == 1
    assert fake.calls("scancel") == ["--clusters=far 7"]


@pytest.mark.parametrize(
    "reason",
    [
        "DependencyNeverSatisfied",
        "QOSMaxWallDurationPerJobLimit",
        "AssocMaxMemPerNode",
        "QOSMinGRES",
        "JobHeldAdmin",
        "launch failed requeued held",
    ],
)
def test_a_hopeless_wait_ends_with_its_reason(tmp_path, fake, reason):
    fake.program("squeue", f"echo 'PENDING|short|{reason}'")
    with pytest.raises(RegqaError, match=f"{reason}; its jobs are cancelled"):
        finish(tmp_path, lambda: False)
    assert fake.calls("scancel") == ["7"]


@pytest.mark.parametrize(
    ("queue", "seconds", "said"),
    [
        ("PENDING|short|Priority", 1000, 1),
        ("PENDING|short|QOSMaxJobsPerUserLimit", 1000, 1),
        ("PENDING|short|QOSMaxSubmitJobPerUserLimit", 1000, 1),
        ("PENDING|brief,short|PartitionTimeLimit", 1000, 1),
        ("PENDING|short|JobHeldUser", 60, 1),
        ("RUNNING|short|None\nPENDING|short|JobHeldUser", 1000, 0),
    ],
)
def test_a_wait_that_may_end_is_explained_once_and_sat_out(tmp_path, fake, clock, caplog, queue, seconds, said):
    def is_done():
        if clock.now > seconds:
            fake.program("squeue", "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1")
        return clock.now > seconds

    fake.program("squeue", f"echo '{queue}'")
    finish(tmp_path, is_done)
    assert caplog.text.count(queue.rpartition("|")[2]) == said
    assert (len(fake.calls("sbatch")), fake.calls("scancel")) == (1, [])


def test_a_lasting_squeue_error_is_told_and_ends_the_run(tmp_path, fake, caplog):
    for name in ("squeue", "scancel"):
        fake.program(name, "echo 'Unable to contact slurm controller' >&2; exit 1")
    with pytest.raises(RegqaError, match=r"Unable to contact.*could not be cancelled, so run scancel 7"):
        finish(tmp_path, lambda: False)
    assert caplog.text.count("Unable to contact") == 1


def test_jobs_that_deliver_outlast_a_squeue_error(tmp_path, fake, clock):
    fake.program("squeue", "exit 1")
    due = dict.fromkeys((400, 800, 1200), 0)
    job_arrays.finish_in_arrays("Work", due, lambda time: clock.now > time, print, tmp_path, Slurm())
    assert (len(fake.calls("sbatch")), fake.calls("scancel")) == (1, [])


@pytest.mark.parametrize("hidden_for", [0, 60])
def test_files_get_time_to_appear_and_no_more_than_they_need(tmp_path, fake, clock, hidden_for):
    finish(tmp_path, lambda: clock.now >= hidden_for)
    assert len(fake.calls("sbatch")) == 1
    assert clock.now <= hidden_for * 1.1


def test_jobs_that_never_deliver_are_given_up(tmp_path, fake):
    with pytest.raises(RegqaError, match="keep ending with nothing done"):
        finish(tmp_path, lambda: False)
    assert len(fake.calls("sbatch")) == 3
