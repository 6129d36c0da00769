"""One kernel as in-tree tests use it: its guests, and the directory for its logs."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.core.errors import GuestFailure
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.crash.reports import KernelReport, read_reports
from kpatch_lab.guest.guest import Guest
from kpatch_lab.guest.launcher import Launcher
from kpatch_lab.guest.snapshot import Snapshot
from kpatch_lab.guest.trace import Trace
from kpatch_lab.postmortem.boot_reports import read_boot
from kpatch_lab.postmortem.failure_policy import FailurePolicy
from kpatch_lab.postmortem.late_reports import LateWatch
from kpatch_lab.suites.cases import stopped, with_crashes, with_reports
from kpatch_lab.verdict.observation import Observation, Status

T = TypeVar("T")


@dataclass
class SuiteTarget:
    launcher: Launcher
    kernel: Kernel
    settings: GuestSettings
    logs: Path
    late: LateWatch
    trace: Trace | None = None
    failure_policy: FailurePolicy = field(default_factory=FailurePolicy)

    @cached_property
    def snapshot(self) -> Snapshot:
        return self.launcher.tracing(self.trace).snapshot(self.kernel, self.settings)

    def with_guest(self, settings: GuestSettings) -> "SuiteTarget":
        return replace(self, settings=self.settings.overridden_by(settings))

    def unbooted(self, cmdline: str, cleanup: ExitStack) -> Guest:
        """A guest whose boot is itself the test, and so must never come from the cache."""
        settings = self.settings.overridden_by(GuestSettings(cmdline=cmdline))
        return self.launcher.tracing(self.trace).unbooted(self.kernel, settings, cleanup)

    def observe(
        self,
        guest: Guest,
        check_id: str,
        test: Callable[[], T],
        judge: Callable[[T | None, Observation | None], Sequence[Observation]],
        find_leaks: Callable[[], Sequence[KernelReport]] = tuple,
    ) -> Observation:
        """Run `test` on a restored guest, wait for late reports, and examine the guest.

        `judge` gets what `test` returned, and the guest's crash or hang if there was one. It
        returns the observations of the test's cases, if it has any, and last the test's own.
        """
        returned, failure, health = None, None, self.snapshot.health
        leaks: Sequence[KernelReport] = ()
        try:
            returned = test()
            health = self.late.finish(guest)
            leaks = find_leaks()
        except GuestFailure as error:
            failure = error
        taint = self.snapshot.new_taint(health)
        found = self.failure_policy.examine(guest, failure, check_id, taint)
        console = guest.consoles
        stop = stopped(check_id, failure, console, found) if failure else None
        *cases, own = judge(returned, stop)
        reports = self.late.not_of_the_boot(read_reports(console, taint))
        crashes = found.crashes if reports or failure else ()
        if leaks:  # the console has only their number
            reports = [*(report for report in reports if report.title != leaks[0].kind), *leaks]
            crashes = tuple(crash for crash in crashes if crash.title != leaks[0].kind)
            crashes += self.failure_policy.decode(self.kernel, leaks)
        own = with_crashes(with_reports(own, reports), crashes)
        if own.status is Status.FAILED:
            first = next(case for case in (*cases, own) if case.status is Status.FAILED)
            shown = own if own.crashes or failure else first
            self.failure_policy.stop(guest, f"{shown.id} fails: {shown.message}\n{shown.detail}")
        # A suite's guest may have devices, and so a boot, that no other has.
        of_boot = {"detectors_off": health.detectors_off, "boot_reports": self._boot_reports}
        return own.model_copy(update=of_boot)

    @cached_property
    def _boot_reports(self) -> tuple[KernelReport, ...]:
        return read_boot(self.snapshot).reports

    def log(self, kind: str, name: str, text: str) -> None:
        file = re.sub(r"[^\w.-]", "_", f"{kind}-{name}", flags=re.A)[:200]
        with (self.logs / f"{file}.log").open("a", encoding="utf-8") as log:
            log.write(text)
