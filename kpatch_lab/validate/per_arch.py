"""The part of a run that needs compilers and guests: one job for each architecture."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from kpatch_lab.core import events
from kpatch_lab.core.arch import Arch
from kpatch_lab.observe.facts import Fact, attempt, coverage_in, of_type
from kpatch_lab.observe.output import OutputDirectory
from kpatch_lab.prepare.host_setup import HostSetup, prepare_host
from kpatch_lab.prepare.plan import RunPlan
from kpatch_lab.series.model import Series
from kpatch_lab.validate.comparison import compare_kernels
from kpatch_lab.validate.compile_only import compile_only
from kpatch_lab.validate.generated_mutants import Mutator
from kpatch_lab.validate.job import ArchJob
from kpatch_lab.validate.mutants import try_mutants
from kpatch_lab.validate.portability import NARROW, compile_for_32_bits
from kpatch_lab.verdict.decide import any_fails
from kpatch_lab.verdict.result import CheckResult, GeneratedMutant

# What the jobs found, and whether each came to its end.
RunJobs = Callable[[Sequence[ArchJob], OutputDirectory], tuple[list[Fact], bool]]
# Given the series, its architectures and whether it is sandboxed, it refuses what it cannot run.
Workers = Callable[[RunPlan, Series, Sequence[Arch], bool], RunJobs]


def this_host(plan: RunPlan, series: Series, arches: Sequence[Arch], sandboxed: bool) -> RunJobs:
    return partial(run_jobs, [prepare_host(arch, series, plan, sandboxed) for arch in arches])


def run_jobs(
    hosts: Sequence[HostSetup], jobs: Sequence[ArchJob], out: OutputDirectory
) -> tuple[list[Fact], bool]:
    facts: list[Fact] = []
    finished = []
    for host, job in zip(hosts, jobs, strict=True):
        found, comparison = attempt(compare_kernels(job, host, out), job.arch)
        facts += found
        finished += [(job, comparison)] if comparison else []
    for job, comparison in finished:
        if derived := comparison.runner.kernels.given_up:
            stage = compile_only(derived, coverage_in(facts), job.builds_each_patch, job.policy)
            facts += attempt(stage, job.arch)[0]
    for job, comparison in finished:
        facts += attempt(compile_for_32_bits(job, comparison.runner.kernels.host), NARROW)[0]
    if len(finished) < len(jobs):
        return facts, False
    for job, comparison in finished:
        facts += attempt(try_mutants(job.mutants, comparison), job.arch)[0]

    plan = jobs[0].plan
    if plan.generates_mutants and any_fails(of_type(facts, CheckResult)):
        events.note("No mutants were generated, since the series fails its checks as it is.")
    elif plan.generates_mutants:
        # What an architecture leaves of its share of the time goes to the next.
        deadline = time.monotonic() + plan.mutant_budget
        for done, (job, comparison) in enumerate(finished):
            share = (deadline - time.monotonic()) / (len(finished) - done)
            mutator = Mutator(comparison, of_type(facts, GeneratedMutant))
            facts += attempt(mutator.run(plan.seed, share), job.arch)[0]
    return facts, True
