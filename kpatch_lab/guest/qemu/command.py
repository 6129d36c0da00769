"""QEMU's command line for a kernel and a guest's settings."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from kpatch_lab.core import process
from kpatch_lab.core.arch import Arch
from kpatch_lab.core.sandbox import Sandbox
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.hardware.layout import MachineLayout
from kpatch_lab.guest.qemu.accelerator import KVM_DEVICE, Accelerator, choose_accelerator
from kpatch_lab.guest.shares import Share

# Every report must reach the console, and every oops must end the guest at once.
_CMDLINE = (
    "panic=-1 oops=panic ignore_loglevel printk.devkmsg=on kasan_multi_shot nokaslr rdinit=/init"
)
NET_MAC = "52:54:00:12:34:56"
_ABSOLUTE_PATH = re.compile(r"(?:^|[=:])(/(?:[^,]|,,)+)")
SOCKETS = ("qmp", "probe", "agent")
# The guest has its own. The host's hold the sockets of its services, which `ro` does not close.
_NOT_OF_THE_ROOT = ("dev", "proc", "run", "sys")


@dataclass(frozen=True)
class QemuCommand:
    argv: tuple[str, ...]
    sandbox: Sandbox
    descriptors: tuple[int, ...] = ()  # those that it inherits

    def extended(
        self,
        arguments: Sequence[str],
        writable: Sequence[Path] = (),
        readable: Sequence[Path] = (),
        descriptors: Sequence[int] = (),
    ) -> "QemuCommand":
        sandbox = replace(
            self.sandbox,
            readable=[*self.sandbox.readable, *readable],
            writable=[*self.sandbox.writable, *writable],
        )
        return QemuCommand((*self.argv, *arguments), sandbox, (*self.descriptors, *descriptors))


@dataclass(frozen=True)
class Qemu:
    arch: Arch
    program: str
    version: str
    accelerator: Accelerator
    counts_instructions: bool = False

    def machine_arguments(
        self, settings: GuestSettings, layout: MachineLayout, tags: Iterable[str] = ()
    ) -> list[str]:
        """All that shapes the virtual machine. It is part of the snapshot's key."""
        target = self.arch.qemu
        default_cpu = "host" if self.accelerator.name == "kvm" else target.cpu
        virtio = target.virtio_transport
        shares = [f"virtio-9p-{virtio},fsdev={tag},mount_tag={tag}" for tag in tags]
        return [
            *("-nodefaults", "-no-user-config", "-display", "none", "-nic", "none"),
            *("-machine", layout.machine, "-accel", self.accelerator.option),
            *(("-icount", "shift=0") if self.counts_instructions else ()),
            *("-cpu", settings.cpu or default_cpu, *_memory(settings, target.memory_step)),
            # An x86 guest without ACPI finds only the first CPU of each socket.
            *("-smp", f"{settings.cpus},sockets={settings.cpus}"),
            *layout.arguments(),
            *("-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console"),
            *("-device", target.serial_device, "-device", "virtserialport,chardev=agent"),
            *(("-device", "vmcoreinfo") if target.vmcoreinfo_device else ()),
            *(word for device in shares for word in ("-device", device)),
            *(self._network() if settings.net else ()),
            # QEMU outlasts its guest, so QEMU's own end is never the kernel's doing.
            *("-no-reboot", "-no-shutdown", "-S"),
            *settings.qemu_args,
        ]

    def boot_arguments(self, kernel: Path, initramfs: Path, cmdline: str) -> list[str]:
        target = self.arch.qemu
        counting = target.counting_cmdline if self.counts_instructions else ""
        cmdline = " ".join(filter(None, (target.cmdline, counting, _CMDLINE, cmdline)))
        return ["-kernel", str(kernel), "-initrd", str(initramfs), "-append", cmdline]

    def command(
        self,
        arguments: Sequence[str],
        files: Sequence[Path],
        exports: Iterable[tuple[str, Share]] = (),
        network: bool = False,
        extra_arguments: Sequence[str] = (),
    ) -> QemuCommand:
        """With the directory behind each 9p tag. A saved guest has mounted none, so it fits any."""
        argv = [self.program, *arguments]
        firmware = Path(self.program).resolve().parent.parent / "share" / "qemu"
        readable, writable = [firmware, *files], list[Path]()
        for tag, share in exports:
            path = share.path.resolve()
            (writable if share.writable else readable).extend(_parts_of(path))
            # A share may span file systems, whose inode numbers would collide without the remap.
            options = f"local,id={tag},path={escaped(path)},security_model=none,multidevs=remap"
            argv += ["-fsdev", options if share.writable else f"{options},readonly=on"]
        devices = [KVM_DEVICE] if self.accelerator.name == "kvm" else []
        for path in named_files(extra_arguments):
            (devices if path.is_relative_to("/dev") else writable).append(path)
        sandbox = Sandbox([self.program], readable, writable, network=network, devices=devices)
        return QemuCommand(tuple(argv), sandbox)

    def _network(self) -> list[str]:
        # Nothing boots from the network, and the ROM for that is a package of its own.
        virtio = self.arch.qemu.virtio_transport
        no_rom = ",romfile=" if virtio == "pci" else ""
        device = f"virtio-net-{virtio},netdev=net,mac={NET_MAC}{no_rom}"
        return ["-netdev", "user,id=net,ipv6=off", "-device", device]


def _memory(settings: GuestSettings, step: int) -> list[str]:
    """The nodes get equal shares of the memory, and take the CPUs in order."""
    nodes, cpus = settings.numa, range(settings.cpus)
    each = -(-settings.memory // nodes)
    each += each % 2 * (nodes > 1)  # a node ends at a multiple of a huge page
    each += -each % step
    arguments = ["-m", str(each * nodes)]
    for node in range(nodes) if nodes > 1 else ():
        own = "".join(
            f",cpus={cpu}" for cpu in cpus if cpu * nodes // max(len(cpus), nodes) == node
        )
        arguments += ["-object", f"memory-backend-ram,id=node{node},size={each}M"]
        arguments += ["-numa", f"node,nodeid={node},memdev=node{node}{own}"]
    return arguments


def named_files(arguments: Iterable[str]) -> list[Path]:
    """The existing files that the user's own arguments name by absolute paths."""
    found = (name for word in arguments for name in _ABSOLUTE_PATH.findall(word))
    return [path for name in found if os.path.exists(path := Path(name.replace(",,", ",")))]


def _parts_of(directory: Path) -> list[Path]:
    """What the sandbox has to show of it. It has the root's links into /usr already."""
    if directory != Path("/"):
        return [directory]
    parts = [
        part
        for part in sorted(directory.iterdir())
        if part.name not in _NOT_OF_THE_ROOT and not part.resolve().is_relative_to("/usr")
    ]
    return [*parts, Path("/etc/resolv.conf").resolve()]  # it often leads into /run


def escaped(path: Path) -> str:
    return str(path).replace(",", ",,")


def socket_arguments(directory: Path) -> list[str]:
    arguments = []
    for name in SOCKETS:
        path = escaped(directory / name)
        arguments += ["-chardev", f"socket,id={name},path={path},server=on,wait=off"]
    # drgn keeps its QMP connection to itself, so it has a monitor of its own.
    return [*arguments, "-qmp", "chardev:qmp", "-qmp", "chardev:probe"]


def find_qemu(arch: Arch) -> Qemu:
    program = process.require(arch.qemu.program, arch.qemu.package)
    return Qemu(arch, program, _version(program), choose_accelerator(arch))


@cache
def _version(program: str) -> str:
    return process.output([program, "--version"]).partition("\n")[0]
