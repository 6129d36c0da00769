"""One kernel that has all the drawn changes, and runs of exercises on it that are kept."""

import pickle
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from drawn_changes import Change, write_series

from kpatch_lab.build.config.request import format_options
from kpatch_lab.build.objects.compiled_lines import compiled_lines
from kpatch_lab.core.cache import Cache, digest
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.exercise.trial import ExerciseRun, target_for, try_exercise
from kpatch_lab.observe.boot import failure_policy_for
from kpatch_lab.observe.coverage import tracing
from kpatch_lab.observe.late_watch import late_watch
from kpatch_lab.postmortem.late_boot import idle_boot
from kpatch_lab.prepare.config.derive import derived_kernels
from kpatch_lab.prepare.exercises import choose_exercises, lacks, with_exercise_config
from kpatch_lab.prepare.host_setup import prepare_host
from kpatch_lab.prepare.inputs import series_to_judge
from kpatch_lab.prepare.kernels import BuiltKernel, Kernels
from kpatch_lab.prepare.plan import GatePlan
from kpatch_lab.prepare.trees import prepare_trees
from kpatch_lab.suites.cases import skipped
from kpatch_lab.suites.target import SuiteTarget
from kpatch_lab.verdict.lines import Coverage
from kpatch_lab.verdict.observation import Status


@dataclass(frozen=True)
class Run:
    coverage: Coverage  # without the boot
    trial: ExerciseRun


@dataclass(frozen=True)
class UnionKernel:
    built: BuiltKernel
    compiled: Coverage
    logs: Path
    kernels: Kernels

    def with_files(self, files, given):
        """The same config, with other texts for some files."""
        store, source = self.built.trees.store, self.built.source
        old = {path: store.read(source, path).decode() for path in files}
        trees = prepare(Change("other", (), old, files, False), given.out / "other", given)[2]
        kernel = self.kernels.builder.build(trees.patched, self.kernels.patched_config, "the bugs")
        built = replace(self.built, kernel=kernel, trees=trees, source=trees.patched)
        return replace(self, built=built)

    def kept(self, make, *key):
        file = self.logs / digest(self.built.kernel.key, repr(key))
        if not file.exists():
            file.write_bytes(pickle.dumps(make()))
        return pickle.loads(file.read_bytes())

    def watch(self, trees=None):
        host, kernel = self.built.host, self.built.kernel
        snapshot = host.launcher.emulating().snapshot(kernel, host.settings)
        return late_watch(trees, idle_boot(host.launcher.cache, snapshot), kernel)

    def target(self, late, trace=None, cmdline=""):
        built, host = self.built, self.built.host
        settings = host.settings.overridden_by(GuestSettings(cmdline=cmdline))
        policy = failure_policy_for(built.trees, built.source)
        launcher = host.launcher.emulating()
        return SuiteTarget(launcher, built.kernel, settings, self.logs, late, trace, policy)

    @contextmanager
    def traced(self, late):
        with tracing(self.built, self.built.trees.changed_code) as tracer:
            yield tracer, self.target(late, tracer.trace)

    def boot(self):
        def make():
            with self.traced(self.watch()) as (tracer, target):
                tracer.boot(lambda trace: replace(target, trace=trace).snapshot)
                return tracer.coverage()

        return self.kept(make, "boot")

    def run(self, exercise, modules=()):
        """`modules` are the changed ones, which the script gets and which are then unloaded."""

        def make():
            if lacking := lacks(self.built.host, self.built.kernel, exercise):
                return Run(Coverage(), ExerciseRun(skipped(exercise.id, f"it needs {lacking}")))
            late = self.watch().model_copy(update={"modules": modules})
            with self.traced(late) as (tracer, target):
                trial = try_exercise(target_for(exercise, target), exercise)
                seen = trial.seen
                print(f"{exercise.name}: {seen.status} in {seen.seconds:.0f} s", flush=True)
                is_judged = seen.status is not Status.ERROR
                return Run(tracer.coverage(boots=False) if is_judged else Coverage(), trial)

        return self.kept(make, exercise.name, exercise.key, modules)


def prepare(change, directory, given):
    series, undo = write_series(change, directory, change.new)
    base = given.range.partition("..")[2]
    requires = (str(undo),) if undo else ()
    plan = GatePlan(names=(str(series),), requires=requires, base=base, budget=given.budget)
    series = series_to_judge(plan)
    return plan, series, prepare_trees(Cache.open(), series, plan)


def build_union(changes, given):
    """The kernel, and each change's trees and exercises."""
    old = {path: text for change in changes for path, text in change.old.items()}
    new = {path: text for change in changes for path, text in change.new.items()}
    plan, series, trees = prepare(Change("all", (), old, new, True), given.out / "all", given)
    host = prepare_host(plan.one_architecture(series), series, plan, sandboxed=False)
    each = []
    for number, change in enumerate(changes):
        own = prepare(change, given.out / str(number), given)[2]
        each.append((own, exercises := choose_exercises(plan, own, host.arch)))
        host = with_exercise_config(host, plan, exercises)
    kernels = derived_kernels(Kernels(host, trees))
    built = kernels.built("patched")
    (given.out / "config").write_text(format_options(kernels.patched_config))
    added = compiled_lines(kernels.builder, trees.patched, built.kernel, trees.changed.added)
    # Which of the removed lines were compiled would take a base to tell.
    removed = {path: dict.fromkeys(lines, True) for path, lines in trees.changed.removed.items()}
    compiled = Coverage(set(built.kernel.compiled_files), added, removed)
    (logs := given.out / "runs").mkdir(exist_ok=True)
    return UnionKernel(built, compiled, logs, kernels), each
