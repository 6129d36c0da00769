"""QEMU's command line for a kernel and a guest's settings."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kpatch_lab.core import process
from kpatch_lab.core.arch import Arch
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.accelerator import Accelerator, choose_accelerator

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

    def machine_arguments(
        self, settings: GuestSettings, kernel: Path, initramfs: Path
    ) -> list[str]:
        """All that shapes the virtual machine, and so all that a snapshot depends on."""
        target = self.arch.qemu
        default_cpu = "host" if self.accelerator.name == "kvm" else target.cpu
        return [
            *("-nodefaults", "-no-user-config", "-display", "none", "-nic", "none"),
            *("-machine", target.machine, "-accel", self.accelerator.option),
            *("-cpu", settings.cpu or default_cpu, "-m", str(settings.memory)),
            # An x86 guest without ACPI finds only the first CPU of each socket.
            *("-smp", f"{settings.cpus},sockets={settings.cpus}"),
            *("-kernel", str(kernel), "-initrd", str(initramfs)),
            *("-append", f"{target.cmdline} {_CMDLINE} {settings.cmdline}".strip()),
            *("-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console"),
            *("-device", target.serial_device, "-device", "virtserialport,chardev=agent"),
            *(("-device", "vmcoreinfo") if target.vmcoreinfo_device else ()),
            # QEMU outlasts its guest, so QEMU's own end is never the kernel's doing.
            *("-no-reboot", "-no-shutdown", "-S"),
        ]


def socket_arguments(folder: Path) -> list[str]:
    arguments = []
    for name in SOCKETS:
        path = str(folder / name).replace(",", ",,")
        arguments += ["-chardev", f"socket,id={name},path={path},server=on,wait=off"]
    # drgn keeps its QMP connection to itself, so it has a monitor of its own.
    return [*arguments, "-mon", "chardev=qmp,mode=control", "-mon", "chardev=probe,mode=control"]


def find_qemu(arch: Arch) -> Qemu:
    program = process.require(arch.qemu.program, arch.qemu.package)
    return Qemu(arch, program, _version(program), choose_accelerator(arch))


@cache
def _version(program: str) -> str:
    return process.output([program, "--version"]).partition("\n")[0]
