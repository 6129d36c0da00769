"""Picks warnings, oopses and panics out of console text, and gives each a stable identity."""

import re
from collections.abc import Iterable, Iterator, Sequence

from kpatch_lab.core.data import Record
from kpatch_lab.crash.console import is_from_a_log, kernel_lines
from kpatch_lab.crash.culprit import acts_on_behalf, after_the_interrupt, culprit, is_idle
from kpatch_lab.crash.headlines import HUNG_TASK, STALLS, Headline, is_oops, read_headline
from kpatch_lab.crash.traces import SYMBOL, Call, Trace, call_of, read_traces

# syzbot repeats a line for each inlined frame. The kernel itself knows only the outermost.
_INLINED = re.compile(r" \[inline\](?:, CPU#\d+: .*)?\s*$")
# Where lockdep saw the lock being taken. Lines that start with a number list the held ones.
_TAKEN_AT = re.compile(rf"(?!\s*#\d).*, at: {SYMBOL}")
# syzbot's own title of a crash, in the text of its mail.
_MERE_TITLE = re.compile(r".* in \w+(?: \(\d+\))?\s*$")
_ELSEWHERE = re.compile(r"Allocated|Freed|allocated|freed|.* related work|-> #|\{|page last")
_EXCERPT_LINES = 45
_LONGEST_REPORT = 400
_MACHINE_CHECK_TAINT = 1 << 4  # no report that is read here explains it
_TAINTS = {5: "bad page", 7: "oops", 9: "WARNING", 14: "soft lockup"}


class KernelReport(Record):
    kind: str
    function: str = ""
    site: str = ""  # file:line; tells two reports of one function apart within one kernel only
    excerpt: str = ""
    calls: tuple[Call, ...] = ()
    related: tuple[Trace, ...] = ()  # such as where the memory was freed

    @property
    def title(self) -> str:
        return f"{self.kind} in {self.function}" if self.function else self.kind


def read_reports(console: str, new_taint: int = 0) -> list[KernelReport]:
    """Each distinct report in `console`, which may also be a paste from any log or mail.

    A taint that no report explains counts as one.
    """
    reports: dict[tuple[str, str], KernelReport] = {}
    for headline, body in _split(console):
        report = _report(headline, body)
        reports.setdefault((report.title, report.site), report)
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


def _split(console: str) -> Iterator[tuple[Headline, list[str]]]:
    headline, body, doubtful = None, list[str](), False
    for raw, line in zip(console.splitlines(), kernel_lines(console), strict=False):
        if _INLINED.search(line):
            continue
        if found := read_headline(line, None if doubtful else headline):
            if headline and not (doubtful and not read_traces(body)):
                yield headline, body
            headline, body = found, []
            doubtful = not is_from_a_log(raw) and bool(_MERE_TITLE.match(line))
        elif headline and is_oops(line):
            headline = headline._replace(awaits_oops=False)
        if headline and len(body) < _LONGEST_REPORT:
            body.append(line)
    if headline:
        yield headline, body


def _report(headline: Headline, body: Sequence[str]) -> KernelReport:
    kind, traces = headline.kind, read_traces(body)
    related = [trace for trace in traces if _ELSEWHERE.match(trace.heading)]
    calls = _own_calls(kind, [trace for trace in traces if trace not in related])
    taken_at = next(filter(None, map(_TAKEN_AT.match, body)), None)
    candidates = ([call_of(taken_at)] if taken_at and kind not in STALLS else [], calls)
    blamed = next(filter(None, map(_blamed, candidates)), "")
    function = headline.call.function if headline.call else blamed
    if acts_on_behalf(function) and blamed:
        kind, function = f"{kind} from {function}", blamed
    elif "SAN" in kind and blamed and culprit([function]) is None:
        function = blamed  # it was named for memcpy or the like
    excerpt = "\n".join(body[:_EXCERPT_LINES]).partition("\n---[ end ")[0]
    if "SAN" not in kind:  # a sanitizer goes on to say where the memory came from
        excerpt = "".join(excerpt.partition("</TASK>")[:2])
    return KernelReport(
        kind=kind,
        function=function or (calls[0].function if calls and calls[0].exact else ""),
        site=headline.site,
        excerpt=excerpt,
        calls=calls or ((headline.call,) if headline.call else ()),
        related=tuple(related),
    )


def _own_calls(kind: str, traces: Sequence[Trace]) -> tuple[Call, ...]:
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
