"""A real Slurm with one node, on the loopback address and with no accounting, and a fake one for what that lacks."""

import getpass
import os
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.tools import need


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def daemon(log, *command):
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            yield
        finally:
            process.terminate()


@contextmanager
def one_node_slurm(monkeypatch):
    need("slurmctld", "slurmd", "sbatch", "munged", "mungekey")
    host, user = socket.gethostname().split(".")[0], getpass.getuser()
    with tempfile.TemporaryDirectory() as name, ExitStack() as running:
        folder = Path(name)
        folder.chmod(0o755)
        settings = {
            "ClusterName": "regqa",
            "SlurmctldHost": f"{host}(127.0.0.1)",
            "SlurmctldPort": free_port(),
            "SlurmdPort": free_port(),
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            "AuthInfo": f"socket={folder}/auth",
            "SlurmUser": user,
            "SlurmdUser": user,
            "StateSaveLocation": folder,
            "SlurmdSpoolDir": folder / "node",
            "SlurmctldPidFile": folder / "controller.pid",
            "SlurmdPidFile": folder / "node.pid",
            "ProctrackType": "proctrack/linuxproc",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
            "SlurmdParameters": "config_overrides",
            "KillWait": 2,
            "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs={min(len(os.sched_getaffinity(0)), 2)} RealMemory=8000",
            "PartitionName": "short Nodes=ALL Default=YES",
        }
        lines = [*(f"{key}={value}" for key, value in settings.items()), "PartitionName=brief Nodes=ALL MaxTime=5"]
        (folder / "slurm.conf").write_text("\n".join(lines) + "\n")
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        subprocess.run(["mungekey", f"--keyfile={folder}/key"], check=True)
        files = [
            f"--{option}={folder}/{file}"
            for option, file in (
                ("key-file", "key"),
                ("socket", "auth"),
                ("pid-file", "auth.pid"),
                ("seed-file", "seed"),
            )
        ]
        running.enter_context(daemon(folder / "munged.log", "munged", "--foreground", "--force", *files))
        wait_until((folder / "auth").exists, 30)
        for program in ("slurmctld", "slurmd"):
            running.enter_context(daemon(folder / f"{program}.log", program, "-D"))
        wait_until(lambda: ask("sinfo", "--noheader", "--format=%t") == "idle", 60)
        yield
        ask("scancel", f"--user={user}")
        wait_until(lambda: not ask("squeue", "--noheader"), 60)


class FakeSlurm:
    """Shell scripts on PATH that note their arguments. At first, array 7 is accepted and ends at once."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        folder.mkdir()
        monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
        for name, script in {"sbatch": "echo 7", "squeue": "", "scancel": ""}.items():
            (folder / f"{name}.calls").touch()
            self.program(name, script)

    def program(self, name, script):
        (self.folder / name).write_text(f'#!/bin/sh\necho "$@" >> "$0.calls"\n{script}\n')
        (self.folder / name).chmod(0o755)

    def calls(self, name):
        return (self.folder / f"{name}.calls").read_text().splitlines()
