"""--shrink: takes lines out of a reproducer for as long as it brings the same crash."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from kpatch_lab.core import events
from kpatch_lab.core.cache import digest
from kpatch_lab.core.data import read_text
from kpatch_lab.core.errors import InputError, LabError
from kpatch_lab.core.scratch import scratch_directory
from kpatch_lab.core.text import counted
from kpatch_lab.repro.bug import Bug
from kpatch_lab.repro.program import Reproducer
from kpatch_lab.repro.runner import ReproRunner
from kpatch_lab.repro.shrink.pieces import c_statements, commands
from kpatch_lab.repro.shrink.reducing import Answers, reduced

_LEAST_SECONDS, _MARGIN = 2, 3


def shrink_reproducer(bug: Bug, runner: ReproRunner, tries: int, answers: Answers) -> str:
    """A candidate is kept if it brings the crash that `runner` wants within `tries` runs."""
    text = read_text(bug.reproducer)
    with events.stage("check", "shrink the reproducer") as stage, scratch_directory() as scratch:
        shrinker = _Shrinker(bug, _hurrying(runner, tries), tries, answers, scratch, stage)
        shorter = "".join(shrinker.shortest(text.splitlines(keepends=True)))
        stage.outcome = counted(len(answers.known), "try", "tries")
    return shorter


def _hurrying(runner: ReproRunner, tries: int) -> ReproRunner:
    """Most reproducers never end, and most candidates will not crash."""
    crash = runner.crash_titled(runner.wanted or "")
    for _ in range(0 if crash is None or crash.is_a_hang else tries):
        start = time.monotonic()
        if runner.wanted in runner.trial(threading.Event()).titles:
            seconds = max(_LEAST_SECONDS, _MARGIN * (time.monotonic() - start))
            return replace(runner, seconds=min(seconds, runner.seconds), looks_for_hangs=False)
    return runner


class _Shrinker:
    def __init__(
        self,
        bug: Bug,
        runner: ReproRunner,
        tries: int,
        answers: Answers,
        scratch: Path,
        stage: events.Stage,
    ) -> None:
        self._bug, self._runner, self._tries, self._answers = bug, runner, tries, answers
        self._scratch, self._stage = scratch, stage
        self._at_once = runner.kernel.built.host.guests_at_once
        self._cancelled = threading.Event()
        self._length = 0

    def shortest(self, lines: list[str]) -> list[str]:
        split = c_statements if self._bug.is_c else commands
        self._length, before = len(lines), 0
        while len(lines) != before:
            before, level = len(lines), 0
            while level < len(levels := split(lines)):
                gone = {at for piece in levels[level] for at in piece}
                kept = reduced(levels[level], partial(self._crash, lines, gone), self._at_once)
                lines, level = _with(lines, gone, kept), level + 1
        # Blank lines are all that is left of what stood between them.
        pairs = zip(["\n", *lines], lines, strict=False)
        return [line for above, line in pairs if above.strip() or line.strip()]

    def _crash(self, lines: list[str], gone: set[int], tries: Sequence[list[range]]) -> list[bool]:
        texts = ["".join(_with(lines, gone, pieces)) for pieces in tries]
        new = {digest(text): text for text in texts if digest(text) not in self._answers.known}
        programs = [self._program(text) for text in new.values()]
        with ThreadPoolExecutor(self._at_once) as pool:
            try:
                self._answers.add(dict(zip(new, pool.map(self._crashes, programs), strict=True)))
            except BaseException:
                self._cancelled.set()
                raise
        answers = [self._answers.known[digest(text)] for text in texts]
        if True in answers:
            left = texts[answers.index(True)].count("\n")
            self._stage.progress(self._length - left, self._length, "lines taken out")
        return answers

    def _program(self, text: str) -> Reproducer | None:
        try:
            return self._bug.rewritten(text, self._scratch).program(self._runner.kernel.built)
        except InputError:  # it does not compile
            return None

    def _crashes(self, program: Reproducer | None) -> bool:
        if program is None:
            return False
        runner = replace(self._runner, reproducer=program)
        try:
            trials = (runner.trial(self._cancelled) for _ in range(self._tries))
            return any(runner.wanted in trial.titles for trial in trials)
        except LabError:  # such as a script that has lost its `fi`
            return False


def _with(lines: list[str], gone: set[int], pieces: Sequence[range]) -> list[str]:
    gone = gone.difference(*pieces)
    return [line for at, line in enumerate(lines) if at not in gone]
