"""--races for a reproducer: finds the order that brings its crash, and keeps its runs to that."""

import threading
from collections.abc import Collection, Iterable
from pathlib import Path

from kpatch_lab.core import events
from kpatch_lab.core.errors import InputError
from kpatch_lab.prepare.trees import Trees
from kpatch_lab.race.forcing import Forcing
from kpatch_lab.race.search import RaceSearch
from kpatch_lab.race.suspects import functions_of
from kpatch_lab.repro.bug import Bug
from kpatch_lab.repro.regression import check_program, check_text
from kpatch_lab.repro.runner import ReproRunner
from kpatch_lab.source.c.changed_code import changed_functions
from kpatch_lab.verdict.races import Race

_PLAIN_RUNS = 3


def suspected_functions(bug: Bug, *changes: Trees | None) -> list[str]:
    """Those of the report's traces, and then those that the series change."""
    names = functions_of(bug.traces)
    for trees in filter(None, changes):
        changed = changed_functions(trees.store, trees.parent, trees.patched)
        names += (f"{path}:{name}" for path in sorted(changed) for name in sorted(changed[path]))
    if not names:
        raise InputError(
            "--races takes its places from a --report with a call trace, or from the C functions "
            "that a series or a fix changes. This run has neither."
        )
    return list(dict.fromkeys(names))


def always_crashes(runner: ReproRunner) -> bool:
    """Then any order would seem to be the cause."""
    trials = (runner.trial(threading.Event()) for _ in range(_PLAIN_RUNS))
    if always := all(_wanted(runner, trial.titles) for trial in trials):
        events.note("The crash comes in each plain run, so it needs no search for an order.")
    return always


def search_with(
    runner: ReproRunner, functions: Iterable[str], budget: float, known: Collection[str] = ()
) -> RaceSearch:
    def workload(forcing: Forcing) -> list[str]:
        titles = runner.trial(threading.Event(), forcing).titles
        return _wanted(runner, (title for title in titles if title not in known))

    return RaceSearch(runner.sources, workload, budget).run(functions, runner.kernel.built.title)


def _wanted(runner: ReproRunner, titles: Iterable[str]) -> list[str]:
    return [title for title in titles if not runner.wanted or title == runner.wanted]


def write_check(race: Race, bug: Bug, runner: ReproRunner) -> Path:
    """Beside a copy of the reproducer, in the directory of the runner's kernel."""
    directory, own = runner.kernel.logs, check_program(bug, runner)
    for name, content in own.files.items():
        (directory / name).write_bytes(content)
    (check := directory / "test_race.py").write_text(check_text(own, runner, race))
    events.note(f"{check} has that order as a check.")
    return check
