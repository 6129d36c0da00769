"""The package, installed outside the checkout and run as a stranger to this machine would."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from kpatch_lab.core.cache import Cache
from tests.support.lab import ROOT, lab

NOBODY = 65534
SYSTEM_PATH = "/usr/bin:/bin"
PIP = [sys.executable, "-m", "pip", "-q"]


@pytest.fixture
def place():
    """Where every user may read."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)


def wheel_of(source, into):
    subprocess.run([*PIP, "wheel", "--no-deps", "-w", into, source], check=True)
    (wheel,) = into.glob("*.whl")
    return wheel


def test_a_wheel_has_the_data_and_no_work_tree(tmp_path):
    subprocess.run(["git", "clone", "-q", ROOT, tmp_path / "clone"], check=True)
    (tmp_path / "clone/patches/fault-events/linux").mkdir()
    (tmp_path / "clone/patches/fault-events/linux/Makefile").touch()
    names = set(zipfile.ZipFile(wheel_of(tmp_path / "clone", tmp_path)).namelist())

    argv = ["git", "-C", tmp_path / "clone", "ls-files", "patches", "vmimages", "kpatch_lab"]
    tracked = subprocess.check_output(argv, text=True).split()
    expected = {
        path if path.startswith("kpatch_lab/") else f"kpatch_lab/_data/{path}" for path in tracked
    }
    assert {path for path in names if ".dist-info/" not in path} == expected


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_ordinary_user_with_an_empty_home_runs_a_shipped_series(place, source):
    what = wheel_of(ROOT, place) if source == "wheel" else f"git+file://{ROOT}"
    # This Python may lie in a home that the other user cannot read.
    python = shutil.which("python3", path=SYSTEM_PATH) if os.getuid() == 0 else sys.executable
    subprocess.run([python, "-m", "venv", "--without-pip", place / "env"], check=True)
    install = ["--python", place / "env/bin/python", "install", "-c", ROOT / "constraints.txt"]
    subprocess.run([*PIP, *install, what], check=True)
    home, directory = place / "home", place / "a b,c"
    home.mkdir()
    directory.mkdir()
    if not os.environ.get("KPATCH_LAB_TEST_COLD"):
        # The cache's bases and kernels spare it a quarter of an hour.
        kernels = [
            lab(
                "inspect", "fault-events", "--kernel-side", side, "-e", "print(guest.kernel.key)"
            ).stdout.strip()
            for side in ("base", "patched")
        ]
        for name in ("git", "configs", "lines", *(f"kernels/{key}" for key in kernels)):
            if (Cache.open().root / name).exists():
                shutil.copytree(Cache.open().root / name, home / ".cache/kpatch-lab" / name)
        shutil.copy(Cache.open().root / "format", home / ".cache/kpatch-lab")
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.getuid() == 0 else {}
    if user:
        subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", home, directory], check=True)

    done = subprocess.run(
        [place / "env/bin/kpatch-lab", "run", "fault-events", "--json", "--out", "out"],
        env={"HOME": str(home), "PATH": SYSTEM_PATH, "LANG": "C"},
        cwd=directory,
        capture_output=True,
        text=True,
        **user,
    )
    assert done.returncode == 0, done.stderr
    assert "fixed" in [check["outcome"] for check in json.loads(done.stdout)["checks"]]
    assert (directory / "out/result.json").stat().st_uid != 0
