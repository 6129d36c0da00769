"""The one place where the lab waits on a guest, so that every wait notices its end."""

import re
import threading
import time
from collections.abc import Callable

from kpatch_lab.core.errors import GuestCrashed, GuestFailure, GuestTimeout, LabError, StopReason

CONSOLE_LIMIT = 16 << 20
_TAIL_LINES = 30
_PANIC = re.compile(r"Kernel panic - not syncing: .*")
_AGENT_FAILED = re.compile(r"kpatch-lab agent failed: .*")
_KVM_FAILED = re.compile(rb"KVM internal error|KVM: entry failed|kvm run failed|failed to set MSR")
_GONE = re.compile(rb"end Kernel panic|reboot: (?:System halted|Power off not available)")


class Watch:
    """What the threads that read QEMU have seen. They hold `changed` while they update it."""

    def __init__(self, faults: list[LabError] | None = None, of_peer: bool = False) -> None:
        """All boots of a guest and of its peer share one list of `faults`."""
        self.changed = threading.Condition()
        self.faults = [] if faults is None else faults
        self.of_peer = of_peer
        self.give_up_at = ""  # a text on the console after which the guest is of no use
        self._console = bytearray()
        self._kernel_stop: tuple[StopReason, str] | None = None
        self._lab_stop: str | None = None

    @property
    def console(self) -> str:
        return self._console.decode(errors="replace").replace("\r", "")

    @property
    def tail(self) -> str:
        lines = self.console.splitlines()[-_TAIL_LINES:]
        return "\n".join(line[:300] for line in lines) or "(nothing)"

    @property
    def stopped(self) -> bool:
        return bool(self._kernel_stop or self._lab_stop)

    def console_has(self, text: str) -> bool:
        return text.encode() in self._console

    def clear_console(self) -> None:
        with self.changed:
            self._console.clear()

    def own(self, failure: GuestFailure) -> GuestFailure:
        """Marks it as this guest's."""
        failure.in_peer = self.of_peer
        return failure

    def add_console(self, data: bytes) -> None:
        with self.changed:
            if len(self._console) > CONSOLE_LIMIT:
                cause = f"the guest wrote over {CONSOLE_LIMIT >> 20} MiB to its console"
                self.kernel_stopped(StopReason.CONSOLE_FLOOD, cause)
                return
            self._console += data
            fresh = max(len(self._console) - len(data) - 64, 0)
            if _GONE.search(self._console, fresh):
                self.kernel_stopped(StopReason.HALT, "the guest halted")
            if _KVM_FAILED.search(self._console, fresh):
                self.lab_stopped("KVM cannot run this guest. KPATCH_LAB_NO_KVM=1 emulates it.")
            if self.give_up_at and self._console.find(self.give_up_at.encode(), fresh) >= 0:
                self.lab_stopped(f"The guest said: {self.give_up_at}")
            self.changed.notify_all()

    def kernel_stopped(self, reason: StopReason, cause: str) -> None:
        with self.changed:
            self._kernel_stop = self._kernel_stop or (reason, cause)
            self.changed.notify_all()

    def lab_stopped(self, cause: str) -> None:
        with self.changed:
            self._lab_stop = self._lab_stop or cause
            self.changed.notify_all()

    def fault(self, error: LabError) -> LabError:
        """Record a fault of the lab, so that it counts even if a check catches it."""
        self.faults.append(error)
        return error

    def wait(self, ready: Callable[[], object], timeout: float | None, what: str) -> None:
        with self.changed:
            self.changed.wait_for(lambda: ready() or self.stopped, timeout)
            if ready():
                return
        self.raise_if_stopped()
        raise self.own(GuestTimeout(f"timed out after {timeout:g} s waiting for {what}", self.tail))

    def raise_if_lab_stopped(self) -> None:
        if self._lab_stop:
            self.raise_if_stopped()

    def raise_if_stopped(self) -> None:
        if not self.stopped:
            return
        self._let_console_catch_up()
        agent = _AGENT_FAILED.search(self.console)
        if agent or not self._kernel_stop:
            cause = agent[0] if agent else self._lab_stop
            raise self.fault(LabError(f"{cause}\nQEMU's output ends with:\n{self.tail}"))
        panic = _PANIC.search(self.console)
        reason, cause = (StopReason.PANIC, panic[0]) if panic else self._kernel_stop
        raise self.own(GuestCrashed(cause, self.tail, reason))

    def _let_console_catch_up(self) -> None:
        for _ in range(20):
            length = len(self._console)
            time.sleep(0.05)
            if len(self._console) == length:
                return
