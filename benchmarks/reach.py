"""How much of 40 real changes the exercises execute, from one kernel that has them all.

real_patches.py builds two kernels for each change. This builds the newer release once, runs each
exercise once, and credits a change with those that `gate` would choose for it within the budget.
It has no base and forces no failure, so it gives no verdicts.
"""

import argparse
import pickle
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice
from pathlib import Path

from drawn_changes import Change, between_releases, share, write_series

from kpatch_lab.build.config.request import format_options
from kpatch_lab.build.objects.changed_modules import changed_modules
from kpatch_lab.build.objects.compiled_lines import compiled_lines
from kpatch_lab.cli.progress import showing_progress
from kpatch_lab.core.cache import Cache, digest
from kpatch_lab.core.confined import set_confining
from kpatch_lab.core.policy import Policy
from kpatch_lab.exercise.catalogue import make_exercise, read_catalogue
from kpatch_lab.exercise.choice import MODULE
from kpatch_lab.exercise.trial import target_for, try_exercise
from kpatch_lab.observe.coverage import tracing
from kpatch_lab.postmortem.late_reports import LateWatch
from kpatch_lab.prepare.derive import derived_kernels
from kpatch_lab.prepare.exercises import choose_exercises, lacks, with_exercise_config
from kpatch_lab.prepare.host_setup import prepare_host
from kpatch_lab.prepare.inputs import series_to_judge
from kpatch_lab.prepare.kernels import Kernels
from kpatch_lab.prepare.plan import GatePlan
from kpatch_lab.prepare.trees import prepare_trees
from kpatch_lab.suites.target import SuiteTarget
from kpatch_lab.validate.exercises import SHARE_FOR_WAYS_IN
from kpatch_lab.verdict.evidence import Scope, judge_evidence
from kpatch_lab.verdict.lines import Coverage
from kpatch_lab.verdict.observation import Status


@dataclass(frozen=True)
class Run:
    coverage: Coverage  # without the boot
    seconds: float = 0
    status: Status = Status.PASSED
    message: str = ""


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the directory for logs and finished runs")
    parser.add_argument("range", help="OLD..NEW: two releases")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--budget", type=float, default=300)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--only-build", action="store_true")
    return parser.parse_args()


def prepare(change, directory, given):
    series, undo = write_series(change, directory, change.new)
    base = given.range.partition("..")[2]
    plan = GatePlan(names=(str(series),), requires=(str(undo),), base=base, budget=given.budget)
    series = series_to_judge(plan)
    return plan, series, prepare_trees(Cache.open(), series, plan)


def build(changes, given):
    """The kernel, which of the added lines it has, and each change's trees and exercises."""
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
    return built, Coverage(set(built.kernel.compiled_files), added, removed), each


def run(exercise):
    """None stands for a boot alone."""
    kept = LOGS / f"{digest(BUILT.kernel.key, repr(exercise), exercise.script if exercise else '')}"
    if not kept.exists():
        with tracing(BUILT, BUILT.trees.changed_code) as tracer:
            kept.write_bytes(pickle.dumps(traced(exercise, tracer)))
    return pickle.loads(kept.read_bytes())


def traced(exercise, tracer):
    host = BUILT.host
    launcher = host.launcher.emulating()
    target = SuiteTarget(launcher, BUILT.kernel, host.settings, LOGS, LateWatch(), tracer.trace)
    if exercise is None:
        tracer.boot(lambda trace: replace(target, trace=trace).snapshot)
        return Run(tracer.coverage())
    if lacking := lacks(host, BUILT.kernel, exercise):
        return Run(Coverage(), 0, Status.SKIPPED, f"it needs {lacking}")
    family, _, name = exercise.name.partition(":")
    target = replace(target, late=LateWatch(modules=(name,) * (family == MODULE)))
    seen = try_exercise(target_for(exercise, target), exercise).seen
    print(f"{exercise.name}: {seen.status} in {seen.seconds or 0:.0f} s {seen.message}", flush=True)
    coverage = Coverage() if seen.status is Status.ERROR else tracer.coverage(boots=False)
    return Run(coverage, seen.seconds or 0, seen.status, seen.message)


def is_entered(trees, coverage):
    return any(any(coverage.entered.get(path, {}).values()) for path in trees.changed.files)


def search(trees, exercises, runs, compiled, budget):
    """The exercises that `gate` would run. It ends early, with one that has not run yet."""
    modules = sorted(changed_modules(BUILT.kernel, dict.fromkeys(trees.changed.files, ())))
    loads = [make_exercise(read_catalogue(), f"{MODULE}:{name}") for name in modules]
    spent, coverage, chosen = 0, Coverage(), []
    for exercise in [*exercises[:1], *loads, *exercises[1:]]:
        is_done = coverage.entered and not any(
            map(compiled.narrowed_by(coverage).leaves_part_of, trees.changed_code)
        )
        if is_done or spent >= budget * (SHARE_FOR_WAYS_IN if is_entered(trees, coverage) else 1):
            break
        chosen.append(exercise)
        if exercise not in runs:
            break
        spent, coverage = spent + runs[exercise].seconds, coverage.merged(runs[exercise].coverage)
    return chosen


def counted(trees, coverage):
    scope = Scope(trees.changed, trees.changed_code, (), ["x86"], has_fixed_check=False)
    summary = judge_evidence(scope, coverage, Policy())[1]
    return is_entered(trees, coverage), summary.executed, summary.changed


def report(title, rows):
    entered, executed, changed = map(sum, zip(*rows, strict=True))
    print(f"{title}: entered {share(entered, len(rows))}; ran {share(executed, changed)}")


def main():
    global BUILT, LOGS  # the workers are forked
    given = arguments()
    given.out /= f"seed-{given.seed}"
    (LOGS := given.out / "runs").mkdir(parents=True, exist_ok=True)
    set_confining(False)  # both trees are releases of Linux
    changes = list(islice(between_releases(*given.range.split(".."), given.seed), given.count))
    with showing_progress():
        BUILT, compiled, each = build(changes, given)
    if given.only_build:
        return
    runs = {None: run(None)}
    with ProcessPoolExecutor(given.jobs) as pool:
        while True:
            chosen = [search(*own, runs, compiled, given.budget) for own in each]
            if not (new := list({one: 0 for own in chosen for one in own if one not in runs})):
                break
            runs |= zip(new, pool.map(run, new), strict=True)

    booted, exercised = [], []
    for change, (trees, _), own in zip(changes, each, chosen, strict=True):
        coverage = reduce(Coverage.merged, (runs[one].coverage for one in [None, *own]))
        booted.append(counted(trees, compiled.narrowed_by(runs[None].coverage)))
        exercised.append(counted(trees, compiled.narrowed_by(coverage)))
        print(change.name, *exercised[-1], *(one.name for one in own))
    report("a boot alone", booted)
    report("with exercises", exercised)
    for exercise, done in runs.items():
        if done.status is not Status.PASSED:
            print(f"{exercise.name}: {done.status}: {done.message}")


if __name__ == "__main__":
    main()
