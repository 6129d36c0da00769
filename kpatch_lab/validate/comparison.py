"""Base against patched, on one architecture."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

from kpatch_lab.checks.pytest_process import starting_the_rest
from kpatch_lab.core import events
from kpatch_lab.core.errors import SeriesError
from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.crash.reports import new_reports
from kpatch_lab.crash.text import crash_detail
from kpatch_lab.exercise.catalogue import Exercise
from kpatch_lab.observe.coverage import CoverageTracer, compiled_coverage, tracing
from kpatch_lab.observe.facts import Yielding
from kpatch_lab.observe.output import OutputDirectory
from kpatch_lab.observe.runner import KernelRunner
from kpatch_lab.postmortem.boot_reports import BUILT_IN, Boot, built_in_runs
from kpatch_lab.prepare.config.in_tree_config import choose_in_tree
from kpatch_lab.prepare.exercises import choose_exercises, with_exercise_config
from kpatch_lab.prepare.host_setup import HostSetup
from kpatch_lab.prepare.kernels import BuiltKernel
from kpatch_lab.prepare.pipeline import prepare_kernels
from kpatch_lab.suites.cases import mere_summaries
from kpatch_lab.validate.blame import Blamer
from kpatch_lab.validate.each_patch import build_each_patch
from kpatch_lab.validate.entries import RequiredEntries
from kpatch_lab.validate.exercise_advice import blame, repeating_command, write_check
from kpatch_lab.validate.exercises import Exercised, Exerciser
from kpatch_lab.validate.job import ArchJob
from kpatch_lab.validate.measuring import measure
from kpatch_lab.validate.races import search_races
from kpatch_lab.validate.review import compare_structs
from kpatch_lab.verdict.compare import compare
from kpatch_lab.verdict.decide import check_verdict
from kpatch_lab.verdict.findings import (
    boot_findings,
    detector_findings,
    dropped_detector_findings,
    under_policy,
)
from kpatch_lab.verdict.lines import Coverage
from kpatch_lab.verdict.observation import Check, Runs
from kpatch_lab.verdict.result import Outcome, Verdict

_MOST_OBSTACLES = 8


@dataclass(frozen=True)
class Comparison:
    """What a mutant is held against."""

    runner: KernelRunner
    checks: Sequence[Check]
    patched_runs: Runs
    patched_boot: Boot
    coverage: Coverage


def compare_kernels(job: ArchJob, host: HostSetup, out: OutputDirectory) -> Yielding[Comparison]:
    checks = [check for check in job.checks if not check.measures]
    entries = RequiredEntries(job, checks)
    markers = [check.guest for check in job.checks]
    exercises = choose_exercises(job.plan, job.trees, host.arch)
    if job.adds_options_for_exercises:
        host = with_exercise_config(host, job.plan, exercises)
    kernels = prepare_kernels(
        job.series,
        job.plan,
        "base",
        host=host,
        trees=job.trees,
        markers=markers,
        may_use_modules=job.may_use_modules,
    )
    in_tree = choose_in_tree(job.series, job.plan)
    runner = KernelRunner(kernels, job.plan, job.suite, in_tree, out)

    base = runner.build("base")
    base_boot, blamer = runner.boot(base), None
    if job.builds_each_patch:
        blamer = Blamer(runner, base_boot, (yield from _build_each_patch(job, runner)))
    with starting_the_rest():
        patched = runner.build("patched")
    compiled = compiled_coverage(kernels)
    if blamer:
        yield from compare_structs(job.trees, base.kernel, patched.kernel)
        yield from under_policy(blamer.boot_each() if job.plan.boot_each else (), job.policy)
    traced = [*job.trees.changed_code, *entries.code] if job.plan.traces_coverage else []
    with tracing(patched, traced, with_callers=job.plan.exercises) as tracer:
        try:
            before, after, patched_boot = _observe_patched(job, runner, checks, tracer, entries)
        except SeriesError as error:
            yield compiled
            if blamer and error.kind is FindingKind.BOOT:
                error.patch = blamer.failed_boot()
            raise
        # Mutants are held against the checks alone.
        yield (coverage := compiled.narrowed_by(tracer.coverage()))
        if_proved = compiled.narrowed_by(tracer.coverage(trusts_exits=True))
        exercised = yield from _exercise(job, runner, exercises, tracer, compiled)
    before |= runner.observe(base, () if before else checks)
    if not checks:
        before = _built_in(runner, base, base_boot) | before
        after = _built_in(runner, patched, patched_boot) | after
    if measuring := [check for check in job.checks if check.measures]:
        on_base, on_patched = yield from measure(job, runner, measuring)
        before, after = before | on_base, after | on_patched

    known = {check.id: check for check in (*(checks or BUILT_IN), *measuring)}
    repeating = mere_summaries(before, after)
    of_tree = {
        name: Check(id=name, foreign=True) for name in before | after if name not in repeating
    }
    results = {
        check: compare(check, job.arch, before.get(check.id, []), after.get(check.id, []))
        for check in (known | of_tree | known).values()
    }
    yield from results.values()
    if any(result.outcome is Outcome.FIXED for result in results.values()):
        yield (coverage := if_proved)
    yield from (own.result for own in exercised)
    yield from runner.in_tree.findings(after)
    yield from entries.findings(after)
    # A check with guest settings of its own had a boot of its own.
    base_boot, patched_boot = base_boot.including_runs(before), patched_boot.including_runs(after)
    base_boot = base_boot.including_runs({own.result.id: own.base for own in exercised})
    patched_boot = patched_boot.including_runs({own.result.id: own.patched for own in exercised})
    yield from _boot_findings(runner, patched, base_boot, patched_boot, blamer)
    yield from dropped_detector_findings(job.arch, base.kernel.config, patched.kernel.config)
    if blamer and job.policy.regression != "off":
        worse = (check for check in results if results[check].outcome is Outcome.REGRESSED)
        regressed = [check for check in worse if check not in BUILT_IN]
        own = [check for check in regressed if check.id in known]
        run = partial(runner.check if own == regressed else runner.observe, checks=own)
        yield from under_policy(blamer.regressions(regressed, before, after, run), job.policy)
        failed = (own for own in exercised if check_verdict(own.result) is Verdict.FAIL)
        yield from under_policy((blame(own, blamer) for own in failed), job.policy)
    return Comparison(runner, checks, after, patched_boot, coverage)


def _build_each_patch(job: ArchJob, runner: KernelRunner) -> Yielding[list[int]]:
    """Returns the patches that do not build. It is fatal if the last is among them."""
    _ = runner.kernels.patched_config
    each = build_each_patch(runner.kernels, job.policy, job.plan.boot_each)
    errors = [finding for finding in each.findings if finding.kind is FindingKind.BUILD]
    fatal = errors[-1] if len(job.trees.patches) in each.broken else None
    yield from under_policy((found for found in each.findings if found is not fatal), job.policy)
    if each.broken:
        runner.keep_build_log("patched" if fatal else f"patch-{each.broken[-1]}", each.failed_log)
    if fatal:
        raise SeriesError(
            fatal.kind, fatal.message, patch=fatal.patch, file=fatal.file, line=fatal.line
        )
    return each.broken


def _exercise(
    job: ArchJob,
    runner: KernelRunner,
    exercises: Sequence[Exercise],
    tracer: CoverageTracer,
    compiled: Coverage,
) -> Yielding[list[Exercised]]:
    if not job.plan.exercises:
        return []
    exerciser, patched = Exerciser(job, runner, tracer, compiled), runner.kernels.built("patched")
    exercised = exerciser.run(exercises)
    yield (coverage := compiled.narrowed_by(tracer.coverage()))
    for own in exercised:
        if check_verdict(own.result) is not Verdict.PASS:
            events.note(f"To repeat it: {repeating_command(job.plan, job.arch, own.exercise)}")
    if job.plan.races:
        exercised += yield from search_races(job, runner, exerciser)
    for obstacle in islice(tracer.obstacles(), _MOST_OBSTACLES):
        events.note(obstacle)
    if (closest := exerciser.closest) and any(map(coverage.leaves_part_of, job.trees.changed_code)):
        modules = list(runner.suite_target(patched).late.modules)
        check = write_check(closest, modules, runner.out.for_kernel(patched))
        events.note(
            f"The exercise {closest.name} got closest. {check} has it as a check to finish."
        )
    return exercised


def _observe_patched(
    job: ArchJob,
    runner: KernelRunner,
    checks: Sequence[Check],
    tracer: CoverageTracer,
    entries: RequiredEntries,
) -> tuple[Runs, Runs, Boot]:
    """The base's runs, if they fit in while the patched kernel boots, and all of the latter's."""
    base, patched = map(runner.kernels.built, ("base", "patched"))
    host, boots = patched.host, list[Boot]()
    traced_boot = partial(tracer.boot, partial(runner.boot, patched))
    traced_apart = host.uses_kvm and tracer.trace  # only emulation can be traced

    def boot() -> None:
        boots.append(runner.boot(patched) if traced_apart else traced_boot())

    # Never beside a build: a base that failed under its load would make a check look fixed.
    early = checks if host.guests_at_once > 1 and not job.plan.on_failure else ()
    before = runner.check(base, early, meanwhile=boot)
    if not early:
        boot()
    if not traced_apart:
        return before, entries.observe(runner, checks, tracer), boots[0]
    after = runner.observe(patched, checks)
    events.note("For coverage, the checks also run once under emulation.")
    with suppress(SeriesError):  # only the run under KVM is judged
        traced_boot()
        entries.observe(runner, checks, tracer)
    return before, after, boots[0]


def _built_in(runner: KernelRunner, built: BuiltKernel, boot: Boot) -> Runs:
    return built_in_runs(boot, runner.failure_policy(built).decode(built.kernel, boot.reports))


def _boot_findings(
    runner: KernelRunner, patched: BuiltKernel, before: Boot, after: Boot, blamer: Blamer | None
) -> Yielding[None]:
    """The new reports get decoded traces."""
    new = new_reports(before.reports, after.reports)
    crashes = runner.failure_policy(patched).decode(patched.kernel, new)
    texts = dict(zip(new, map(crash_detail, crashes), strict=True))
    reports = [
        report.model_copy(update={"excerpt": texts.get(report, report.excerpt)})
        for report in after.reports
    ]
    guilty = blamer.boot_report if blamer else lambda _: None
    yield from boot_findings(runner.arch, before.reports, reports, guilty)
    yield from detector_findings(runner.arch, after.detectors_off)
