"""The seconds after a boot: what a kernel reports in them, and what it runs while it is idle."""

from pathlib import Path

from kpatch_lab.core.cache import Cache, digest
from kpatch_lab.core.data import Model
from kpatch_lab.core.errors import GuestFailure
from kpatch_lab.crash.reports import KernelReport, read_reports
from kpatch_lab.crash.text import describe_stop
from kpatch_lab.guest.snapshot import Snapshot
from kpatch_lab.postmortem.failure_policy import FailurePolicy
from kpatch_lab.postmortem.late_reports import WINDOW, LateWatch, let_run, read_backlog
from kpatch_lab.probe.backlog import Pending, PendingState

_TIMEOUT = 30
# Seconds. Some periods start at random, and each boot is saved at another point of them.
_ROUTINE_WITHIN = 60
_SPIN = "while :; do :; done"


class LateBoot(Model):
    console: str = ""
    new_taint: int = 0
    detectors_off: tuple[str, ...] = ()
    stop: str = ""  # how the kernel crashed or hung, if it did
    routine: dict[str, str] = {}  # noqa: RUF012 (pydantic copies it); the file of each function

    @property
    def reports(self) -> tuple[KernelReport, ...]:
        return tuple(read_reports(self.console, self.new_taint))


def idle_boot(cache: Cache, snapshot: Snapshot, seconds: int = WINDOW) -> LateBoot:
    """It takes all of `seconds`, but only once for each snapshot."""

    def fill(into: Path) -> None:
        late_boot = _sample(snapshot, seconds)
        (into / "boot.json").write_text(late_boot.model_dump_json(), encoding="utf-8")

    key = digest(snapshot.directory.name, str(seconds), str(_ROUTINE_WITHIN))
    directory = cache.entry("idle-boots", key, fill)
    return LateBoot.model_validate_json((directory / "boot.json").read_bytes())


def watch_boot(
    snapshot: Snapshot, late: LateWatch, failure_policy: FailurePolicy, full_window: bool
) -> LateBoot:
    """With `full_window` it waits even if nothing is pending."""
    with snapshot.restore(_TIMEOUT) as guest:
        try:
            let_run(guest, WINDOW if full_window else 0)
            # What the unloading of a module sets off is no part of the boot.
            health = late.model_copy(update={"modules": ()}).finish(guest)
        except GuestFailure as failure:
            told = "\n".join(failure_policy.examine(guest, failure, "boot").told(failure))
            failure_policy.stop(guest, f"The kernel stops soon after its boot: {told}")
            return LateBoot(console=guest.consoles, stop=told)
        taint = snapshot.new_taint(health)
        return LateBoot(console=guest.console, new_taint=taint, detectors_off=health.detectors_off)


def _sample(snapshot: Snapshot, seconds: int) -> LateBoot:
    routine: list[Pending] = []
    blocked: list[Pending] = []
    stop, health = "", snapshot.health
    with snapshot.restore(_TIMEOUT) as guest:
        try:
            for left in range(seconds, 0, -1):
                if left == 1:
                    guest.start(_SPIN)  # the tick stops on an idle CPU
                # As after a check, so that what the lab itself sets off counts as routine.
                guest.settle()
                if backlog := read_backlog(guest, with_files=True):
                    horizon = backlog.now + _ROUTINE_WITHIN
                    soon = [entry for entry in backlog.pending if entry.due < horizon]
                    routine += [entry for entry in soon if entry.state is PendingState.TIMED]
                    blocked = [entry for entry in soon if entry.state is PendingState.BLOCKED]
                let_run(guest, 1)
            health = guest.settle()
        except GuestFailure as failure:
            stop = "\n".join(describe_stop(failure, guest.console))
        return LateBoot(
            console=guest.console,
            new_taint=snapshot.new_taint(health),
            detectors_off=health.detectors_off,
            stop=stop,
            routine={entry.function: entry.file for entry in (*routine, *blocked) if entry.file},
        )
