import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from regqa.pipeline.slurm import _is_queued
from tests.cluster import ask, one_node_slurm, wait_until
from tests.commands import REGQA, pair_times, refusal, regqa
from tests.phantoms import ROOT

pytestmark = pytest.mark.xdist_group("slurm")


@pytest.fixture(scope="module")
def slurm():
    with pytest.MonkeyPatch.context() as patch, one_node_slurm(patch):
        patch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        yield


def start(study, *options):
    return subprocess.Popen(
        [*REGQA, "run", ".", "-o", "on cluster's $nodes", "--executor", "slurm", *map(str, options)],
        cwd=study,
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.mark.usefixtures("slurm")
def test_jobs_that_are_cut_short_are_sent_in_again_with_the_same_result(study, finished):
    out = study / "on cluster's $nodes"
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
    assert "Registering pairs: 56 of 56" in log
    assert (out / "dice.csv").read_bytes() == (finished / "out/dice.csv").read_bytes()
    assert not _is_queued("999999")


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


def test_without_slurm_or_the_extra_it_says_what_to_install(study, monkeypatch):
    monkeypatch.setenv("PATH", str(study))
    assert "install Slurm" in refusal("run", study, "-o", study / "new", "--executor", "slurm")[0]
    monkeypatch.setitem(sys.modules, "submitit", None)
    assert "regqa[slurm]" in refusal("run", study, "-o", study / "new", "--executor", "slurm")[0]
    assert "to register" in regqa("run", study, "-o", study / "new", "--executor", "slurm", "--dry-run")
