"""The two ways that checks run: under the lab, and under a plain `pytest`."""

import gc
import os
import re
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path

import pytest

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.build.toolchain import find_toolchain
from kpatch_lab.checks.protocol import CheckRequest, Message
from kpatch_lab.core import events
from kpatch_lab.core.arch import load_arch
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.errors import InputError, KpatchLabError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.launcher import Launcher
from kpatch_lab.guest.qemu.command import find_qemu
from kpatch_lab.guest.snapshot import BootFailed
from kpatch_lab.postmortem.late_boot import idle_boot
from kpatch_lab.prepare.plan import BenchPlan, Plan
from kpatch_lab.pytest_plugin import markers
from kpatch_lab.pytest_plugin.attempt import Attempt
from kpatch_lab.pytest_plugin.fixtures import CheckSession, CheckTarget
from kpatch_lab.pytest_plugin.mistakes import (
    assertions_that_cannot_fail,
    never_awaited,
    unknown_fixtures,
    vanished_checks,
)
from kpatch_lab.pytest_plugin.own_code import OwnCode
from kpatch_lab.report.progress import PlainProgress
from kpatch_lab.series.model import Series
from kpatch_lab.series.reader import read_series
from kpatch_lab.verdict.observation import Check


class LabSession(CheckSession):
    """Takes a plan from the lab, and tells it what each check showed."""

    def __init__(self, config: pytest.Config, channel: str) -> None:
        super().__init__(config)
        plan_descriptor, self._messages = map(int, channel.split(","))
        os.set_inheritable(self._messages, False)
        self._files: list[Path] = []
        self._deselected: list[pytest.Item] = []
        with open(plan_descriptor, "rb") as plan:
            self._request = CheckRequest.model_validate_json(plan.read())

    def target_for(self, item: pytest.Item) -> CheckTarget:
        return self._target

    def own_code_of(self, item: pytest.Item) -> OwnCode:
        return self._own_code

    def running(self, attempt: Attempt) -> AbstractContextManager[object]:
        return self._own_code.tracing(attempt.lines_run)

    @cached_property
    def _own_code(self) -> OwnCode:
        return OwnCode([self._config.rootpath, *(path.parent for path in self._request.fixtures)])

    @cached_property
    def _target(self) -> CheckTarget:
        target, arch = self._request.target, load_arch(self._request.arch)
        assert target
        cache, base = Cache.open(target.cache), partial(Kernel, target.base_kernel, arch)
        launcher = Launcher(cache, find_toolchain(arch), find_qemu(arch), base_kernel=base)
        own = [path.parent for path in (*self._files, *self._request.fixtures)]
        kernel, confined_to = Kernel(target.kernel, arch), own if target.sandboxed else None
        launcher = launcher.tracing(target.trace)
        headers, settings = target.headers, target.settings
        watch = target.failure_policy, target.late
        own_tree = target.tools, target.source
        return CheckTarget(launcher, kernel, headers, settings, confined_to, *watch, *own_tree)

    def pytest_sessionstart(self) -> None:
        for path in self._request.fixtures:
            try:
                self.load_fixtures(path)
            except Exception:
                self._send(Message(bad_input=f"{path}:\n{traceback.format_exc(limit=-1)}"))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.passed and report.nodeid.endswith(".py"):
            self._files.append(self._config.rootpath / report.nodeid)
        elif report.failed:
            lines = report.longreprtext.splitlines()
            said = [line[1:].strip() for line in lines if line.startswith("E ")] or lines
            self._send(Message(bad_input="\n  ".join([f"{report.nodeid}:", *said])))
        elif report.skipped:
            # Nobody can tell whether it holds a check that the verdict depends on.
            advice = "Skip its checks with a marker, such as `pytestmark = pytest.mark.needs(...)`."
            self._send(Message(bad_input=f"{report.nodeid} skips itself on import. {advice}"))

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselected += items

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        selected = self._request.selected
        for path in self._files:
            for mistake in vanished_checks(path, [*items, *self._deselected]):
                self._send(Message(bad_input=mistake))
        for path in sorted({*self._files, *self._own_code.imported_files()}):
            for mistake in assertions_that_cannot_fail(path):
                self._send(Message(bad_input=mistake))
        try:
            for item in items:
                markers.verify_markers(item)
                markers.make_strict(item)
                for mistake in (*unknown_fixtures(item), *never_awaited(item)):
                    self._send(Message(bad_input=mistake))
            items[:] = [
                item
                for item in items
                if markers.applies_to(item, self._request.arch)
                and (selected is None or item.nodeid in selected)
            ]
            if selected:
                order = {check_id: index for index, check_id in enumerate(selected)}
                items.sort(key=lambda item: order[item.nodeid])
        except InputError as error:
            self._send(Message(bad_input=str(error)))
            items.clear()
        checks = (
            Check(
                id=item.nodeid,
                proves=item.get_closest_marker("proves") is not None,
                measures=_measures(item),
                needed_options=markers.needed_options(item),
                tools=markers.tools_of(item),
                enters=markers.entries_of(item),
                guest=markers.settings_for(item, GuestSettings()),
            )
            for item in items
        )
        self._send(Message(collected=tuple(checks)))

    def finished(self, item: pytest.Item, attempt: Attempt) -> None:
        target = self._request.target
        name = re.sub(r"[^\w.-]+", "_", item.nodeid, flags=re.ASCII)[-200:]
        for kind, text in {"console": attempt.console, "output": attempt.output}.items():
            if target and target.logs and text:
                with (target.logs / f"{name}.{kind}.log").open("ab") as log:
                    log.write(text.encode(errors="backslashreplace"))
        self._send(Message(observed=attempt.observation(item.nodeid, markers.evidence_of(item))))

    def pytest_runtest_logfinish(self) -> None:
        # A failed check's frames hold on to its drgn program, and that to the debug info.
        for name in ("last_type", "last_value", "last_traceback", "last_exc"):
            vars(sys).pop(name, None)
        gc.collect()

    def _send(self, message: Message) -> None:
        with open(self._messages, "wb", closefd=False) as stream:
            stream.write(message.model_dump_json().encode() + b"\n")


class PlainSession(CheckSession):
    """Builds the kernel of whichever series a check lies in."""

    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        arch = config.getoption("--kernel-arch")
        self._plan = Plan(arch=(arch,) if arch else ())
        self._series: dict[Path, Series] = {}
        self._targets: dict[tuple[Path, bool], CheckTarget] = {}

    def add_series(self, directory: Path) -> None:
        if directory not in self._series:
            try:
                self._series[directory] = read_series([str(directory)])
            except InputError as error:
                raise pytest.UsageError(str(error)) from None
            for path in self._series[directory].fixtures:
                self.load_fixtures(path)

    def is_check(self, item: pytest.Item) -> bool:
        return not self._series.keys().isdisjoint(item.path.parents)

    def _directory_of(self, item: pytest.Item) -> Path:
        """Of its series. With --kernel a check may be in none, and then it is the root."""
        return next((up for up in item.path.parents if up in self._series), Path(item.path.anchor))

    def _arch_of(self, item: pytest.Item) -> str:
        return self._plan.architectures(self._series[self._directory_of(item)])[0].name

    def target_for(self, item: pytest.Item) -> CheckTarget:
        return self._targets[self._directory_of(item), _measures(item)]

    def own_code_of(self, item: pytest.Item) -> OwnCode:
        return OwnCode([item.path.parent, *self._series])

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        checks = list(filter(self.is_check, items))
        if checks and sys.flags.optimize:
            raise pytest.UsageError("Python's -O and PYTHONOPTIMIZE remove assertions from checks.")
        files = {item.path for item in checks if item.path.suffix == ".py"}
        files |= OwnCode(self._series).imported_files()
        mistakes = [found for path in sorted(files) for found in assertions_that_cannot_fail(path)]
        if mistakes:
            raise pytest.UsageError(*mistakes)
        try:
            for item in checks:
                markers.verify_markers(item)
                markers.make_strict(item)
                if not markers.applies_to(item, self._arch_of(item)):
                    items.remove(item)
                    self._config.hook.pytest_deselected(items=[item])
        except InputError as error:
            raise pytest.UsageError(str(error)) from None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        """Build before the first check, while progress is still visible."""
        if self._config.option.collectonly or session.testsfailed:
            return
        wanted = defaultdict[tuple[Path, bool], list[pytest.Item]](list)
        for item in filter(self.is_check, session.items):
            wanted[self._directory_of(item), _measures(item)].append(item)
        with showing_progress():
            for (directory, measures), checks in wanted.items():
                self._targets[directory, measures] = self._prepare(directory, measures, checks)

    def _prepare(
        self, directory: Path, measures: bool, checks: Sequence[pytest.Item]
    ) -> CheckTarget:
        # The lab's sessions never build.
        from kpatch_lab.observe.late_watch import late_watch
        from kpatch_lab.prepare.pipeline import prepare_kernels
        from kpatch_lab.prepare.work_tree import with_work_tree

        plan = BenchPlan(arch=self._plan.arch) if measures else self._plan
        stated = [markers.settings_for(item, GuestSettings()) for item in checks]
        tools = {name for item in checks for name in markers.tools_of(item)}
        kernels = prepare_kernels(with_work_tree(self._series[directory]), plan, markers=stated)
        built = kernels.built(self._config.getoption("--kernel-side"))
        host, late = kernels.host, None
        if not measures:
            with suppress(BootFailed):  # each check will say so
                # The base need not be built, so a short look at this kernel has to do.
                snapshot = host.launcher.snapshot(built.kernel, host.settings)
                idle = idle_boot(host.launcher.cache, snapshot, 2)
                late = late_watch(kernels.trees, idle, built.kernel)
        assert built.source
        headers, programs = kernels.patched.headers, kernels.tools(built.side, built.source, tools)
        return CheckTarget(
            host.launcher,
            built.kernel,
            headers,
            host.settings,
            late=late,
            tools=programs,
            source=built.source,
        )


def _measures(item: pytest.Item) -> bool:
    return "measure" in getattr(item, "fixturenames", ())


@contextmanager
def showing_progress() -> Iterator[None]:
    """A failure within it ends pytest, with the lab's message and status."""
    try:
        with events.subscribed(PlainProgress(lambda line: print(line, file=sys.stderr))):
            yield
    except KpatchLabError as error:
        pytest.exit(str(error), error.status)
