"""Runs the checks that measure on both kernels in turn, and compares what they read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from kpatch_lab.build.config.profiles import PLAIN
from kpatch_lab.build.kernel import Kernel
from kpatch_lab.core import events
from kpatch_lab.core.errors import LabError
from kpatch_lab.core.scratch import scratch_directory
from kpatch_lab.observe.facts import Yielding
from kpatch_lab.observe.runner import KernelRunner
from kpatch_lab.prepare.config.in_tree_config import InTreeChoice
from kpatch_lab.prepare.host_setup import prepare_host
from kpatch_lab.prepare.kernels import BuiltKernel
from kpatch_lab.prepare.pipeline import prepare_kernels
from kpatch_lab.probe.sizes import function_sizes
from kpatch_lab.validate.job import ArchJob
from kpatch_lab.verdict.cost import FEWEST_ROUNDS, cost_findings, measurements
from kpatch_lab.verdict.observation import Check, Runs
from kpatch_lab.verdict.result import SizeChange

_TIMED_ROUNDS = 10


@contextmanager
def check_of(script: str | None) -> Iterator[tuple[Path, ...]]:
    """A file with a check that measures `script`, if there is one."""
    if script is None:
        yield ()
        return
    with scratch_directory() as directory:
        path = directory / "test_command.py"
        path.write_text(f"def test_command(measure):\n    measure({script!a})\n")
        yield (path,)


def measure(
    job: ArchJob, runner: KernelRunner, checks: Sequence[Check]
) -> Yielding[tuple[Runs, Runs]]:
    runner, base, patched = _without_detectors(job, runner)
    default = _TIMED_ROUNDS if base.host.uses_kvm else FEWEST_ROUNDS
    rounds = job.plan.repeat if job.plan.repeat >= FEWEST_ROUNDS else default
    before: Runs = {check.id: [] for check in checks}
    after: Runs = {check.id: [] for check in checks}
    turns = [(base, before), (patched, after)]
    with events.stage("measure", f"measure both kernels ({job.arch})") as stage:
        for done in range(1, rounds + 1):
            for built, runs in turns:
                with events.unheard():
                    for name, observed in runner.check(built, checks, repeat=1).items():
                        runs[name] += observed
            turns.reverse()  # so that a host that drifts favours neither
            stage.progress(done, rounds, "rounds")
    found = [
        one for name in after for one in measurements(name, job.arch, before[name], after[name])
    ]
    yield from found
    yield from cost_findings(found, job.arch, job.policy.max_slowdown)
    yield from _size_changes(base.kernel, patched.kernel)
    return before, after


def _without_detectors(
    job: ArchJob, runner: KernelRunner
) -> tuple[KernelRunner, BuiltKernel, BuiltKernel]:
    """Unless the user or the series asked for them."""
    profile, kernels = job.plan.chosen_profile(job.series, PLAIN), runner.kernels
    if profile == job.plan.chosen_profile(job.series):
        return runner, kernels.built("base"), kernels.built("patched")
    plan = replace(job.plan, profile=profile)
    with events.unheard():
        host = prepare_host(kernels.host.arch, job.series, plan, job.sandboxed)
    markers = [check.guest for check in job.checks]
    plain = prepare_kernels(job.series, plan, "base", host=host, trees=job.trees, markers=markers)
    if plain.given_up and not kernels.given_up:
        raise LabError(
            "Without detectors the derived config does not work, so nothing was measured."
        )
    runner = KernelRunner(plain, plan, job.suite, InTreeChoice(), runner.out)
    base = runner.build("plain-base", lambda side: replace(plain.built("base"), side=side))
    patched = runner.build("plain-patched", lambda side: replace(plain.built("patched"), side=side))
    return runner, base, patched


def _size_changes(base: Kernel, patched: Kernel) -> list[SizeChange]:
    """The largest first."""
    before, after, arch = function_sizes(base), function_sizes(patched), base.arch.name
    return [
        SizeChange(function=name, arch=arch, before=before.get(name), after=after.get(name))
        for name in sorted({*before, *after}, key=lambda one: (-abs(after[one] - before[one]), one))
        if before[name] != after[name]
    ]
