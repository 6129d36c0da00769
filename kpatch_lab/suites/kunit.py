"""Runs KUnit suites. They run as the kernel boots, so each suite has a boot of its own."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property, partial

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from kpatch_lab.core.errors import GuestFailure, GuestTimeout, LabError
from kpatch_lab.crash.reports import KernelReport, new_reports, read_reports
from kpatch_lab.guest.boot_race import MOST_LOST_RACES, lost_boot_race
from kpatch_lab.guest.guest import Guest, Health
from kpatch_lab.postmortem.boot_reports import read_boot
from kpatch_lab.postmortem.collect import PostMortem
from kpatch_lab.suites.cases import lab_fault, with_crashes
from kpatch_lab.suites.ktap import without_printk_prefix
from kpatch_lab.suites.kunit_results import PREFIX, Session, SuiteResults
from kpatch_lab.suites.target import SuiteTarget
from kpatch_lab.verdict.observation import Observation

_ENABLE = "kunit.enable=1 kunit.autorun=1"
_START = re.compile(r"^.*KTAP version 1$", re.M)
_RESULT_LINE = re.compile(r"\bok \d+ ")
_FAILED_LINE = re.compile(r"\bnot ok \d+ .*")
_SHORTEST_TIMEOUT = 30  # a boot's


def matches(glob: str, suite: str, case: str | None = None) -> bool:
    """As the kernel reads a glob: SUITE or SUITE.CASE."""
    suites, dot, cases = glob.partition(".")
    return fnmatchcase(suite, suites) and (case is None or not dot or fnmatchcase(case, cases))


def read_listing(console: str) -> dict[str, list[str]]:
    """Each suite's cases, from `kunit.action=list`: a line SUITE, then lines SUITE.CASE."""
    suites: dict[str, list[str]] = {}
    earlier: set[str] = set()
    for line in map(without_printk_prefix, console.splitlines()):
        suite, _, case = line.partition(".")
        if case and suite in earlier:
            suites.setdefault(suite, []).append(case)
        earlier.add(line)
    return suites


class KUnit:
    """The KUnit suites of one kernel."""

    def __init__(self, target: SuiteTarget) -> None:
        self._target = target

    @cached_property
    def listed(self) -> dict[str, list[str]]:
        session = self._session("kunit.action=list", "list", Guest.settle)
        if session.stop:
            raise LabError(f"The kernel stopped as it listed its KUnit suites: {session.stop}")
        return read_listing(session.console)

    def run(self, suite: str, globs: Sequence[str]) -> list[Observation]:
        """The cases of `suite` that any of `globs` selects."""
        every = self.listed[suite]
        wanted = [case for case in every if any(matches(glob, suite, case) for glob in globs)]
        own = [glob for glob in globs if matches(glob, suite)]
        # The kernel takes one glob. Cases that several select together run one by one.
        covering = (glob for glob in own if all(matches(glob, suite, case) for case in wanted))
        glob = next(covering, None)
        results = SuiteResults(suite, wanted, self._usual_reports)
        try:
            if glob:
                results.add(self._run(suite, glob.partition(".")[2] or "*"), wanted)
            while results.pending:
                case = results.pending[0]
                results.add(self._run(suite, _literal(case)), [case])
        except LabError as error:
            return [lab_fault(PREFIX + suite, error)]
        decode = partial(self._target.failure_policy.decode, self._target.kernel)
        return [
            case if case.crashes else with_crashes(case, decode(case.reports))
            for case in results.observations()
        ]

    @cached_property
    def _usual_reports(self) -> tuple[KernelReport, ...]:
        return (*read_boot(self._target.snapshot).reports, *self._target.late.boot_reports)

    def _run(self, suite: str, cases: str) -> Session:
        arguments = f"kunit.filter_glob={_literal(suite)}.{cases}"
        session = self._session(arguments, suite, self._target.late.finish)
        return replace(session, taint=session.taint & ~self._target.snapshot.health.taint)

    def _session(
        self,
        arguments: str,
        name: str,
        finish: Callable[[Guest], Health],
        tries: int = MOST_LOST_RACES,
    ) -> Session:
        stop, taint = None, 0
        with ExitStack() as cleanup:
            guest = self._target.unbooted(f"{_ENABLE} {arguments}", cleanup)
            guest.default_timeout = max(_SHORTEST_TIMEOUT, self._target.settings.timeout)
            try:
                self._boot(guest)
                for module in self._test_modules:
                    guest.run(["modprobe", module])
                taint = finish(guest).taint
            except GuestFailure as failure:
                stop = failure
            finally:
                self._target.log("kunit", name, guest.console)
            if stop and tries > 1 and lost_boot_race(guest.kernel, guest.console):
                cleanup.close()
                return self._session(arguments, name, finish, tries - 1)
            start = _START.search(guest.console)
            console = guest.console[start.start() if start else 0 :]
            return Session(console, stop, taint, self._examine(guest, stop, console, name))

    def _examine(
        self, guest: Guest, stop: GuestFailure | None, console: str, name: str
    ) -> PostMortem | None:
        """Warnings are blamed on their cases later, and need the guest only to keep or show it."""
        failure_policy = self._target.failure_policy
        wanted = failure_policy.dumps or failure_policy.on_failure
        if stop or (wanted and new_reports(self._usual_reports, read_reports(console))):
            found = failure_policy.examine(guest, stop, f"kunit-{name}")
            failure_policy.stop(guest, "KUnit's {} fails: {}\n{}".format(name, *found.told(stop)))
            return found
        if failing := _FAILED_LINE.search(console):
            failure_policy.stop(guest, f"KUnit's {name} fails: {failing[0]}")
        return None

    def _boot(self, guest: Guest) -> None:
        """A long suite gets more time for as long as results keep coming."""
        results, image = 0, self._target.launcher.image(self._target.settings)
        while True:
            try:
                return guest.boot(image.setup)
            except GuestTimeout:
                before, results = results, len(_RESULT_LINE.findall(guest.console))
                if results == before:
                    raise

    @cached_property
    def _test_modules(self) -> list[str]:
        found = []
        for name, path in sorted(self._target.kernel.debug_modules.items()):
            with path.open("rb") as file:
                try:
                    sections = [section.name for section in ELFFile(file).iter_sections()]
                except ELFError:
                    continue
            if any(re.fullmatch(r"\.kunit_(init_)?test_suites", section) for section in sections):
                found.append(name)
        return found


def _literal(name: str) -> str:
    """A glob for `name` that survives the kernel's command line."""
    return re.sub(r"[^\w-]", "?", name, flags=re.A)
