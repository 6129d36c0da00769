"""Tells whether a process can get no further while a task is held. No clock decides that."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import drgn
from drgn.helpers.linux.pid import for_each_task

from kpatch_lab.guest.guest import Guest
from kpatch_lab.probe.cpu_state import KernelTask, Sampler
from kpatch_lab.probe.live import read_guest
from kpatch_lab.probe.reader import ReadFailed

_SPINS = re.compile(
    r"\w*lock_slowpath|osq_lock|\w+_spin_on_owner|\w+_optimistic_spin|arch_\w+_lock_(wait|queued)"
    r"|do_raw_(spin|read|write)_lock"
)
_FOR_TIME = re.compile(r"\w*nanosleep|msleep\w*|usleep_range\w*|schedule_timeout_uninterruptible")
_FOR_USER_SPACE = re.compile(
    r"do_wait|kernel_clone|\w*(pause|sigsuspend|sigtimedwait|futex|pipe_read|poll|select)\w*"
)
_SAMPLES, _SAMPLES_OF_IO = 3, 30  # a page's lock and a slow disk look the same
_MOST_ANCESTORS = 32


@dataclass(frozen=True)
class Standstill:
    stack: tuple[str, ...]  # of a task that waits in the kernel, innermost first; or else empty
    marks: frozenset[tuple[int, int]]  # they change whenever a task has been woken


class StandstillWatch:
    def __init__(self, guest: Guest, pid: int) -> None:
        self._guest, self._pid, self._sampler = guest, pid, Sampler(guest)
        self._last: Standstill | None = None
        self._count = 0

    def look(self, held: Collection[int]) -> Standstill | None:
        """Only once several looks in a row have shown the same."""
        try:
            with self._guest.paused():
                family = read_guest(self._guest, _family, self._pid)
                tasks = self._sampler.sample(family).tasks
        except ReadFailed:  # it was paused amid a change of the task list
            return None
        own = [tasks[address] for address in family if address in tasks]
        # What a task waits for may be the work of a kernel thread.
        is_busy = any(
            task.pid and not task.is_process and task.pid not in held for task in tasks.values()
        )
        now = None if is_busy else standstill(own, held)
        is_same = now and self._last and now.marks == self._last.marks
        self._last, self._count = now, self._count + 1 if is_same else 1
        needed = _SAMPLES_OF_IO if now and "io_schedule" in now.stack else _SAMPLES
        return now if self._count >= needed else None


def standstill(tasks: Sequence[KernelTask], held: Collection[int]) -> Standstill | None:
    """None if any of `tasks` may go on by itself."""
    others = [task for task in tasks if task.pid not in held and task.state not in "ZX"]
    blocked = []
    for task in others:
        stack = tuple(entry.function for entry in task.stack)
        is_stuck = any(map(_SPINS.fullmatch, stack)) if task.state == "R" else bool(stack)
        if not is_stuck or any(map(_FOR_TIME.fullmatch, stack)):
            return None
        if not any(map(_FOR_USER_SPACE.fullmatch, stack)):
            blocked.append(stack)
    if not blocked and not any(task.pid in held for task in tasks):
        return None
    marks = frozenset((task.address, task.sleeps) for task in others)
    return Standstill(next(iter(blocked), ()), marks)


def _family(prog: drgn.Program, pid: int) -> list[int]:
    """The threads of a process and of its descendants."""

    def descends(task: drgn.Object) -> bool:
        for _ in range(_MOST_ANCESTORS):
            if (tgid := task.tgid.value_()) in (pid, 1, 0):
                return bool(tgid == pid)
            task = task.real_parent.read_()
        return False

    return [task.value_() for task in for_each_task(prog) if descends(task)]
