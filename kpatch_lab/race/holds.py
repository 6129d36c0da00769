"""All holds in one guest, and what the guest needs so that it bears them."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial

import drgn

from kpatch_lab.core.errors import GuestTimeout, LabError
from kpatch_lab.guest.guest import Guest
from kpatch_lab.guest.process import Command, GuestProcess
from kpatch_lab.guest.qemu.debugger import Handler, StoppedCpu, debugger_of
from kpatch_lab.postmortem.late_reports import let_run
from kpatch_lab.probe.live import read_guest
from kpatch_lab.probe.sources import Location, locate, tree_prefix
from kpatch_lab.race.hold import AGENT, Hold, Returns
from kpatch_lab.race.layout import LiveLayout, read_layout
from kpatch_lab.race.places import Instruction, Resolved, later_places, resolve
from kpatch_lab.race.sources import Definition, KernelSources
from kpatch_lab.race.waiting import StandstillWatch
from kpatch_lab.verdict.races import Place

_GLANCE = 0.1
# Prints the script that undoes it. Each of these would blame the kernel for the time of a hold.
_MUTE = """set_to() {
	[ ! -e "$2" ] || { echo "echo $(cat "$2") >$2"; echo $1 >"$2"; }
}
set_to 1 /sys/module/rcupdate/parameters/rcu_cpu_stall_suppress
set_to 300 /sys/module/rcupdate/parameters/rcu_cpu_stall_timeout
set_to 0 /sys/module/workqueue/parameters/watchdog_thresh
set_to 0 /proc/sys/kernel/hung_task_timeout_secs
set_to 0 /proc/sys/kernel/watchdog"""
# A CPU that is held with interrupts off would never pass on what is queued for it.
_TO_THE_FIRST_CPU = """for file in /proc/irq/*/smp_affinity; do
	read -r old <$file && echo "echo $old >$file" && echo 1 >$file
done 2>/dev/null
old=$(taskset -p 1) && echo "taskset -p ${old##* } 1" && taskset -p 1 1 >/dev/null"""
_ON_A_WORD = ("sh", "-c", 'read -r _ && exec taskset "$@"', "sh")


class Holds:
    def __init__(self, guest: Guest, sources: KernelSources) -> None:
        self.guest, self._sources = guest, sources
        self._all: list[Hold] = []
        self._undo: dict[str, str] = {}
        self._watchers: list[Handler] = []
        self._known: LiveLayout | None = None

    @property
    def held_pids(self) -> list[int]:
        return [hold.pid for hold in self._all if hold.is_held]

    def __call__(
        self,
        function: str,
        *,
        statement: str | Sequence[str] = (),
        call: str = "",
        returns: bool = False,
        nth: int = 0,
        skip: int = 0,
        command: Command | None = None,
        process: GuestProcess | None = None,
    ) -> Hold:
        """With a `command`, it starts that on a CPU of its own, and returns once it is held."""
        texts = (statement,) if isinstance(statement, str) else tuple(statement)
        if (
            sum(map(bool, (texts, call, returns))) > 1
            or (command and process)
            or min(nth, skip) < 0
        ):
            raise self.guest.lab_error(
                "A hold takes at most one of statement, call and returns, and one of command and "
                "process. nth and skip cannot be negative."
            )
        place = Place(
            function=function, statement=texts, call=call, nth=nth, returns=returns, skip=skip
        )
        return self.at(place, command, process)

    def at(
        self,
        place: Place,
        command: Command | None = None,
        process: GuestProcess | None = None,
    ) -> Hold:
        try:
            resolved = resolve(self._sources, place)
            layout = self._layout(resolved.instructions)
            addresses = self._addresses(place, resolved, layout)
        except LabError as error:
            self.guest.machine.watch.raise_if_stopped()
            raise self.guest.lab_error(str(error)) from None
        self._prepare(_MUTE)
        hold = Hold(self, place, layout, resolved.candidates)
        hold.is_pinned = bool(command)
        hold.process = self._start_apart(command, len(layout.current)) if command else process
        self._all.append(hold)
        hold.arm(addresses, hold.process.pid if hold.process else None)
        if command and hold.process:
            hold.process.write("\n", wait=False)
            hold.wait()
        return hold

    def watch(self, place: Place, note: Callable[[int], bool]) -> None:
        """`note` gets the pid of each task that passes, for as long as it returns True."""
        instructions = resolve(self._sources, place).instructions
        layout = self._layout(instructions)

        def on_breakpoint(cpu: StoppedCpu) -> None:
            if (pid := layout.pids_on(cpu)[0]) != AGENT and not note(pid):
                debugger.remove(on_breakpoint)

        self._watchers.append(on_breakpoint)
        with self.guest.paused():
            debugger = debugger_of(self.guest.machine, self.guest.kernel.arch)
            for address in set(filter(None, map(layout.address_of, instructions))):
                debugger.add(address, on_breakpoint)

    def stop_watching(self) -> None:
        while self._watchers and not self.guest.machine.watch.stopped:
            with self.guest.paused():
                debugger_of(self.guest.machine, self.guest.kernel.arch).remove(self._watchers.pop())

    def run_others(
        self, process: GuestProcess, seconds: float | None, until: Callable[[], object] = bool
    ) -> tuple[str, ...] | None:
        """The stack where `process` waits, or else empty. None if the time has run out."""
        watch, deadline = StandstillWatch(self.guest, process.pid), time.monotonic()
        deadline += math.inf if seconds is None else seconds
        while time.monotonic() < deadline:
            let_run(self.guest, _GLANCE, lambda: process.returncode is not None or until())
            if process.returncode is not None or until():
                return ()
            if standstill := watch.look(self.held_pids):
                return standstill.stack
        return None

    def after_release(self) -> None:
        """The race may have ended the guest, which whatever comes next will find."""
        if all(hold.is_over for hold in self._all) and self._undo:
            undo, self._undo = "".join(self._undo.values()), {}
            self.guest.try_script(undo, 5 * self.guest.timeout_scale)

    def finish(self, error: BaseException | None) -> None:
        """After a check, which may have raised `error`. No hold may make it fail or pass."""
        left = [hold for hold in self._all if not hold.is_over]
        if isinstance(error, GuestTimeout) and (held := [own for own in left if own.is_held]):
            timeout = str(error).partition("\n")[0]
            self.guest.lab_error(
                f"It {timeout}, while a task was held at {held[0].place}. Call release() first, "
                "or let_run() for a process that the held task may block. If that one spins, "
                "the guest needs a third CPU to answer."
            )
        for hold in left:
            hold.end()
            if not hold.arrival:
                hold.never_reached()
        self.after_release()

    def _layout(self, instructions: Sequence[Instruction]) -> LiveLayout:
        """A module may have been loaded anew."""
        if self._known and not any(own.section[0] for own in instructions):
            return self._known
        cpu = self.guest.kernel.arch.cpu
        layout = read_guest(self.guest, read_layout, cpu.jump_to_self, cpu.instruction_alignment)
        if len(layout.current) < 2:
            raise LabError("A held task keeps its CPU, so the guest needs cpus=2 or more.")
        self._known = layout
        return layout

    def _addresses(
        self, place: Place, resolved: Resolved, layout: LiveLayout
    ) -> dict[int, Returns | None]:
        found = {layout.address_of(own): own for own in resolved.instructions}
        if found.keys() == {None}:
            module = resolved.instructions[0].section[0]
            raise LabError(f"Load the module {module} first, since it has {place}.")
        return dict(
            self._return(resolved.definition, own, at, layout) if place.returns else (at, None)
            for at, own in found.items()
            if at is not None
        )

    def _return(
        self, function: Definition | None, entry: Instruction, address: int, layout: LiveLayout
    ) -> tuple[int, Returns]:
        """An inlined function has returned once a caller begins a statement, or ends."""
        callers = read_guest(self.guest, _inlined_at, address) if function else []
        # By lines, since a system call's wrappers have other names.
        while function and any(
            own.file == function.path and own.line in function.function.lines for own in callers
        ):
            callers.pop(0)
        if not callers:
            return address - (entry.address - entry.symbol.span.start), _return_address
        later = {
            layout.address_of(own)
            for caller in callers
            for definition in self._sources.definitions_in(caller.file)
            if caller.line in definition.function.lines
            for own in later_places(self._sources, definition)
            if (own.section, own.symbol.name.removesuffix(".cold"))
            == (entry.section, entry.symbol.name)
        }
        return address, partial(_constant, [own for own in later if own and own != address])

    def _start_apart(self, command: Command, cpus: int) -> GuestProcess:
        """It waits for a line, so that the hold can learn its pid."""
        self._prepare(_TO_THE_FIRST_CPU)
        taken = {own.arrival.cpu for own in self._all if own.arrival and own.is_held}
        if not (free := set(range(1, cpus)) - taken) or 0 in taken:
            raise self.guest.lab_error(
                "Each held command keeps a CPU, and one must stay free. "
                f"Mark the check with guest(cpus={cpus + 1})."
            )
        argv = ["sh", "-c", command] if isinstance(command, str) else list(map(str, command))
        process = self.guest.start([*_ON_A_WORD, f"{1 << max(free):x}", *argv])
        process.args = command
        return process

    def _prepare(self, script: str) -> None:
        if script not in self._undo:
            self._undo[script] = self.guest.run(script).stdout


def _return_address(cpu: StoppedCpu) -> list[int]:
    return [cpu.return_address]


def _constant(addresses: list[int], _: StoppedCpu) -> list[int]:
    return addresses


def _inlined_at(prog: drgn.Program, address: int) -> list[Location]:
    return locate(prog, address, tree_prefix(prog))
