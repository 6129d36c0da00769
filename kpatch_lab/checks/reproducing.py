"""Runs a reproducer once, and judges by what the kernel does."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from kpatch_lab.checks.autopsy import examine
from kpatch_lab.checks.reproducer import Reproducer
from kpatch_lab.core.errors import GuestFailure, GuestTimeout, LabError
from kpatch_lab.crash.model import Crash
from kpatch_lab.crash.reports import read_reports
from kpatch_lab.guest.guest import Guest, Health
from kpatch_lab.guest.process import GuestProcess
from kpatch_lab.guest.snapshot import Snapshot
from kpatch_lab.verdict.trials import Trial

_PATIENCE = 30  # for the lab's own requests to the guest
_GLANCE = 0.5
_KEPT_OUTPUT = 2000
_CANNOT_START = (126, 127)
_SILENT = "the guest stopped answering"


@dataclass
class Reproducing:
    """One reproducer on one kernel. Several threads may call `trial` at once."""

    reproducer: Reproducer
    snapshot: Snapshot
    seconds: float
    logs: Path
    wanted: str | None = None
    keep_dump: bool = False
    at_crash: Callable[[Guest], None] | None = None  # called for the first that is wanted
    crashes: dict[str, Crash] = field(default_factory=dict)  # the first of each title, decoded
    _explained: set[str] = field(default_factory=set)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def trial(self, cancelled: threading.Event) -> Trial:
        with self.snapshot.restore(_PATIENCE) as guest:
            output = bytearray()
            status, failure, health = None, None, self.snapshot.health
            try:
                process = self._start(guest, output)
                status = self._wait(guest, process, cancelled)
                health = self._end(guest, process, cancelled)
            except GuestFailure as error:
                failure = error
            if guest.machine.watch.faults:
                raise guest.machine.watch.faults[0]
            taint = health.taint & ~self.snapshot.health.taint
            found = examine(guest, failure, new_taint=taint, decode=False)
            titles = tuple(dict.fromkeys(crash.title for crash in found))
            if failure and not titles:
                titles = (_SILENT,)
            if status in _CANNOT_START and not titles:
                raise LabError(_did_not_start(status, output))
            self._explain(guest, failure, taint, titles, output)
            return Trial(titles=titles, whole=not (failure or health.lockdep_off), status=status)

    def _start(self, guest: Guest, output: bytearray) -> GuestProcess:
        def keep(data: bytes) -> None:
            output[:] = (output + data)[-_KEPT_OUTPUT:]

        for path, content in self.reproducer.files.items():
            # An image with libraries of its own keeps them.
            if not path.startswith("/lib") or guest.run(["test", "-e", path]).returncode:
                guest.put(content, path, 0o755)
        process = guest.stream(self.reproducer.argv, (keep, keep), tty=False)
        process.close_stdin()
        return process

    def _wait(self, guest: Guest, process: GuestProcess, cancelled: threading.Event) -> int | None:
        """Until it ends, its time is up, or the kernel has reported what is wanted."""
        deadline = time.monotonic() + self.seconds
        while process.returncode is None and not cancelled.is_set():
            with suppress(GuestTimeout):
                guest.machine.watch.wait(lambda: process.returncode is not None, _GLANCE, "")
            if any(self.wanted in (None, it.title) for it in read_reports(guest.console)):
                break
            if time.monotonic() > deadline and process.returncode is None:
                # Killing it would undo a deadlock among locks that a signal can break.
                late = GuestTimeout(f"it ran for {self.seconds:g} s", guest.machine.watch.tail)
                printed = examine(guest, None, decode=False)
                if len(examine(guest, late, decode=False)) > len(printed):
                    raise late
                break
        return process.returncode

    def _end(self, guest: Guest, process: GuestProcess, cancelled: threading.Event) -> Health:
        if cancelled.is_set():
            raise LabError("interrupted")
        if process.returncode is None:
            process.kill()
            process.wait(_PATIENCE / 10)
        return guest.settle()

    def _explain(
        self,
        guest: Guest,
        failure: GuestFailure | None,
        taint: int,
        titles: tuple[str, ...],
        output: bytearray,
    ) -> None:
        """Decoding is slow, so it is done for the first run that shows each title."""
        with self._lock:
            news = set(titles or ("clean",)) - self._explained
            self._explained |= news
            name = f"run-{len(self._explained)}" if titles else "run-clean"
        if not news:
            return
        said = output.decode(errors="replace")
        log = f"{guest.console}\nThe reproducer's output ends with:\n{said}"
        (self.logs / f"{name}.log").write_text(log, encoding="utf-8")
        if not titles:
            return
        dump = self.logs / f"{name}.vmcore" if self.keep_dump else None
        for crash in examine(guest, failure, new_taint=taint, dump=dump):
            self.crashes.setdefault(crash.title, crash)
        if self.at_crash and (self.wanted is None or self.wanted in titles):
            at_crash, self.at_crash = self.at_crash, None
            at_crash(guest)


def _did_not_start(status: int | None, output: bytearray) -> str:
    said = output.decode(errors="replace").strip()
    return (
        f"The reproducer ended with status {status}: it, or a program that it calls, cannot run in "
        f"this guest. `--image host` or `--image debian` has more programs.\n{said}"
    ).strip()
