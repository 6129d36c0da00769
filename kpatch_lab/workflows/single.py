"""One kernel of a series, for `exec`, `shell`, `inspect` and pytest on its own."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial

from kpatch_lab.checks.boot import boot_failure_text, read_boot
from kpatch_lab.core import events
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.errors import GuestFailure, InputError, LabError
from kpatch_lab.crash.reports import read_reports
from kpatch_lab.crash.stops import describe_stop
from kpatch_lab.guest.guest import Guest
from kpatch_lab.guest.snapshot import BootFailed
from kpatch_lab.series.model import Series
from kpatch_lab.source.changes import changed_lines
from kpatch_lab.workflows.derived_fallback import on_derived_config
from kpatch_lab.workflows.gdb import gdb_stub
from kpatch_lab.workflows.kernels import BaseDoesNotWork, Kernels
from kpatch_lab.workflows.options import Options
from kpatch_lab.workflows.rig import Rig, prepare_rig
from kpatch_lab.workflows.trees import prepare_trees
from kpatch_lab.workflows.trust import wants_sandbox


def prepare_kernels(series: Series, options: Options, side: str = "patched") -> tuple[Rig, Kernels]:
    """For the one architecture that was chosen, or else the series' first, with `run`'s config."""
    if len(set(options.arch)) > 1:
        raise InputError("This command boots one guest, so it takes one --arch.")
    cache = Cache.open()
    arch = options.architectures(series)[0]
    rig = prepare_rig(cache, arch, series, options, wants_sandbox(options, [series]))
    trees = prepare_trees(cache, series, options)
    plain = Kernels(rig, trees)
    if not options.derives(series):
        return rig, plain
    changed = changed_lines(trees.store, trees.beneath, trees.after_each)
    return rig, on_derived_config(plain, changed, partial(_tried, rig, side))[0]


def _tried(rig: Rig, side: str, kernels: Kernels) -> Kernels:
    """The base is built only if it is asked for, or to see whether the config is at fault."""
    if not kernels.wishes:
        return kernels
    if side != "base":
        with suppress(BootFailed):
            rig.launcher.snapshot(kernels.patched, rig.settings)
            return kernels
    try:
        rig.launcher.snapshot(kernels.base, rig.settings)
    except BootFailed as error:
        raise BaseDoesNotWork(f"The base does not boot: {boot_failure_text(error)}") from error
    return kernels


@contextmanager
def running_guest(
    series: Series, options: Options, side: str, gdb: bool = False
) -> Iterator[Guest]:
    """A fresh guest. What its kernel warns of is announced, and a late crash is raised."""
    rig, kernels = prepare_kernels(series, options, side)
    side = side if series.patches else "base"
    kernel = kernels.base if side == "base" else kernels.patched
    try:
        with events.stage("boot", f"boot {kernels.title(side)}"):
            snapshot = rig.launcher.snapshot(kernel, rig.settings)
    except BootFailed as error:
        raise LabError(f"The kernel does not boot: {boot_failure_text(error)}") from error
    for report in read_boot(snapshot).reports:
        events.note(f"At boot, the kernel reported: {report.title}")
    trees = kernels.trees
    source = trees.base if side == "base" else trees.patched
    with (
        snapshot.restore(rig.settings.timeout) as guest,
        gdb_stub(guest, trees.store, source) if gdb else nullcontext(),
    ):
        try:
            yield guest
            guest.settle()
        except GuestFailure as failure:
            failure.args = ("\n".join(describe_stop(failure, guest.console)),)
            raise
        for report in read_reports(guest.console):
            events.note(f"The kernel reported: {report.title}\n{report.excerpt}")
