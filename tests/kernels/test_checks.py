"""Fixtures, markers and outcomes, on a series that adds a debugfs file and a module."""

import subprocess
import sys
import textwrap

import pytest

from tests.support.lab import appended, built_in, by_name, diff, outcomes, run, write_patch
from tests.support.planted import ANSWER

MODULE = """#include <linux/module.h>

int lab_parameter = 1;
module_param(lab_parameter, int, 0444);
MODULE_DESCRIPTION("A test");
MODULE_LICENSE("GPL");
"""
CHECKS = """
import os
import signal
from pathlib import Path

import pytest
from tests.support.planted import ANSWER
from kpatch_lab import GuestTimeout, LabError

def patched(guest):
    return guest.run("test -e /sys/kernel/debug/answer").returncode == 0

@pytest.mark.proves
def test_answer(guest, prog):
    guest.run("echo 7 >/sys/kernel/debug/answer", check=True)
    with guest.paused():
        assert prog["lab_answer"] == 7

@pytest.mark.needs("CONFIG_LAB_MODULE")
def test_module(guest, prog):
    guest.run("modprobe lab-module lab_parameter=5", check=True)
    assert prog["lab_parameter"] == 5

@pytest.mark.parametrize("turn", [1, 2])
def test_guest_is_fresh(guest, turn):
    guest.run("mkdir /once", check=True)

def test_files_and_streams_are_binary_safe(guest):
    data = bytes(range(256)) * 4000
    guest.put(data, "/a b/c'd", 0o600)
    assert guest.get("/a b/c'd") == data
    assert guest.run(["stat", "-c%a", "/a b/c'd"]).stdout == "600\\n"
    done = guest.run("tee /dev/stderr", input=data, text=False)
    assert (done.stdout, done.stderr) == (data, data)
    with pytest.raises(FileNotFoundError):
        guest.get("/absent")

def test_background_workload(guest):
    echo = guest.start([guest.workload("echo.c", ["-DOFFSET=1"])])
    echo.write("41\\n")
    assert echo.readline() == "42"
    echo.kill()
    assert echo.wait().returncode == -signal.SIGKILL

def test_expected_timeout(guest):
    with pytest.raises(GuestTimeout):
        guest.run("sleep 100", timeout=0.1)

@pytest.mark.guest(cpus=3, memory=128, cmdline="lab.word=a,b")
def test_settings(guest):
    assert guest.run("nproc").stdout == "3\\n"
    assert "lab.word=a,b" in guest.run("cat /proc/cmdline").stdout
    # The detectors' memory comes on top, and they take about that much.
    assert 96 < int(guest.run("awk '/MemTotal/ {print $2}' /proc/meminfo").stdout) >> 10 < 160

@pytest.mark.needs("host-cpu:no_such_flag")
def test_needs_hardware(guest):
    raise AssertionError

@pytest.mark.xfail(reason="known")
def test_xfail(guest):
    raise AssertionError
"""
TROUBLE = """
def kill_qemu():
    for task in Path("/proc/self/task").iterdir():
        for pid in (task / "children").read_text().split():
            os.kill(int(pid), signal.SIGKILL)

def test_dead_qemu_on_base(guest):
    if not patched(guest):
        kill_qemu()
        raise AssertionError

def test_swallowed_fault_on_base(guest):
    if not patched(guest):
        with pytest.raises(LabError):
            guest.workload("absent.c")
        raise AssertionError

@pytest.fixture
def broken_on_base(guest):
    assert patched(guest)

def test_fixture_fails_on_base(broken_on_base):
    pass

def test_lost(guest):
    if patched(guest):
        pytest.skip("gone")

def test_old_warning(guest):
    guest.run("echo 'WARNING: CPU: 0 PID: 1 at a.c:1 old+0x1/0x2' >/dev/kmsg")

def test_new_warning_behind_old(guest):
    test_old_warning(guest)
    if patched(guest):
        guest.run("echo 'WARNING: CPU: 0 PID: 1 at a.c:9 fresh+0x1/0x2' >/dev/kmsg")

@pytest.mark.xfail
def test_panic_under_xfail(guest):
    if patched(guest):
        guest.run("echo c >/proc/sysrq-trigger")

def test_pytest_dies_on_base(guest):
    if not patched(guest):
        os._exit(0)
"""


@pytest.fixture
def series(tmp_path):
    directory = tmp_path / "series"
    write_patch(directory / "1.patch", "answer", built_in(ANSWER))
    write_patch(
        directory / "2.patch",
        "module",
        diff("kernel/lab-module.c", "", MODULE),
        appended("kernel/Makefile", "obj-$(CONFIG_LAB_MODULE) += lab-module.o\n"),
        appended("lib/Kconfig", '\nconfig LAB_MODULE\n\ttristate "A test"\n'),
    )
    (directory / "series.toml").write_text('base = "6.12"\nconfig = ["CONFIG_LAB_MODULE=m"]\n')
    (directory / "test_series.py").write_text(CHECKS)
    (directory / "echo.c").write_text(
        "#include <stdio.h>\nint main(void) { int n; "
        'while (scanf("%d", &n) == 1) { printf("%d\\n", n + OFFSET); fflush(stdout); } }\n'
    )
    return directory


def test_fixtures_and_markers(tmp_path, series):
    status, result = run(tmp_path, series)

    assert (status, result["cause"]) == (0, "")
    other = {name: outcome for name, outcome in outcomes(result).items() if outcome != "held"}
    assert other == {
        "test_answer": "fixed",
        "test_module": "new",
        "test_needs_hardware": "skipped",
        "test_xfail": "skipped",
        "module:lab_module": "new",
    }
    assert len(result["checks"]) == 11
    configs = [(tmp_path / "out" / kernel["config"]).read_text() for kernel in result["kernels"]]
    assert ["CONFIG_LAB_MODULE=m" in config for config in configs] == [False, True]


@pytest.mark.smoke
def test_faults_of_the_lab_never_make_a_fix(tmp_path, series):
    (series / "test_series.py").write_text(CHECKS.partition("@pytest.mark.proves")[0] + TROUBLE)
    status, result = run(tmp_path, series)

    assert status == 1
    assert outcomes(result) == {
        "test_dead_qemu_on_base": "error",
        "test_swallowed_fault_on_base": "error",
        "test_fixture_fails_on_base": "error",
        "test_lost": "lost",
        "test_old_warning": "inherited",
        "test_new_warning_behind_old": "failing",
        "test_panic_under_xfail": "regressed",
        "test_pytest_dies_on_base": "error",
        "module:lab_module": "new",
    }
    checks = by_name(result)
    assert "QEMU was killed" in checks["test_dead_qemu_on_base"]["base"]["message"]
    assert "sysrq triggered crash" in checks["test_panic_under_xfail"]["patched"]["message"]


@pytest.mark.smoke
def test_one_patch_and_one_check_file_need_no_manifest(tmp_path, series):
    checks = """
    @pytest.mark.proves
    def test_answer(guest):
        assert guest.run("cat /sys/kernel/debug/answer").stdout == "42\\n"
    """
    status, result = run(
        tmp_path, series / "1.patch", "--base", "6.12", "--repeat", "2", checks=checks
    )

    (check,) = result["checks"]
    assert (status, check["outcome"]) == (0, "fixed")
    assert [(check[side]["failures"], check[side]["runs"]) for side in ("base", "patched")] == [
        (2, 2),
        (0, 2),
    ]


def test_mutants_that_are_not_caught_fail_the_run(tmp_path, series):
    (series / "test_series.py").write_text(CHECKS.partition("@pytest.mark.needs")[0])
    harmless = appended("README", "\nMore.\n")
    for name, change, check in (
        ("harmless", harmless, "test_answer"),
        ("misnamed", harmless, "test_answers"),
        ("stale", diff("README", "a\n", "b\n"), "test_answer"),
    ):
        write_patch(series / f"mutants/{name}.patch", name, change, message=f"Caught-by: {check}")
    status, result = run(tmp_path, series, "--mutants", "--mutant-budget", "0")

    assert status == 1
    assert {mutant["name"]: mutant["outcome"] for mutant in result["mutants"]} == {
        "harmless": "survived",
        "misnamed": "error",
        "stale": "error",
    }


def test_required_series_is_on_both_sides_and_exports_fixtures(tmp_path, series):
    (series / "fixtures.py").write_text(
        textwrap.dedent("""
        import pytest

        @pytest.fixture
        def answer(request, guest):
            request.node.add_marker(pytest.mark.evidence("modelled"))
            return guest.run("cat /sys/kernel/debug/answer").stdout
        """)
    )
    write_patch(tmp_path / "upper/1.patch", "docs", appended("README", "\nMore.\n"))
    (tmp_path / "upper/series.toml").write_text('requires = ["series"]\n')
    checks = "def test_answer(answer):\n    assert int(answer) == 42\n"
    status, result = run(tmp_path, tmp_path / "upper", checks=checks)

    (check,) = result["checks"]
    assert (status, check["outcome"], check["evidence"]) == (0, "held", "modelled")


@pytest.mark.parametrize(("side", "summary"), [("patched", "1 passed"), ("base", "1 failed")])
def test_pytest_works_alone(series, side, summary):
    argv = [sys.executable, "-m", "pytest", series, "-k", "test_answer", "--kernel-side", side]
    done = subprocess.run(argv, capture_output=True, text=True, cwd=series.parent)

    assert summary in done.stdout.splitlines()[-1]
    assert "error" not in done.stdout.splitlines()[-1]
