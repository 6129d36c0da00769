"""One run of one check: gathers what happened, and says whose fault it was."""

import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from unittest import SkipTest

import pytest

from kpatch_lab.core.errors import GuestFailure, GuestTimeout, KpatchLabError, LabError, is_shortage
from kpatch_lab.core.text import printable
from kpatch_lab.crash.reports import KernelReport, read_reports
from kpatch_lab.crash.text import Description, describe, describe_stop
from kpatch_lab.guest.guest import Guest, Health
from kpatch_lab.guest.snapshot import BootFailed, Snapshot
from kpatch_lab.postmortem.boot_reports import describe_boot_failure, read_boot
from kpatch_lab.postmortem.collect import PostMortem
from kpatch_lab.postmortem.failure_policy import ExaminedBoot, FailurePolicy
from kpatch_lab.postmortem.late_reports import LateWatch
from kpatch_lab.pytest_plugin.background import Background
from kpatch_lab.pytest_plugin.exceptions import headline, kind_of, leaves, shorten, shortened
from kpatch_lab.pytest_plugin.own_code import OwnCode
from kpatch_lab.verdict.observation import Evidence, Failure, Observation, Raised, Reading, Status

_LONGEST_DETAIL = 6000
_LONGEST_OUTPUT = 2000
_LONGEST_LOG = 1 << 20


class KernelTrouble(AssertionError):
    """Fails a check in pytest's own report for what its kernel did."""


class BackgroundFailure(AssertionError):
    """Likewise, for what one of its threads raised."""


class Attempt:
    def __init__(
        self, name: str, failure_policy: FailurePolicy, own_code: OwnCode, patience: float
    ) -> None:
        """`patience` is how many seconds the check's threads may outlast it."""
        self.console = self.output = ""
        self.own_code, self.lines_run = own_code, set[str]()
        self.background = Background(own_code, patience)
        self.readings: list[Reading] = []
        self.after_body: list[Callable[[BaseException | None], None]] = []
        self._name, self._failure_policy = name, failure_policy
        self._post_mortem = PostMortem()
        self._unexamined: GuestFailure | None = None
        self._handed_over = False
        self._started = time.monotonic()
        self._guest: Guest | None = None
        self._boot_reports: tuple[KernelReport, ...] = ()
        self._boot_taint = 0
        self._health = Health(0, False)
        self._restore_seconds: float | None = None
        self._reports: list[KernelReport] = []
        self._late: LateWatch | None = None
        self._stop: tuple[Failure, Description] | None = None
        self._fault: Description | None = None
        self._body_failure: Description | None = None
        self._mistake: Description | None = None
        self._raised: Raised | None = None
        self._raised_at: tuple[str, ...] = ()
        self._circumstances = ""
        self._skipped: str | None = None
        self._body_passed = False

    def begin(self, snapshot: Snapshot, guest: Guest, restore_seconds: float) -> None:
        self._guest = guest
        self._boot_reports = read_boot(snapshot).reports
        self._health = snapshot.health
        self._boot_taint = self._health.taint
        self._restore_seconds = round(restore_seconds, 3)

    def end_body(self, error: BaseException | None) -> None:
        """Before any audit, which needs a guest that runs freely."""
        while self.after_body:
            try:
                self.after_body.pop()(error)
            except (GuestFailure, LabError) as failure:
                self.note_exception(failure)

    def audit(self, settle: Callable[[Guest], Health] = Guest.settle) -> None:
        """Let the kernel settle, and raise if it has gone wrong since the last audit."""
        guest = self._guest
        if guest is None:
            return
        known = (self._stop, len(self._reports), self._fault)
        with suppress(LabError):  # the watch keeps it
            try:
                if not self._stop:
                    self._health = settle(guest)
            except GuestFailure as failure:
                self.note_exception(failure)
            # A guest that is silent because QEMU is stuck has not hung.
            guest.machine.execute("query-status")
            self._examine(guest)
        self.console = guest.consoles
        self._reports = self._own_reports(self.console)
        if guest.machine.watch.faults:
            self.note_exception(guest.machine.watch.faults[0])
        if known != (self._stop, len(self._reports), self._fault):
            raise KernelTrouble("\n".join(self._classify()[2]))

    def end(self, late: LateWatch | None) -> None:
        self.background.finish()  # its threads may need the guest
        self._late = late
        try:
            self.audit(late.finish if late else Guest.settle)
        finally:
            self._offer_the_guest()
            self._guest = None

    def conclude(self, report: pytest.TestReport, call: pytest.CallInfo[None]) -> None:
        """After a check's setup or body, and before a fixture's teardown changes the guest."""
        if call.excinfo is None:
            return
        if self._unexamined or self._failure_policy.on_failure:
            with suppress(KernelTrouble):
                self.audit()
        told_already = isinstance(call.excinfo.value, KernelTrouble)
        if not told_already and (self._stop or self._post_mortem.crashes):
            told = self._stop[1] if self._stop else self._post_mortem.told(None)
            report.sections.append(("What the kernel did", printable("\n".join(told))))
        self._offer_the_guest()

    @property
    def _new_taint(self) -> int:
        return self._health.taint & ~self._boot_taint

    def _examine(self, guest: Guest) -> None:
        failure, self._unexamined = self._unexamined, None
        hold = partial(self._failure_policy.examine, guest)
        if failure and self._stop:
            self._post_mortem = hold(failure, self._name, self._new_taint)
            self._stop = (self._stop[0], self._post_mortem.told(failure))
        elif not self._stop and len(self._own_reports(guest.consoles)) > len(self._reports):
            self._post_mortem = hold(None, self._name, self._new_taint)

    def _own_reports(self, console: str) -> list[KernelReport]:
        reports, known = read_reports(console, self._new_taint), len(self._reports)
        if self._late is None:
            return reports
        return [*reports[:known], *self._late.not_of_the_boot(reports[known:])]

    def _offer_the_guest(self) -> None:
        status, _, (message, detail) = self._classify()
        if self._guest and status is Status.FAILED and self._failure_policy.on_failure:
            # From here on, what happens to the guest is the user's doing.
            guest, self._guest, self._handed_over = self._guest, None, True
            self._failure_policy.stop(guest, f"{self._name} fails: {message}\n{detail}")

    def note_exception(self, error: BaseException) -> None:
        if isinstance(error, BootFailed):
            self.console = error.console
            cause, detail = describe_boot_failure(error)
            examined = error.post_mortem if isinstance(error, ExaminedBoot) else PostMortem()
            self._post_mortem = examined
            self._stop = (Failure.BOOT, (f"it does not boot: {cause}", detail))
        elif isinstance(error, GuestFailure):
            if self._stop:
                return
            kind = Failure.HANG if isinstance(error, GuestTimeout) else Failure.CRASH
            console = self._guest.consoles if self._guest else ""
            self._stop, self._unexamined = (kind, describe_stop(error, console)), error
        elif isinstance(error, KpatchLabError):
            message, _, detail = str(error).partition("\n")
            self._fault = self._fault or (message, detail[-_LONGEST_DETAIL:])

    def note_report(self, report: pytest.TestReport, call: pytest.CallInfo[None]) -> None:
        self.output = report.capstdout[-_LONGEST_LOG:] + report.capstderr[-_LONGEST_LOG:]
        if self._handed_over:
            return
        error = call.excinfo.value if call.excinfo else None
        expected = getattr(report, "wasxfail", None)
        if isinstance(error, KernelTrouble | BackgroundFailure):
            pass  # it was noted before it was raised
        elif isinstance(error, pytest.skip.Exception | pytest.xfail.Exception | SkipTest):
            self._skipped = str(error) if expected is None else f"expected to fail: {expected}"
        elif error and report.skipped and call.when == "call" and _is_a_plain_failure(error):
            self._skipped = f"expected to fail: {expected}"
        elif error:
            self._note_error(error, report.longreprtext, call.when)
        elif report.failed:
            self._body_failure = self._body_failure or (report.longreprtext, "")
        elif call.when == "call":
            self._body_passed = True

    def audit_background(self) -> None:
        """Raise if something that the check started has failed since the last audit."""
        errors = [] if self._handed_over else self.background.take_errors()
        for error in errors:
            shorten(error)
            # Under Python's own heading it would look like a crash of the lab.
            stack = traceback.format_tb(error.__traceback__)
            self._note_error(error, "".join(stack + traceback.format_exception_only(error)), "call")
        if errors:
            raise BackgroundFailure(f"in the background: {headline(errors[0])}") from errors[0]

    def _note_error(self, error: BaseException, text: str, when: str) -> None:
        kind, told = kind_of(error), (headline(error), _end_of(text))
        if of_the_lab := [leaf for leaf in leaves(error) if isinstance(leaf, KpatchLabError)]:
            for leaf in of_the_lab:
                self.note_exception(leaf)
        elif is_shortage(error):
            self._fault = self._fault or (f"the host could not finish the check: {error!r}", "")
        elif when != "call":
            self._fault = self._fault or (f"{when} failed: {told[0]}", told[1])
        elif kind is Raised.MISTAKE:
            self._mistake = self._mistake or (f"a mistake in the check: {told[0]}", told[1])
        elif not self._body_failure:
            self._body_failure = told
            self._raised, self._raised_at = kind, self.own_code.places(error)
            # `assert done.returncode == 0` says the same whichever errno the command met.
            command = self._guest.last_failure if self._guest else ""
            self._circumstances = f"{self._raised_at} {shortened(str(error))} {command}"

    def observation(self, check_id: str, evidence: Evidence) -> Observation:
        status, failure, (message, detail) = self._classify()
        return Observation(
            id=check_id,
            status=status,
            failure=failure,
            body_skipped=self._skipped is not None,
            message=_encodable(message[:500]),
            detail=_encodable(detail),
            output=_encodable(self.output[-_LONGEST_OUTPUT:]),
            raised=self._raised if failure is Failure.CHECK else None,
            raised_at=tuple(map(_encodable, self._raised_at)),
            lines_run=frozenset(map(_encodable, self.lines_run)),
            circumstances=_encodable(self._circumstances if failure is Failure.CHECK else ""),
            evidence=evidence,
            reports=tuple(self._reports),
            crashes=self._post_mortem.crashes,
            boot_reports=self._boot_reports,
            detectors_off=self._health.detectors_off,
            readings=tuple(self.readings) if status is Status.PASSED else (),
            seconds=time.monotonic() - self._started,
            restore_seconds=self._restore_seconds,
        )

    def _classify(self) -> tuple[Status, Failure | None, Description]:
        if self._fault:
            return Status.ERROR, None, self._fault
        if self._stop:
            return Status.FAILED, *self._stop
        if self._mistake:
            return Status.ERROR, None, self._mistake
        # A report that came after the last post-mortem has no frames, but counts no less.
        crashes = list(self._post_mortem.crashes)
        known = {crash.title for crash in crashes}
        crashes += [report.as_crash() for report in self._reports if report.title not in known]
        if self._body_failure:
            message, detail = self._body_failure
            also = "\n\nAlso, {}\n{}".format(*describe(crashes, None)) if crashes else ""
            return Status.FAILED, Failure.CHECK, (message, detail + also)
        if crashes:
            return Status.FAILED, Failure.WARNING, describe(crashes, None)
        if self._skipped is not None:
            return Status.SKIPPED, None, (self._skipped, "")
        if self._body_passed:
            return Status.PASSED, None, ("", "")
        return Status.ERROR, None, ("the check's body did not run", "")


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _is_a_plain_failure(error: BaseException) -> bool:
    """Only such a one is what an `xfail` marker expects."""
    of_the_lab = isinstance(error, KpatchLabError) or is_shortage(error)
    return not of_the_lab and kind_of(error) is not Raised.MISTAKE


def _end_of(text: str) -> str:
    return "\n".join(map(shortened, text[-_LONGEST_DETAIL:].split("\n")))
