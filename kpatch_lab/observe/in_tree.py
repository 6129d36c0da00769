"""Runs the chosen suites and loads the changed modules. It refuses an empty pass."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from fnmatch import fnmatchcase

from kpatch_lab.build.kunit_suites import defined_suites
from kpatch_lab.build.userspace.selftests import Selftests, build_selftests
from kpatch_lab.core import events
from kpatch_lab.core.errors import suggestion
from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.observe.facts import inconclusive
from kpatch_lab.postmortem import terminal
from kpatch_lab.prepare.config.in_tree_config import (
    InTreeChoice,
    suites_in_source,
    targets_of,
    wished_options,
)
from kpatch_lab.prepare.kernels import BuiltKernel, Kernels, listed
from kpatch_lab.prepare.suite_guests import selftest_guest
from kpatch_lab.suites import kselftest, kunit_results
from kpatch_lab.suites.cases import Summary, gather_rounds
from kpatch_lab.suites.kunit import KUnit, matches
from kpatch_lab.suites.module_loading import load_and_unload
from kpatch_lab.suites.outside.adapter import Adapter
from kpatch_lab.suites.target import SuiteTarget
from kpatch_lab.verdict.observation import Failure, Observation, Runs, Status
from kpatch_lab.verdict.result import Finding

_KUNIT, _KSELFTEST = "--kunit", "--kselftest"


class InTreeTests:
    def __init__(self, kernels: Kernels, choice: InTreeChoice, repeat: int) -> None:
        self._kernels, self._trees = kernels, kernels.trees
        self._choice, self._rounds = choice, range(repeat)
        self._suites: set[str] = set()  # those that any kernel has
        self._ids: dict[tuple[str, str], set[str]] = {}  # what each option's value led to

    def run(self, built: BuiltKernel, target: SuiteTarget) -> Runs:
        runs = self._load_modules(built, target)
        if self._choice.kunit:
            runs |= self._run_kunit(built, target)
        for name in self._choice.targets:
            guest = selftest_guest(target.settings, self._trees, name)
            runs |= self._run_selftests(built, target.with_guest(guest), name)
        for suite in self._choice.outside:
            runs |= self._run_outside(built, target, suite)
        return runs

    def findings(self, patched: Runs) -> Iterator[Finding]:
        """One for each glob or target that shows nothing about the series."""
        arch = self._kernels.arch
        defined = suites_in_source(self._trees, self._trees.patched, self._choice.kunit).values()
        if unbuilt := sorted({name for names in defined for name in names} - self._suites):
            events.note(
                f"These KUnit suites are in neither {arch} kernel: "
                f"{', '.join(unbuilt)}. Give their options with --config."
            )
        for (option, value), ids in self._ids.items():
            runs = [run for check_id in sorted(ids) for run in patched.get(check_id, [])]
            below = [case for run in runs if isinstance(run, Summary) for case in run.cases]
            runs += [run for case in below for run in patched[case]]
            if not ids:
                hint = self._nearest_suite(value) if option == _KUNIT else ""
                message = f"{option} {value} matches no test on either kernel.{hint}"
                yield inconclusive(FindingKind.EMPTY, message, arch)
            elif not any(map(_shows_something, runs)):
                why = next((run.message for run in runs if run.message), "none gave a result")
                message = f"No test of {option} {value} passes with the series: {why}"
                yield inconclusive(FindingKind.EMPTY, message, arch)

    def _load_modules(self, built: BuiltKernel, target: SuiteTarget) -> Runs:
        """A module that the series removes has nothing to be compared with."""
        kept = self._kernels.patched.debug_modules
        runs: Runs = {}
        if modules := [module for module in target.late.modules if module in kept]:
            with _stage(f"load the changed modules of {built.title}", target) as stage:
                for done, module in enumerate(modules, 1):
                    runs |= gather_rounds([[load_and_unload(target, module)] for _ in self._rounds])
                    stage.progress(done, len(modules), "modules")
        return runs

    def _run_kunit(self, built: BuiltKernel, target: SuiteTarget) -> Runs:
        globs, kunit = self._choice.kunit, KUnit(target)
        runs: Runs = {}
        with _stage(f"run KUnit on {built.title}", target) as stage:
            self._suites |= kunit.listed.keys()
            suites = [
                suite
                for suite, cases in kunit.listed.items()
                if any(matches(glob, suite, case) for glob in globs for case in cases)
            ]
            for done, suite in enumerate(suites, 1):
                runs |= gather_rounds([kunit.run(suite, globs) for _ in self._rounds])
                stage.progress(done, len(suites), "suites")
        for glob in globs:
            ids = self._ids.setdefault((_KUNIT, glob), set())
            for suite in suites:
                chosen = (case for case in kunit.listed[suite] if matches(glob, suite, case))
                ids.update(f"{kunit_results.PREFIX}{suite}.{case}" for case in chosen)
        return runs

    def _run_selftests(self, built: BuiltKernel, target: SuiteTarget, name: str) -> Runs:
        globs = self._choice.programs_of(name)
        ids = {entry: self._ids.setdefault((_KSELFTEST, entry), set()) for entry in globs}
        if (tests := self._build(built, name)) is None:
            return {}
        target.log("build-kselftest", name, tests.contents.log)
        programs = [
            program
            for program in tests.contents.programs
            if any(fnmatchcase(program.name, glob) for glob in globs.values())
        ]
        total, done = len(programs) * len(self._rounds), 0
        with _stage(f"run the {name} selftests on {built.title}", target) as stage:

            def count() -> None:
                nonlocal done
                done += 1
                stage.progress(done, total, "programs")

            rounds = [
                kselftest.run_target(target, name, tests, programs, count) for _ in self._rounds
            ]
        runs = gather_rounds(rounds)
        for entry, glob in globs.items():
            chosen = (program.name for program in programs if fnmatchcase(program.name, glob))
            own = tuple(f"{kselftest.PREFIX}{name}:{program}" for program in chosen)
            cases = tuple(f"{check_id}." for check_id in own)
            ids[entry].update(key for key in runs if key in own or key.startswith(cases))
        # The target's own check says nothing unless it has programs or fails to build.
        if name in ids and not tests.contents.complete:
            ids[name].update(runs)
        return runs

    def _run_outside(self, built: BuiltKernel, target: SuiteTarget, suite: Adapter) -> Runs:
        tests, runs = suite.tests, Runs()
        guests = {test.kind: suite.guest_for(test.kind, target.settings) for test in tests}
        targets = {kind: target.with_guest(guest) for kind, guest in guests.items()}
        with _stage(f"run {suite.name} on {built.title}", target) as stage:
            for done, test in enumerate(tests, 1):
                runs |= gather_rounds([[suite.run(targets[test.kind], test)] for _ in self._rounds])
                stage.progress(done, len(tests), "tests")
        for selector, own in suite.selected.items():
            self._ids[f"--{suite.name}", selector] = set(map(suite.check_id, own))
        return runs

    def _build(self, built: BuiltKernel, name: str) -> Selftests | None:
        store, source, config = self._trees.store, built.source, built.kernel.config
        if not source or name not in targets_of(store, source):
            return None
        wanted = wished_options(store, source, name, built.host.arch)
        lacking = {option: wanted[option] for option in wanted if config.get(option, "n") == "n"}
        if lacking and built.side == "patched":
            events.note(
                f"The {name} selftests ask for {listed(lacking)}, which {built.title} "
                "does without. --config says what an option depends on."
            )
        return build_selftests(self._kernels.builder, source, built.kernel, name, built.title)

    def _nearest_suite(self, glob: str) -> str:
        defined = defined_suites(self._trees.store, self._trees.base).values()
        names = {name for own in defined for name in own} | self._suites
        if any(matches(glob, name) for name in names):
            return ""
        return suggestion(glob.partition(".")[0].strip("*"), names)


def _stage(title: str, target: SuiteTarget) -> AbstractContextManager[events.Stage]:
    return terminal.stage("check", title, target.failure_policy.on_failure)


def _shows_something(run: Observation) -> bool:
    only_warned = run.failure is Failure.WARNING and not run.body_skipped
    return run.status is Status.PASSED or only_warned
