"""--races for a series: holds a task in the changed code while an exercise goes on."""

from collections.abc import Callable, Sequence
from functools import partial

from kpatch_lab.core import events
from kpatch_lab.core.errors import LabError
from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.exercise.catalogue import Exercise
from kpatch_lab.exercise.trial import try_exercise
from kpatch_lab.observe.facts import Yielding, inconclusive
from kpatch_lab.observe.runner import KernelRunner
from kpatch_lab.prepare.exercises import lacks
from kpatch_lab.prepare.kernels import BuiltKernel
from kpatch_lab.race.forcing import Forcing
from kpatch_lab.race.search import RaceSearch
from kpatch_lab.race.sources import KernelSources
from kpatch_lab.suites.target import SuiteTarget
from kpatch_lab.validate.exercise_advice import write_race_check
from kpatch_lab.validate.exercises import Exercised, Exerciser, WayIn
from kpatch_lab.validate.job import ArchJob
from kpatch_lab.verdict.exercises import compare_exercise
from kpatch_lab.verdict.observation import Observation, Status
from kpatch_lab.verdict.races import Order, Race

_NO_WAY_IN = "--races had nothing to search, since no exercise enters a changed function."


def search_races(
    job: ArchJob, runner: KernelRunner, exerciser: Exerciser
) -> Yielding[list[Exercised]]:
    ways = [way for way in exerciser.ways if _functions(way)]
    if not ways:
        yield inconclusive(FindingKind.RACE, _NO_WAY_IN, job.arch)
    base, patched = map(runner.kernels.built, ("base", "patched"))
    found, doubts = [], []
    for way in ways:
        run = partial(_run, exerciser.target, way.exercise)
        runs: list[Observation] = []
        search = _search(partial(_noted, run, runs), patched, way, job.plan.budget / len(ways))
        if not (race := search.race):
            doubts.append((search, f"With the exercise {way.exercise.name}: {search.doubt}"))
            continue
        repeat = partial(_in_order, run, race.order)
        before = repeat(base)
        # The series may only have reworded the place.
        if race.title not in _titles(before):
            old = _search(run, base, way, job.plan.budget / len(ways), race.title).race
            before = _in_order(run, old.order, base) if old else before
        # The search has confirmed it, and one more run that missed it would not undo that.
        after = [own for own in runs if race.title in _titles(own)][-1:]
        name = f"{way.exercise.id} (held at {race.order.held})"
        result = compare_exercise(name, job.arch, [before], after)
        found.append(Exercised(way.exercise, result, [before], after, repeat))
        _announce(race, way.exercise, runner, patched)
    # An exercise that cannot be held tells nothing, but another may have been.
    is_any_held = bool(found) or any(search.held_at for search, _ in doubts)
    for search, doubt in doubts:
        if search.doubt and (search.held_at or search.untried or not is_any_held):
            yield inconclusive(FindingKind.RACE, doubt, job.arch)
    return found


_Run = Callable[[BuiltKernel, Forcing], Observation]


def _functions(way: WayIn) -> list[str]:
    return [f"{unit.path}:{unit.name}" for unit in way.entered if unit.function]


def _search(
    run: _Run, built: BuiltKernel, way: WayIn, budget: float, wanted: str | None = None
) -> RaceSearch:
    """What the exercise brings by itself has been judged already."""
    known = set() if wanted else set(_titles(way.trial.seen))

    def workload(forcing: Forcing) -> list[str]:
        if (seen := run(built, forcing)).status is Status.ERROR:
            raise LabError(f"The search for races failed in {way.exercise.name}: {seen.message}")
        return [own for own in _titles(seen) if own not in known and wanted in (None, own)]

    title = f"{built.title}, with {way.exercise.name}"
    return RaceSearch(_sources(built), workload, budget).run(_functions(way), title)


def _run(
    target: Callable[[BuiltKernel, Exercise], SuiteTarget],
    exercise: Exercise,
    built: BuiltKernel,
    forcing: Forcing,
) -> Observation:
    if lacking := lacks(built.host, built.kernel, exercise):
        return Observation(id=exercise.id, status=Status.SKIPPED, message=f"no {lacking}")
    return try_exercise(target(built, exercise), exercise, forcing=forcing).seen


def _noted(run: _Run, runs: list[Observation], built: BuiltKernel, forcing: Forcing) -> Observation:
    runs.append(run(built, forcing))
    return runs[-1]


def _in_order(run: _Run, order: Order, built: BuiltKernel) -> Observation:
    return run(built, Forcing(_sources(built), order))


def _sources(built: BuiltKernel) -> KernelSources:
    return KernelSources(built.host.launcher.cache, built.kernel, built.source)


def _titles(seen: Observation) -> Sequence[str]:
    return [crash.title for crash in seen.crashes]


def _announce(race: Race, exercise: Exercise, runner: KernelRunner, patched: BuiltKernel) -> None:
    modules = list(runner.suite_target(patched).late.modules)
    check = write_race_check(race, exercise, modules, runner.out.for_kernel(patched))
    events.note(f"The exercise {exercise.name} fails in this order:\n{race.table}")
    events.note(f"{check} has that order as a check.")
