"""Which functions of vmlinux each exercise has entered on a base. It is kept in the cache."""

import bisect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.core.cache import Cache, digest, write_atomically
from kpatch_lab.core.scratch import scratch_directory
from kpatch_lab.core.symbols import source_name
from kpatch_lab.exercise.catalogue import Exercise
from kpatch_lab.exercise.trial import ExerciseRun, try_exercise
from kpatch_lab.guest.trace import VMLINUX, Trace
from kpatch_lab.probe.code_ranges import symbols_of
from kpatch_lab.probe.lines import extent_of_text
from kpatch_lab.source.c.changed_code import ChangedCode
from kpatch_lab.source.c.ways_in import WaysIn
from kpatch_lab.suites.target import SuiteTarget
from kpatch_lab.verdict.observation import Status


class EnteredFunctions:
    """Names are kept, not addresses, so that it holds for any config of the base."""

    def __init__(self, cache: Cache, tree: str, arch: str) -> None:
        self._directory = cache.use("entered", digest(tree, arch))

    def by(self, exercise: Exercise) -> set[str] | None:
        file = self._file(exercise)
        return set(file.read_text(encoding="utf-8").split()) if file.exists() else None

    def record(self, exercise: Exercise, names: Collection[str]) -> None:
        write_atomically(self._file(exercise), "\n".join(sorted(names)))

    def run_and_learn(self, target: SuiteTarget, exercise: Exercise) -> ExerciseRun:
        if self._file(exercise).exists():
            return try_exercise(target, exercise)
        first, last = extent_of_text(target.kernel.vmlinux)
        with scratch_directory() as directory:
            trace = Trace(directory=directory, ranges=((first, last - first),))
            run = try_exercise(target, exercise, trace=trace)
            starts = sorted(block.start for block in trace.translated()[VMLINUX])
        is_where_it_was_linked = run.sections.get(VMLINUX) == 0
        if run.seen.status is Status.PASSED and is_where_it_was_linked:
            names = {
                source_name(name)
                for name, span in symbols_of(target.kernel, "")[VMLINUX]
                if bisect.bisect_left(starts, span.start) < bisect.bisect_left(starts, span.stop)
            }
            self.record(exercise, names)
        return run

    def fewest_first(
        self,
        likely: Sequence[Exercise],
        others: Sequence[Exercise],
        code: Mapping[ChangedCode, Collection[str]],
    ) -> list[Exercise]:
        """`likely`, after the fewest exercises that are known to enter `code`.

        Each changed function comes with the names that stand for it. The likeliest exercise keeps
        its place as long as nothing is known of it.
        """
        known = {own: self.by(own) for own in dict.fromkeys([*likely, *others])}
        reach = {
            exercise: {unit for unit, names in code.items() if not entered.isdisjoint(names)}
            for exercise, entered in known.items()
            if entered
        }
        first, left = [own for own in likely[:1] if known[own] is None], set(code)
        while gains := {own: units & left for own, units in reach.items() if units & left}:
            best, new = max(gains.items(), key=lambda gain: len(gain[1]))
            first.append(replace(best, chosen_for=best.chosen_for | {unit.path for unit in new}))
            left -= new
        return list(dict.fromkeys([*first, *likely]))

    def _file(self, exercise: Exercise) -> Path:
        return self._directory / exercise.key


def names_on(
    base: Kernel, code: Collection[ChangedCode], ways: Mapping[ChangedCode, WaysIn]
) -> dict[ChangedCode, set[str]]:
    """A function that is new or inlined has no symbol on the base, so its callers stand in."""
    symbols = {source_name(name) for name, _ in symbols_of(base, "")[VMLINUX]}
    names = {unit: {unit.name} for unit in code}
    for unit in code:
        if unit.name not in symbols and unit in ways:
            callers = (own for own in ways[unit].callers if own.callee not in symbols)
            names[unit].update(own.function.name for own in callers)
    return names
