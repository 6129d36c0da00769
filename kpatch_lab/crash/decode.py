"""Gives the calls of a report their files and lines."""

from collections.abc import Iterable, Sequence

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.crash.culprit import culprit
from kpatch_lab.crash.model import Crash, Frame, Stack
from kpatch_lab.crash.reports import KernelReport
from kpatch_lab.crash.traces import Call
from kpatch_lab.probe.sources import Location
from kpatch_lab.probe.symbols import NoDebugInfo, locate_symbol, symbol_before

_MOST_CALLS = 24
_MOST_RELATED = 4
_MOST_RELATED_CALLS = 8
_BOOKKEEPING = ("kasan_save", "kasan_set", "__kasan", "stack_trace_save", "poison_slab")


def with_true_callers(kernel: Kernel, report: KernelReport) -> KernelReport:
    """If a call is a function's last instruction, some kernels print the next function's name."""
    calls, function = list(report.calls), report.function
    blamed = culprit([call.function for call in calls])
    for at, call in enumerate(calls):
        if call.offset != 0 or call.exact:
            continue
        if before := symbol_before(kernel, call.module, call.symbol):
            name, size = before
            calls[at] = Call(symbol=name, offset=size, size=size, module=call.module)
    if blamed is not None and function == report.calls[blamed].function != calls[blamed].function:
        own = culprit([call.function for call in calls[blamed:]]) or 0  # it may be panic() itself
        function = calls[blamed + own].function
    return report.model_copy(update={"calls": tuple(calls), "function": function})


def decoded(kernel: Kernel, report: KernelReport) -> Crash:
    """Without debug info, its frames have only names, and its text says why."""
    crash = report.as_crash()
    lacking: dict[str, None] = {}
    is_a_trap = report.kind.startswith(("WARNING", "kernel BUG"))
    late = is_a_trap and kernel.arch.cpu.traps_after_instruction

    def frames(calls: Sequence[Call]) -> tuple[Frame, ...]:
        found: list[Frame] = []
        for call in calls:
            locations: Sequence[Location] = ()
            if call.offset is not None:
                offset = call.offset - (late or not call.exact)
                try:
                    locations = locate_symbol(kernel, call.module, call.symbol, offset, call.size)
                except NoDebugInfo as error:
                    lacking[str(error)] = None
            found += frames_of(call.function, call.module, locations)
        return tuple(found)

    related = tuple(
        Stack(heading=trace.heading, frames=frames(_from_the_caller(trace.calls)))
        for trace in report.related[:_MOST_RELATED]
    )
    own = frames(_without_the_reporter(report.calls)[:_MOST_CALLS])
    notes = "\n".join(f"Frames have no lines, since {why}." for why in lacking)
    return crash.model_copy(update={"frames": own, "related": related, "post_mortem": notes})


def frames_of(function: str, module: str | None, locations: Iterable[Location]) -> list[Frame]:
    """The frames at one address in `function`."""
    frames = [Frame(**place._asdict(), inlined=True, module=module) for place in locations]
    outermost = frames.pop() if frames else Frame(function=function, module=module)
    return [*frames, outermost.model_copy(update={"function": function, "inlined": False})]


def _without_the_reporter(calls: Sequence[Call]) -> Sequence[Call]:
    """The function that the culprit called is kept, since it says what the culprit wanted."""
    at = culprit([call.function for call in calls])
    return calls if at is None or calls[0].exact else calls[max(at - 1, 0) :]


def _from_the_caller(calls: Sequence[Call]) -> Sequence[Call]:
    kept = [call for call in calls if not call.function.startswith(_BOOKKEEPING)]
    return kept[:_MOST_RELATED_CALLS]
