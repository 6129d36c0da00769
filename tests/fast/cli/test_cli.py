"""How commands end when they cannot get as far as a kernel."""

import json
import os
from pathlib import Path

import pytest

from kpatch_lab.prepare import doctor
from tests.support.command import lab
from tests.support.inputs import mail, write


@pytest.fixture
def without_qemu(tmp_path, monkeypatch):
    directories = reversed([Path(directory) for directory in os.get_exec_path()])
    programs = {path.name: path for directory in directories for path in directory.glob("*")}
    (tmp_path / "bin").mkdir()
    for name, path in programs.items():
        if not name.startswith("qemu"):
            (tmp_path / "bin" / name).symlink_to(path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))


@pytest.mark.usefixtures("without_qemu")
def test_bad_input_gives_2():
    write("x.patch", mail("Fix"))
    write("s/series.toml", "titel = 1")
    Path("noise.patch").write_bytes(bytes(range(256)))
    for command, said in {
        "run missing.patch": "'missing.patch' is no file",
        "run noise.patch": "holds no diff",
        "run s": "Did you mean title?",
        "run x.patch --arch x86-64": "Did you mean x86_64?",
        "run x.patch --config KASAN=y": "expected CONFIG_NAME=value",
        "run x.patch --checks missing.py": "does not exist",
        "run x.patch --timeout nan": "--timeout",
        "run x.patch --mutants": "no checks to catch them",
        "run x.patch --seed 1": "--seed goes with --mutants",
        "run x.patch --mutant-budget nan --mutants": "not a number",
        "run x.patch --out x.patch/out": "Cannot write to",
        "exec missing.patch -- true": "is no file",
        "exec true": "after `--`",
    }.items():
        done = lab(*command.split())
        assert (command, done.exit_code, done.stdout) == (command, 2, "")
        assert said in done.stderr


def test_an_earlier_verdict_does_not_outlast_a_refused_run():
    earlier = write("out/result.json", '{"verdict": "pass"}')
    assert lab("run", "missing.patch", "--out", "out").exit_code == 2
    assert not earlier.exists()


@pytest.mark.usefixtures("without_qemu")
def test_a_missing_qemu_is_inconclusive():
    write("x.patch", mail("Fix"))
    done = lab("run", "x.patch", "--json", "--out", "out")
    result = json.loads(done.stdout)
    assert (done.exit_code, result["verdict"]) == (3, "inconclusive")
    assert "apt-get install qemu-system-x86" in result["cause"]
    assert result == json.loads(Path("out/result.json").read_text())


@pytest.mark.usefixtures("without_qemu")
def test_exec_without_qemu_gives_125_and_no_output():
    done = lab("exec", "--", "true")
    assert (done.exit_code, done.stdout) == (125, "")
    assert "qemu-system-x86_64 was not found" in done.stderr


@pytest.mark.usefixtures("without_qemu")
def test_doctor_names_what_is_missing_and_its_package():
    done = lab("doctor")
    (qemu,) = (line for line in done.stdout.splitlines() if "x86_64 QEMU" in line)
    assert (done.exit_code, qemu.split()[0], qemu.split()[-1]) == (3, "MISSING", "qemu-system-x86")


def test_doctor_is_content_without_kvm(monkeypatch):
    monkeypatch.setattr(doctor, "_ROOM_FOR_A_FIRST_RUN", 0)
    done = lab("doctor")
    assert done.exit_code == 0, done.stdout
    assert "Guests are emulated" in done.stdout
