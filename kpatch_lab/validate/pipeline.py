"""From a plan to its verdict."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from kpatch_lab.checks.pytest_process import starting_ahead
from kpatch_lab.core import events
from kpatch_lab.core.arch import Arch
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.core.policy import read_policy
from kpatch_lab.observe.facts import (
    Fact,
    SeriesUnderTest,
    Yielding,
    base_info,
    coverage_in,
    inconclusive,
    make_result,
    of_type,
)
from kpatch_lab.observe.marked_diff import marked_diff
from kpatch_lab.observe.output import FinishedRun, OutputDirectory, run_to_result
from kpatch_lab.prepare.config.in_tree_config import choose_in_tree, refuse_unknown_targets
from kpatch_lab.prepare.inputs import revision_to_compare, series_to_judge
from kpatch_lab.prepare.plan import Measuring, RunPlan
from kpatch_lab.prepare.trees import NoBaseFits, Trees, compared_with, prepare_trees
from kpatch_lab.prepare.trust import wants_sandbox
from kpatch_lab.series.reader import read_mutants
from kpatch_lab.source.unbuilt import unbuilt_code
from kpatch_lab.validate.job import ArchJob
from kpatch_lab.validate.measuring import check_of
from kpatch_lab.validate.mutants import assign_mutants, report_generated
from kpatch_lab.validate.per_arch import Workers, this_host
from kpatch_lab.validate.review import history_of, review_series
from kpatch_lab.validate.selection import refuse_unknown_options, select_checks
from kpatch_lab.verdict.evidence import Scope, judge_evidence
from kpatch_lab.verdict.result import BaseInfo, CheckOrigin, CheckResult, GeneratedMutant, Outcome

_NO_PATCHES = "The series has no patches yet, so both sides are the base."
_NOT_ITS_BASE = (
    "The series' own base, {}, is unavailable, and a gate does not judge it on another. "
    "Name a repository that has it with --tree, or choose a base with --base."
)


def validate(plan: RunPlan, cluster: AbstractContextManager[Workers] | None = None) -> FinishedRun:
    out = OutputDirectory(plan.out)

    def stages() -> Yielding[None]:
        idle = cluster or plan.measuring is Measuring.ONLY  # imports would disturb a timed run
        with (
            check_of(plan.script) as written,
            starting_ahead(0 if idle else 2),
            cluster or nullcontext(this_host) as workers,
        ):
            yield from _stages(replace(plan, checks=written or plan.checks), workers, out)

    return run_to_result(plan, out, stages(), make_result)


def _stages(plan: RunPlan, workers: Workers, out: OutputDirectory) -> Yielding[None]:
    """Whatever can be refused is refused before the first build."""
    tested = yield from _read_series(plan)
    series, architectures = tested.series, plan.architectures(tested.series)
    mutants = read_mutants(series) if plan.mutants else ()
    checks = yield from select_checks(plan, tested, architectures)
    assigned, refused = assign_mutants(mutants, checks)
    sandboxed = wants_sandbox(plan, [series, *filter(None, [tested.second])])
    run_jobs = workers(plan, series, architectures, sandboxed)

    trees = yield from _find_trees(plan, tested)
    if trees is None:
        return
    refuse_unknown_options(trees, checks)
    refuse_unknown_targets(trees, choose_in_tree(series, plan))
    if plan.reviews:
        yield from review_series(trees, tested.policy, history_of(series, plan), sandboxed)

    jobs = [
        ArchJob(plan, series, tested.policy, trees, sandboxed, suite, own, assigned[suite])
        for suite, own in checks.items()
    ]
    facts, complete = run_jobs(jobs, out)
    yield from (fact for fact in facts if not isinstance(fact, GeneratedMutant))
    yield from marked_diff(trees, coverage_in(facts))
    if complete:
        yield from _judge_coverage(jobs[0], architectures, facts)
        yield from refused
    yield from report_generated(plan, facts, complete)


def _read_series(plan: RunPlan) -> Yielding[SeriesUnderTest]:
    given = read_policy(plan.policy) if plan.policy else None
    series = series_to_judge(plan)
    policy = series.policy.overridden_by(given) if given else series.policy
    yield SeriesUnderTest(series, None, policy)
    yield BaseInfo(declared=plan.declared_base(series))
    yield (tested := SeriesUnderTest(series, revision_to_compare(plan), policy))
    return tested


def _find_trees(plan: RunPlan, tested: SeriesUnderTest) -> Yielding[Trees | None]:
    series, other, declared = tested.series, tested.second, plan.declared_base(tested.series)
    try:
        trees = prepare_trees(Cache.open(), series, plan)
    except NoBaseFits as error:
        yield base_info(declared, error.base)
        raise
    base = base_info(declared, trees.found, trees)
    yield base.model_copy(update={"against": other and f"{other.title} (v{other.revision})"})
    trees = compared_with(trees, other, plan) if other else trees
    if trees.substitute and not plan.trusts_series:
        yield inconclusive(FindingKind.BASE, _NOT_ITS_BASE.format((declared or "")[:12]))
        return None
    if not series.patches and not plan.module:
        yield inconclusive(FindingKind.EMPTY, _NO_PATCHES)
    return trees


def _judge_coverage(
    job: ArchJob, architectures: Sequence[Arch], facts: Sequence[Fact]
) -> Yielding[None]:
    trees, traced = job.trees, job.plan.traces_coverage
    chosen = choose_in_tree(job.series, job.plan).kselftest
    selftests = [entry for entry in chosen if ":" not in entry]  # those that run whole
    scope = Scope(
        trees.changed,
        trees.changed_code if traced else (),
        unbuilt_code(trees.store, trees.parent, trees.patched, trees.changed, selftests),
        [arch.kernel_arch for arch in architectures],
        any(
            check.outcome is Outcome.FIXED and check.origin is not CheckOrigin.EXERCISE
            for check in of_type(facts, CheckResult)
        ),
    )
    if scope.unbuilt:
        events.note(f"No part of a kernel, and so not traced: {', '.join(scope.unbuilt)}.")
    findings, summary = judge_evidence(scope, coverage_in(facts), job.policy)
    yield from findings
    if traced:
        yield summary
