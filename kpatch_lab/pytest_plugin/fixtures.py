"""The fixtures, and the hooks that watch over each check."""

import gc
import importlib.util
import signal
import sys
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.build.userspace.programs import compile_program
from kpatch_lab.core.cache import digest
from kpatch_lab.core.errors import LabError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.guest import PROGRAMS, Guest
from kpatch_lab.guest.launcher import Launcher
from kpatch_lab.postmortem.failure_policy import FailurePolicy
from kpatch_lab.postmortem.late_reports import LateWatch
from kpatch_lab.pytest_plugin import markers
from kpatch_lab.pytest_plugin.attempt import Attempt, KernelTrouble
from kpatch_lab.pytest_plugin.exceptions import shorten
from kpatch_lab.pytest_plugin.measure import STEADY, Measure, Meter
from kpatch_lab.pytest_plugin.own_code import OwnCode
from kpatch_lab.source.store import Source

if TYPE_CHECKING:
    import drgn

    from kpatch_lab.race.holds import Holds

ATTEMPT = pytest.StashKey[Attempt]()
_TIMEOUTS_PER_CHECK = 10


@dataclass(frozen=True)
class CheckTarget:
    """All that is needed to give a check its guest."""

    launcher: Launcher
    kernel: Kernel
    headers: Path
    settings: GuestSettings
    confined_to: Sequence[Path] | None = None  # where workloads may include files from
    failure_policy: FailurePolicy = field(default_factory=FailurePolicy)
    late: LateWatch | None = None
    tools: Mapping[str, Path] = field(default_factory=dict)
    source: Source | None = None


class CheckSession:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def is_check(self, item: pytest.Item) -> bool:
        return True

    def target_for(self, item: pytest.Item) -> CheckTarget:
        raise NotImplementedError

    def own_code_of(self, item: pytest.Item) -> OwnCode:
        raise NotImplementedError

    def running(self, attempt: Attempt) -> AbstractContextManager[object]:
        """The context of a check's body."""
        return nullcontext()

    def load_fixtures(self, path: Path) -> None:
        """Register a series' fixtures.py. The modules beside it become importable."""
        name = f"kpatch_lab_fixtures_{digest(str(path))}"
        if self._config.pluginmanager.has_plugin(name):
            return
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.path.append(str(path.parent))
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        self._config.pluginmanager.register(module, name)

    @pytest.fixture
    def guest_settings(self, request: pytest.FixtureRequest) -> GuestSettings:
        """The series' guest settings with the check's markers on top. Override it to add more."""
        settings = self.target_for(request.node).settings
        if "measure" in request.fixturenames:
            settings = settings.overridden_by(STEADY)
        return markers.settings_for(request.node, settings)

    @pytest.fixture
    def guest(
        self, request: pytest.FixtureRequest, guest_settings: GuestSettings
    ) -> Iterator[Guest]:
        """A guest that was freshly restored for this check."""
        target = self.target_for(request.node)
        launcher, late = target.launcher, target.late
        if "measure" in request.fixturenames:
            launcher, late = launcher.measuring(), None
        if "hold" in request.fixturenames:  # under KVM, a CPU has only about four breakpoints
            launcher = launcher.emulating()

        def compile_workload(source: str | Path, flags: Sequence[str]) -> Path:
            path = request.path.parent / source
            return compile_program(
                launcher.cache, launcher.toolchain, path, flags, target.headers, target.confined_to
            )

        with target.failure_policy.booting(request.node.nodeid):
            snapshot = launcher.snapshot(target.kernel, guest_settings)
        started = time.monotonic()
        with snapshot.restore(guest_settings.timeout) as guest:
            for each in filter(None, (guest, guest.linked)):
                each.compile_workload = compile_workload
            attempt = request.node.stash[ATTEMPT]
            attempt.begin(snapshot, guest, time.monotonic() - started)
            for name in markers.tools_of(request.node):
                guest.install(target.tools[name], f"{PROGRAMS}/{name}")
            yield guest
            attempt.end(late)

    @pytest.fixture
    def prog(self, guest: Guest) -> Iterator["drgn.Program"]:
        """drgn, attached to the guest's live kernel."""
        from kpatch_lab.probe.attach import attached

        with attached(guest) as prog:
            yield prog

    @pytest.fixture
    def peer_prog(self, guest: Guest) -> Iterator["drgn.Program"]:
        """drgn, attached to the kernel of the guest's peer."""
        from kpatch_lab.probe.attach import attached

        with attached(guest.peer, as_default=False) as prog:
            yield prog

    @pytest.fixture
    def hold(self, request: pytest.FixtureRequest, guest: Guest) -> "Holds":
        """Holds a task at a place in the kernel, while others run."""
        from kpatch_lab.race.holds import Holds
        from kpatch_lab.race.sources import KernelSources

        target = self.target_for(request.node)
        holds = Holds(guest, KernelSources(target.launcher.cache, target.kernel, target.source))
        request.node.stash[ATTEMPT].after_body.append(holds.finish)
        return holds

    @pytest.fixture
    def reproduce(self, guest: Guest) -> Callable[..., None]:
        """Runs a bug's reproducer several times, each on a fresh guest."""
        from kpatch_lab.repro.in_a_check import reproduce_in

        return partial(reproduce_in, guest)

    @pytest.fixture
    def measure(self, request: pytest.FixtureRequest, guest: Guest) -> Measure:
        """Measures a command in the guest, for `bench` to compare."""
        counts = self.target_for(request.node).launcher.measuring().qemu.counts_instructions
        meter = Meter(guest, "instructions" if counts else "seconds")
        return Measure(meter, request.node.stash[ATTEMPT].readings)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if self.is_check(item):
            target = self.target_for(item)
            item.stash[ATTEMPT] = Attempt(
                item.nodeid, target.failure_policy, self.own_code_of(item), self._timeout_of(item)
            )
            if reason := markers.unmet_need(item, target.kernel, target.launcher.qemu.accelerator):
                pytest.skip(reason)
            if lacking := sorted(set(markers.tools_of(item)) - target.tools.keys()):
                pytest.skip(f"needs the tree's {lacking[0]}, but a prebuilt kernel has no tree")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        attempt = item.stash.get(ATTEMPT, None)
        if attempt is None:
            return (yield)
        try:
            with _watchdog(self._timeout_of(item) * _TIMEOUTS_PER_CHECK), self.running(attempt):
                yield
            attempt.audit_background()
        except Exception as error:
            attempt.note_exception(error)
            attempt.end_body(error)
            with suppress(KernelTrouble):
                attempt.audit()
            raise
        except BaseException as error:  # as for a skip, or pytest.fail
            attempt.end_body(error)
            raise
        attempt.end_body(None)
        return attempt.audit()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        attempt = item.stash.get(ATTEMPT, None)
        if attempt is None:
            return (yield)
        try:
            yield
        finally:
            with closing(attempt.background):
                attempt.background.finish()
                gc.collect()  # finalizers may assert
        return attempt.audit_background()

    def _timeout_of(self, item: pytest.Item) -> float:
        target = self.target_for(item)
        timeout = markers.settings_for(item, target.settings).timeout
        return max(timeout, 6) * target.launcher.qemu.accelerator.timeout_scale

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if call.excinfo and ATTEMPT in item.stash:
            shorten(call.excinfo.value)
        report = yield
        if attempt := item.stash.get(ATTEMPT, None):
            attempt.note_report(report, call)
            if call.when != "teardown":
                attempt.conclude(report, call)
            else:
                self.finished(item, attempt)
        return report

    def finished(self, item: pytest.Item, attempt: Attempt) -> None:
        """Called once a check has been torn down."""


@contextmanager
def _watchdog(seconds: float) -> Iterator[None]:
    """Each wait on the guest has its own timeout; this bounds a check that loops on the host."""

    def expire(*_: object) -> None:
        raise LabError(f"the check was still running after {seconds:g} s")

    previous = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
