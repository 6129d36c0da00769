"""Keeps a guest running for as long as its timers, work items and threads may still report."""

import math
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from kpatch_lab.core.data import Model
from kpatch_lab.core.errors import GuestTimeout, LabError
from kpatch_lab.crash.reports import KernelReport
from kpatch_lab.guest.guest import Guest, Health
from kpatch_lab.probe.backlog import Backlog, Pending, PendingState

WINDOW = 11  # guest seconds: ten, and one for the timer wheel's rounding
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2
_HUNG_TASK_TIMEOUT = "/proc/sys/kernel/hung_task_timeout_secs"
_USUAL_HUNG_TASK_SECONDS, _SHORT_HUNG_TASK_SECONDS = 120, 2


class LateWatch(Model):
    """What to wait for on one kernel: all that is pending, but for the `routine`."""

    routine: frozenset[str] = frozenset()  # what an idle base runs, unless it calls changed code
    changed: frozenset[str] = frozenset()  # functions
    modules: tuple[str, ...] = ()  # the changed ones
    boot_reports: tuple[KernelReport, ...] = ()  # those that come late even in an idle guest

    def finish(self, guest: Guest, until: Callable[[], object] = lambda: False) -> Health:
        """Wait, unload the changed modules and wait again. `until` ends it early."""
        for each in filter(None, (guest, guest.linked)):
            self._wait(each, until)
            if not until() and _unload_modules(each, self.modules):
                self._wait(each, until)
        return guest.settle()

    def left_for_later(self, guest: Guest) -> tuple[str, ...]:
        """The changed functions that a timer or a work item has yet to call."""
        backlog = read_backlog(guest) if self.changed else None
        waiting = {entry.function for entry in backlog.pending} if backlog else set()
        return tuple(sorted(waiting & self.changed))

    def not_of_the_boot(self, reports: Iterable[KernelReport]) -> list[KernelReport]:
        """Whether the others come in time for a check depends on how long each side waits."""
        places = {(report.title, report.site) for report in self.boot_reports}
        return [report for report in reports if (report.title, report.site) not in places]

    def _wait(self, guest: Guest, until: Callable[[], object]) -> None:
        first: Backlog | None = None
        waited, pause = 0.0, _FIRST_PAUSE
        blocked: dict[tuple[str, int], float] = {}  # since when
        while waited < WINDOW * guest.timeout_scale and not until():
            guest.settle()  # an RCU callback may arm a timer
            backlog = read_backlog(guest)
            seconds = pause
            if backlog is None:
                if waited >= WINDOW:
                    return
            else:
                first = first or backlog
                end = first.now + WINDOW
                awaited = list(filter(self._matters, backlog.pending))
                blocked = {
                    key: blocked.get(key, backlog.now)
                    for task in awaited
                    if task.state is PendingState.BLOCKED and task.function
                    for key in [(task.function, task.switches)]
                }
                last = max((entry.due for entry in awaited if entry.due <= end), default=None)
                if last is None:
                    stuck = backlog.now - min(blocked.values(), default=math.inf) > WINDOW / 2
                    if stuck and not self._may_yet_wake(backlog):
                        _report_hung_tasks(guest, until)
                    return
                seconds = min(max(last - backlog.now + _FIRST_PAUSE, pause), WINDOW)
            let_run(guest, seconds, until)
            waited, pause = waited + seconds, min(2 * pause, _LONGEST_PAUSE)

    def _matters(self, entry: Pending) -> bool:
        if entry.function:
            return entry.function not in self.routine
        return not self.changed.isdisjoint(entry.stack)

    def _may_yet_wake(self, backlog: Backlog) -> bool:
        """Whether changed code is due to run before the kernel would call a task hung."""
        return any(
            entry.state is not PendingState.BLOCKED
            and entry.function in self.changed
            and entry.due < backlog.now + _USUAL_HUNG_TASK_SECONDS
            for entry in backlog.pending
        )


def read_backlog(guest: Guest, with_files: bool = False) -> Backlog | None:
    """None if the lab cannot tell. A guest that has stopped is left to the next wait."""
    from kpatch_lab.probe.live import read_guest  # drgn is slow to import
    from kpatch_lab.probe.pending import pending_work

    with suppress(LabError, KeyError):  # a prebuilt kernel may come without its config
        return read_guest(guest, pending_work, int(guest.kernel.config["HZ"]), with_files)
    return None


def let_run(guest: Guest, seconds: float, until: Callable[[], object] = lambda: False) -> None:
    with suppress(GuestTimeout):
        guest.machine.watch.wait(until, seconds, "")


def _report_hung_tasks(guest: Guest, until: Callable[[], object]) -> None:
    """Have the kernel say now what it would say two minutes later."""
    with suppress(OSError):  # it has no such detector
        usual = guest.get(_HUNG_TASK_TIMEOUT)
        guest.put(b"%d" % _SHORT_HUNG_TASK_SECONDS, _HUNG_TASK_TIMEOUT)
        # Its first pass only notes each task.
        let_run(guest, 2.5 * _SHORT_HUNG_TASK_SECONDS, until)
        guest.put(usual, _HUNG_TASK_TIMEOUT)


def _unload_modules(guest: Guest, names: Collection[str]) -> bool:
    """With those that depend on them. Returns whether any went; one that is in use stays."""
    try:
        listing = guest.get("/proc/modules").decode(errors="replace") if names else ""
    except OSError as error:
        raise guest.lab_error(f"Cannot list the modules to unload: {error}") from error
    rows = (line.split() for line in listing.splitlines())
    users = {row[0]: row[3].split(",") for row in rows if len(row) > 3}  # the newest first
    doomed = {name for name in users if name in names}
    for name in reversed(users):  # a module is loaded after those that it uses
        if name in doomed:
            doomed.update(users[name])
    statuses = [guest.run(["rmmod", name]).returncode for name in users if name in doomed]
    return 0 in statuses
