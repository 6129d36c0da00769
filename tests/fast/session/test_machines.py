"""Disks, devices and peers on real guests, with Debian's kernel."""

import hashlib
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from drgn.helpers.linux.block import disk_name, for_each_disk
from drgn.helpers.linux.pid import find_task

from kpatch_lab.core.errors import GuestCrashed, InputError, LabError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.probe.attach import attached
from kpatch_lab.probe.live import read_guest
from kpatch_lab.probe.sources import tree_prefix
from kpatch_lab.series.model import Series
from kpatch_lab.session.guest import running_guest
from tests.support.inputs import write

pytestmark = pytest.mark.builds

# One boot serves most tests.
MACHINE = {"disks": ["format=ext4,size=64M", "nvme,size=64M", "scsi,size=64M"], "numa": 2}


@pytest.fixture
def booted(debian):
    @contextmanager
    def boot(**settings):
        plan = Plan(kernel=(debian.image,), guest=GuestSettings(**settings))
        with running_guest(Series("none"), plan, "patched") as guest:
            yield guest

    return boot


def write_sector(guest, disk, sector, text, flush=False):
    command = f"dd of={disk} bs=512 seek={sector} conv=sync{',fsync' * flush}"
    return guest.run(command, input=text)


def read_sector(guest, disk, sector):
    done = guest.run(f"dd if={disk} bs=512 skip={sector} count=1")
    return None if done.returncode else done.stdout.rstrip("\0")


def test_a_power_cut_keeps_only_what_was_flushed(booted):
    with booted(**MACHINE) as guest:
        virtio, nvme, scsi = guest.disks
        for disk in guest.disks:
            write_sector(guest, disk, 70000, "flushed", flush=True)
            write_sector(guest, disk, 70001, "cached")
            assert read_sector(guest, disk, 70001) == "cached"
        with guest.paused():  # QEMU flushes its disks when it pauses
            pass
        guest.run("echo here >/tmp/file")
        sleeper = guest.start("sleep 1000")
        guest.power_cut()

        assert [read_sector(guest, disk, 70000) for disk in guest.disks] == ["flushed"] * 3
        assert [read_sector(guest, disk, 70001) for disk in (virtio, scsi)] == ["", ""]
        assert read_sector(guest, nvme, 70001) == "cached"  # it has no write cache
        assert guest.run("cat /tmp/file").returncode
        with pytest.raises(LabError, match="power was cut"):
            sleeper.wait()
    with booted(**MACHINE) as guest:
        assert [read_sector(guest, disk, 70000) for disk in guest.disks] == [""] * 3


def test_a_reboot_syncs_and_drgn_follows_it(booted):
    with booted(**MACHINE) as guest, attached(guest) as prog:
        guest.run("mount /dev/disk0 /mnt && echo kept >/mnt/a && hostname before", check=True)
        guest.run("echo 'said before' >/dev/kmsg")
        guest.reboot()
        guest.run("mount /dev/disk0 /mnt && hostname after && echo lost >/mnt/b", check=True)
        sleeper = guest.start(["sleep", "1000"])

        assert prog["init_uts_ns"].name.nodename.string_() == b"after"
        assert find_task(prog, sleeper.pid).pid == sleeper.pid
        assert prog["nr_online_nodes"] == 2
        assert "said before" in guest.console
        guest.power_cut()
        assert guest.run("mount /dev/disk0 /mnt && cat /mnt/?").stdout == "kept\n"


def test_errors_on_demand(booted):
    def write_page(disk, text):  # the kernel would read the rest of a part of one
        return guest.run(f"dd of={disk} bs=4096 seek=10000 conv=sync,fsync", input=text)

    with booted(**MACHINE) as guest:
        for disk in guest.disks:
            disk.fail_reads(range(80000, 80008))
            assert (read_sector(guest, disk, 80000), read_sector(guest, disk, 80008)) == (None, "")
            assert not write_page(disk, "x").returncode
            disk.fail_writes()
            assert write_page(disk, "y").returncode
            disk.repair()
            assert read_sector(guest, disk, 80000) == "x"


def test_a_disk_comes_back_with_its_content(booted):
    with booted(**MACHINE) as guest:
        for disk in guest.disks:
            write_sector(guest, disk, 70000, disk.name, flush=True)
            guest.unplug(disk)
            assert len(guest.run("ls /sys/block").stdout.split()) == 2
            guest.plug(disk)
            assert read_sector(guest, disk, 70000) == disk.name
        with pytest.raises(LabError, match=r"no device 'disk3'.*disk0, disk1, disk2"):
            guest.unplug("disk3")


def test_drgn_keeps_no_device_from_being_unplugged(booted):
    with booted(**MACHINE) as guest, attached(guest) as prog:
        read_guest(guest, tree_prefix)
        for disk in guest.disks:
            guest.unplug(disk)
        assert not list(for_each_disk(prog))
        guest.plug(guest.disks[0])
        assert [disk_name(disk) for disk in for_each_disk(prog)] == [b"vda"]


def test_an_image_is_never_changed_and_an_iommu_is_used(booted, tmp_path):
    image = tmp_path / "a b,c.img"
    image.write_bytes(content := b"first".ljust(512, b"\0") + b"second")
    disks = [{"image": image, "size": "1M", "bus": "nvme"}]
    with booted(disks=disks, devices=["iommu", "virtio-net"]) as guest:
        (disk,) = guest.disks
        assert [read_sector(guest, disk, at) for at in range(3)] == ["first", "second", ""]
        write_sector(guest, disk, 0, "changed", flush=True)
        assert read_sector(guest, disk, 0) == "changed"
        group = guest.get("/sys/block/nvme0n1/device/device/iommu_group/type")
        assert group.startswith(b"DMA")

        assert (guest.address, guest.interface("virtio-net")) == ("10.0.10.1", "eth0")
        guest.unplug("virtio-net")
        assert guest.run("ls /sys/class/net").stdout == "lo\n"
        guest.plug("virtio-net")
        guest.run("ping -c1 10.0.10.2", check=True)
    assert image.read_bytes() == content


def test_two_guests_talk_even_after_a_power_cut(booted):
    with booted(peer="same") as guest:
        peer = guest.peer
        peer.power_cut()
        server = peer.start("nc -l -p 7000 | sha256sum")
        send = f"until seq 100000 | nc {peer.address} 7000; do sleep 0.1; done"
        guest.run(send, check=True)

        sent = "".join(f"{number}\n" for number in range(1, 100001)).encode()
        assert server.wait().stdout.split()[0] == hashlib.sha256(sent).hexdigest()


def test_a_crash_of_the_peer_is_not_overlooked(booted):
    with pytest.raises(GuestCrashed, match="in the peer"), booted(peer="same") as guest:
        guest.peer.start("sleep 0.2; echo c >/proc/sysrq-trigger")
        guest.run("sleep 2")


def test_a_check_fails_for_what_its_peer_reports_or_it_said_before_a_power_cut(debian):
    report = "echo 'WARNING: CPU: 0 PID: 1 at fs/open.c:1 do_planted+0x1/0x2' >/dev/kmsg"
    write(
        "test_x.py",
        f"""import pytest
pytestmark = pytest.mark.guest(peer="same")

def test_quiet(guest):
    guest.peer.run("true")

def test_peer(guest):
    guest.peer.run("{report}")

def test_power_cut(guest):
    guest.run("{report}")
    guest.power_cut()
""",
    )
    argv = [sys.executable, "-m", "pytest", f"--kernel={debian.image}", "-rfE", "test_x.py"]
    said = subprocess.run(argv, capture_output=True, text=True).stdout

    failed = [line.split()[1] for line in said.splitlines() if line.startswith("FAILED")]
    assert failed == ["test_x.py::test_peer", "test_x.py::test_power_cut"], said
    assert "2 failed, 1 passed in" in said


def test_qemu_gets_the_users_arguments_and_their_file(booted, tmp_path):
    Path("note").write_text("first")
    words = f"-fw_cfg name=opt/note,file={tmp_path / 'note'} -device nvme,serial=x"
    with booted(qemu_args=words) as guest:
        guest.run("modprobe qemu_fw_cfg", check=True)
        assert guest.get("/sys/firmware/qemu_fw_cfg/by_name/opt/note/raw") == b"first"
        assert "Linux version" not in guest.console


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"qemu_args": "-device no-such"}, "QEMU cannot make this machine:\n.*no-such"),
        ({"devices": "e1000e"}, "--device e1000e needs .*CONFIG_E1000E"),
        ({"peer": "base"}, "has no base"),
    ],
)
def test_what_cannot_be_had_is_refused(booted, settings, said):
    with pytest.raises(InputError, match=said), booted(**settings):
        pass
