"""Boots a kernel once for each machine, and keeps that boot in the cache."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from kpatch_lab.build.config.request import Config
from kpatch_lab.build.kernel import Kernel
from kpatch_lab.build.toolchain import Toolchain
from kpatch_lab.core.cache import Cache, digest
from kpatch_lab.core.errors import InputError, LabError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.booting import boot_and_save
from kpatch_lab.guest.guest import Guest
from kpatch_lab.guest.hardware.backends import Backends, Hardware
from kpatch_lab.guest.hardware.layout import lay_out
from kpatch_lab.guest.image.initramfs import Image, make_image
from kpatch_lab.guest.qemu.accelerator import Accelerator
from kpatch_lab.guest.qemu.command import Qemu, QemuCommand, named_files
from kpatch_lab.guest.qemu.machine import Machine
from kpatch_lab.guest.qemu.tick_rate import host_boot, tick_rate
from kpatch_lab.guest.setup import exports_of, plan_setup
from kpatch_lab.guest.snapshot import STATE, BootPlan, Snapshot
from kpatch_lab.guest.trace import Trace
from kpatch_lab.guest.watch import Watch

_BOOT_TIMEOUT = 30
_COUNTED_KHZ = 1_000_000  # an instruction takes a nanosecond
# In MiB. KASAN's is for the stack depot and the larger code.
_MEMORY_FOR = {"KASAN": 48, "LOCKDEP": 16, "NET": 64}
_KASAN_SHARE = 5  # an eighth of the whole is shadow, and a thirty-second is quarantine


@dataclass(frozen=True, eq=False)
class Launcher:
    """Makes the guests of one architecture."""

    cache: Cache
    toolchain: Toolchain
    qemu: Qemu
    trace: Trace | None = None
    base_kernel: Callable[[], Kernel] | None = None  # for a peer
    _images: dict[tuple[str, ...], Image] = field(default_factory=dict)

    def tracing(self, trace: Trace | None) -> "Launcher":
        """With a trace, its guests are emulated, and their boots count too."""
        return self if trace is None else replace(self.emulating(), trace=trace)

    def emulating(self) -> "Launcher":
        return replace(self, qemu=replace(self.qemu, accelerator=Accelerator("tcg")))

    def measuring(self) -> "Launcher":
        """Its emulated guests count their instructions, since their times say nothing."""
        emulated = self.qemu.accelerator.name != "kvm"
        return replace(self, qemu=replace(self.qemu, counts_instructions=emulated))

    def image(self, settings: GuestSettings) -> Image:
        key = (settings.image, *settings.packages)
        if key not in self._images:
            self._images[key] = make_image(self.cache, self.toolchain, settings)
        return self._images[key]

    def try_machine(self, settings: GuestSettings, acpi: bool) -> None:
        """Make all of it but the kernel, so that what is missing comes out before any build."""
        hardware = self._hardware(settings, acpi)
        if not (hardware.layout.slots or settings.qemu_args or settings.numa > 1):
            return
        _, command = self._command(settings, hardware)
        unsaved = (slot for slot in hardware.layout.slots if not slot.device.can_be_saved)
        command = command.extended(
            [word for slot in unsaved for word in ("-device", slot.qemu[-1])]
        )
        with ExitStack() as cleanup:
            watch = Watch()
            command = Backends(hardware, cleanup).connect(command, watch.lab_stopped, cleanup)
            try:
                Machine(command, cleanup, watch).execute("query-status")
            except LabError as error:
                raise InputError(f"QEMU cannot make this machine:\n{watch.tail}") from error

    def snapshot(self, kernel: Kernel, settings: GuestSettings) -> Snapshot:
        """The booted `kernel` and its peer, from the cache or by booting them now."""
        own = self._snapshot(kernel, settings, is_peer=False)
        if settings.peer == "none":
            return own
        if settings.peer == "base" and not self.base_kernel:
            raise InputError('A prebuilt kernel has no base, so its peer is "same".')
        other = self.base_kernel() if self.base_kernel and settings.peer == "base" else kernel
        # A trace has one kernel's addresses.
        launcher = self if other == kernel else replace(self, trace=None)
        return replace(own, peer=launcher._snapshot(other, settings, is_peer=True))

    def unbooted(self, kernel: Kernel, settings: GuestSettings, cleanup: ExitStack) -> Guest:
        """For tests that run during the boot. It stays in its initramfs and mounts no share."""
        return self._plan(kernel, settings, is_peer=False)[1].launch(cleanup)

    def _snapshot(self, kernel: Kernel, settings: GuestSettings, is_peer: bool) -> Snapshot:
        arguments, plan = self._plan(kernel, settings, is_peer)
        # A saved guest would have old copies of what it read from the user's files.
        saves = self.qemu.arch.qemu.can_be_saved and not named_files(settings.qemu_args)

        def fill(into: Path) -> None:
            shares = saves and kernel.shared_image and plan.hardware.layout.can_be_saved
            bare = self._bare_boot(kernel, settings, is_peer) if shares else None
            boot_and_save(plan, saves, bare, into)

        directory = self.cache.entry("snapshots", key := self._key(arguments, plan), fill)
        if self.trace:
            for file in directory.glob("boot.*"):
                shutil.copyfile(file, self.trace.directory / f"{key}.{file.name}")
        return Snapshot(plan, directory)

    def _bare_boot(self, kernel: Kernel, settings: GuestSettings, is_peer: bool) -> Snapshot | None:
        """It serves every kernel with this image. None if QEMU cannot save the machine."""
        arguments, plan = self._plan(kernel, settings, is_peer, with_modules=False)
        plan = replace(plan, guest_setup=replace(plan.guest_setup, before_saving=()))
        arguments[arguments.index(str(kernel.image.absolute()))] = kernel.shared_image
        fill = partial(boot_and_save, plan, True, None)
        directory = self.cache.entry("snapshots", self._key(arguments, plan), fill)
        return Snapshot(plan, directory) if (directory / STATE).exists() else None

    def _key(self, arguments: Sequence[str], plan: BootPlan) -> str:
        trace, steps = self.trace, plan.guest_setup.before_saving
        traced = [trace.model_dump_json(exclude={"directory"})] if trace else []
        setup = [*plan.image_setup, *(word for step in steps for word in step.words)]
        setup += ["seen to wake"] * self.qemu.arch.qemu.loses_interrupts
        setup += (word for slot in plan.hardware.layout.slots for word in slot.qemu)
        # Under KVM the guest has seen the host's CPU, and a cache may move to another host.
        host = host_boot() if self.qemu.accelerator.name == "kvm" else ""
        return digest(*arguments, *plan.hardware.identity, *setup, self.qemu.version, host, *traced)

    def _plan(
        self, kernel: Kernel, settings: GuestSettings, is_peer: bool, with_modules: bool = True
    ) -> tuple[list[str], BootPlan]:
        """With all of QEMU's arguments that shape the machine."""
        image = self.image(settings)
        hardware = self._hardware(settings, kernel.config.get("ACPI") == "y", is_peer)
        scale = self.qemu.accelerator.timeout_scale
        guest_setup = plan_setup(kernel, settings, hardware.layout, scale)
        initramfs = image.initramfs_for(self.cache, kernel) if with_modules else image.archive
        files = kernel.image.absolute(), initramfs.absolute()
        parts = (self._tick_rate_options(kernel), hardware.layout.cmdline, settings.cmdline)
        boot = self.qemu.boot_arguments(*files, " ".join(filter(None, parts)))
        memory = _with_kernels_memory(settings.memory + image.memory, kernel.config)
        sized = settings.model_copy(update={"memory": memory})
        arguments, command = self._command(sized, hardware, boot, files)
        return arguments, BootPlan(
            kernel=kernel,
            command=command,
            hardware=hardware,
            image_setup=image.setup,
            guest_setup=guest_setup,
            cmdline=settings.cmdline,
            precise_timers=not self.qemu.counts_instructions,
            timeout=max(_BOOT_TIMEOUT, settings.timeout),
            timeout_scale=scale,
            trace=self.trace,
        )

    def _hardware(self, settings: GuestSettings, acpi: bool, is_peer: bool = False) -> Hardware:
        layout = lay_out(self.qemu.arch, settings, acpi, is_peer)
        return Hardware.of(self.cache, layout, self.image(settings).root)

    def _command(
        self,
        settings: GuestSettings,
        hardware: Hardware,
        boot: Sequence[str] = (),
        files: Sequence[Path] = (),
    ) -> tuple[list[str], QemuCommand]:
        exports = exports_of(settings)
        tags = [tag for tag, _ in exports]
        arguments = [*boot, *self.qemu.machine_arguments(settings, hardware.layout, tags)]
        command = self.qemu.command(arguments, files, exports, settings.net, settings.qemu_args)
        return [self.qemu.program, *arguments], command

    def _tick_rate_options(self, kernel: Kernel) -> str:
        option = self.qemu.arch.qemu.tick_rate_option
        if not option or self.qemu.accelerator.name == "kvm":
            return ""
        counting = self.qemu.counts_instructions
        khz = _COUNTED_KHZ if counting else tick_rate(self.cache, self.qemu)
        # Each further CPU would calibrate udelay() by itself, slowly and as badly.
        hz = kernel.config.get("HZ")
        return f"{option}={khz}" + (f" lpj={khz * 1000 // int(hz)}" if hz else "")


def _with_kernels_memory(memory: int, config: Config) -> int:
    """Base and patched kernel must get the same, so this goes by the config alone."""
    if config.get("KASAN") == "y":
        memory += memory // _KASAN_SHARE
    return memory + sum(size for name, size in _MEMORY_FOR.items() if config.get(name) == "y")
