"""Real guests and real drgn, on Debian's kernel package."""

import shutil
import signal
import subprocess
import sys
import time

import pytest

from kpatch_lab.build.prebuilt.store import prebuilt_kernel
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.errors import InputError, LabError
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.probe.attach import attached
from kpatch_lab.series.model import Series
from kpatch_lab.session.guest import running_guest
from tests.support.inputs import mail, write

pytestmark = pytest.mark.builds

CHECKS = """
import pytest

def test_workload(guest):
    assert guest.run([guest.workload("abi.c")]).stdout == "1\\n"

@pytest.mark.needs("CONFIG_DUMMY")
def test_module(guest, prog):
    guest.run("modprobe dummy numdummies=3", check=True)
    assert prog["numdummies"] == 3

def test_panic(guest):
    guest.run("echo c >/proc/sysrq-trigger")

@pytest.mark.arch("s390x")
def test_elsewhere(guest):
    pass
"""
WORKLOAD = """#include <linux/perf_event.h>
#include <stdio.h>
int main(void) { printf("%d\\n", PERF_TYPE_SOFTWARE); }
"""


@pytest.fixture
def lab(debian):
    def run(command, *args, **kwargs):
        argv = [sys.executable, "-m", "kpatch_lab", command, "--kernel", debian.image, *args]
        kwargs = kwargs or {"input": "", "text": True}
        return subprocess.run(argv, capture_output=True, **kwargs)

    return run


@pytest.fixture
def unpacked(debian, tmp_path, monkeypatch):
    """Debian's kernel as loose files. What a test makes of them stays out of the real cache."""
    kernel = prebuilt_kernel(debian.cache, [debian.image])
    (tmp_path / "cache").mkdir()
    for kind in ("packages", "programs"):
        if (debian.cache.root / kind).exists():
            (tmp_path / "cache" / kind).symlink_to(debian.cache.root / kind)
    monkeypatch.setenv("KPATCH_LAB_CACHE", str(tmp_path / "cache"))
    yield kernel
    shutil.rmtree(tmp_path / "cache")


def virtio_modules(kernel):
    return list(kernel.guest_files.rglob("virtio*.ko*"))


def test_modules_load_by_name_and_alias_with_what_they_need(debian, lab):
    done = lab("exec", "--", "uname -r; modprobe rtnl-link-vsockmon && modprobe veth && lsmod")

    release, _, *loaded = (line.split()[0] for line in done.stdout.splitlines())
    assert release == debian.release, done.stderr
    assert {"veth", "vsockmon", "vsock"} <= set(loaded)


def test_guests_from_one_snapshot_draw_different_numbers(lab):
    drawn = {lab("exec", "--", "cat /proc/sys/kernel/random/uuid").stdout for _ in range(2)}
    assert [len(value) for value in drawn] == [37, 37]


def test_a_restored_guest_has_the_hosts_time_of_day(lab):
    assert lab("exec", "--", "true").returncode == 0
    time.sleep(2)  # by which the snapshot's clock is now behind
    before = int(time.time())
    assert before <= int(lab("exec", "--", "date +%s").stdout) <= time.time() + 1


def test_drgn_reads_the_kernel(lab):
    done = lab("inspect", "-e", "print(find_task(1).comm, prog.stack_trace(1)[0].source()[0])")
    assert done.stdout.split()[-2:] == ['[16])"init"', "kernel/sched/core.c"], done.stderr


def test_gdb_is_offered_though_there_are_no_sources(lab):
    done = lab("shell", "--gdb")
    assert done.returncode == 0, done.stderr
    assert "/vmlinux -ex 'target remote " in " ".join(done.stderr.split())


def test_pytest_runs_checks_in_a_series_and_outside(debian):
    write("abi.c", WORKLOAD)
    write("test_x.py", CHECKS)
    write("series/1.patch", mail("[PATCH] applies to no kernel"))
    write("series/series.toml", 'config = ["CONFIG_NO_SUCH=y"]\n[guest]\ntimeout = 29\n')
    write("series/test_y.py", "def test_y(guest):\n    assert guest.default_timeout == 29\n")
    argv = [sys.executable, "-m", "pytest", f"--kernel={debian.image}", "test_x.py", "series"]
    done = subprocess.run(argv, capture_output=True, text=True)

    assert "1 failed, 3 passed, 1 deselected" in done.stdout.splitlines()[-1], done.stdout
    assert "FAILED test_x.py::test_panic" in done.stdout
    assert "patches and config of series are not applied" in done.stderr


def test_an_image_without_debug_info_boots_and_drgn_says_why_not(unpacked):
    options = Plan(kernel=(unpacked.image, *virtio_modules(unpacked)))
    with running_guest(Series("none"), options, "patched") as guest:
        assert guest.run("uname -r").stdout.strip() == unpacked.release
        with pytest.raises(LabError, match="there is no vmlinux"), attached(guest):
            pass


def test_drgn_attaches_without_the_fw_cfg_driver(unpacked):
    parts = (unpacked.image, unpacked.vmlinux, unpacked.config_file, *virtio_modules(unpacked))
    with running_guest(Series("none"), Plan(kernel=parts), "patched") as guest:
        assert "qemu_fw_cfg" not in guest.run("lsmod").stdout
        with attached(guest) as prog:
            assert prog["init_uts_ns"].name.release.string_().decode() == unpacked.release


def test_without_a_config_the_image_itself_shows_what_it_lacks(unpacked):
    if unpacked.config["VIRTIO_CONSOLE"] == "y":
        assert prebuilt_kernel(Cache.open(), [unpacked.image]).config == {}
    else:
        with pytest.raises(InputError, match=r"CONFIG_VIRTIO_CONSOLE=y, or .* virtio_console\.ko"):
            prebuilt_kernel(Cache.open(), [unpacked.image])


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["exit", "22"], 22),
        (["exit 255"], 255),
        (["kill -SEGV $$"], 128 + signal.SIGSEGV),
        (["no-such-program"], 127),
        (["sleep 1000 &"], 0),
    ],
)
def test_exit_status_is_the_commands(lab, command, status):
    assert lab("exec", "--", *command).returncode == status


def test_words_reach_the_guest_exactly(lab):
    words = ["a b", "it's", '"$HOME"', "`id`; x", "", "é\n", "x" * 50_000]
    assert lab("exec", "--", "printf", "%s|", *words).stdout == "".join(f"{w}|" for w in words)
    assert lab("exec", "--", "echo \"a b\"; echo 'c' $HOME").stdout == "a b\nc /root\n"


def test_printk_never_lands_in_the_output(lab):
    script = "for i in $(seq 200); do printf 'ok '; echo noise >/dev/kmsg; echo $i; done"
    assert lab("exec", "--", script).stdout == "".join(f"ok {i}\n" for i in range(1, 201))
