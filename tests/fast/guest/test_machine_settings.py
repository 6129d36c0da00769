"""Disks, devices and packages as users write them, and what is refused."""

from pathlib import Path

import pytest

from kpatch_lab.cli.inputs import make_plan
from kpatch_lab.core.arch import load_arch
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.data import validated
from kpatch_lab.core.errors import InputError
from kpatch_lab.core.settings import DiskSettings, GuestSettings
from kpatch_lab.guest.hardware.backends import Hardware
from kpatch_lab.guest.hardware.layout import lay_out
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.verdict.observation import Check

X86 = load_arch("x86_64")


@pytest.mark.parametrize(
    "written",
    [
        "nvme,size=2G,format=ext4",
        " Format=EXT4, size=2G ,NVMe",
        {"bus": "NVME", "size": "2G", "format": "ext4"},
    ],
)
def test_ways_to_write_a_disk(written):
    assert GuestSettings(disks=written).disks == (
        DiskSettings(bus="nvme", size="2G", format="ext4"),
    )


def test_options_say_what_the_table_does():
    given = {
        "disks": ("scsi", "image=a,,b.img"),
        "devices": ("E1000E,iommu",),
        "packages": ("fio iproute2", "g++"),
        "qemu_args": ("-name 'a b'", "-s"),
        "guest": ("numa=2", "peer=Base"),
    }
    guest = make_plan(Plan, given).guest

    assert guest.disks == (DiskSettings(bus="scsi"), DiskSettings(image="a,b.img"))
    assert (guest.devices, guest.packages) == (("e1000e", "iommu"), ("fio", "iproute2", "g++"))
    assert (guest.qemu_args, guest.numa, guest.peer) == (("-name", "a b", "-s"), 2, "base")


def test_a_markers_lists_add_to_the_series_but_its_disks_replace_them():
    series = GuestSettings(disks="nvme", devices="e1000e", packages="fio", cpus=4)
    marker = GuestSettings(disks="scsi", devices="e1000e e1000e iommu", packages="fio jq")
    sent = Check.model_validate_json(Check(id="a", guest=marker).model_dump_json())
    both = series.overridden_by(sent.guest)

    assert (both.cpus, both.packages) == (4, ("fio", "jq"))
    names = [slot.name for slot in lay_out(X86, both).slots]
    assert names == ["disk0", "e1000e", "e1000e-2", "iommu", "root-disk"]
    assert both.disks[0].bus == "scsi"


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"disks": "sata"}, "'sata' is no bus; there is virtio, nvme, scsi, usb"),
        ({"disks": "nvmee"}, "Did you mean nvme"),
        ({"disks": "odd.img"}, "write image=odd.img"),
        ({"disks": "sise=1G"}, "no key 'sise'. Did you mean size"),
        ({"disks": {"sise": "1G"}}, "unknown key disks.0.sise"),
        ({"disks": "size=100"}, "with its unit"),
        ({"disks": "size=9T"}, "from 1M to 256G"),
        ({"disks": "nvme,scsi"}, "gives bus twice"),
        ({"disks": "image=a,format=ext4"}, "either an image or a format"),
        ({"disks": "image=absent"}, "Cannot read the disk image absent"),
        ({"disks": "image=."}, "no plain file"),
        ({"disks": "image=a.qcow2"}, "qemu-img convert"),
        ({"disks": "image=big,size=1M"}, "a disk of 1.0 MiB cannot hold"),
        ({"disks": "format=ext5"}, "Unknown file system 'ext5'"),
        ({"disks": ["virtio"] * 13}, "at most 12"),
        ({"devices": "e1000"}, "Did you mean e1000e"),
        ({"devices": "absent.toml"}, "Cannot read absent.toml"),
        ({"packages": "-oDebug=1"}, "no name of a Debian package"),
        ({"packages": "libc6-"}, "no name of a Debian package"),
        ({"packages": "fio", "image": "host"}, "not made of packages"),
        ({"qemu_args": "-name 'a"}, "No closing quotation"),
    ],
)
def test_what_is_refused(settings, said):
    Path("a.qcow2").write_bytes(b"QFI\xfb" + bytes(100))
    Path("big").write_bytes(bytes(2 << 20))
    with pytest.raises(InputError, match=said):
        Hardware.of(Cache.open(), lay_out(X86, validated(GuestSettings, settings, "here")), None)


def test_a_machine_without_pci_has_only_virtio_devices():
    s390x = load_arch("s390x")
    layout = lay_out(s390x, GuestSettings(disks="scsi", peer="same"))

    devices = [word.partition(",")[0] for word in layout.arguments() if word != "-device"]
    assert devices == ["virtio-scsi-ccw", "scsi-hd", "virtio-net-ccw"]
    for name in ("nvme", "iommu"):
        with pytest.raises(InputError, match=f"s390x cannot have the device {name}"):
            lay_out(s390x, GuestSettings(devices=name))


def test_a_users_device_file():
    text = 'qemu = ["rtl8139,id={id},netdev={netdev},mac={mac}"]\r\nneeds = {config_8139cp = ""}'
    Path("Realtek.TOML").write_text(text, encoding="utf-8-sig")
    layout = lay_out(X86, GuestSettings(devices="Realtek.TOML"), acpi=True)

    assert list(layout.arguments())[-1] == (
        "rtl8139,id=slot0,netdev=backend0,mac=52:54:00:00:00:01,bus=slot0-port"
    )
    assert [(need.feature, need.option) for need in layout.needs] == [
        ("--device Realtek", "8139CP")
    ]
