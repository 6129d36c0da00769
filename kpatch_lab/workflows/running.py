"""A guest for `exec`, `shell` and `inspect`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from kpatch_lab.checks.boot import boot_failure_text, read_boot
from kpatch_lab.core import events
from kpatch_lab.core.errors import GuestFailure, LabError
from kpatch_lab.crash.reports import read_reports
from kpatch_lab.crash.stops import describe_stop
from kpatch_lab.guest.guest import Guest
from kpatch_lab.guest.snapshot import BootFailed
from kpatch_lab.series.model import Series
from kpatch_lab.workflows.gdb import gdb_stub
from kpatch_lab.workflows.options import Options
from kpatch_lab.workflows.single import choose_kernel


@contextmanager
def running_guest(
    series: Series, options: Options, side: str, gdb: bool = False
) -> Iterator[Guest]:
    """A fresh guest. What its kernel warns of is announced, and a late crash is raised."""
    chosen = choose_kernel(series, options, side)
    rig = chosen.rig
    try:
        with events.stage("boot", f"boot {chosen.title}"):
            snapshot = rig.launcher.snapshot(chosen.kernel, rig.settings)
    except BootFailed as error:
        raise LabError(f"The kernel does not boot: {boot_failure_text(error)}") from error
    for report in read_boot(snapshot).reports:
        events.note(f"At boot, the kernel reported: {report.title}")
    with ExitStack() as cleanup:
        guest = cleanup.enter_context(snapshot.restore(rig.settings.timeout))
        if gdb and chosen.trees and chosen.source:
            cleanup.enter_context(gdb_stub(guest, chosen.trees.store, chosen.source))
        try:
            yield guest
            guest.settle()
        except GuestFailure as failure:
            failure.args = ("\n".join(describe_stop(failure, guest.console)),)
            raise
        for report in read_reports(guest.console):
            events.note(f"The kernel reported: {report.title}\n{report.excerpt}")
