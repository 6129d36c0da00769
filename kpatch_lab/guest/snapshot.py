"""A booted kernel, and the guests that start from its saved state."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.core.errors import GuestFailure, KpatchLabError, LabError
from kpatch_lab.guest.agent import Agent
from kpatch_lab.guest.clock import with_usual_clock
from kpatch_lab.guest.guest import Guest, Health
from kpatch_lab.guest.hardware.backends import Backends, Hardware
from kpatch_lab.guest.hardware.disk import Disk
from kpatch_lab.guest.hardware.hotplug import Hotplug
from kpatch_lab.guest.module_loads import follow_loads
from kpatch_lab.guest.qemu.command import QemuCommand
from kpatch_lab.guest.qemu.debugger import debugger_of
from kpatch_lab.guest.qemu.machine import Machine
from kpatch_lab.guest.setup import GuestSetup
from kpatch_lab.guest.steps import script, take
from kpatch_lab.guest.trace import Trace
from kpatch_lab.guest.watch import Watch

STATE = "state"
_POWER_WAS_CUT = "This process ended when the guest's power was cut."


class BootFailed(KpatchLabError):
    """The kernel did not get as far as the agent."""

    def __init__(self, failure: GuestFailure, console: str) -> None:
        super().__init__(str(failure))
        self.failure = failure
        self.console = console


@dataclass(frozen=True)
class BootPlan:
    """All that it takes to bring up one kernel on one machine."""

    kernel: Kernel
    command: QemuCommand
    hardware: Hardware
    image_setup: tuple[str, ...]
    guest_setup: GuestSetup
    cmdline: str  # the user's part
    precise_timers: bool
    timeout: float
    timeout_scale: int
    trace: Trace | None

    def launch(
        self,
        cleanup: ExitStack,
        backends: Backends | None = None,
        watch: Watch | None = None,
        log: Path | None = None,
        state: Path | None = None,
    ) -> Guest:
        """A guest whose CPUs have yet to run: at the start of its boot, or in the saved `state`."""
        backends, watch = backends or Backends(self.hardware, cleanup), watch or Watch()
        command, trace = backends.connect(self.command, watch.lab_stopped, cleanup), self.trace
        if trace:
            log = log or trace.new_file()
            log.touch()  # QEMU gets this file alone, so it can leave no link for the lab to follow
            command = command.extended(trace.arguments(log), [log])
        machine = Machine(command.extended(("-incoming", "defer") if state else ()), cleanup, watch)
        agent = Agent(machine.sockets["agent"], watch)
        cleanup.callback(agent.close)
        if backends.layout.slots:
            _ = machine.ram  # while no device is mapped
        if state:
            machine.restore(state)
        if trace and trace.loader and log:
            follow_loads(debugger_of(machine, self.kernel.arch), trace.loader, log)
        guest = Guest(self.kernel, machine, agent, self.timeout_scale)
        guest.hotplug = Hotplug(guest, backends.layout)
        guest.disks = tuple(Disk(name, content) for name, content in backends.disks.items())
        guest.addresses = tuple(slot.address for slot in backends.layout.slots if slot.subnet)
        return guest

    def boot(self, guest: Guest) -> None:
        """Up to where it is saved."""
        guest.default_timeout = self.timeout
        with with_usual_clock(guest, self.cmdline, high_resolution=self.precise_timers):
            guest.boot(self.image_setup)
            with guest.as_part_of_a_boot():
                self.guest_setup.prepare(guest)


@dataclass(frozen=True)
class Snapshot:
    plan: BootPlan
    directory: Path
    peer: "Snapshot | None" = None

    @property
    def kernel(self) -> Kernel:
        return self.plan.kernel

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
            backends = Backends(self.plan.hardware, cleanup)
            guest = self._start(backends, Watch(), timeout, cleanup)
            if self.peer:
                theirs = Backends(self.peer.plan.hardware, cleanup, backends.far_ends)
                watch = Watch(guest.machine.watch.faults, of_peer=True)
                guest.linked = self.peer._start(theirs, watch, timeout, cleanup)
            yield guest

    def _start(
        self, backends: Backends, watch: Watch, timeout: float | None, cleanup: ExitStack
    ) -> Guest:
        power = cleanup.enter_context(ExitStack())
        guest = self._power_on(backends, watch, power)
        guest.default_timeout, guest.boot_taint = timeout, self.health.taint
        guest.restart = partial(self._restart, guest, backends, power)
        with _before_any_check(guest):
            guest.hotplug.plug_the_rest()
        self.plan.guest_setup.complete(guest)
        return guest

    def _power_on(self, backends: Backends, watch: Watch, power: ExitStack) -> Guest:
        if (state := self.directory / STATE).exists():
            guest = self.plan.launch(power, backends, watch, state=state)
            guest.machine.execute("cont")
            guest.agent.reseed()
        else:  # QEMU cannot save this machine
            guest = self.plan.launch(power, backends, watch)
            with _before_any_check(guest):
                self.plan.boot(guest)
                guest.settle()
            watch.clear_console()
        guest.agent.set_clock()
        return guest

    def _restart(self, guest: Guest, backends: Backends, power: ExitStack) -> None:
        old = guest.machine.watch
        backends.cut_power()
        old.lab_stopped(_POWER_WAS_CUT)
        power.close()
        try:
            fresh = self._power_on(backends, Watch(old.faults, old.of_peer), power)
        except LabError as error:
            raise old.fault(error) from error.__cause__
        guest.move_to(fresh.machine, fresh.agent)
        guest.hotplug = Hotplug(guest, backends.layout)
        guest.hotplug.plug_the_rest()
        self.plan.guest_setup.complete(guest)
        if guest.disks:  # the snapshot has those of the first boot
            paths = (disk.path for disk in guest.disks)
            take(script("partitions", "read its partition tables", *paths), guest)


@contextmanager
def _before_any_check(guest: Guest) -> Iterator[None]:
    """The first boot got through this, so a failure now shows nothing about a check."""
    try:
        yield
    except GuestFailure as failure:
        raise guest.lab_error(f"The guest stopped before it was used: {failure}") from failure
