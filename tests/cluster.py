"""A real Slurm with one node, on the loopback address and with no accounting."""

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
        (folder / "slurm.conf").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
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
