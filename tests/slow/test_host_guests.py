"""--image host, --share and --net, all on one kernel: the standard base."""

import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from kpatch_lab.core import process
from kpatch_lab.core.errors import LabError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.steps import SetupStep
from kpatch_lab.prepare.pipeline import choose_kernel
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.model import Series
from tests.support.lab import appended, lab, outcomes, run, write_patch

BASE = ("--base", "6.12")


def guest_says(script, *options, **kwargs):
    done = lab("exec", *BASE, "--timeout", "600", *options, "--", f"set -e; {script}", **kwargs)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.fixture
def directory(tmp_path):
    awkward = tmp_path / "a b,readonly=off 'é'"
    awkward.mkdir()
    (awkward / "given").write_text("from the host\n")
    return awkward


@pytest.fixture
def server():
    """The port of a loopback server that greets whoever connects."""

    def greet():
        while True:
            try:
                connection, _ = listener.accept()
            except OSError:
                return
            with connection:
                connection.sendall(b"greetings\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=greet, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


def test_installed_tools_run():
    perf = process.require("perf", "linux-perf")
    script = f"{perf} stat -x, --log-fd 1 -e page-faults {sys.executable} -c 'print(6 * 7)'"
    answer, counted = guest_says(script, "--image", "host")

    assert (answer, counted.split(",")[2]) == ("42", "page-faults")
    assert int(counted.split(",")[0]) > 100


def test_host_image_starts_here_and_never_changes_the_host(directory):
    (directory / "doomed").touch()
    script = """pwd; cat given; echo changed >given; rm doomed; echo new >new; cat given new"""
    said = guest_says(script, "--image", "host", cwd=directory)

    assert said == [str(directory), "from the host", "changed", "new"]
    assert {path.name: path.read_text() for path in directory.iterdir()} == {
        "given": "from the host\n",
        "doomed": "",
    }


def test_host_image_has_the_guests_own_kernel_files():
    script = """cat /proc/1/comm; grep -c ^pgfault /proc/vmstat; ls -I ip6tnl0 /sys/class/net
        ls -d /sys/kernel/tracing/events/sched; stat -fc %T /dev/pts /dev/shm /run /tmp"""

    assert guest_says(script, "--image", "host") == [
        *("init", "1", "lo", "/sys/kernel/tracing/events/sched"),
        *("devpts", "tmpfs", "tmpfs", "overlayfs"),
    ]


@pytest.mark.parametrize("image", ["busybox", "debian", "host"])
def test_shares_and_network(tmp_path, directory, server, image):
    (directory / "fixed").mkdir()
    (tmp_path / "link").symlink_to(directory)
    script = f"""pwd; cat given; echo from the guest >made
        mount -o remount,rw "$PWD/fixed"; touch fixed/file || echo refused
        busybox nc 10.0.2.2 {server}; cat /etc/resolv.conf"""
    shares = ("--share", tmp_path / "link/fixed:ro", "--share", tmp_path / "link")
    said = guest_says(script, "--image", image, *shares, "--net", cwd=directory)

    here = directory if image == "host" else tmp_path / "link"
    assert said == [str(here), "from the host", "refused", "greetings", "nameserver 10.0.2.3"]
    assert (directory / "made").read_text() == "from the guest\n"
    assert not list((directory / "fixed").iterdir())


def test_share_brings_nothing_else_and_outlasts_a_crash(tmp_path, directory):
    script = "basename ../*; ls -A .. | wc -l; ls /sys/class/net | grep -vx ip6tnl0; "
    script += "echo kept >log; echo c >/proc/sysrq-trigger"
    (tmp_path / "private").touch()
    done = lab("exec", *BASE, "--timeout", "600", "--share", ".", "--", script, cwd=directory)

    assert (done.returncode, done.stdout.splitlines()) == (125, [directory.name, "1", "lo"])
    assert (directory / "log").read_text() == "kept\n"


def test_shell_and_inspect(directory):
    options = (*BASE, "--image", "host", "--timeout", "600")
    code = "print(guest.run('cat given').stdout, find_task(1).fs.root.mnt.mnt_sb.s_id.string_())"

    assert lab("shell", *options, input="cat given\n", cwd=directory).stdout == "from the host\n"
    assert (
        lab("inspect", *options, "-e", code, cwd=directory).stdout == "from the host\n b'overlay'\n"
    )


def test_guests_of_one_snapshot_run_at_once_and_share_only_their_shares(directory):
    chosen = choose_kernel(
        Series("base"), Plan(base="6.12", guest=GuestSettings(image="host", share=directory))
    )
    snapshot = chosen.host.launcher.snapshot(chosen.kernel, chosen.host.settings)
    all_wrote = threading.Barrier(2, timeout=600)

    def use(name):
        with snapshot.restore(120) as guest:
            guest.run(["touch", f"/etc/lab-{name}", directory / name], check=True)
            all_wrote.wait()
            shared = guest.run(["ls", directory]).stdout.split()
            return guest.run("ls /etc/lab-*").stdout.split(), shared

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(use, "ab")) == [
            ([f"/etc/lab-{name}"], ["a", "b", "given"]) for name in "ab"
        ]


def test_crash_while_mounting_is_an_error_and_no_failure_of_the_check(directory):
    chosen = choose_kernel(Series("base"), Plan(base="6.12", guest=GuestSettings(share=directory)))
    snapshot = chosen.host.launcher.snapshot(chosen.kernel, chosen.host.settings)
    crash = SetupStep("crash", ("sh", "-c", "echo c >/proc/sysrq-trigger"))
    guest_setup = replace(snapshot.plan.guest_setup, after_restoring=(crash,))
    doomed = replace(snapshot, plan=replace(snapshot.plan, guest_setup=guest_setup))

    with pytest.raises(LabError, match="sysrq triggered crash"), doomed.restore(120):
        pass


@pytest.mark.parametrize("command", ["run", "gate"])
def test_checks_get_the_manifests_guest(tmp_path, server, command):
    series = tmp_path / "series"
    write_patch(series / "1.patch", "say more", appended("README", "More.\n"))
    (series / "data").mkdir()
    (series / "data/given").write_text("shared")
    (series / "idle.c").write_text("int main(void) { return 7; }\n")
    (series / "series.toml").write_text(
        'base = "6.12"\n[guest]\nimage = "host"\nshare = ["data:ro"]\ntimeout = 120\n'
    )
    (series / "test_x.py").write_text(f"""
import pytest
from pathlib import Path

def test_host(guest):
    assert guest.run("cat data/given; test -e series.toml", check=True).stdout == "shared"
    assert guest.run([guest.workload("idle.c")]).returncode == 7
    assert guest.run("mkdir left-behind").returncode == 0

@pytest.mark.guest(image="busybox", net=True)
def test_marker(guest):
    assert guest.get(Path(__file__).parent / "data/given") == b"shared"
    assert guest.run("nc 10.0.2.2 {server}").stdout == "greetings\\n"
""")
    granted = ("--image", "host", "--share", series / "data:ro") if command == "gate" else ()
    _, result = run(tmp_path, series, *granted, command=command)

    assert outcomes(result) == {"test_host": "held", "test_marker": "held"}
    assert not (series / "left-behind").exists()
