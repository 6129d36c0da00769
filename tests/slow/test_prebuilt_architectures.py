"""Debian's kernel packages for the other architectures."""

import pytest

from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.model import Series
from kpatch_lab.session.guest import running_guest
from tests.support.lab import debians_kernel, lab


@pytest.mark.parametrize(
    ("newest", "architecture", "machine"),
    [("linux-image-cloud-arm64", "arm64", "aarch64"), ("linux-image-s390x", "s390x", "s390x")],
)
def test_the_package_tells_the_architecture(newest, architecture, machine):
    package = debians_kernel(newest, architecture)
    script = "uname -m; modprobe dummy && ls /sys/class/net"
    done = lab("exec", "--kernel", package, "--", script)

    assert done.stdout.split() == [machine, "dummy0", "lo"], done.stderr


@pytest.mark.parametrize(
    ("newest", "architecture", "devices"),
    [
        ("linux-image-cloud-arm64", "arm64", ["virtio-blk", "nvme", "iommu"]),
        ("linux-image-s390x", "s390x", ["virtio-blk", "virtio-scsi"]),
    ],
)
def test_disks_and_a_peer(newest, architecture, devices):
    settings = GuestSettings(devices=devices, peer="same")
    plan = Plan(kernel=(debians_kernel(newest, architecture),), guest=settings)
    with running_guest(Series("none"), plan, "patched") as guest:
        for disk in guest.disks:
            guest.run(f"echo {disk.name} | dd of={disk} conv=fsync", check=True)
        guest.power_cut()
        for disk in guest.disks:
            guest.unplug(disk)
            guest.plug(disk)
        assert [guest.run(f"head -n1 {disk}").stdout.strip() for disk in guest.disks] == devices[:2]
        guest.run(f"ping -c1 {guest.peer.address}", check=True)
