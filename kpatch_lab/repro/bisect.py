"""Finds the first patch or commit at which a check or a reproducer goes bad."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kpatch_lab.checks.pytest_runner import Suite
from kpatch_lab.checks.reads import recording
from kpatch_lab.core import events
from kpatch_lab.core.cache import digest
from kpatch_lab.core.errors import InputError, LabError, SeriesError
from kpatch_lab.crash.model import Crash
from kpatch_lab.observe.boot import boot_kernel, failure_policy_for
from kpatch_lab.observe.facts import (
    Fact,
    SeriesUnderTest,
    Yielding,
    base_info,
    of_type,
    result_fields,
)
from kpatch_lab.observe.late_watch import late_watch
from kpatch_lab.observe.output import FinishedRun, OutputDirectory, run_to_result
from kpatch_lab.postmortem.late_boot import idle_boot
from kpatch_lab.prepare.fingerprint import lab_fingerprint
from kpatch_lab.prepare.inputs import series_to_judge
from kpatch_lab.prepare.pipeline import prepare_kernels
from kpatch_lab.prepare.plan import BisectPlan, Plan
from kpatch_lab.repro.bisect_journal import BisectJournal
from kpatch_lab.repro.bisect_probes import ChecksProbe, ReproducerProbe
from kpatch_lab.repro.bisect_steps import HistorySteps, PatchSteps, Step, Steps
from kpatch_lab.repro.bug import Bug
from kpatch_lab.repro.runner import BootedKernel
from kpatch_lab.series.gitrange import history_of_range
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


def bisect(plan: BisectPlan) -> FinishedRun:
    out = OutputDirectory(plan.out)
    search = _Search(plan.repeat)
    with recording([out.path]):
        return run_to_result(plan, out, _stages(plan, out, search), search.result)


def _stages(plan: BisectPlan, out: OutputDirectory, search: "_Search") -> Yielding[None]:
    history = history_of_range(plan.names, plan.tree)
    if history and (plan.requires or plan.base):
        raise InputError("This range is bisected as history, without --base or --requires.")
    series = history.series if history else series_to_judge(plan)
    yield SeriesUnderTest(series)
    if not history and not series.patches:
        raise InputError("The series has no patches, so there is nothing to bisect.")
    bug = Bug.read(plan.reproducer, plan.report) if plan.reproducer else None
    plan = bug.with_its_abi(plan) if bug else plan
    if not bug and not plan.check_paths(series):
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
    base = kernels.base  # the others are built on from it
    try:
        newest = steps.bad.build(steps.bad.side)
    except SeriesError as error:
        raise LabError(f"The last step cannot be tried. {error}") from error
    policy = failure_policy_for(trees, trees.patched)  # only the last step's crashes are shown
    probe = (
        ReproducerProbe(bug, plan, policy, newest)
        if bug
        else ChecksProbe(suite, checks, kernels, policy, newest)
    )
    if plan.races and isinstance(probe, ReproducerProbe):
        logs = out.for_kernel(newest)
        snapshot = boot_kernel(newest, policy, logs)
        idle = idle_boot(trees.store.cache, snapshot)
        late = late_watch(None, idle, newest.kernel)
        probe.find_order(BootedKernel(newest, snapshot, late, logs), trees)
        search.race = probe.race
    settings = kernels.host.settings.model_dump_json()
    key = digest(lab_fingerprint(), base.key, newest.kernel.key, probe.identity, settings)
    search.run(steps, BisectJournal(probe, out, key, None if history else trees))


@dataclass
class _Search:
    patience: int
    wanted: str | None = None
    needed: int | None = None
    race: Race | None = None
    steps: list[StepResult] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    crashes: list[Crash] = field(default_factory=list)

    def run(self, steps: Steps, journal: BisectJournal) -> None:
        self._confirm_the_bad_end(journal, steps)
        if self._judge(journal, steps.good) is not False:
            journal.forget()
            why = self.steps[-1].why or f"It has the failure too: {self.wanted}."
            raise LabError(f"The base is not good, so there is nothing to bisect. {why}")
        self.suspects = steps.search(lambda step: self._judge(journal, step))
        journal.forget()

    def _confirm_the_bad_end(self, journal: BisectJournal, steps: Steps) -> None:
        named, known = journal.probe.title, set[str]()
        try:
            if not named:
                known = titles_of(journal.sample(steps.good, None, lambda trials: int(not trials)))
            trials = journal.sample(
                steps.bad,
                named,
                lambda trials: more_for_a_rate(
                    trials, named or commonest(trials, known), self.patience
                ),
            )
        except SeriesError as error:
            raise LabError(f"An end of the range cannot be tried. {error}") from error
        self.wanted = named or commonest(trials, known) or commonest(trials)
        counts = tally(trials, self.wanted)
        state = StepState.BAD if counts.reproduced else StepState.GOOD
        self.steps.append(StepResult(**dict(steps.bad.suspect), state=state, tally=counts))
        self.crashes = journal.probe.crashes(steps.bad.side)
        self.needed = clean_runs_needed(counts.reproduced, counts.runs)
        if self.needed is None:
            journal.forget()
            instead = "".join(f" It had {title}." for title in list(counts.different)[:1])
            raise LabError(
                f"The last step failed in {counts.reproduced} of {counts.runs} runs, which is too "
                f"few to bisect.{instead} Raise --repeat or --timeout."
            )
        if others := sorted(counts.different.keys() | titles_of(trials) - {self.wanted}):
            events.note(f"Bisecting {self.wanted}. Left aside: {'; '.join(others)}.")

    def _judge(self, journal: BisectJournal, step: Step) -> bool | None:
        wanted, needed = self.wanted, self.needed
        assert wanted and needed
        skipped = StepResult(**dict(step.suspect), state=StepState.SKIPPED)
        try:
            trials = journal.sample(
                step, wanted, lambda trials: more_to_be_gone(trials, wanted, needed)
            )
        except SeriesError as error:
            self.steps.append(skipped.model_copy(update={"why": str(error)}))
            return None
        answer, counts = is_present(trials, wanted, needed), tally(trials, wanted)
        other = next(iter(counts.different), "the check is skipped, or a detector is off")
        state = {True: StepState.BAD, False: StepState.GOOD, None: StepState.SKIPPED}[answer]
        why = f"Too few of its runs get far enough: {other}." if answer is None else ""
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
                if step.why and step.number in numbers
            )
            cause = "\n".join([f"{len(numbers)} suspects cannot be told apart.", *whys])
        return BisectResult(
            **result_fields(plan, facts, Verdict.PASS if found else Verdict.INCONCLUSIVE, cause),
            title=self.wanted,
            first_bad=self.suspects[0] if found else None,
            remaining=() if found else tuple(self.suspects),
            clean_runs_needed=self.needed,
            steps=tuple(self.steps),
            crashes=tuple(self.crashes),
            race=self.race,
        )
