"""Leaves a process that timed out as it is, for as long as nobody goes on with its guest."""

from collections.abc import Callable
from subprocess import CompletedProcess
from typing import Any

from kpatch_lab.core.errors import GuestTimeout
from kpatch_lab.guest.process import GuestProcess


class PatientProcess(GuestProcess):
    """After a timeout it is killed only as the guest is next used, so a post-mortem finds it."""

    overdue: list[GuestProcess]

    def wait(self, timeout: float | None = None) -> "CompletedProcess[Any]":
        try:
            self._wait(lambda: False, timeout, "to end")
        except GuestTimeout:
            self.overdue.append(self)
            raise
        return super().wait(timeout)

    def _wait(self, ready: Callable[[], bool], timeout: float | None, what: str) -> None:
        kill_all(self.overdue)
        super()._wait(ready, timeout, what)


def kill_all(processes: list[GuestProcess]) -> None:
    while processes:
        processes.pop().kill()
