"""Makes one run of a workload keep to an order, as far as that can be done."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from kpatch_lab.core.errors import GuestTimeout, LabError
from kpatch_lab.guest.guest import Guest
from kpatch_lab.guest.process import GuestProcess
from kpatch_lab.postmortem.late_reports import let_run
from kpatch_lab.race.hold import Hold
from kpatch_lab.race.holds import Holds
from kpatch_lab.race.places import resolve
from kpatch_lab.race.sources import KernelSources
from kpatch_lab.verdict.races import Order, Place

OTHERS_RUN = 2  # seconds, if they neither end nor block
_AFTERWARDS = 0.5
MOST_PASSAGES = 12  # of one place; each stops the guest


class Passage(NamedTuple):
    pid: int
    place: Place


@dataclass
class Forcing:
    """It also notes who passes `watched`. Without an order, that is all that it does."""

    sources: KernelSources
    order: Order | None
    watched: Sequence[Place] = ()
    # What came of it:
    passages: list[Passage] = field(default_factory=list)
    goes_on: bool = False  # without an order, the workload did not end in the time given
    held: int | None = None  # the pid
    during: slice = field(default_factory=lambda: slice(0, 0))  # the passages of the hold's time
    late: Place | None = None  # where the other side was seen to come
    blocked_in: tuple[str, ...] = ()  # the stack of the others, if they had to wait
    too_early: Place | None = None  # a task that waited here kept all from the hold

    def start(
        self, guest: Guest, start: Callable[[], GuestProcess], seconds: float
    ) -> GuestProcess:
        """Returns once nothing is held. It waits `seconds` for a task to get to the place."""
        holds, order = Holds(guest, self.sources), self.order
        watched = self._present(guest, self.watched)
        for place in watched:
            holds.watch(place, partial(self._note, place))
        if not (order and self._present(guest, [order.held])):
            process = start()
            if watched:
                let_run(guest, seconds, lambda: process.returncode is not None)
                self.goes_on = process.returncode is None
        else:
            gates = [holds.at(place) for place in self._present(guest, order.late)]
            held = holds.at(order.held)
            process = start()
            try:
                self._keep(holds, held, gates, process, seconds)
            finally:
                with suppress(GuestTimeout):  # whoever waits for the process will find the hang
                    for hold in (*gates, held):
                        hold.end()
            if watched:
                let_run(guest, _AFTERWARDS)
        holds.stop_watching()
        holds.after_release()
        return process

    def _keep(
        self, holds: Holds, held: Hold, gates: list[Hold], process: GuestProcess, seconds: float
    ) -> None:
        def first_gate() -> Hold | None:
            return next((gate for gate in gates if gate.is_held), None)

        def end_gates(but: Hold | None = None) -> None:
            for gate in gates:
                if gate is not but:
                    gate.end()

        def has_ended() -> bool:
            return process.returncode is not None

        def wait(ready: Callable[[], object]) -> None:
            let_run(holds.guest, seconds, lambda: ready() or has_ended())
            if has_ended():  # it may have left a timer or a work item behind
                let_run(holds.guest, _AFTERWARDS, ready)

        wait(lambda: held.arrival or first_gate())
        if not held.arrival and (gate := first_gate()):
            end_gates(but=gate)
            holds.run_others(process, OTHERS_RUN, lambda: held.arrival)
            if not held.arrival:
                self.too_early = gate.place
                gate.end()
                wait(lambda: held.arrival)
        if not held.arrival:
            return
        self.held, first = held.pid, len(self.passages)
        if not all(gate.is_over for gate in gates):
            holds.run_others(process, OTHERS_RUN, first_gate)
        self.late = gate.place if (gate := first_gate()) else None
        end_gates()
        self.blocked_in = holds.run_others(process, OTHERS_RUN) or ()
        self.during = slice(first, len(self.passages))

    def _note(self, place: Place, pid: int) -> bool:
        self.passages.append(Passage(pid, place))
        return sum(own.place == place for own in self.passages) < MOST_PASSAGES

    def _present(self, guest: Guest, places: Sequence[Place]) -> list[Place]:
        """An order may be from another kernel. This loads the modules that hold any of them."""
        found = {place: modules_with(self.sources, place) for place in places}
        for module in sorted({name for own in found.values() for name in own or ()} - {""}):
            guest.run(["modprobe", module])
        return [place for place in places if found[place]]


def modules_with(sources: KernelSources, place: Place) -> set[str]:
    """With "" for vmlinux. Empty if the kernel lacks the place."""
    with suppress(LabError):
        modules = {own.section[0] for own in resolve(sources, place).instructions}
        return {""} if "" in modules else modules
    return set()
