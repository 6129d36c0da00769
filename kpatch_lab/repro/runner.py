"""Runs a reproducer once, and judges by what the kernel does."""

import itertools
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from kpatch_lab.core.errors import GuestFailure, GuestTimeout, LabError
from kpatch_lab.core.symbols import source_name
from kpatch_lab.crash.bug_report import BugReport
from kpatch_lab.crash.model import Crash, titled
from kpatch_lab.crash.reports import read_reports
from kpatch_lab.crash.text import crash_text
from kpatch_lab.guest.guest import Guest, Health
from kpatch_lab.guest.process import GuestProcess
from kpatch_lab.guest.snapshot import Snapshot
from kpatch_lab.observe.boot import boot_kernel
from kpatch_lab.observe.late_watch import late_watch
from kpatch_lab.postmortem.collect import examine
from kpatch_lab.postmortem.failure_policy import FailurePolicy
from kpatch_lab.postmortem.late_boot import LateBoot, idle_boot
from kpatch_lab.postmortem.late_reports import WINDOW, LateWatch, let_run
from kpatch_lab.prepare.kernels import BuiltKernel
from kpatch_lab.race.forcing import Forcing
from kpatch_lab.race.sources import KernelSources
from kpatch_lab.repro.program import SHELL, Reproducer
from kpatch_lab.verdict.races import Order
from kpatch_lab.verdict.trials import Trial

_PATIENCE = 30  # for the lab's own requests to the guest
_GLANCE = 0.5
AFTERMATH = 2  # seconds for the processes that a reproducer has left behind
_TO_LIST_WAITS = 5
_KEPT_OUTPUT = 2000
_CANNOT_START = (126, 127, -signal.SIGILL, 128 + signal.SIGILL)
_NO_SCRIPT = (
    "The reproducer is no C file, and no script that the guest's sh can read. A script in another "
    "language needs a #! line.\n{}"
)
_SILENT = "the guest stopped answering"
_ASKED_TO_END = re.compile(r"reboot: (Restarting system|Power down|Power off|System halted)")
_WAIT_CHANNELS = (
    "for status in $(grep -l ^VmSize /proc/[0-9]*/task/*/status); do "
    "cat ${status%status}wchan; echo; done"
)
# For time, a signal, or another process of its own.
_ORDINARY_WAIT = re.compile(
    r"0$|do_wait$|kernel_clone|.*(nanosleep|pause|sigsuspend|sigtimedwait|futex|pipe_read|poll|select)"
)


@dataclass(frozen=True)
class BootedKernel:
    built: BuiltKernel
    snapshot: Snapshot
    late: LateWatch
    logs: Path
    idle: LateBoot  # of the first kernel of a search


def boot_for_trials(
    built: BuiltKernel, policy: FailurePolicy, logs: Path, idle: LateBoot | None = None
) -> BootedKernel:
    snapshot = boot_kernel(built, policy, logs)
    idle = idle or idle_boot(built.host.launcher.cache, snapshot)
    return BootedKernel(built, snapshot, late_watch(built.trees, idle, built.kernel), logs, idle)


@dataclass
class ReproRunner:
    """One reproducer on one kernel. Several threads may call `trial` at once."""

    reproducer: Reproducer
    kernel: BootedKernel
    seconds: float
    failure_policy: FailurePolicy  # it stops at the first crash that is wanted
    report: BugReport | None = None
    wanted: str | None = None  # a run ends once this is reported; without it, at any report
    notes_waits: bool = False  # the look may disturb a hung kernel, and so change a title
    order: Order | None = None  # each run keeps to it
    looks_for_hangs: bool = True  # also in a reproducer that can be killed
    crashes: dict[str, Crash] = field(default_factory=dict)  # the first of each title, decoded
    _has_stopped: bool = False
    never_ends: bool = False  # even without a hold
    _explained: set[str] = field(default_factory=set)
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _runs: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    @property
    def sources(self) -> KernelSources:
        built = self.kernel.built
        return KernelSources(built.host.launcher.cache, built.kernel, built.source)

    def trial(self, cancelled: threading.Event, forcing: Forcing | None = None) -> Trial:
        """A search gives `forcing`."""
        snapshot = self.kernel.snapshot
        with snapshot.restore(_PATIENCE) as guest:
            number = next(self._runs)
            run = _Run(guest, self.kernel.logs / f"run-{number}", snapshot.health, number == 1)
            run.is_a_try = forcing is not None
            run.forcing = forcing or (Forcing(self.sources, self.order) if self.order else None)
            try:
                self._watch(run, cancelled)
            except GuestFailure as failure:
                run.failure = failure
            if guest.machine.watch.faults:
                raise guest.machine.watch.faults[0]
            # The search for a hang may kill what hangs, so it cannot be done twice.
            found = run.hang or self._examine(run, decode=isinstance(run.failure, GuestTimeout))
            titles = tuple(dict.fromkeys(map(self._title, found)))
            if run.failure and not titles:
                titles = (_SILENT,)
            if run.status in _CANNOT_START and not titles:
                raise LabError(_did_not_start(self.reproducer, run))
            self._explain(run, found, titles)
            unreported = titles and not read_reports(guest.console)
            if unreported and (asked := _ASKED_TO_END.search(guest.console)):
                raise LabError(f"The reproducer itself ended the guest ({asked[0]}): no crash.")
            whole = not (run.failure or run.health.lockdep_off)
            last_line = run.output.decode(errors="replace").strip().rpartition("\n")[2]
            return Trial(
                titles=titles,
                whole=whole,
                status=run.status,
                stopped=run.stopped,
                waits=run.waits,
                pending=run.pending,
                said=last_line[:200],
            )

    def maker(self) -> Callable[[Reproducer, BootedKernel], "ReproRunner"]:
        """Of runners like this one. It can be pickled."""
        same = {name: getattr(self, name) for name in ("seconds", "report", "wanted", "order")}
        return partial(ReproRunner, failure_policy=FailurePolicy(), **same)

    def crash_titled(self, title: str) -> Crash | None:
        return next((crash for crash in self.crashes.values() if self._title(crash) == title), None)

    def _watch(self, run: "_Run", cancelled: threading.Event) -> None:
        """Until it ends, its time is up, or the kernel has reported what is wanted."""
        guest, process = run.guest, self._start(run)
        # What a hold brings about comes at once, and a search has many runs to make.
        is_brief = run.is_a_try or bool(run.forcing and run.forcing.held is not None)
        deadline = time.monotonic() + self.seconds / (4 if is_brief else 1)
        while process.returncode is None and not self._has_shown(guest):
            if cancelled.is_set():
                raise LabError("interrupted")
            if time.monotonic() > deadline:
                is_needless = not self.looks_for_hangs or (is_brief and self.never_ends)
                if is_needless and _dies(process):
                    run.stopped = True  # the search for a hang would take most of each try
                    break
                run.waits = waits_in(guest) if self.notes_waits else ()
                run.failure = GuestTimeout("its time is up", guest.machine.watch.tail)
                found = self._examine(run, decode=True)
                if any(crash.is_a_hang for crash in found):
                    run.hang = found
                    return
                run.failure, run.stopped = None, True
                self.never_ends |= not is_brief
                break
            with suppress(GuestTimeout):
                guest.machine.watch.wait(lambda: process.returncode is not None, _GLANCE, "")
        else:
            run.status = process.returncode
        if process.returncode is None:
            process.kill()
            with suppress(GuestTimeout):  # many bugs show only when a process ends
                process.wait(_GLANCE)
        has_shown = partial(self._has_shown, guest)
        # One run waits whatever is pending, since the kernel's routine work may bring the crash.
        aftermath = _GLANCE if is_brief else AFTERMATH
        let_run(guest, WINDOW if run.is_first else aftermath, has_shown)
        run.health = self.kernel.late.finish(guest, has_shown)
        run.pending = () if has_shown() else self.kernel.late.left_for_later(guest)

    def _start(self, run: "_Run") -> GuestProcess:
        def keep(data: bytes) -> None:
            run.output = (run.output + data)[-_KEPT_OUTPUT:]

        for path, content in self.reproducer.files.items():
            # An image with libraries of its own keeps them.
            if not path.startswith("/lib") or run.guest.run(["test", "-e", path]).returncode:
                run.guest.put(content, path, 0o755)
        if self.reproducer.argv[0] == SHELL:
            parsed = run.guest.run([SHELL, "-n", *self.reproducer.argv[1:]])
            if parsed.returncode:
                raise LabError(_NO_SCRIPT.format(parsed.stderr.strip()[-300:]))

        def start() -> GuestProcess:
            process = run.guest.stream(self.reproducer.argv, (keep, keep), tty=False)
            process.close_stdin()
            return process

        return run.forcing.start(run.guest, start, self.seconds / 4) if run.forcing else start()

    def _has_shown(self, guest: Guest) -> bool:
        so_far = (titled(report.kind, report.function) for report in read_reports(guest.console))
        return any(self.wanted in (None, self._title(crash)) for crash in so_far)

    def _title(self, crash: Crash) -> str:
        report = self.report
        # The kernel's symbols may have put right a name that a pasted report has as printed.
        printed = (titled(found.kind, found.function) for found in read_reports(crash.report)[:1])
        same = report and any(
            own.is_like(report.kind, report.function) for own in (crash, *printed)
        )
        return report.title if report and same else crash.title

    def _examine(self, run: "_Run", decode: bool) -> list[Crash]:
        has_dump = any(crash.dump for crash in self.crashes.values())
        wants_dump = decode and self.failure_policy.dumps and not has_dump
        return examine(
            run.guest,
            run.failure,
            new_taint=run.health.taint & ~self.kernel.snapshot.health.taint,
            decode=decode,
            dump=run.stem.with_suffix(".vmcore") if wants_dump else None,
            added=self.failure_policy.added,
        )

    def _explain(self, run: "_Run", found: list[Crash], titles: tuple[str, ...]) -> None:
        """Decoding is slow, so it is done for the first run that shows each title."""
        with self._lock:
            news = set(titles or ("clean",)) - self._explained
            self._explained |= news
        if not news:
            return
        said = run.output.decode(errors="replace")
        log = f"{run.guest.console}\nThe reproducer's output ends with:\n{said}"
        run.stem.with_suffix(".log").write_text(log, encoding="utf-8")
        if found and not isinstance(run.failure, GuestTimeout):
            found = self._examine(run, decode=True)
        found = self.failure_policy.marked(found)
        for crash in found:
            self.crashes.setdefault(crash.title, crash)
        if titles and not self._has_stopped and self.wanted in (None, *titles):
            self._has_stopped = True
            self.failure_policy.stop(run.guest, "\n".join(map(crash_text, found)))


@dataclass
class _Run:
    guest: Guest
    stem: Path  # of its files
    health: Health
    is_first: bool
    is_a_try: bool = False  # of a search
    forcing: Forcing | None = None
    status: int | None = None
    stopped: bool = False
    waits: tuple[str, ...] | None = ()
    pending: tuple[str, ...] = ()
    output: bytes = b""
    failure: GuestFailure | None = None
    hang: list[Crash] = field(default_factory=list)


def _dies(process: GuestProcess) -> bool:
    process.kill()
    with suppress(GuestTimeout):
        return process.wait(_GLANCE) is not None
    return False


def waits_in(guest: Guest) -> tuple[str, ...] | None:
    names = (guest.try_script(_WAIT_CHANNELS, _TO_LIST_WAITS * guest.timeout_scale) or "").split()
    if not names:  # a listing that worked has at least its own shell
        return None
    return tuple(sorted({source_name(name) for name in names if not _ORDINARY_WAIT.match(name)}))


def _did_not_start(reproducer: Reproducer, run: _Run) -> str:
    status, said = run.status, run.output.decode(errors="replace").strip()
    first_line = reproducer.files[reproducer.argv[-1]].partition(b"\n")[0]
    if first_line.startswith(b"#!"):
        said += f"\nIts first line asks for {first_line[2:].decode(errors='replace').strip()}."
    if status not in (126, 127):
        return f"The reproducer has instructions that the guest's CPU lacks.\n{said}".strip()
    return (
        f"The reproducer ended with status {status}: it, or a program that it calls, cannot run in "
        f"this guest. `--image host` or `--image debian` has more programs.\n{said}"
    ).strip()
