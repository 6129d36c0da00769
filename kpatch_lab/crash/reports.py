"""Picks warnings, oopses and panics out of console text, and gives each a stable identity."""

import re
from collections.abc import Iterable

from kpatch_lab.core.data import Record

_PREFIX = re.compile(r"^.*?\[ *\d+\.\d+\](?:\[ *[TC]\d+\])? ?")
_SYMBOL = r"(?P<function>[\w.]+)\+0x"
# The first match wins. Without a `kind` group, the kind is the text beside the pattern.
_HEADLINES = [
    (re.compile(pattern), kind)
    for pattern, kind in (
        (rf"WARNING: CPU: \d+ PID: \d+ at (?:(?P<site>\S+:\d+) )?{_SYMBOL}", "WARNING"),
        (rf"WARNING: (?:.* )?(?P<site>\S+:\d+) at {_SYMBOL}", "WARNING"),
        (rf"BUG: (?P<kind>K[A-Z]+SAN: [\w -]+?|KASAN: [\w -]+?|KFENCE: [\w -]+?) in {_SYMBOL}", ""),
        (r"(?P<kind>UBSAN: [\w -]+) in (?P<site>\S+:\d+)", ""),
        (r"kernel BUG at (?P<site>\S+:\d+)", "kernel BUG"),
        (r"watchdog: BUG: soft lockup", "soft lockup"),
        (r"(?:NMI )?watchdog: .*hard LOCKUP", "hard lockup"),
        (r"INFO: task .* blocked (?:in I/O wait )?for more than", "hung task"),
        (r"(?:rcu: )?INFO: rcu_\w+ (?:self-)?detected (?:expedited )?stall", "RCU stall"),
        (r"INFO: trying to register non-static key", "non-static lockdep key"),
        (r"(?P<kind>BUG: Bad page (?:state|map|cache)) in process", ""),
        (r"BUG \S+ \(.*\): (?P<kind>[A-Za-z ]+)", ""),
        (
            r"(?P<kind>(?:BUG|WARNING): [A-Za-z_][A-Za-z_ >()/-]*?)"
            r"(?: at | for | on |[^A-Za-z_ >()/-]|$)",
            "",
        ),
        (r"(?:Oops: )?(?P<kind>general protection fault|divide error|stack segment)", ""),
        (r"(?P<kind>Unable to handle kernel [a-zA-Z ]+?)(?: at| in|$)", ""),
        (rf"unchecked MSR access error: .*?(?:\({_SYMBOL}|$)", "unchecked MSR access"),
        (r"Kernel panic - not syncing: (?P<kind>[^!:(]*)", "panic: "),
    )
]
_FAULTING = re.compile(rf"(?:RIP: 0010:|pc : |Krnl PSW : .*\(|, at: ){_SYMBOL}")
_FRAME = re.compile(rf"^\s*(?:\(?\[<\w+>\] )?{_SYMBOL}")
# Frames of the code that reports, which say nothing of the code that is wrong.
_REPORTING = re.compile(
    r"_*(dump_|show_|ubsan|kasan|asan|print_|check_|lock_|lockdep|mark_|validate_|might_|v?panic"
    r"|schedule|warn|report_|handle_|mutex_lock|raw_spin|down_|rwsem_|switch_to|register_lock"
    r"|bad_page)"
)
# These warn of their callers' faults, so all such faults share one function and one line.
_ON_BEHALF = re.compile(
    r"_*(refcount_|list_\w+_valid|debug_(print_)?object|local_bh_enable|lockdep_"
    r"|lock_(release|acquire|downgrade)|fortify_|copy_overflow|skb_warn_bad|usercopy_)"
)
_EXCERPT_LINES = 45
_MACHINE_CHECK_TAINT = 1 << 4  # no report that is read here explains it
_TAINTS = {5: "bad page", 7: "oops", 9: "WARNING", 14: "soft lockup"}


class KernelReport(Record):
    kind: str
    function: str = ""
    site: str = ""  # file:line; tells two reports of one function apart within one kernel only
    excerpt: str = ""

    @property
    def title(self) -> str:
        return f"{self.kind} in {self.function}" if self.function else self.kind


def read_reports(console: str, new_taint: int = 0) -> list[KernelReport]:
    """Each distinct report in `console`. A taint that no report explains counts as one."""
    lines = [_PREFIX.sub("", line) for line in console.splitlines()]
    starts = [(index, found) for index, line in enumerate(lines) if (found := _headline(line))]
    ends = [index for index, _ in starts[1:]] + [len(lines)]
    reports: dict[tuple[str, str], KernelReport] = {}
    for (start, (kind, function, site)), end in zip(starts, ends, strict=False):
        body = lines[start : min(end, start + 200)]
        function = (function or _blamed_function(body)).partition(".")[0]
        if _ON_BEHALF.match(function) and (caller := _blamed_function(body)):
            kind, function = f"{kind} from {function}", caller.partition(".")[0]
        excerpt = "\n".join(body[:_EXCERPT_LINES]).partition("\n---[ end ")[0]
        if "SAN" not in kind:  # a sanitizer goes on to say where the memory came from
            excerpt = "".join(excerpt.partition("</TASK>")[:2])
        report = KernelReport(kind=kind, function=function, site=site, excerpt=excerpt)
        reports.setdefault((report.title, site), report)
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


def _headline(line: str) -> tuple[str, str, str] | None:
    for pattern, kind in _HEADLINES:
        if match := pattern.match(line):
            found = match.groupdict("")
            site = re.sub(r"^(\.\.?/)+", "", found.get("site", ""))
            return (kind + found.get("kind", "")).strip(), found.get("function", ""), site
    return None


def _blamed_function(body: list[str]) -> str:
    for line in body:
        match = _FAULTING.search(line) or _FRAME.match(line)
        if match and not any(skip.match(match["function"]) for skip in (_REPORTING, _ON_BEHALF)):
            return match["function"]
    return ""
