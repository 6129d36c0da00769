"""From a reproducer to the rate of its crash, and to whether a fix ends it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from kpatch_lab.core import events
from kpatch_lab.core.errors import InputError, SeriesError
from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.crash.reports import new_reports
from kpatch_lab.guest.snapshot import Snapshot
from kpatch_lab.guest.trace import Trace
from kpatch_lab.observe.boot import boot_kernel, failure_policy_for
from kpatch_lab.observe.coverage import CoverageTracer, tracing
from kpatch_lab.observe.facts import (
    Fact,
    SeriesUnderTest,
    Yielding,
    base_info,
    of_type,
    result_fields,
    series_in,
)
from kpatch_lab.observe.late_watch import late_watch
from kpatch_lab.observe.output import FinishedRun, OutputDirectory, run_to_result
from kpatch_lab.postmortem.boot_reports import read_boot
from kpatch_lab.postmortem.failure_policy import FailurePolicy
from kpatch_lab.postmortem.late_boot import LateBoot
from kpatch_lab.postmortem.late_reports import LateWatch
from kpatch_lab.prepare.inputs import series_to_boot
from kpatch_lab.prepare.kernels import BuiltKernel, Kernels
from kpatch_lab.prepare.pipeline import choose_kernel, prepare_kernels
from kpatch_lab.prepare.plan import Plan, ReproPlan
from kpatch_lab.prepare.trees import Trees
from kpatch_lab.repro.bug import Bug
from kpatch_lab.repro.experiments import Experimenter, ThisHost
from kpatch_lab.repro.fix_evidence import FixEvidence
from kpatch_lab.repro.follow_up import FollowUp, refuse_unfit_follow_up
from kpatch_lab.repro.kernel_choice import KernelChoice
from kpatch_lab.repro.races import always_crashes, search_with, suspected_functions, write_check
from kpatch_lab.repro.regression import StartSeries
from kpatch_lab.repro.runner import BootedKernel, ReproRunner, boot_for_trials
from kpatch_lab.repro.sampling import sample, sample_in_turn
from kpatch_lab.repro.syzbot import reported_commit, with_its_machine
from kpatch_lab.series.model import Series
from kpatch_lab.verdict.investigation import ReproOutcome, ReproResult
from kpatch_lab.verdict.races import Race
from kpatch_lab.verdict.rates import clean_runs_needed
from kpatch_lab.verdict.reproduction import Judgement, judge_fix, judge_reproduction, related_titles
from kpatch_lab.verdict.result import Finding, Severity
from kpatch_lab.verdict.trials import (
    Trial,
    commonest,
    more_for_a_rate,
    more_to_be_gone,
    tally,
    titles_of,
)


def reproduce(
    plan: ReproPlan, cluster: Experimenter | None = None, start_series: StartSeries | None = None
) -> FinishedRun:
    """The plan's series is what has the bug, and the fix goes on top of it."""
    bug = Bug.of(plan)
    refuse_unfit_follow_up(plan, bug)
    out = OutputDirectory(plan.out)
    work = _Reproduction(bug, with_its_machine(plan), out, cluster or ThisHost(), start_series)
    return replace(run_to_result(plan, out, work.stages(), work.result), plan=work.plan)


@dataclass
class _Reproduction:
    bug: Bug
    plan: ReproPlan
    out: OutputDirectory
    hosts: Experimenter
    start_series: StartSeries | None
    trials: dict[str, list[Trial]] = field(default_factory=dict)
    runners: dict[str, ReproRunner] = field(default_factory=dict)
    needed: int | None = None
    races: dict[str, Race] = field(default_factory=dict)
    objection: Judgement | None = None  # to a fix that the clean runs alone would confirm

    @property
    def wanted(self) -> str | None:
        return self.bug.title or commonest(self.trials.get("base", ()))

    def stages(self) -> Yielding[None]:
        yield SeriesUnderTest(Series(self.bug.reproducer.name))
        choice = KernelChoice(self.bug, self.out)
        self.plan = choice.on_syzbots_kernel(self.plan) or self.plan
        plan = self.bug.with_its_abi(self._on_its_commit())
        has_fix = bool(plan.fix or plan.stored_second)
        if has_fix and plan.kernel:
            raise InputError("A --fix has to be built, so it does not go with --kernel.")
        if plan.races and plan.kernel:
            raise InputError("--races needs the kernel's source, so it does not go with --kernel.")
        # Only a --tree that stands alone means its files as they are now.
        series = series_to_boot(plan, uncommitted=not (plan.base or has_fix))
        yield SeriesUnderTest(series)
        if (chosen := choice.with_its_config(plan, series)) is not plan:
            plan, self.plan = chosen, replace(chosen, base=self.plan.base)
        if not has_fix:
            built = replace(choose_kernel(series, plan), side="base")
            if built.trees:
                yield base_info(self.plan.base, built.trees.found, built.trees)
            policy = failure_policy_for(built.trees, built.source, on_failure=plan.on_failure)
            self._start_on_base(built, policy)
            self._find_order(built.trees)
            if plan.shrink or plan.shrink_config or plan.new:  # each needs to know the rate
                self._sample(built, self._runs_for_a_rate)
            else:
                self._sample(built, lambda trials: max(0, plan.repeat - len(trials)))
            self._follow_up(plan, series)
            return
        fix = series_to_boot(
            replace(plan, names=plan.fix, requires=(), stored_series=plan.stored_second)
        )
        if not fix.patches:
            raise InputError("The --fix has no patches.")
        if series.tree and not series.directory and not plan.base:  # a range of commits
            plan = replace(plan, tree=series.tree, base=series.base)
        parts = {part.patches: part for part in (*series.stack, *fix.requires) if part.patches}
        both = replace(fix, requires=tuple(parts.values()), arch=fix.arch or series.arch)
        yield SeriesUnderTest(series, fix, judged=both)
        kernels = prepare_kernels(both, plan, "base", with_parent=bool(series.patches))
        yield base_info(self.plan.base, kernels.trees.found, kernels.trees)
        yield from self._test_fix(series, fix, kernels)

    def _runs_for_a_rate(self, trials: Sequence[Trial]) -> int:
        repeat = self.plan.repeat
        return max(repeat - len(trials), more_for_a_rate(trials, self.wanted, repeat))

    def _on_its_commit(self) -> ReproPlan:
        plan = self.plan
        if not plan.syzbot or plan.base or plan.kernel:
            return self.bug.on_its_commit(plan)
        commit = reported_commit(plan.syzbot, plan.tree)
        events.note(f"The base is {commit[:12]}, which the report names.")
        return replace(plan, base=commit)

    def _follow_up(self, plan: ReproPlan, series: Series) -> None:
        counts = tally(self.trials["base"], self.wanted)
        if counts.reproduced:
            runner = replace(self.runners["base"], wanted=self.wanted)
            more = FollowUp(
                self.bug, plan, series, runner, counts, self.races.get("base"), self.out
            )
            more.run(self.hosts, self.start_series)
        elif plan.shrink or plan.shrink_config or plan.new:
            events.note("Nothing was written, since the crash did not come.")

    def _start_on_base(self, base: BuiltKernel, policy: FailurePolicy) -> LateBoot:
        program = self.bug.program(base)
        booted = boot_for_trials(base, policy, self.out.for_kernel(base))
        _note_boot_reports(base, booted.snapshot)
        self.runners["base"] = self.bug.runner(program, booted, self.plan, policy)
        return booted.idle

    def _test_fix(self, buggy: Series, fix: Series, kernels: Kernels) -> Yielding[None]:
        trees, base, repeat = kernels.trees, kernels.built("base"), self.plan.repeat
        of_the_bug = trees.of_requirement(buggy)
        idle = self._start_on_base(base, failure_policy_for(of_the_bug, trees.base))
        self._find_order(trees, of_the_bug)
        self._sample(base, self._runs_for_a_rate)
        counts = tally(self.trials["base"], self.wanted)
        if self.wanted is None or not counts.reproduced:
            return
        needed = clean_runs_needed(counts.reproduced, counts.runs)
        self.needed = None if needed is None else max(needed, repeat)
        crash, patched = self.runners["base"].crash_titled(self.wanted), kernels.built("patched")
        late = late_watch(trees, idle, patched.kernel, [crash.function] if crash else ())
        evidence = FixEvidence(kernels, crash, fix.policy)
        with tracing(patched, evidence.code) as tracer:
            self._sample_fix(patched, late, tracer)
            pending = {name for trial in self.trials["patched"] for name in trial.pending}
            self.objection = yield from evidence.objection(tracer, pending)
            if self.plan.races and self.wanted not in titles_of(self.trials["patched"]):
                self.objection = self._search_again(trees) or self.objection

    def _find_order(self, *changes: Trees | None) -> None:
        runner = self.runners["base"]
        runner.order = self.plan.order
        if self.plan.races and not runner.order:
            functions = suspected_functions(self.bug, *changes)
            if always_crashes(runner):
                return
            search = search_with(runner, functions, self.plan.budget)
            if search.race is None:
                events.note(f"No order was found that brings the crash. {search.why_none}".strip())
                return
            self.races["base"], runner.order = search.race, search.race.order
            write_check(search.race, self.bug, runner)

    def _search_again(self, trees: Trees) -> Judgement | None:
        """The fix may only have narrowed the window, or moved it. Any crash counts."""
        runner, order = replace(self.runners["patched"], wanted=""), self.runners["base"].order
        functions = [place.function for place in (order.held, *order.late)] if order else []
        functions += suspected_functions(self.bug, trees)
        judged = titles_of(self.trials["patched"])
        search = search_with(runner, dict.fromkeys(functions), self.plan.budget, judged)
        if race := search.race:
            self.races["patched"] = race
            write_check(race, self.bug, runner)
            return ReproOutcome.NOT_FIXED, (
                f"With the fix there is still a race: {race.title}, if a task is held at "
                f"{race.order.held}."
            )
        if search.doubt:
            return ReproOutcome.INCONCLUSIVE, f"The fixed kernel may still race. {search.doubt}"
        return None

    def _sample_fix(self, patched: BuiltKernel, late: LateWatch, tracer: CoverageTracer) -> None:
        host, buggy, wanted = patched.host, self.runners["base"], self.wanted
        assert wanted
        policy = failure_policy_for(patched.trees, patched.source, on_failure=self.plan.on_failure)
        boot, logs = partial(self._boot, patched, policy), self.out.for_kernel(patched)
        # Only emulation can be traced, and a race may need KVM.
        traced_apart = host.uses_kvm and tracer.trace is not None
        snapshot = boot(None) if traced_apart else tracer.boot(boot)
        if new := new_reports(
            read_boot(buggy.kernel.snapshot).reports, read_boot(snapshot).reports
        ):
            message = f"With the fix, the kernel reports at boot: {new[0].title}."
            raise SeriesError(FindingKind.BOOT, message)

        def runner(snapshot: Snapshot) -> ReproRunner:
            booted = BootedKernel(patched, snapshot, late, logs, buggy.kernel.idle)
            made = self.bug.runner(buggy.reproducer, booted, self.plan, policy)
            return replace(made, wanted=wanted, notes_waits=True, order=buggy.order)

        def more(trials: Sequence[Trial]) -> int:
            related = related_titles(self.trials["base"], trials, wanted)
            runs = self.needed or self.plan.repeat
            return 0 if related else more_to_be_gone(trials, wanted, runs)

        self.runners["patched"] = runner(snapshot)
        self._sample(patched, more)
        trials = self.trials["patched"]
        if traced_apart and not titles_of(trials):
            title = "run the reproducer under emulation, for coverage"
            traced, extra = runner(tracer.boot(boot)), list[Trial]()
            sample(traced.trial, extra, more, host.guests_at_once, title)
            trials += [trial for trial in extra if trial.titles]

    def _boot(
        self, built: BuiltKernel, policy: FailurePolicy, trace: Trace | None = None
    ) -> Snapshot:
        snapshot = boot_kernel(built, policy, self.out.for_kernel(built), trace)
        _note_boot_reports(built, snapshot)
        return snapshot

    def _sample(self, built: BuiltKernel, more: Callable[[Sequence[Trial]], int]) -> None:
        runner, trials = self.runners[built.side], self.trials.setdefault(built.side, [])
        title = f"run the reproducer on the {built.side} kernel"
        if runner.failure_policy.on_failure:
            sample_in_turn(runner.trial, trials, more, title)
        else:
            sample(runner.trial, trials, more, built.host.guests_at_once, title)

    def result(self, plan: Plan, facts: Sequence[Fact]) -> ReproResult:
        outcome, cause = self._judge(of_type(facts, Finding), bool(series_in(plan, facts).second))
        return ReproResult(
            **result_fields(plan, facts, outcome.verdict, cause),
            outcome=outcome,
            title=self.wanted,
            report=self.bug.report,
            tallies={side: tally(trials, self.wanted) for side, trials in self.trials.items()},
            clean_runs_needed=self.needed,
            races=self.races,
            crashes={side: tuple(own.crashes.values()) for side, own in self.runners.items()},
        )

    def _judge(self, findings: Sequence[Finding], has_fix: bool) -> Judgement:
        for finding in findings:
            # Without a fix, a series that does not build says nothing of the bug.
            if has_fix and finding.severity is Severity.FAIL:
                return ReproOutcome.NOT_FIXED, finding.message
            return ReproOutcome.INCONCLUSIVE, finding.message
        base = self.trials["base"]
        if not has_fix:
            return judge_reproduction(base, self.wanted)
        judged = judge_fix(base, self.trials.get("patched", ()), self.wanted, self.needed)
        return self.objection if judged[0] is ReproOutcome.FIXED and self.objection else judged


def _note_boot_reports(built: BuiltKernel, snapshot: Snapshot) -> None:
    for report in read_boot(snapshot).reports:
        events.note(f"At boot, the {built.side} kernel reported: {report.title}")
