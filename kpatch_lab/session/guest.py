"""A guest for `exec`, `shell` and `inspect`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from kpatch_lab.core import events
from kpatch_lab.core.errors import GuestFailure, LabError, SeriesError
from kpatch_lab.crash.text import crash_text, place_text
from kpatch_lab.guest.guest import Guest
from kpatch_lab.observe.boot import boot_kernel, failure_policy_for
from kpatch_lab.observe.output import new_run_directory
from kpatch_lab.postmortem.boot_reports import read_boot
from kpatch_lab.postmortem.failure_policy import FailurePolicy
from kpatch_lab.prepare.pipeline import choose_kernel
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.model import Series
from kpatch_lab.session.gdb import gdb_stub


class CommandFailed(Exception):
    """Raised within `running_guest` by a caller that takes its command's status for a failure."""


@contextmanager
def running_guest(series: Series, plan: Plan, side: str, gdb: bool = False) -> Iterator[Guest]:
    """A fresh guest. What its kernel warns of is announced, and a late crash is raised."""
    built = choose_kernel(series, plan, side)
    dumps = new_run_directory() if plan.keep_dump else None
    policy = failure_policy_for(built.trees, built.source, dumps, plan.on_failure)
    try:
        snapshot = boot_kernel(built, policy, None)
    except SeriesError as error:  # there is no verdict here, and status 1 has another meaning
        raise LabError(str(error)) from error
    for crash in policy.decode(built.kernel, read_boot(snapshot).reports):
        place = place_text(crash)
        events.note(f"At boot, the kernel reported: {crash.title}{place and f' at {place}'}")
    with ExitStack() as cleanup:
        guest = cleanup.enter_context(snapshot.restore(built.host.settings.timeout))
        if gdb:
            cleanup.enter_context(gdb_stub(guest, built))
        with _watched(guest, policy, snapshot.health.taint):
            yield guest


@contextmanager
def _watched(guest: Guest, failure_policy: FailurePolicy, old_taint: int) -> Iterator[None]:
    failed = None
    try:
        try:
            yield
        except CommandFailed as error:
            failed = str(error)
        taint = guest.settle().taint & ~old_taint
    except GuestFailure as failure:
        message, detail = failure_policy.examine(guest, failure, "guest").told(failure)
        failure.args = (f"{message}\n{detail}",)
        if failure_policy.on_failure:
            failure_policy.stop(guest, str(failure))
            failure.args = (message,)
        raise
    crashes = failure_policy.examine(guest, None, "guest", taint).crashes
    for crash in crashes:
        events.note(f"The kernel reported: {crash_text(crash)}")
    if crashes or failed:
        failure_policy.stop(guest, failed or "")
