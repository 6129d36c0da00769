"""QEMU's command line for a kernel and a guest's settings."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kpatch_lab.core import process
from kpatch_lab.core.arch import Arch
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.accelerator import Accelerator, choose_accelerator
from kpatch_lab.guest.shares import Share

# Every report must reach the console, and every oops must end the guest at once.
_CMDLINE = (
    "panic=-1 oops=panic ignore_loglevel printk.devkmsg=on kasan_multi_shot nokaslr rdinit=/init"
)
SOCKETS = ("qmp", "probe", "agent")


@dataclass(frozen=True)
class Qemu:
    arch: Arch
    program: str
    version: str
    accelerator: Accelerator
    counts_instructions: bool = False

    def machine_arguments(
        self, settings: GuestSettings, kernel: Path, initramfs: Path, tags: Iterable[str] = ()
    ) -> list[str]:
        """All that shapes the virtual machine, and so all that a snapshot depends on."""
        target = self.arch.qemu
        default_cpu = "host" if self.accelerator.name == "kvm" else target.cpu
        counting = target.counting_cmdline if self.counts_instructions else ""
        cmdline = " ".join(filter(None, (target.cmdline, counting, _CMDLINE, settings.cmdline)))
        return [
            *("-nodefaults", "-no-user-config", "-display", "none", "-nic", "none"),
            *("-machine", target.machine, "-accel", self.accelerator.option),
            *(("-icount", "shift=0") if self.counts_instructions else ()),
            *("-cpu", settings.cpu or default_cpu, "-m", str(settings.memory)),
            # An x86 guest without ACPI finds only the first CPU of each socket.
            *("-smp", f"{settings.cpus},sockets={settings.cpus}"),
            *("-kernel", str(kernel), "-initrd", str(initramfs)),
            *("-append", cmdline),
            *("-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console"),
            *("-device", target.serial_device, "-device", "virtserialport,chardev=agent"),
            *(("-device", "vmcoreinfo") if target.vmcoreinfo_device else ()),
            *(word for tag in tags for word in self._folder_device(tag)),
            *(self._network() if settings.net else ()),
            # QEMU outlasts its guest, so QEMU's own end is never the kernel's doing.
            *("-no-reboot", "-no-shutdown", "-S"),
        ]

    @property
    def _transport(self) -> str:
        """How virtio devices are attached: pci, ccw, or device for MMIO."""
        return self.arch.qemu.serial_device.rpartition("-")[2]

    def _folder_device(self, tag: str) -> list[str]:
        return ["-device", f"virtio-9p-{self._transport},fsdev={tag},mount_tag={tag}"]

    def _network(self) -> list[str]:
        # Nothing boots from the network, and the ROM for that is a package of its own.
        no_rom = ",romfile=" if self._transport == "pci" else ""
        device = f"virtio-net-{self._transport},netdev=net{no_rom}"
        return ["-netdev", "user,id=net,ipv6=off", "-device", device]


def export_arguments(exports: Iterable[tuple[str, Share]]) -> list[str]:
    """The folder behind each 9p tag. A saved guest has mounted none, so it fits any."""
    arguments = []
    for tag, share in exports:
        # A folder may span file systems, whose inode numbers would collide without the remap.
        options = f"local,id={tag},path={_escaped(share.path)},security_model=none,multidevs=remap"
        arguments += ["-fsdev", options if share.writable else f"{options},readonly=on"]
    return arguments


def _escaped(path: Path) -> str:
    return str(path).replace(",", ",,")


def socket_arguments(folder: Path) -> list[str]:
    arguments = []
    for name in SOCKETS:
        path = _escaped(folder / name)
        arguments += ["-chardev", f"socket,id={name},path={path},server=on,wait=off"]
    # drgn keeps its QMP connection to itself, so it has a monitor of its own.
    return [*arguments, "-mon", "chardev=qmp,mode=control", "-mon", "chardev=probe,mode=control"]


def find_qemu(arch: Arch) -> Qemu:
    program = process.require(arch.qemu.program, arch.qemu.package)
    return Qemu(arch, program, _version(program), choose_accelerator(arch))


@cache
def _version(program: str) -> str:
    return process.output([program, "--version"]).partition("\n")[0]
