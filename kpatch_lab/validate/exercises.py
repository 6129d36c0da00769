"""Finds a way into the changed code that the checks leave, and then into its error paths."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from kpatch_lab.core import events
from kpatch_lab.core.errors import InputError, LabError
from kpatch_lab.exercise.catalogue import Exercise, listed_names, make_exercise, read_catalogue
from kpatch_lab.exercise.choice import IDLE, MODULE
from kpatch_lab.exercise.entered import EnteredFunctions, names_on
from kpatch_lab.exercise.error_paths import ForcedCall, can_force, force_each_call, forced_call
from kpatch_lab.exercise.leaks import finds_leaks
from kpatch_lab.exercise.trial import ExerciseRun, ForcedFailure, target_for, try_exercise
from kpatch_lab.observe.coverage import CoverageTracer
from kpatch_lab.observe.runner import KernelRunner
from kpatch_lab.postmortem import terminal
from kpatch_lab.prepare.exercises import lacks
from kpatch_lab.prepare.kernels import BuiltKernel
from kpatch_lab.source.c.changed_code import ChangedCode
from kpatch_lab.source.c.files import read_text
from kpatch_lab.source.c.statements import CFile, Function
from kpatch_lab.suites.cases import lab_fault
from kpatch_lab.suites.target import SuiteTarget
from kpatch_lab.validate.job import ArchJob
from kpatch_lab.verdict.exercises import compare_exercise, complaints, is_worse
from kpatch_lab.verdict.lines import Coverage
from kpatch_lab.verdict.observation import Failure, Observation, Status
from kpatch_lab.verdict.result import CheckResult

SHARE_FOR_WAYS_IN = 0.6  # of the budget, once there are error paths to go on with
_MOST_CALLS_ON_THE_BASE = 24
_Run = Callable[[SuiteTarget, Exercise], ExerciseRun]


@dataclass(frozen=True)
class Exercised:
    exercise: Exercise
    result: CheckResult
    base: Sequence[Observation]
    patched: Sequence[Observation]
    repeat: Callable[[BuiltKernel], Observation]  # on a kernel in between


@dataclass(frozen=True)
class WayIn:
    exercise: Exercise
    trial: ExerciseRun
    entered: tuple[ChangedCode, ...]


class Exerciser:
    """The budget is for the search. What that finds is confirmed, however long it takes."""

    def __init__(
        self, job: ArchJob, runner: KernelRunner, tracer: CoverageTracer, compiled: Coverage
    ) -> None:
        self._job, self._runner, self._tracer, self._compiled = job, runner, tracer, compiled
        self._base, self._patched = map(runner.kernels.built, ("base", "patched"))
        self._targets: dict[tuple[str, Exercise], SuiteTarget] = {}
        self._spent, self._has_scanned = 0.0, False
        self.ways: list[WayIn] = []
        self._is_asked = bool(job.plan.exercise)
        self._entered = EnteredFunctions(job.trees.store.cache, job.trees.base.tree, job.arch)
        # Without checks, nothing else looks for leaks or forces a failure, even in code that ran.
        counts_checks = job.has_checks and not (self._is_asked or job.plan.races)
        self._not_counted = set() if counts_checks else tracer.logs()

    @property
    def closest(self) -> Exercise | None:
        ways = (way for way in self.ways if way.entered)
        return next((way.exercise for way in sorted(ways, key=lambda w: -len(w.entered))), None)

    def run(self, candidates: Sequence[Exercise]) -> list[Exercised]:
        if not (self._job.plan.exercises and (self._is_asked or self._is_any_left())):
            return []
        on_failure = self._job.plan.on_failure
        with terminal.stage("check", f"exercise {self._patched.title}", on_failure) as stage:
            waiting = candidates if self._is_asked else self._in_order(candidates)
            found = list(self._find_ways_in(waiting, stage))
            is_unscanned = not (self._has_scanned or self._job.has_checks)
            if is_unscanned and finds_leaks(self._patched.kernel):
                # Code that runs only in the boot can leak too.
                found += filter(None, [self._try(make_exercise(read_catalogue(), IDLE))])
            found += self._force_error_paths()
        return found

    def _in_order(self, candidates: Sequence[Exercise]) -> list[Exercise]:
        catalogue, left = read_catalogue(), self._left()
        modules = self._runner.suite_target(self._patched).late.modules
        loads = [make_exercise(catalogue, f"{MODULE}:{name}") for name in modules]
        every = (make_exercise(catalogue, name) for name in listed_names(catalogue))
        others = [own for own in every if not lacks(self._patched.host, self._patched.kernel, own)]
        code = names_on(self._base.kernel, left, self._tracer.ways_in)
        ordered = self._entered.fewest_first(candidates, others, code)
        return [*ordered[:1], *loads, *ordered[1:]]

    def _find_ways_in(
        self, waiting: Sequence[Exercise], stage: events.Stage
    ) -> Iterator[Exercised]:
        for done, exercise in enumerate(waiting):
            share = SHARE_FOR_WAYS_IN if self.closest and can_force(self._patched.kernel) else 1
            if not self._is_asked and not self._is_any_left():
                return
            if not self._is_asked and self._is_needless(exercise):
                continue
            if not self._is_asked and self._spent >= share * self._job.plan.budget:
                names = ", ".join(other.name for other in waiting[done:])
                events.note(f"The budget left no time for the exercises {names}.")
                return
            stage.progress(done, len(waiting), "exercises")
            if lacking := lacks(self._patched.host, self._patched.kernel, exercise):
                self._pass_over(exercise, f"it needs {lacking}")
            elif exercised := self._try(exercise):
                yield exercised

    def _try(self, exercise: Exercise) -> Exercised | None:
        earlier = self._tracer.logs()
        try:
            trial = self._spend(self.target(self._patched, exercise), exercise)
        except InputError as error:  # such as a package that this host's sources lack
            if self._is_asked:
                raise
            self._pass_over(exercise, str(error))
            return None
        if trial.seen.status is Status.ERROR:
            self._pass_over(exercise, trial.seen.message)
            return None
        own = self._tracer.coverage(boots=False, without=earlier)
        entered = tuple(unit for unit in self._job.trees.changed_code if own.has_entered(unit))
        if not (entered or self._is_asked or trial.seen.status is Status.FAILED):
            return None

        def repeat(built: BuiltKernel, run: _Run = try_exercise) -> Observation:
            if lacking := lacks(built.host, built.kernel, exercise):
                return Observation(id=exercise.id, status=Status.SKIPPED, message=f"no {lacking}")
            return run(self.target(built, exercise), exercise).seen

        base, patched = [repeat(self._base, self._entered.run_and_learn)], [trial.seen]
        if trial.seen.failure is Failure.BOOT and base[0].failure is Failure.BOOT:
            self._pass_over(exercise, "neither kernel boots on its machine")
            return None
        if complaints(base[0]) != complaints(trial.seen):
            base, patched = [*base, repeat(self._base)], [*patched, repeat(self._patched)]
        if trial.came_to_its_end:
            self.ways.append(WayIn(exercise, trial, entered))
        result = compare_exercise(exercise.id, self._job.arch, base, patched)
        return Exercised(exercise, result, base, patched, repeat)

    def _force_error_paths(self) -> Iterator[Exercised]:
        """The functions take turns, each under the quickest exercise that enters it."""
        ways = sorted(self.ways, key=lambda way: -way.trial.seen.seconds)
        by_function = {unit: way for way in ways for unit in way.entered if unit.function}
        if by_function and not can_force(self._patched.kernel):
            events.note("No call was made to fail. That needs the standard config.")
            return
        left = self._left()
        searches = [
            (way, self._search(way, unit.path, unit.function))
            for unit, way in sorted(by_function.items(), key=lambda pair: pair[0] not in left)
            if unit.function and (unit in left or not self._job.has_checks or self._is_asked)
        ]
        failed: list[str] = []
        told: set[str] = set()
        while searches and self._spent < self._job.plan.budget:
            way, search = searches.pop(0)
            earlier = self._tracer.logs()
            if (call := next(search, None)) is None:
                continue
            searches.append((way, search))
            if not call.counts:
                self._tracer.forget(but=earlier)
                if call.seen.status is Status.ERROR:
                    why = call.seen.message or "the kernel stopped in an unchanged callee"
                    events.note(f"It is unknown what happens if {call.label}: {why.rstrip('.')}.")
                continue
            failed += [call.label] * call.trial.was_forced
            if is_worse(call.seen, [way.trial.seen]) and not complaints(call.seen) <= told:
                told |= complaints(call.seen)
                yield self._confirm(way.exercise, call)
        if failed:
            events.note(f"Failures that were forced: {'; '.join(dict.fromkeys(failed))}.")
        if searches:
            events.note("The budget ran out before each call had been made to fail.")

    def _search(self, way: WayIn, path: str, function: Function) -> Iterator[ForcedCall]:
        target = self.target(self._patched, way.exercise)
        return force_each_call(target, way.exercise, way.trial, path, function, self._spend)

    def _confirm(self, exercise: Exercise, call: ForcedCall) -> Exercised:
        target = self.target(self._patched, exercise)
        trial = try_exercise(target, exercise, call.fault)
        again = forced_call(target, call.path, call.function, call.fault, trial)
        repeat = partial(self._force_elsewhere, exercise, call)
        base, patched = [repeat(self._base)], [call.seen, again.seen]
        result = compare_exercise(f"{exercise.id} ({call.label})", self._job.arch, base, patched)
        return Exercised(exercise, result, base, patched, repeat)

    def _force_elsewhere(
        self, exercise: Exercise, call: ForcedCall, built: BuiltKernel
    ) -> Observation:
        """The same failure on another kernel, if any call of the function there leads to it."""
        if lacking := lacks(built.host, built.kernel, exercise):
            return Observation(id=exercise.id, status=Status.SKIPPED, message=f"no {lacking}")
        target = self.target(built, exercise)
        plain, counterpart = try_exercise(target, exercise), self._counterpart(call, built)
        if counterpart is None or not is_worse(call.seen, [plain.seen]):
            return plain.seen
        calls = force_each_call(target, exercise, plain, *counterpart)
        for other in islice(calls, _MOST_CALLS_ON_THE_BASE):
            if complaints(other.trial.seen) & complaints(call.seen) - {Failure.CRASH, Failure.HANG}:
                return other.seen
        if next(calls, None):
            return lab_fault(exercise.id, LabError("Too many of its calls can fail to try each."))
        return plain.seen

    def _counterpart(self, call: ForcedCall, built: BuiltKernel) -> tuple[str, Function] | None:
        """A new function may hold code that its caller had before."""
        assert built.source
        trees = self._job.trees
        callers = ((frame.file, frame.function) for frame in call.frames[call.site or 0 :])
        for path, name in ((call.path, call.function.name), *callers):
            if path and path in trees.changed.files:
                functions = CFile(read_text(trees.store, built.source, path) or "").functions
                if same := next((own for own in functions if own.name == name), None):
                    return path, same
        return None

    def _spend(
        self, target: SuiteTarget, exercise: Exercise, fault: ForcedFailure | None = None
    ) -> ExerciseRun:
        """A run that could not be judged is no evidence that any code works."""
        earlier = self._tracer.logs()
        trial = try_exercise(target, exercise, fault)
        self._spent += trial.seen.seconds
        if trial.seen.status is Status.ERROR:
            self._tracer.forget(but=earlier)
        else:
            self._has_scanned |= trial.came_to_its_end
        return trial

    def target(self, built: BuiltKernel, exercise: Exercise) -> SuiteTarget:
        """The patched kernel is emulated to be traced, so the others are too."""
        if (key := (built.side, exercise)) not in self._targets:
            trace = self._tracer.trace if built.side == "patched" else None
            target = self._runner.suite_target(built, trace)
            target = replace(target, launcher=target.launcher.emulating())
            self._targets[key] = target_for(exercise, target)
        return self._targets[key]

    def _pass_over(self, exercise: Exercise, why: str) -> None:
        if self._is_asked:
            raise LabError(f"The exercise {exercise.name} cannot run: {why}")
        end = "" if why.endswith((".", "?")) else "."
        events.note(f"The exercise {exercise.name} was left out: {why}{end}")

    def _is_any_left(self) -> bool:
        """A change of data alone has no lines to go by."""
        is_only_data = not (self._job.trees.changed_code or self._job.has_checks)
        return bool(self._left()) or (is_only_data and not self._spent)

    def _is_needless(self, exercise: Exercise) -> bool:
        """All the changed code of the files that it was chosen for has run."""
        done = {unit.path for unit in self._job.trees.changed_code}
        done -= {unit.path for unit in self._left()}
        return bool(exercise.chosen_for) and exercise.chosen_for <= done

    def _left(self) -> set[ChangedCode]:
        traced = self._tracer.coverage(boots=not self._not_counted, without=self._not_counted)
        coverage = self._compiled.narrowed_by(traced)
        return {unit for unit in self._job.trees.changed_code if coverage.leaves_part_of(unit)}
