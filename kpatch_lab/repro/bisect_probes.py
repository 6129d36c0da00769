"""What a bisection runs on each kernel: a reproducer, or checks."""

import threading
from collections.abc import Sequence
from dataclasses import replace

from kpatch_lab.checks.pytest_runner import Suite
from kpatch_lab.core.cache import digest
from kpatch_lab.core.errors import LabError, SeriesError
from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.crash.model import Crash
from kpatch_lab.observe.runner import check_target
from kpatch_lab.postmortem.failure_policy import FailurePolicy
from kpatch_lab.prepare.kernels import BuiltKernel, Kernels
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.prepare.trees import Trees
from kpatch_lab.race.forcing import modules_with
from kpatch_lab.repro.bisect_steps import Step
from kpatch_lab.repro.bug import Bug
from kpatch_lab.repro.experiments import Experiment, More
from kpatch_lab.repro.races import always_crashes, search_with, suspected_functions, write_check
from kpatch_lab.repro.runner import BootedKernel, ReproRunner
from kpatch_lab.repro.sampling import RunTrial
from kpatch_lab.verdict.observation import Check, Failure, Observation, Status
from kpatch_lab.verdict.races import Race
from kpatch_lab.verdict.trials import Trial


class ReproducerProbe:
    def __init__(self, bug: Bug, plan: Plan, policy: FailurePolicy, newest: BuiltKernel) -> None:
        self._bug, self._plan, self._policy = bug, plan, policy
        self._program = bug.program(newest)
        self._runners: dict[str, ReproRunner] = {}
        self.race: Race | None = None
        self._order, self._functions = plan.order, list[str]()
        self.title = bug.title  # the failure to look for, if the user has named it
        self.owners: dict[str, str] = {}  # the check that gave each title so far
        self.identity = digest(*self._program.files.values(), bug.title or "", str(plan.timeout))

    def find_order(self, newest: BootedKernel, trees: Trees | None) -> None:
        runner = self._runner(newest)
        self._functions = functions = suspected_functions(self._bug, trees)
        if not (self._order or always_crashes(runner)):
            search = search_with(runner, functions, self._plan.budget)
            if search.race is None:
                raise LabError(f"No order brings the crash. {search.why_none}".strip())
            self.race, self._order = search.race, search.race.order
            write_check(search.race, self._bug, runner)
        self.identity = digest(self.identity, self._order.model_dump_json() if self._order else "")

    def _runner(self, kernel: BootedKernel) -> ReproRunner:
        fresh = self._bug.runner(self._program, kernel, self._plan, self._policy)
        return self._runners.setdefault(kernel.built.side, fresh)

    def on(self, kernel: BootedKernel, wanted: str | None) -> RunTrial:
        runner = self._runner(kernel)
        # An unrelated warning must not end a run, also while nothing is wanted yet.
        runner.wanted = wanted or ""
        runner.order = order = self._order
        # The race may be older than the statement's wording, or than its function's name.
        if order and not modules_with(runner.sources, order.held):
            search = search_with(runner, self._functions, self._plan.budget)
            if search.is_unfinished:
                raise SeriesError(FindingKind.RACE, search.doubt)
            runner.order = search.race.order if search.race else None
        return runner.trial

    def experiment(self, step: Step, bad: BootedKernel, wanted: str, more: More) -> Experiment:
        like = replace(self._runner(bad), wanted=wanted)
        return Experiment.like(like, self._plan, step.recipe(), step.side, more)

    def crashes(self, side: str) -> list[Crash]:
        return list(self._runners[side].crashes.values()) if side in self._runners else []


class ChecksProbe:
    title: str | None = None

    def __init__(
        self,
        suite: Suite,
        checks: Sequence[Check],
        kernels: Kernels,
        policy: FailurePolicy,
        newest: BuiltKernel,
    ) -> None:
        self._suite, self._checks, self._headers = suite, checks, newest.kernel.headers
        self._kernels, self._policy = kernels, policy
        self.owners: dict[str, str] = {}
        self._crashes: dict[str, dict[str, Crash]] = {}
        # The files that the checks read are watched apart.
        self.identity = digest(*map(str, suite.paths), *(check.id for check in checks))

    def on(self, kernel: BootedKernel, wanted: str | None) -> RunTrial:
        built, wanted_check = kernel.built, self.owners.get(wanted or "")
        checks = [check for check in self._checks if wanted_check in (None, check.id)]
        target = check_target(
            self._kernels, built, checks, self._headers, kernel.logs, kernel.late, self._policy
        )

        def trial(_: threading.Event) -> Trial:
            runs = [run for (run,) in self._suite.run(checks, target, 1, "").values()]
            if broken := next((run for run in runs if run.status is Status.ERROR), None):
                raise LabError(f"{broken.id} could not be judged: {broken.message}")
            for crash in (crash for run in runs for crash in run.crashes):
                self._crashes.setdefault(built.side, {}).setdefault(crash.title, crash)
            owners = {f"{run.id}: {title}": run.id for run in runs for title in _titles(run)}
            self.owners |= owners
            return Trial(titles=tuple(owners), whole=all(map(_is_complete, runs)))

        return trial

    def crashes(self, side: str) -> list[Crash]:
        return list(self._crashes.get(side, {}).values())


Probe = ReproducerProbe | ChecksProbe


def _titles(run: Observation) -> list[str]:
    crashes = [crash.title for crash in run.crashes]
    if run.failure is Failure.CHECK:
        return ["it fails", *crashes]
    return crashes or ([f"it ends in a {run.failure}"] if run.failure else [])


def _is_complete(run: Observation) -> bool:
    return run.failure in (None, Failure.WARNING) and not (run.body_skipped or run.detectors_off)
