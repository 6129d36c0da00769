"""How far the exercises get with 40 real changes, on one kernel that has them all.

real_patches.py builds two kernels for each change. This builds the newer release once, and runs for
each change the exercises and forced failures that `gate` would choose within the budget. A second
kernel has planted bugs, each switched on by the command line. There is no base, and so no verdict.
"""

import argparse
import random
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import reduce
from itertools import islice
from pathlib import Path

from drawn_changes import BUGS, Change, between_releases, places, planted, share
from union_kernel import build_union

from kpatch_lab.cli.progress import showing_progress
from kpatch_lab.core.confined import set_confining
from kpatch_lab.core.policy import Policy
from kpatch_lab.crash.reports import new_reports
from kpatch_lab.exercise.catalogue import make_exercise, read_catalogue
from kpatch_lab.exercise.choice import IDLE, MODULE
from kpatch_lab.exercise.error_paths import force_each_call
from kpatch_lab.exercise.trial import target_for, try_exercise
from kpatch_lab.postmortem.late_reports import LateWatch
from kpatch_lab.prepare.trees import Trees
from kpatch_lab.validate.exercises import SHARE_FOR_WAYS_IN
from kpatch_lab.verdict.evidence import Scope, judge_evidence
from kpatch_lab.verdict.exercises import complaints, is_worse
from kpatch_lab.verdict.lines import Coverage
from kpatch_lab.verdict.observation import Status
from kpatch_lab.verdict.result import Severity

STAGES = ("build", "exercises", "bugs", "failures")
_SWITCH = "({{ extern int planted_bug; if (planted_bug == {}) {}; }})"
_PARAMETER = """
int planted_bug;
EXPORT_SYMBOL(planted_bug);
core_param(planted_bug, planted_bug, int, 0444);
"""


@dataclass
class Drawn:
    change: Change
    trees: Trees
    candidates: list
    late: LateWatch
    runs: dict = field(default_factory=dict)  # by exercise

    @property
    def spent(self):
        return sum(run.trial.seen.seconds for run in self.runs.values())

    @property
    def coverage(self):
        return reduce(Coverage.merged, (run.coverage for run in self.runs.values()), Coverage())

    @property
    def compiled(self):
        def own(marks):
            return {path: marks[path] for path in self.change.new if path in marks}

        return Coverage(
            UNION.compiled.files, own(UNION.compiled.added), own(UNION.compiled.removed)
        )

    def entered(self, coverage):
        code = self.trees.changed_code
        return [unit for unit in code if coverage.entered.get(unit.path, {}).get(unit.lines.start)]

    def judged(self, coverage):
        """Whether it was entered, its lines that ran and all of them, and whether it could pass."""
        scope = Scope(self.trees.changed, self.trees.changed_code, (), ["x86"], False)
        findings, lines = judge_evidence(scope, self.compiled.narrowed_by(coverage), Policy())
        is_enough = all(finding.severity is not Severity.INCONCLUSIVE for finding in findings)
        return bool(self.entered(coverage)), lines.executed, lines.changed, is_enough


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the directory for logs and finished runs")
    parser.add_argument("range", help="OLD..NEW: two releases")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--budget", type=float, default=300)
    parser.add_argument("--bugs", type=int, default=2, help="for each change")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--until", choices=STAGES, default=STAGES[-1])
    return parser.parse_args()


def each(function, items):
    """The workers are forked, and so see the globals as they are now."""
    with ProcessPoolExecutor(GIVEN.jobs) as pool:
        return list(pool.map(function, items))


def next_exercise(drawn):
    loads = [make_exercise(read_catalogue(), f"{MODULE}:{name}") for name in drawn.late.modules]
    coverage = UNION.compiled.narrowed_by(drawn.coverage)
    code = drawn.trees.changed_code
    if (coverage.entered or (drawn.runs and not code)) and not any(
        map(coverage.leaves_part_of, code)
    ):
        return None
    if drawn.spent >= GIVEN.budget * (SHARE_FOR_WAYS_IN if drawn.entered(coverage) else 1):
        return None
    ordered = [*drawn.candidates[:1], *loads, *drawn.candidates[1:]]
    ordered += [make_exercise(read_catalogue(), IDLE)] * (not drawn.spent)
    return next((exercise for exercise in ordered if exercise not in drawn.runs), None)


def boot_alone(_):
    """In a worker, since those forked later would all share this process's drgn."""
    return UNION.boot()


def run(job):
    return UNION.run(*job)


def find_ways_in():
    while waiting := [(drawn, exercise) for drawn in DRAWN if (exercise := next_exercise(drawn))]:
        jobs = list(dict.fromkeys((exercise, drawn.late.modules) for drawn, exercise in waiting))
        done = dict(zip(jobs, each(run, jobs), strict=True))
        for drawn, exercise in waiting:
            drawn.runs[exercise] = done[exercise, drawn.late.modules]


def force_failures(number):
    """What ran, how many calls failed, and what the kernel then complained of."""
    drawn = DRAWN[number]
    ways = sorted(drawn.runs.items(), key=lambda way: -way[1].trial.seen.seconds)
    ways = [way for way in ways if way[1].trial.came_to_its_end]
    by_function = {unit: way for way in ways for unit in drawn.entered(way[1].coverage)}
    left = UNION.compiled.narrowed_by(drawn.coverage).leaves_part_of

    def make():
        spent, forced, problems = drawn.spent, 0, set()
        with UNION.traced(drawn.late) as (tracer, target):
            searches = [
                (done.trial, force_each_call(own, exercise, done.trial, unit.path, unit.function))
                for unit, (exercise, done) in sorted(by_function.items(), key=lambda x: -left(x[0]))
                if unit.function
                for own in [target_for(exercise, target)]
            ]
            while searches and spent < GIVEN.budget:
                (plain, search), earlier = searches.pop(0), tracer.logs()
                if call := next(search, None):
                    searches.append((plain, search))
                    spent += call.trial.seen.seconds
                    if not call.counts:
                        tracer.forget(but=earlier)
                    elif call.trial.was_forced:
                        forced += 1
                        if is_worse(call.seen, [plain.seen]):
                            problems |= {f"{call.label}: {why}" for why in complaints(call.seen)}
            print(
                f"{drawn.change.name}: {forced} failures forced", *problems, sep="\n  ", flush=True
            )
            return tracer.coverage(boots=False), forced, problems

    return UNION.kept(make, "failures", drawn.change.name, [own.key for own in drawn.runs])


def choose_bugs(boot):
    """Each is a change's number, a file, a statement and a kind."""
    for number, drawn in enumerate(DRAWN):
        dice = random.Random(f"{GIVEN.seed} {drawn.change.name}")
        marks = UNION.compiled.narrowed_by(boot).executed
        choices = places(drawn.change, {(path, line) for path in marks for line in marks[path]})
        for path, statement in dice.sample(choices, min(GIVEN.bugs, len(choices))):
            yield number, path, statement, dice.choice(sorted(BUGS))


def with_bugs(bugs):
    store, source = UNION.built.trees.store, UNION.built.source
    by_file = {}
    for switch, (_, path, statement, kind) in enumerate(bugs, 1):
        by_file.setdefault(path, []).append((statement, _SWITCH.format(switch, BUGS[kind])))
    files = {path: planted(store.read(source, path).decode(), by_file[path]) for path in by_file}
    path = "kernel/params.c"
    files[path] = files.get(path, store.read(source, path).decode()) + _PARAMETER
    return UNION.with_files(files, GIVEN)


def try_bug(job):
    """None if its statement did not run. Else whether two runs of an exercise fail by it."""
    switch, (number, path, statement, kind) = job
    drawn, line = DRAWN[number], statement.lines.start
    at_boot = UNION.boot().executed[path][line]
    runs = {own: done for own, done in drawn.runs.items() if done.trial.seen.seconds}
    ways = [own for own in runs if at_boot or runs[own].coverage.executed.get(path, {}).get(line)]
    if not (ways or at_boot):
        return None

    def fails(target, exercise):
        seen, sound = try_exercise(target, exercise).seen, runs[exercise].trial.seen
        print(f"  bug {switch}, {exercise.name}: {seen.status}: {seen.message[:200]}", flush=True)
        return is_worse(seen, [sound]) or bool(new_reports(sound.boot_reports, seen.boot_reports))

    def make():
        target = FAULTY.target(drawn.late, cmdline=f"planted_bug={switch}")
        targets = ((target_for(exercise, target), exercise) for exercise in ways)
        caught = any(fails(*own) and fails(*own) for own in targets)
        print(
            f"bug {switch}, {kind} at {path}:{line}: {'caught' if caught else 'missed'}", flush=True
        )
        return caught

    return FAULTY.kept(make, "bug", switch, [own.key for own in ways])


def report(title, coverages):
    rows = [drawn.judged(coverage) for drawn, coverage in zip(DRAWN, coverages, strict=True)]
    entered, executed, changed, enough = map(sum, zip(*rows, strict=True))
    print(
        f"{title}: entered {share(entered, len(rows))}; ran {share(executed, changed)}; "
        f"enough for a pass in {share(enough, len(rows))}"
    )
    return rows


def report_bugs(bugs, caught, rows):
    ran = [own for own in caught if own is not None]
    print(f"bugs in statements that ran, caught: {share(sum(ran), len(ran))}")
    passing = Counter(
        "missed" if own is False else "not run"
        for bug, own in zip(bugs, caught, strict=True)
        if not own and rows[bug[0]][-1]
    )
    print(f"bugs that would pass: {share(passing.total(), len(bugs))}: {dict(passing)}")


def main():
    global GIVEN, UNION, DRAWN, FAULTY
    GIVEN = arguments()
    GIVEN.out /= f"seed-{GIVEN.seed}"
    stages = STAGES[: STAGES.index(GIVEN.until) + 1]
    set_confining(False)  # both trees are releases of Linux
    changes = list(islice(between_releases(*GIVEN.range.split(".."), GIVEN.seed), GIVEN.count))
    with showing_progress():
        UNION, chosen = build_union(changes, GIVEN)
    if "exercises" not in stages:
        return
    (boot,) = each(boot_alone, [None])
    DRAWN = [
        Drawn(change, trees, exercises, UNION.watch(trees))
        for change, (trees, exercises) in zip(changes, chosen, strict=True)
    ]
    find_ways_in()
    report("a boot alone", [boot] * len(DRAWN))
    rows = report("with exercises", exercised := [boot.merged(own.coverage) for own in DRAWN])
    for drawn, row in zip(DRAWN, rows, strict=True):
        print(drawn.change.name, *row, *(exercise.name for exercise in drawn.runs))
        for exercise, done in drawn.runs.items():
            if (seen := done.trial.seen).status is not Status.PASSED:
                print(f"  {exercise.name}: {seen.status}: {seen.message}")
    if "bugs" in stages:
        with showing_progress():
            FAULTY = with_bugs(bugs := list(choose_bugs(boot)))
        report_bugs(bugs, each(try_bug, enumerate(bugs, 1)), rows)
    if "failures" in stages:
        more, forced, problems = zip(*each(force_failures, range(len(DRAWN))), strict=True)
        report("with forced failures", list(map(Coverage.merged, exercised, more)))
        print(f"{sum(forced)} calls failed", *sorted(set().union(*problems)), sep="\n  ")


if __name__ == "__main__":
    main()
