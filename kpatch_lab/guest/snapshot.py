"""Boots a kernel once, and starts every later guest from the saved state."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from kpatch_lab.build.config.request import Config
from kpatch_lab.build.kernel import Kernel
from kpatch_lab.build.toolchain import Toolchain
from kpatch_lab.core.cache import Cache, digest
from kpatch_lab.core.errors import GuestFailure, GuestTimeout, KpatchLabError, LabError
from kpatch_lab.core.scratch import socket_directory
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.agent import Agent
from kpatch_lab.guest.boot_race import MOST_LOST_RACES, lost_boot_race
from kpatch_lab.guest.clock import WrongClock, with_usual_clock
from kpatch_lab.guest.guest import Guest, Health
from kpatch_lab.guest.image.initramfs import Image, make_image
from kpatch_lab.guest.module_loads import follow_loads
from kpatch_lab.guest.qemu.accelerator import Accelerator
from kpatch_lab.guest.qemu.command import Qemu, QemuCommand
from kpatch_lab.guest.qemu.machine import Machine
from kpatch_lab.guest.qemu.tick_rate import host_boot, tick_rate
from kpatch_lab.guest.setup import GuestSetup, plan_setup
from kpatch_lab.guest.trace import Trace

_BOOT_TIMEOUT = 30
_MOST_WRONG_CLOCKS, _MOST_SAVES = 12, 5
_UNTIL_IDLE = 0.5  # seconds
_COUNTED_KHZ = 1_000_000  # an instruction takes a nanosecond
# In MiB. KASAN's is for the stack depot and the larger code.
_DETECTOR_MEMORY = {"KASAN": 48, "LOCKDEP": 16}
_KASAN_SHARE = 5  # an eighth of the whole is shadow, and a thirty-second is quarantine


class BootFailed(KpatchLabError):
    """The kernel did not get as far as the agent."""

    def __init__(self, failure: GuestFailure, console: str) -> None:
        super().__init__(str(failure))
        self.failure = failure
        self.console = console


@dataclass(frozen=True)
class Snapshot:
    kernel: Kernel
    command: QemuCommand
    directory: Path
    timeout_scale: int
    trace: Trace | None
    guest_setup: GuestSetup

    @property
    def boot_log(self) -> str:
        return (self.directory / "console.log").read_text(encoding="utf-8")

    @property
    def health(self) -> Health:
        return Health(**json.loads((self.directory / "health.json").read_text()))

    def new_taint(self, health: Health) -> int:
        return health.taint & ~self.health.taint

    @contextmanager
    def restore(self, timeout: float | None) -> Iterator[Guest]:
        with ExitStack() as cleanup:
            state, scale = self.directory / "state", self.timeout_scale
            guest = _launch(self.kernel, self.command, scale, cleanup, self.trace, state=state)
            guest.default_timeout = timeout
            guest.machine.execute("cont")
            guest.agent.reseed()
            guest.agent.set_clock()
            self.guest_setup.complete(guest)
            yield guest


@dataclass(frozen=True, eq=False)
class Launcher:
    """Makes the guests of one architecture."""

    cache: Cache
    toolchain: Toolchain
    qemu: Qemu
    trace: Trace | None = None
    _images: dict[str, Image] = field(default_factory=dict)

    def tracing(self, trace: Trace | None) -> "Launcher":
        """With a trace, its guests are emulated, and their boots count too."""
        if trace is None:
            return self
        return replace(self, qemu=replace(self.qemu, accelerator=Accelerator("tcg")), trace=trace)

    def measuring(self) -> "Launcher":
        """Its emulated guests count their instructions, since their times say nothing."""
        emulated = self.qemu.accelerator.name != "kvm"
        return replace(self, qemu=replace(self.qemu, counts_instructions=emulated))

    def image(self, name: str) -> Image:
        if name not in self._images:
            self._images[name] = make_image(self.cache, self.toolchain, name)
        return self._images[name]

    def snapshot(self, kernel: Kernel, settings: GuestSettings) -> Snapshot:
        """The booted `kernel`, from the cache or by booting it now."""
        image = self.image(settings.image)
        guest_setup = plan_setup(kernel.config, settings)
        arguments, command = self._command(kernel, settings, guest_setup)
        scale = self.qemu.accelerator.timeout_scale
        trace, precise = self.trace, not self.qemu.counts_instructions

        def boot_once(into: Path) -> None:
            with ExitStack() as cleanup, socket_directory() as scratch:
                # QEMU would take a % in the cache's path for a template.
                log = scratch / "boot.trace"
                guest = _launch(kernel, command, scale, cleanup, trace, log=log)
                guest.default_timeout = max(_BOOT_TIMEOUT, settings.timeout)
                try:
                    with with_usual_clock(guest, settings.cmdline, high_resolution=precise):
                        guest.boot(image.setup)
                        guest_setup.prepare(guest)
                    health = _save(guest, command, into / "state")
                except GuestFailure as failure:
                    raise BootFailed(failure, guest.console) from failure
                (into / "console.log").write_text(guest.console, encoding="utf-8")
                (into / "health.json").write_text(json.dumps(asdict(health)))
                for file in scratch.iterdir():
                    shutil.copyfile(file, into / file.name)

        def boot(into: Path) -> None:
            wrong_clocks = lost_races = 0
            while True:
                try:
                    return boot_once(into)
                except WrongClock:
                    wrong_clocks, lost_races = wrong_clocks + 1, 0
                    if wrong_clocks == _MOST_WRONG_CLOCKS:
                        raise
                except BootFailed as error:
                    lost_races += 1
                    if lost_races == MOST_LOST_RACES or not lost_boot_race(kernel, error.console):
                        raise

        traced = [trace.model_dump_json(exclude={"directory"})] if trace else []
        setup = [*image.setup, *(word for step in guest_setup.before_saving for word in step.words)]
        setup += ["seen to wake"] * self.qemu.arch.qemu.loses_interrupts
        # Under KVM the guest has seen the host's CPU, and a cache may move to another host.
        host = host_boot() if self.qemu.accelerator.name == "kvm" else ""
        key = digest(*arguments, *setup, self.qemu.version, host, *traced)
        directory = self.cache.entry("snapshots", key, boot)
        if trace:
            for file in directory.glob("boot.*"):
                shutil.copyfile(file, trace.directory / f"{key}{file.suffix}")
        return Snapshot(kernel, command, directory, scale, trace, guest_setup)

    def unbooted(self, kernel: Kernel, settings: GuestSettings, cleanup: ExitStack) -> Guest:
        """For tests that run during the boot. It stays in its initramfs and mounts no share."""
        _, command = self._command(kernel, settings, plan_setup(kernel.config, settings))
        scale = self.qemu.accelerator.timeout_scale
        return _launch(kernel, command, scale, cleanup, self.trace)

    def _command(
        self, kernel: Kernel, settings: GuestSettings, guest_setup: GuestSetup
    ) -> tuple[list[str], QemuCommand]:
        """All that shapes the machine, and the command that starts it."""
        image = self.image(settings.image)
        initramfs = image.initramfs_for(self.cache, kernel)
        memory = _with_detector_memory(settings.memory + image.memory, kernel.config)
        cmdline = f"{self._tick_rate_options(kernel)} {settings.cmdline}".strip()
        settings = settings.model_copy(update={"memory": memory, "cmdline": cmdline})
        tags = [tag for tag, _ in guest_setup.exports]
        files = kernel.image.absolute(), initramfs.absolute()
        arguments = self.qemu.machine_arguments(settings, *files, tags)
        command = self.qemu.command(arguments, files, guest_setup.exports, settings.net)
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


def _with_detector_memory(memory: int, config: Config) -> int:
    """Base and patched kernel must get the same, so this goes by the config alone."""
    if config.get("KASAN") == "y":
        memory += memory // _KASAN_SHARE
    return memory + sum(size for name, size in _DETECTOR_MEMORY.items() if config.get(name) == "y")


def _save(guest: Guest, command: QemuCommand, state: Path) -> Health:
    """A guest that has lost an interrupt gets no other, and its kernel would get the blame."""
    for _ in range(_MOST_SAVES):
        health = guest.settle()
        if not guest.kernel.arch.qemu.loses_interrupts:
            guest.machine.save(state)
            return health
        time.sleep(_UNTIL_IDLE)
        guest.machine.save(state)
        if _wakes(guest.kernel, command, state):
            return health
        guest.machine.execute("cont")
    raise LabError(f"QEMU saved the guest {_MOST_SAVES} times, and it never woke from that.")


def _wakes(kernel: Kernel, command: QemuCommand, state: Path) -> bool:
    with ExitStack() as cleanup, suppress(GuestTimeout):
        guest = _launch(kernel, command, 1, cleanup, state=state)
        guest.machine.execute("cont")
        guest.settle()
        time.sleep(_UNTIL_IDLE)  # an agent that is still awake needs no interrupt
        guest.settle()
        return True
    return False


def _launch(
    kernel: Kernel,
    command: QemuCommand,
    scale: int,
    cleanup: ExitStack,
    trace: Trace | None = None,
    log: Path | None = None,
    state: Path | None = None,
) -> Guest:
    """A guest whose CPUs have yet to run: at the start of its boot, or in the saved `state`."""
    if trace:
        log = log or trace.new_file()
        log.touch()  # QEMU gets this file alone, so it can leave no link for the lab to follow
        command = command.extended(trace.arguments(log), [log])
    machine = Machine(command.extended(("-incoming", "defer") if state else ()), cleanup)
    agent = Agent(machine.sockets["agent"], machine.watch)
    cleanup.callback(agent.close)
    if state:
        machine.restore(state)
    if trace and trace.loader and log:
        follow_loads(machine, trace.loader, log)
    return Guest(kernel, machine, agent, scale)
