"""Makes each call of a function fail in turn.

The kernel fails the first allocation or user copy below a range of code, and says which call that
was. The code before that call and the code after it are then tried in the same way.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.crash.model import Frame
from kpatch_lab.crash.reports import KernelReport
from kpatch_lab.exercise.catalogue import Exercise
from kpatch_lab.exercise.trial import ExerciseRun, ForcedFailure, try_exercise
from kpatch_lab.guest.fault_injection import OPTIONS, PAGE, SLAB, USER_COPY
from kpatch_lab.probe.code_ranges import CodeRange, ranges_of
from kpatch_lab.source.c.statements import Function
from kpatch_lab.suites.target import SuiteTarget
from kpatch_lab.verdict.observation import Failure, Observation, Status

# The slab allocator asks for pages too, and gets over a refusal. That would use up the one failure.
_TAKES_PAGES = re.compile(
    r"alloc_pages?\w*|\w*get_(free|zeroed)_pages?|\w*folio_alloc\w*|_*v[mz]alloc\w*"
)
_FEWEST_BYTES = 64
_MOST_COPIES = 4


@dataclass(frozen=True)
class ForcedCall:
    """One run in which a call may have failed."""

    path: str
    function: Function
    fault: ForcedFailure
    trial: ExerciseRun
    frames: tuple[Frame, ...]  # of the failure, from the innermost on

    @property
    def site(self) -> int | None:
        """The function's own frame."""
        lines, frames = self.function.lines, enumerate(self.frames)
        return next((at for at, own in frames if own.file == self.path and own.line in lines), None)

    @property
    def counts(self) -> bool:
        """Not if the failure was another function's, whose code lies amid this one's."""
        is_own = self.site is not None or not self.frames
        return is_own and self.seen.status is not Status.ERROR

    @property
    def label(self) -> str:
        if not self.site:
            return f"a call fails in {self.function.name}()"
        callee = self.frames[self.site - 1].function.removesuffix("_noprof")
        return f"{callee}() fails in {self.function.name}(), line {self.frames[self.site].line}"

    @property
    def seen(self) -> Observation:
        """Less what is no fault of this function's way of handling the failure."""
        seen = self.trial.seen
        below = {frame.function for frame in self.frames[: self.site] if not frame.patch}
        on_the_way = {frame.function for frame in self.frames}

        def is_excused(kind: str, function: str) -> bool:
            only_says_so = kind == "WARNING" and function in on_the_way
            return only_says_so or (function in below and kind != "memory leak")

        reports = tuple(own for own in seen.reports if not is_excused(own.kind, own.function))
        crashes = tuple(own for own in seen.crashes if not is_excused(own.kind, own.function))
        if reports or crashes or seen.status is not Status.FAILED:
            return seen.model_copy(update={"reports": reports, "crashes": crashes})
        # A kernel that has stopped further down shows nothing about this function.
        status = Status.PASSED if seen.failure is Failure.WARNING else Status.ERROR
        return Observation(id=seen.id, status=status, seconds=seen.seconds)


def can_force(kernel: Kernel) -> bool:
    return all(kernel.config.get(option) == "y" for option in OPTIONS)


def force_each_call(
    target: SuiteTarget,
    exercise: Exercise,
    plain: ExerciseRun,
    path: str,
    function: Function,
    run: Callable[[SuiteTarget, Exercise, ForcedFailure], ExerciseRun] = try_exercise,
) -> Iterator[ForcedCall]:
    """`plain` is a run without a failure. From the same snapshot, modules get the same places."""
    if not any(map("(".__eq__, function.tokens)):
        return
    ranges = ranges_of(target.launcher.cache, target.kernel, path, function.name, function.lines)
    ranges = [code for code in ranges if code.section in plain.sections][:_MOST_COPIES]
    kinds: list[tuple[str, ...]] = [(SLAB, USER_COPY)]
    kinds += [(PAGE,)] * any(map(_TAKES_PAGES.fullmatch, function.tokens))
    waiting = deque((code, own) for own in kinds for code in ranges)
    while waiting:
        code, own = waiting.popleft()
        shift = plain.sections[code.section]
        fault = ForcedFailure(range(code.span.start + shift, code.span.stop + shift), own)
        trial = run(target, exercise, fault)
        yield forced_call(target, path, function, fault, trial)
        waiting += ((part, own) for part in _the_rest(code, trial))


def forced_call(
    target: SuiteTarget, path: str, function: Function, fault: ForcedFailure, trial: ExerciseRun
) -> ForcedCall:
    dump = [KernelReport(kind="forced failure", calls=trial.forced_at)] * bool(trial.forced_at)
    frames = [
        frame
        for crash in target.failure_policy.decode(target.kernel, dump)
        for frame in crash.frames
    ]
    return ForcedCall(path, function, fault, trial, tuple(frames))


def _the_rest(code: CodeRange, trial: ExerciseRun) -> list[CodeRange]:
    """The parts of `code` whose calls have yet to fail."""
    span, start = code.span, code.symbol.span.start
    places = (
        start + (call.offset or 0) for call in trial.forced_at if call.symbol == code.symbol.name
    )
    if (place := next((address for address in places if address in span), None)) is not None:
        parts = [range(place + 1, span.stop), range(span.start, place)]
    elif trial.was_forced and len(span) > _FEWEST_BYTES:
        parts = [span[len(span) // 2 :], span[: len(span) // 2]]
    else:
        parts = []
    return [replace(code, span=part) for part in parts if part]
