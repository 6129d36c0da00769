"""One task, held at one place.

At a breakpoint, the CPU is sent to an instruction that jumps to itself. It spins there in the
task's own context, and takes interrupts if the place does. So the task is only slow, as on a real
CPU, and all that it has locked or disabled stays so.
"""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import drgn

from kpatch_lab.core.errors import GuestTimeout, LabError
from kpatch_lab.guest.guest import Guest
from kpatch_lab.guest.process import GuestProcess
from kpatch_lab.guest.qemu.debugger import StoppedCpu, debugger_of
from kpatch_lab.postmortem.late_reports import let_run
from kpatch_lab.probe.cpu_state import unwind
from kpatch_lab.probe.cpus import Registers, read_registers
from kpatch_lab.race.layout import LiveLayout
from kpatch_lab.verdict.races import Place

if TYPE_CHECKING:
    from kpatch_lab.race.holds import Holds

_BETWEEN_TRIES = 0.01
AGENT = 1  # if it were held, nothing could be started or seen to end

# From a CPU at a function's entry: where the function will have returned.
Returns = Callable[[StoppedCpu], Collection[int]]


@dataclass(frozen=True)
class Arrival:
    pid: int
    cpu: int
    pc: int
    sp: int  # it tells this context from any other that spins at the same instruction
    registers: Registers


class Hold:
    def __init__(
        self, holds: "Holds", place: Place, layout: LiveLayout, candidates: str = ""
    ) -> None:
        self.place = place
        self.arrival: Arrival | None = None
        self.process: GuestProcess | None = None
        self.is_over = self.is_pinned = self._is_returning = False
        self._holds, self._layout, self._candidates = holds, layout, candidates
        self._guest: Guest = holds.guest
        self._machine = holds.guest.machine
        self._only: int | None = None
        self._skip = place.skip
        self._returns: Mapping[int, Returns | None] = {}

    @property
    def is_held(self) -> bool:
        return self.arrival is not None and not self.is_over

    @property
    def pid(self) -> int:
        """Of the thread that is held, or was."""
        return (self.arrival or self._arrived()).pid

    def arm(self, addresses: Mapping[int, Returns | None], only: int | None) -> None:
        """The first to get to one of `addresses` is held, there or once it has returned."""
        with self._guest.paused():
            self._debugger = debugger_of(self._machine, self._guest.kernel.arch)
            self._watch(addresses, only)

    def wait(self, timeout: float | None = None) -> None:
        """Until a task is held."""
        process = self.process

        def is_settled() -> bool:
            return bool(self.arrival or (process and process.returncode is not None))

        try:
            self._machine.watch.wait(is_settled, self._guest.time_limit(timeout), str(self.place))
        except GuestTimeout as error:
            raise self.never_reached(f" ({error})") from None
        if process and not self.arrival:
            raise self.never_reached(f": {process.failure('ended')}")

    def never_reached(self, why: str = "") -> LabError:
        return self._guest.lab_error(f"No task got to {self.place}{why}.{self._candidates}")

    def let_run(self, process: GuestProcess, at_most: float | None = None) -> tuple[str, ...]:
        """Until `process` ends or can get no further. Returns the kernel stack where it waits."""
        if not isinstance(process, GuestProcess) or (process is self.process and self.is_pinned):
            raise self._guest.lab_error(
                "let_run() takes a process from guest.start(), other than the held command."
            )
        self._arrived()
        limit = self._guest.time_limit(None) if at_most is None else at_most
        stack = self._holds.run_others(process, limit)
        if stack is None and at_most is None:
            what = f"timed out after {limit:g} s waiting for {process} to end or to block"
            raise GuestTimeout(what, self._machine.watch.tail)
        return stack or ()

    def stack_trace(self, prog: drgn.Program) -> drgn.StackTrace:
        """As it was at the place, with its local variables."""
        return unwind(prog, self._arrived().registers)

    def release(self) -> None:
        self._arrived()
        self.end()
        self._holds.after_release()

    def end(self) -> None:
        """Whether or not a task has arrived."""
        if self.is_over or self._machine.watch.stopped:
            self.is_over = True
            return
        with self._guest.paused():
            self._debugger.remove(self._on_breakpoint)
        self.is_over, limit = True, self._guest.time_limit(None)
        deadline = time.monotonic() + limit if limit else float("inf")
        # Its CPU may be in an interrupt, or it may have been preempted.
        while self.arrival and not self._send_back(self.arrival):
            if time.monotonic() > deadline:
                what = f"timed out waiting for the task at {self.place} to get its CPU back"
                raise GuestTimeout(what, self._machine.watch.tail)
            let_run(self._guest, _BETWEEN_TRIES)

    def _send_back(self, arrival: Arrival) -> bool:
        with self._guest.paused():
            for cpu in self._debugger.cpus():
                if (cpu.pc, cpu.sp) == (self._layout.spin, arrival.sp):
                    cpu.jump(arrival.pc)
                    self._debugger.let_pass(cpu)
                    return True
        return False

    def _arrived(self) -> Arrival:
        self.wait()
        assert self.arrival
        return self.arrival

    def _watch(self, addresses: Mapping[int, Returns | None], only: int | None) -> None:
        self._returns, self._only = addresses, only
        for address in addresses:
            self._debugger.add(address, self._on_breakpoint)

    def _on_breakpoint(self, cpu: StoppedCpu) -> None:
        pids = self._layout.pids_on(cpu)
        if self._only is not None and self._only not in (pids[:1] if self._is_returning else pids):
            return
        if pids[0] == AGENT:
            return
        if self._skip:
            self._skip -= 1
            return
        self._debugger.remove(self._on_breakpoint)
        if returns := self._returns[cpu.pc]:
            self._is_returning = True
            self._watch(dict.fromkeys(returns(cpu)), pids[0])
            return
        registers = read_registers(self._guest)[cpu.number]
        arrival = Arrival(pids[0], cpu.number, cpu.pc, cpu.sp, registers)
        cpu.jump(self._layout.spin)
        with self._machine.watch.changed:
            self.arrival = arrival
            self._machine.watch.changed.notify_all()
