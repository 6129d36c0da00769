"""exec, shell and inspect on the base kernel."""

import os
import select
import signal
import subprocess
import time
from pathlib import Path

import drgn
import pexpect
import pytest

from kpatch_lab.core.cache import Cache
from kpatch_lab.core.errors import LabError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.snapshot import BootFailed
from kpatch_lab.prepare.pipeline import prepare_kernels
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.model import Series
from kpatch_lab.session.guest import running_guest
from tests.support.lab import COMMAND, lab


@pytest.fixture(scope="module", autouse=True)
def base():
    kernels = prepare_kernels(Series("none"), Plan())
    host = kernels.host
    return host.launcher, kernels.base


@pytest.mark.parametrize(("command", "status"), [(["true"], 0), (["false"], 1)])
def test_exit_status_is_the_commands(command, status):
    assert lab("exec", "--", *command).returncode == status


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("echo c >/proc/sysrq-trigger", "Kernel panic - not syncing: sysrq triggered crash"),
        ("reboot -f", "the guest reset itself"),
        ("poweroff -f", "the guest halted"),
    ],
)
def test_end_of_the_guest_ends_the_wait(command, cause):
    done = lab("exec", "--timeout", "3000", "--", command, timeout=300)

    assert (done.returncode, done.stdout) == (125, "")
    assert cause in done.stderr


def test_timeout_shows_the_console():
    done = lab("exec", "--timeout", "3", "--", "echo last words >/dev/kmsg; sleep 1000")

    assert done.returncode == 124
    assert "] last words" in done.stderr


def test_init_that_exits_is_a_failed_boot(base):
    launcher, kernel = base
    with pytest.raises(BootFailed, match="Attempted to kill init"):
        launcher.snapshot(kernel, GuestSettings(cmdline="rdinit=/bin/busybox -- false"))


def test_qemu_that_refuses_to_start_is_quoted(base):
    launcher, kernel = base
    with pytest.raises(LabError, match="no-such-cpu"):
        launcher.snapshot(kernel, GuestSettings(cpu="no-such-cpu"))


def test_input_and_output_are_binary_safe():
    data = bytes(range(256)) * 2000
    done = lab("exec", "--", "cat; echo aside >&2", input=data, text=False)

    assert done.stdout == data
    assert done.stderr.endswith(b"aside\n")


def test_guest_has_no_network_card():
    classes = lab("exec", "--", "cat /sys/bus/pci/devices/*/class").stdout.split()

    assert classes
    assert not [found for found in classes if found.startswith("0x02")]


def descendants(pid):
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in map(int, listing.read_text().split()):
            yield child
            yield from descendants(child)


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("command", ["exec", "run"])
def test_qemu_never_outlives_the_lab(tmp_path, command, signum):
    ready = tmp_path / "ready"
    arguments = ["exec", "--", "echo ready; sleep 1000"]
    if command == "run":
        (tmp_path / "test_x.py").write_text(
            f"def test_x(guest):\n    open({str(ready)!r}, 'w').close()\n"
            "    guest.run('sleep 1000')\n"
        )
        arguments = ["run", "fault-events", "--checks", tmp_path / "test_x.py", "--out", tmp_path]
    with subprocess.Popen(
        [*COMMAND, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    ) as process:
        if command == "run":
            while not ready.exists():
                assert process.poll() is None
                time.sleep(0.1)
        else:
            assert process.stdout.readline() == b"ready\n"
        children = list(descendants(process.pid))
        assert any("qemu" in Path(f"/proc/{pid}/comm").read_text() for pid in children)
        handles = [os.pidfd_open(pid) for pid in children]
        process.send_signal(signum)
        process.communicate(timeout=60)
    for handle in handles:
        assert select.select([handle], [], [], 60)[0]
        os.close(handle)
    assert not (tmp_path / "result.json").exists()


def test_awkward_paths(tmp_path):
    directory = tmp_path / "a b,c" / ("x" * 110)
    (directory / "cache").mkdir(parents=True)
    for kind in ("format", "git", "configs", "kernels"):
        (directory / "cache" / kind).symlink_to(Cache.open().root / kind)
    for scratch in (directory, directory.parent):
        env = {**os.environ, "TMPDIR": str(scratch), "KPATCH_LAB_CACHE": str(directory / "cache")}
        done = lab("inspect", "-e", "print(prog['init_task'].pid.value_())", env=env, cwd=directory)
        assert done.stdout == "0\n", done.stderr


def test_memory_dump_is_recognised_as_a_kernel(tmp_path):
    with running_guest(Series("none"), Plan(), "base") as guest:
        guest.machine.dump(tmp_path / "vmcore")
    prog = drgn.Program()
    prog.set_enabled_debug_info_finders([])
    prog.set_core_dump(tmp_path / "vmcore")
    prog.load_debug_info([guest.kernel.vmlinux])

    assert prog["init_uts_ns"].name.release.string_().decode() == guest.kernel.release
    (tmp_path / "vmcore").unlink()


def test_inspect_runs_a_script(tmp_path):
    script = tmp_path / "look.py"
    script.write_text("print(find_task(guest.start('sleep 9').pid).parent.pid.value_())\n1 / 0\n")
    done = lab("inspect", script)

    assert (done.returncode, done.stdout) == (1, "1\n")
    assert "ZeroDivisionError" in done.stderr


def test_inspect_gives_a_prompt(tmp_path):
    env = {**os.environ, "TERM": "dumb", "KPATCH_LAB_CACHE": str(Cache.open().root)}
    env["HOME"] = str(tmp_path)
    with pexpect.spawn(COMMAND[0], [*COMMAND[1:], "inspect"], timeout=120, env=env) as prompt:
        prompt.expect(">>> ")
        prompt.sendline("find_task(1).comm")
        prompt.expect('"init".*>>> ')  # a Ctrl-D is lost if it comes before readline is back
        prompt.sendeof()
        prompt.expect(pexpect.EOF)
    assert prompt.exitstatus == 0


def test_shell_is_a_terminal_with_job_control():
    with pexpect.spawn(COMMAND[0], [*COMMAND[1:], "shell"], dimensions=(31, 97)) as shell:
        shell.timeout = 120
        shell.expect("# ")
        shell.sendline("sh -c 'stty size; exec sleep 1000'")
        shell.expect("31 97")
        shell.sendintr()
        shell.expect("# ")
        shell.sendline("exit 7")
        shell.expect(pexpect.EOF)
    assert shell.exitstatus == 7
