"""Architectures, each read from one file in vmimages/arch."""

import platform
from collections.abc import Iterable
from functools import cache

from kpatch_lab.core.data import VMIMAGES, Model, read_toml
from kpatch_lab.core.errors import InputError, suggestion

DEFAULT_ARCH = "x86_64"


class GdbRegisters(Model):
    """As QEMU's gdb stub numbers them."""

    pc: int
    sp: int
    arguments: tuple[int, int]  # a function's first two
    link: int | None = None  # without one, a call pushes the return address


class QemuTarget(Model):
    program: str
    package: str
    machine: str
    cpu: str
    serial_device: str
    vmcoreinfo_device: bool
    registers: GdbRegisters
    cmdline: str
    memory_step: int = 1  # in MiB; the machine takes only multiples of it
    clock_sources: tuple[str, ...]  # a booted kernel has to use one of them
    tick_rate_option: str = ""  # tells an emulated kernel how fast its cycle counter runs, in kHz
    failed_calibration: str = ""  # what a kernel prints when it gives up on its precise timer
    boot_race: tuple[str, ...] = ()  # of a crash by chance: its function, then some of its callers
    can_be_saved: bool = True  # if not, each guest boots for itself
    loses_interrupts: bool = False  # a snapshot lacks those that were pending
    counting_cmdline: str = ""  # added while instructions are counted
    pci_hotplug: str = ""  # the kernel's option for it; without one, a guest has no PCI devices
    acpi_machine: str = ""  # for a kernel with ACPI, in the place of `machine`
    pcie_machines: tuple[str, ...] = ()

    @property
    def virtio_transport(self) -> str:
        """How the agent's port is attached: pci, ccw, or device for MMIO."""
        return self.serial_device.rpartition("-")[2]


class Driver(Model):
    option: str
    module: str
    name: str  # a text that a kernel holds if the driver is built in


class PrebuiltSigns(Model):
    """How to recognise a kernel from elsewhere, and what it must have."""

    elf_machine: str
    image: str  # in a build directory
    image_magic: str
    image_magic_offset: int
    console: str  # the option
    transport: Driver  # of virtio


class RegisterBits(Model):
    """A condition on a CPU: the bits `mask` of a register are `value`."""

    name: str
    mask: int
    value: int


class CpuFeatures(Model):
    """How to read a CPU's state. Registers go by their names in QEMU's `info registers`."""

    drgn_architecture: str
    drgn_translates: bool = True  # virtual addresses; if not, QEMU does, as the first CPU would
    big_endian: bool = False
    word_size: int = 8
    pt_regs: tuple[str, ...]  # the first words of the kernel's struct; "-" for what QEMU lacks
    pc: str
    jump_to_self: str  # the instruction's bytes, in hexadecimal
    instruction_alignment: int
    local_entry: int = 0  # the bytes of a function that a call from within vmlinux leaves out
    user_space: RegisterBits
    interrupts_off: RegisterBits
    halted: RegisterBits | None = None  # without it, an idle CPU looks like one that spins
    traps_after_instruction: bool = False  # so WARN() and BUG() report the next one's address
    prints_next_function: bool = False  # in a trace, for a call that ends its function


class Arch(Model):
    name: str = ""
    kernel_arch: str
    option: str  # set in every config of the architecture
    foreign_options: tuple[str, ...] = ()  # with one of them, it is a variant that cannot run
    triplet: str
    debian_arch: str
    host_machines: tuple[str, ...]
    kvm_cpu_flags: tuple[str, ...] = ()
    by_paths: bool = True  # whether a change below arch/`kernel_arch` chooses it
    image: str
    sanitizer_image: str = ""  # for a kernel whose sanitizer would fault at the entry of `image`
    config: str
    standard_config: str = ""  # on top of defconfigs/standard.config
    qemu: QemuTarget
    prebuilt: PrebuiltSigns | None = None
    cpu: CpuFeatures
    load_offset_option: str = ""  # says by how much the kernel moves itself even without KASLR

    @property
    def is_native(self) -> bool:
        return platform.machine() in self.host_machines


def arch_names() -> list[str]:
    return sorted(path.stem for path in (VMIMAGES / "arch").glob("*.toml"))


def architectures_of(paths: Iterable[str]) -> list[str]:
    """Those in whose directory of a kernel tree any of `paths` is, the default one first."""
    directories = {path.split("/")[1] for path in paths if path.startswith("arch/")}
    every = map(load_arch, arch_names())
    names = [arch.name for arch in every if arch.by_paths and arch.kernel_arch in directories]
    return sorted(names, key=lambda name: name != DEFAULT_ARCH)


@cache
def load_arch(name: str) -> Arch:
    known = arch_names()
    if name not in known:
        raise InputError(
            f"Unknown architecture {name!r}. Known: {', '.join(known)}.{suggestion(name, known)}"
        )
    return read_toml(VMIMAGES / "arch" / f"{name}.toml", Arch).model_copy(update={"name": name})
