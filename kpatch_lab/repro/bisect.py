"""Finds the first patch or commit at which a check or a reproducer goes bad, or good."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from kpatch_lab.checks.pytest_runner import Suite
from kpatch_lab.checks.reads import recording
from kpatch_lab.core import events
from kpatch_lab.core.cache import digest
from kpatch_lab.core.errors import InputError, LabError, SeriesError
from kpatch_lab.core.text import counted
from kpatch_lab.crash.model import Crash
from kpatch_lab.observe.boot import failure_policy_for
from kpatch_lab.observe.facts import (
    Fact,
    SeriesUnderTest,
    Yielding,
    base_info,
    of_type,
    result_fields,
)
from kpatch_lab.observe.output import FinishedRun, OutputDirectory, run_to_result
from kpatch_lab.prepare.fingerprint import lab_fingerprint
from kpatch_lab.prepare.inputs import series_to_judge
from kpatch_lab.prepare.pipeline import prepare_kernels
from kpatch_lab.prepare.plan import BisectPlan, Plan
from kpatch_lab.repro.bisect_journal import BisectJournal
from kpatch_lab.repro.bisect_probes import ChecksProbe, ReproducerProbe
from kpatch_lab.repro.bisect_steps import Choose, HistorySteps, PatchSteps, Step, Steps
from kpatch_lab.repro.bug import Bug
from kpatch_lab.repro.experiments import Experimenter, More
from kpatch_lab.repro.kernel_choice import KernelChoice
from kpatch_lab.repro.runner import boot_for_trials
from kpatch_lab.repro.syzbot import reported_history, with_its_machine
from kpatch_lab.series.gitrange import History, history_of_range
from kpatch_lab.series.model import Series
from kpatch_lab.verdict.investigation import BisectResult, StepResult, StepState, Suspect
from kpatch_lab.verdict.races import Race
from kpatch_lab.verdict.rates import clean_runs_needed
from kpatch_lab.verdict.result import Finding, Verdict
from kpatch_lab.verdict.trials import (
    commonest,
    is_present,
    more_for_a_rate,
    more_to_be_gone,
    tally,
    titles_of,
)


def bisect(plan: BisectPlan, cluster: Experimenter | None = None) -> FinishedRun:
    out = OutputDirectory(plan.out)
    search = _Search(with_its_machine(plan), cluster)
    with recording([out.path]):
        finished = run_to_result(plan, out, _stages(out, search), search.result)
    return replace(finished, plan=search.plan)


def _stages(out: OutputDirectory, search: "_Search") -> Yielding[None]:
    bug = Bug.of(search.plan) if search.plan.reproducer else None
    plan = _with_the_reports_range(search.plan)
    history = history_of_range(plan.names, plan.tree, always=plan.syzbot is not None)
    if history and (plan.requires or plan.base):
        raise InputError("This range is bisected as history, without --base or --requires.")
    series = history.series if history else series_to_judge(plan)
    yield SeriesUnderTest(series)
    if not history and not series.patches:
        raise InputError("The series has no patches, so there is nothing to bisect.")
    if bug:
        plan = bug.with_its_abi(plan)
        plan = KernelChoice(bug, out).with_its_config(plan, _bad_end(plan, series, history))
        search.plan = plan if plan.syzbot else search.plan
    elif not plan.check_paths(series):
        raise InputError("Say what goes bad: give --checks PATH or --repro REPRODUCER.")
    arch = plan.one_architecture(series).name
    suite = Suite(plan.check_paths(series), series.fixtures, arch, plan.keyword)
    checks = [] if bug else [check for check in suite.collect() if not check.measures]
    if not bug and not checks:
        raise InputError("These checks only measure, and `bisect` needs one that fails.")

    kernels = prepare_kernels(series, plan, markers=[check.guest for check in checks])
    trees = kernels.trees
    yield base_info(plan.base, trees.found, trees)
    steps = (
        HistorySteps(kernels, history.repository, history.tip) if history else PatchSteps(kernels)
    )
    try:
        if history:  # only the bad end has to have each option that was asked for
            _ = (steps.first if plan.fixed else steps.last).recipe().kernels.patched_config
        first, last = (step.build(step.side) for step in (steps.first, steps.last))
    except SeriesError as error:
        raise LabError(f"An end of the range cannot be tried. {error}") from error
    bad = first if plan.fixed else last
    policy = failure_policy_for(trees, bad.source)  # only the bad end's crashes are shown
    probe = (
        ReproducerProbe(bug, plan, policy, bad)
        if bug
        else ChecksProbe(suite, checks, kernels, policy, last)
    )
    if plan.races and isinstance(probe, ReproducerProbe):
        probe.find_order(boot_for_trials(bad, policy, out.for_kernel(bad)), trees)
        search.race = probe.race
    settings = kernels.host.settings.model_dump_json()
    ends = first.kernel.key, last.kernel.key, steps.last.suspect.commit, str(plan.fixed)
    search.run(
        steps, BisectJournal(probe, out, digest(lab_fingerprint(), *ends, probe.identity, settings))
    )


def _with_the_reports_range(plan: BisectPlan) -> BisectPlan:
    """Without a range, --base is the good end, and the reported commit the bad one."""
    if plan.names or not plan.syzbot:
        return plan
    if plan.fixed:
        raise InputError(
            f"--fixed needs a range that starts with the bug: {plan.syzbot.commit[:12]}..HEAD, say."
        )
    if not plan.base:
        raise InputError("Name a tag or commit that lacks the bug with --base, or give a range.")
    tree, commits = reported_history(plan.syzbot, plan.tree, plan.base)
    return replace(plan, names=(commits,), tree=tree, base=None)


def _bad_end(plan: BisectPlan, series: Series, history: History | None) -> Series:
    if plan.fixed:
        return replace(series, patches=())
    return replace(series, base=history.tip) if history else series


@dataclass
class _Search:
    plan: BisectPlan
    cluster: Experimenter | None
    wanted: str | None = None
    needed: int | None = None
    race: Race | None = None
    steps: list[StepResult] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    crashes: list[Crash] = field(default_factory=list)

    def run(self, steps: Steps, journal: BisectJournal) -> None:
        fixed = self.plan.fixed
        good, bad = (steps.last, steps.first) if fixed else (steps.first, steps.last)
        self._confirm_the_bad_end(journal, good, bad)
        if self._has_it(journal, good) is not False:
            journal.forget()
            step = self.steps[-1]
            why = (
                f"It has the failure too: {self.wanted}."
                if step.state is StepState.BAD
                else step.why
            )
            raise LabError(f"{_end(good)} is not good, so there is nothing to bisect. {why}")

        def is_new(step: Step) -> bool | None:
            return None if (has_it := self._has_it(journal, step)) is None else has_it != fixed

        self.suspects = steps.search(is_new, self._chooser(journal, bad))
        journal.forget()

    @property
    def _more(self) -> More:
        assert self.wanted and self.needed
        return partial(more_to_be_gone, wanted=self.wanted, needed=self.needed)

    def _chooser(self, journal: BisectJournal, bad: Step) -> Choose:
        on_workers = None
        if self.cluster and self.wanted and isinstance(journal.probe, ReproducerProbe):
            booted = journal.boot(bad.build(bad.side))
            make = partial(
                journal.probe.experiment, bad=booted, wanted=self.wanted, more=self._more
            )
            on_workers = partial(journal.try_on_workers, self.cluster, make)

        def choose(best: Step, untried: Sequence[Step]) -> Step:
            events.note(f"{counted(len(untried), 'step')} left to choose from.")
            return on_workers(untried) if on_workers else best

        return choose

    def _confirm_the_bad_end(self, journal: BisectJournal, good: Step, bad: Step) -> None:
        named, known = journal.probe.title, set[str]()
        try:
            if not named:
                known = titles_of(journal.sample(good, None, lambda trials: int(not trials)))
            trials = journal.sample(
                bad,
                named,
                lambda trials: more_for_a_rate(
                    trials, named or commonest(trials, known), self.plan.repeat
                ),
            )
        except SeriesError as error:
            raise LabError(f"An end of the range cannot be tried. {error}") from error
        self.wanted = named or commonest(trials, known) or commonest(trials)
        counts = tally(trials, self.wanted)
        state = StepState.BAD if counts.reproduced else StepState.GOOD
        self.steps.append(StepResult(**dict(bad.suspect), state=state, tally=counts))
        self.crashes = journal.probe.crashes(bad.side)
        self.needed = clean_runs_needed(counts.reproduced, counts.runs)
        if self.needed is None:
            journal.forget()
            instead = "".join(f" It had {title}." for title in list(counts.different)[:1])
            raise LabError(
                f"{_end(bad)} failed in {counts.reproduced} of {counts.runs} runs, which is too "
                f"few to bisect.{instead} Raise --repeat or --timeout."
            )
        if others := sorted(counts.different.keys() | titles_of(trials) - {self.wanted}):
            events.note(f"Bisecting {self.wanted}. Left aside: {'; '.join(others)}.")
        journal.keep(bad, self.wanted, trials)

    def _has_it(self, journal: BisectJournal, step: Step) -> bool | None:
        wanted, needed = self.wanted, self.needed
        assert wanted and needed
        skipped = StepResult(**dict(step.suspect), state=StepState.SKIPPED)
        try:
            trials = journal.sample(step, wanted, self._more)
        except SeriesError as error:
            self.steps.append(skipped.model_copy(update={"why": str(error)}))
            return None
        answer, counts = is_present(trials, wanted, needed), tally(trials, wanted)
        other = next(iter(counts.different), "the check is skipped, or a detector is off")
        state = {True: StepState.BAD, False: StepState.GOOD, None: StepState.SKIPPED}[answer]
        why = f"Too few of its runs get far enough: {other}." if answer is None else ""
        if not why and (twin := journal.twin_of(step)) is not None:
            why = f"Its code is that of step {twin}, whose runs count for it."
        self.steps.append(skipped.model_copy(update={"state": state, "why": why, "tally": counts}))
        return answer

    def result(self, plan: Plan, facts: Sequence[Fact]) -> BisectResult:
        found = len(self.suspects) == 1
        cause = next((finding.message for finding in of_type(facts, Finding)), "")
        if len(self.suspects) > 1:
            numbers = {suspect.number for suspect in self.suspects}
            whys = (
                f"{step.number}: {step.why}"
                for step in self.steps
                if step.state is StepState.SKIPPED and step.number in numbers
            )
            cause = "\n".join([f"{len(numbers)} suspects cannot be told apart.", *whys])
        return BisectResult(
            **result_fields(plan, facts, Verdict.PASS if found else Verdict.INCONCLUSIVE, cause),
            title=self.wanted,
            first_bad=self.suspects[0] if found and not self.plan.fixed else None,
            first_fixed=self.suspects[0] if found and self.plan.fixed else None,
            remaining=() if found else tuple(self.suspects),
            clean_runs_needed=self.needed,
            steps=tuple(self.steps),
            crashes=tuple(self.crashes),
            race=self.race,
        )


def _end(step: Step) -> str:
    return "The last step" if step.suspect.number else "The base"
