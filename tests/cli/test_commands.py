import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from regqa.cli import cli
from regqa.cli.cluster import _parse_minutes
from tests.commands import REGQA, refusal, regqa
from tests.phantoms import ROOT, SAMPLES
from tests.tools import need


def test_help_loads_no_numerical_library():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "regqa", "run", "--help"], capture_output=True, text=True, check=True
    ).stderr
    assert "click" in imports
    assert not re.search("numpy|numba|nibabel", imports)


def test_every_command_and_option_is_in_the_manual():
    manual = (ROOT / "docs/commands.md").read_text("utf-8")
    for name, command in cli.commands.items():
        assert f"regqa {name} " in manual
        assert all(
            max(parameter.opts, key=len) in manual
            for parameter in command.params
            if parameter.param_type_name == "option"
        )
        assert "..." not in regqa("--help").split(f"\n  {name} ")[1].splitlines()[0]


def test_every_link_in_the_manual_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]:
        for name, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            assert not anchor or anchor in anchors(target), (page.name, name, anchor)


def test_the_readmes_commands_run(tmp_path, monkeypatch):
    (tmp_path / "sample_data").mkdir()
    rows = (SAMPLES / "cohort.csv").read_text("utf-8").splitlines()[1:]
    rows = rows[:3] + rows[-1:]
    (tmp_path / "sample_data/cohort.csv").write_text("\n".join(["id,image,labels", *rows]))
    (tmp_path / "sample_data/images").symlink_to(SAMPLES / "images")
    (tmp_path / "sample_data/labels").symlink_to(SAMPLES / "labels")
    monkeypatch.chdir(tmp_path)
    commands = re.findall(r"^regqa (.+?)(?: +#.*)?$", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE)
    assert len(commands) >= 3
    for command in commands:
        regqa(*shlex.split(command))


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", "gone", "-o", "out"),
        ("localize", "gone", "-o", "b.csv"),
        ("register", "gone", "gone", "-o", "p.npz"),
        ("estimate-dice", "gone", "-o", "d.csv"),
        ("select-atlas", "gone", "-o", "s.csv"),
        ("export-transform", "gone", "-o", "f.nii"),
        ("status", "gone"),
    ],
)
def test_a_missing_file_gets_one_line_and_nothing_is_written(tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    (line,) = refusal(*arguments)
    assert line.startswith("Error: gone: ")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("0", 0), ("0:01", 1), ("90", 90), ("5:30", 6), ("2:00:00", 120), ("1-12", 2160), ("1-0:30", 1470)],
)
def test_slurms_time_formats(text, minutes):
    assert _parse_minutes(text) == minutes


def test_a_log_gets_plain_lines_and_a_terminal_a_bar(finished):
    assert subprocess.run([*REGQA, "check", finished], capture_output=True).stderr.startswith(
        b"Checking scans: 8 of 8 in"
    )
    ours, theirs = os.openpty()
    subprocess.run(
        [*REGQA, "check", finished],
        stderr=theirs,
        env=os.environ | {"TQDM_NCOLS": "80", "TQDM_NROWS": "24"},
        check=True,
    )
    assert b"100%|" in os.read(ours, 10_000)


def test_the_wheel_works_from_any_folder_and_writes_nothing_into_itself(tmp_path):
    """Two jobs start at once on an empty compile cache."""
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path], cwd=ROOT, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert {"regqa/organs/torso-forest.npz", "regqa/report/templates/report.js"} < set(wheel.namelist())
    installed = sorted((tmp_path / "site").rglob("*"))
    settings = {
        "PYTHONPATH": str(tmp_path / "site"),
        "PYTHONDONTWRITEBYTECODE": "1",
        "NUMBA_CACHE_DIR": str(tmp_path / "cache"),
    }
    command = [*REGQA, "localize", SAMPLES / "images/torso_00.nii.gz", "-o"]
    jobs = [
        subprocess.Popen([*command, f"{number}.csv"], cwd=tmp_path, env=os.environ | settings) for number in range(2)
    ]
    assert [job.wait() for job in jobs] == [0, 0]
    subprocess.run([*command, "2.csv"], cwd=tmp_path, env=os.environ | settings, check=True)
    assert len({(tmp_path / f"{number}.csv").read_text("utf-8") for number in range(3)}) == 1
    assert sorted((tmp_path / "site").rglob("*")) == installed
    assert list((tmp_path / "cache").rglob("*.nbc"))


def test_the_example_makefile(study, finished):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shutil.copytree(study / "images", study / "new", ignore=shutil.ignore_patterns("s[0-6]*"))

    def make(*options):
        command = [need("make"), "-f", ROOT / "scripts/example.mk", "COHORT=.", "OUT=made", "SHARDS=3", *options]
        return subprocess.run(command, cwd=study, env=os.environ | {"PATH": path}, check=False).returncode

    assert make("-j", "3") == make("--question") == 0
    assert (study / "made/new/s7.nii.gz").read_bytes() == (finished / "out/segmentations/s7.nii.gz").read_bytes()
    (study / "labels/s0.nii.gz").touch()
    assert make("--question") == 1
    for table in ("dice.csv", "errors.csv", "scans.csv"):
        assert (study / "made" / table).read_bytes() == (finished / "out" / table).read_bytes()
    assert (study / "made/report.html").exists()
