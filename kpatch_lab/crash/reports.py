"""Picks warnings, oopses and panics out of console text, and gives each a stable identity."""

import re
from collections.abc import Iterable, Iterator, Sequence

from kpatch_lab.core.data import Model
from kpatch_lab.crash.console import kernel_lines
from kpatch_lab.crash.culprit import after_the_interrupt, culprit, is_idle
from kpatch_lab.crash.formats import HARMLESS_DUMPS, HUNG_TASK, LOCK_LEFT_HELD, STALLS
from kpatch_lab.crash.headlines import Headline, find_headline
from kpatch_lab.crash.model import Crash, titled
from kpatch_lab.crash.traces import SYMBOL, Call, CallTrace, call_of, is_frame, read_traces

# syzbot repeats a line for each inlined frame. The kernel itself knows only the outermost.
_INLINED = re.compile(r" \[inline\](?:, CPU#\d+: .*)?\s*$")
# Where lockdep saw the lock being taken. Lines that start with a number list the held ones.
_TAKEN_AT = re.compile(rf"(?!\s*#\d).*, at: {SYMBOL}")
_HELD_AT = re.compile(rf"\s*#\d.*, at: {SYMBOL}")
_DUMP = re.compile(r"CPU: \d+ (?:UID|PID): |Call [Tt]race:|RIP: 0010:|EIP: |e?pc : |NIP: ")
_NEAR, _FAR = 8, 40  # lines from a headline to its stack, for an unknown format and a known one
_BAD_POINTER = re.compile(r"KASAN: (?:null-ptr-deref|(?:user|wild)-memory-access)")
_FAULT = re.compile(r"(?i)BUG: kernel NULL|(?:BUG: )?unable to handle|general protection")
_ELSEWHERE = re.compile(r"Allocated|Freed|allocated|freed|.* related work|-> #|\{|page last")
_EXCERPT_LINES = 45
_LONGEST_REPORT = 400
_MACHINE_CHECK_TAINT = 1 << 4  # no report that is read here explains it
_TAINTS = {5: "bad page", 7: "oops", 9: "WARNING", 14: "soft lockup"}


class KernelReport(Model):
    kind: str
    function: str = ""
    site: str = ""  # file:line; tells two reports of one function apart within one kernel only
    excerpt: str = ""
    calls: tuple[Call, ...] = ()
    related: tuple[CallTrace, ...] = ()  # such as where the memory was freed
    is_partial: bool = False  # its stack is missing, as where a heading repeats the first line

    @property
    def title(self) -> str:
        return f"{self.kind} in {self.function}" if self.function else self.kind

    def as_crash(self) -> Crash:
        """With no frames."""
        return titled(self.kind, self.function, self.excerpt)


def read_reports(console: str, new_taint: int = 0, *, pasted: bool = False) -> list[KernelReport]:
    """Each distinct report in `console`, which may come from any log.

    A taint that no report explains counts as one. Text that was `pasted` is meant to hold a report,
    so it may be wrapped, and a known headline counts wherever it stands in a line.
    """
    reports: dict[tuple[str, str], KernelReport] = {}
    for report in _without_forewarnings([_report(*found) for found in _split(console, pasted)]):
        first = reports.setdefault(key := (report.title, report.site), report)
        if first.is_partial and not report.is_partial:
            reports[key] = report
    tainted = [name for bit, name in _TAINTS.items() if new_taint >> bit & 1]
    unexplained = [] if reports else tainted
    if new_taint & _MACHINE_CHECK_TAINT:
        unexplained.append("machine check")
    return [*reports.values(), *(KernelReport(kind=f"taint by {name}") for name in unexplained)]


def new_reports(old: Iterable[KernelReport], now: Iterable[KernelReport]) -> list[KernelReport]:
    """Those of `now` that `old` does not account for.

    Lines move, so reports match by kind and function. A function that warns from more places
    than before has a new warning, though.
    """
    before, after = _by_title(old), _by_title(now)
    return [
        report
        for title, sites in after.items()
        if len(sites) > len(before.get(title, {}))
        for site, report in sites.items()
        if site not in before.get(title, {})
    ]


def _by_title(reports: Iterable[KernelReport]) -> dict[str, dict[str, KernelReport]]:
    grouped: dict[str, dict[str, KernelReport]] = {}
    for report in reports:
        grouped.setdefault(report.title, {}).setdefault(report.site, report)
    return grouped


def _split(console: str, pasted: bool) -> list[tuple[Headline, list[str]]]:
    lines = [line for line in kernel_lines(console, pasted) if not _INLINED.search(line)]
    headlines = [find_headline(line) for line in lines]
    parts: list[tuple[Headline, list[str]]] = []
    current: Headline | None = None
    body: list[str] = []
    for at, (line, found) in enumerate(zip(lines, headlines, strict=True)):
        if found and (found.needs_stack or (found.column and not pasted)):
            # A stack that the report above still owes is not this line's.
            owed = current and _awaits_its_stack(body)
            ahead = slice(at + 1, at + 1 + (_NEAR if found.needs_stack else _FAR))
            if owed or not _stack_follows(found, lines[ahead], headlines[ahead]):
                found = None
        if found and current and found.completes(current):
            current = current._replace(is_oops=True)
        elif found and not found.has_stack:  # another CPU may print it in the midst of a report
            parts.append((found, [line]))
        elif found and not (current and found.is_consequence):
            current, body = found, []
            parts.append((current, body))
        if current and len(body) < _LONGEST_REPORT:
            body.append(line)
    return parts


def _awaits_its_stack(body: Sequence[str]) -> bool:
    return len(body) < _FAR and not any(map(is_frame, body))


def _stack_follows(
    headline: Headline, lines: Sequence[str], headlines: Sequence[Headline | None]
) -> bool:
    for line, other in zip(lines, headlines, strict=True):
        if other:
            return other.completes(headline)
        if HARMLESS_DUMPS.search(line):
            return False
        if _DUMP.match(line.lstrip()) or is_frame(line):
            return True
    return False


def _without_forewarnings(reports: Sequence[KernelReport]) -> Iterator[KernelReport]:
    """KASAN reports a bad pointer and lets the access fault. Any kernel has the fault's title."""
    faulted: set[str] = set()
    kept = []
    for report in reversed(reports):
        if _FAULT.match(report.kind):
            faulted.add(report.function)
        if not (_BAD_POINTER.fullmatch(report.kind) and report.function in faulted):
            kept.append(report)
    return reversed(kept)


def _report(headline: Headline, body: Sequence[str]) -> KernelReport:
    kind, traces = headline.kind, read_traces(body)
    if kind == LOCK_LEFT_HELD and (held := next(filter(None, map(_HELD_AT.match, body)), None)):
        traces = [CallTrace(calls=(call_of(held),))]  # it has no stack
    related = [trace for trace in traces if _ELSEWHERE.match(trace.heading)]
    calls = _own_calls(kind, [trace for trace in traces if trace not in related])
    is_lockdep = kind.startswith("WARNING: ")
    taken_at = next(filter(None, map(_TAKEN_AT.match, body)), None) if is_lockdep else None
    innermost = headline.call or next((call for call in calls[:1] if call.exact), None)
    function = innermost.function if innermost else ""
    # Above the function that the headline names there is only the code that reports.
    start = next((at for at, call in enumerate(calls) if call.function == function), 0)
    candidates = ([call_of(taken_at)] if taken_at else [], calls[start:])
    blamed = next(filter(None, map(_blamed, candidates)), "")
    if blamed and not (headline.call and culprit([function]) == 0):
        # A helper warns of many faults, and its name tells them apart.
        if kind in ("WARNING", "kernel BUG") and function and function != blamed:
            kind = f"{kind} from {function}"
        function = blamed
    excerpt = "\n".join(body[:_EXCERPT_LINES]).partition("\n---[ end ")[0]
    if "SAN" not in kind:  # a sanitizer goes on to say where the memory came from
        excerpt = "".join(excerpt.partition("</TASK>")[:2])
    return KernelReport(
        kind=kind,
        function=function,
        site=headline.site,
        excerpt=excerpt,
        calls=calls or ((headline.call,) if headline.call else ()),
        related=tuple(related),
        is_partial=headline.has_stack and not traces,
    )


def _own_calls(kind: str, traces: Sequence[CallTrace]) -> tuple[Call, ...]:
    if kind not in STALLS or kind == HUNG_TASK:
        return traces[0].calls if traces else ()
    # A stall is noticed by a timer, and told with the stacks of bystanders.
    for trace in traces:
        calls = trace.calls
        start = next((at for at, call in enumerate(calls) if call.exact), None)
        calls = calls[after_the_interrupt(_functions(calls)) if start is None else start :]
        if calls and "RCU" not in trace.heading and not is_idle(calls[0].function):
            return calls
    return ()


def _blamed(calls: Sequence[Call]) -> str:
    at = culprit(_functions(calls))
    return "" if at is None else calls[at].function


def _functions(calls: Sequence[Call]) -> list[str]:
    return [call.function for call in calls]
