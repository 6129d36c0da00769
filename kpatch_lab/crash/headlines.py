"""The first lines of the kernel's reports, on x86-64, arm64 and s390x."""

import re
from typing import NamedTuple

from kpatch_lab.crash.traces import SYMBOL, Call, call_of

HUNG_TASK, SOFT_LOCKUP, HARD_LOCKUP = "hung task", "soft lockup", "hard lockup"
RCU_STALL, PANIC = "RCU stall", "panic: "
STALLS = (HUNG_TASK, SOFT_LOCKUP, HARD_LOCKUP, RCU_STALL, "BUG: workqueue lockup")

_SITE = r"(?P<site>\S+:\d+)"
# The first match wins. Without a `kind` group, the kind is the text beside the pattern.
_HEADLINES = [
    (re.compile(pattern), kind)
    for pattern, kind in (
        (rf"WARNING: CPU: \d+ PID: \d+ at (?:{_SITE} )?{SYMBOL}", "WARNING"),
        (rf"WARNING: (?:.* )?{_SITE} at {SYMBOL}", "WARNING"),
        (rf"WARNING: CPU: \d+ PID: \d+ at {_SITE}", "WARNING"),
        (rf"BUG: (?P<kind>(?:K[A-Z]+SAN|KASAN|KFENCE): [\w -]+?) in {SYMBOL}", ""),
        (r"BUG: (?P<kind>K[A-Z]SAN: [\w-]+)", ""),
        (rf"(?P<kind>UBSAN: [\w -]+) in {_SITE}", ""),
        (rf"kernel BUG at {_SITE}", "kernel BUG"),
        (r"Kernel BUG at \S+ \[verbose debug info unavailable\]", "kernel BUG"),
        (r"(?:(?:NMI )?watchdog: )?BUG: soft lockup", SOFT_LOCKUP),
        (r"(?:NMI )?watchdog: .*hard LOCKUP", HARD_LOCKUP),
        (r"INFO: task .* blocked (?:in I/O wait )?for more than", HUNG_TASK),
        (r"(?:rcu: )?INFO: rcu_\w+ (?:self-)?detected (?:expedited )?stall", RCU_STALL),
        (r"INFO: trying to register non-static key", "non-static lockdep key"),
        (r"\[ (?P<kind>BUG: Invalid wait context) \]", ""),
        (r"WARNING: .*/\d+ still has locks held", "WARNING: locks still held"),
        (r"BUG: \w+ stack guard page was hit", "BUG: stack guard page was hit"),
        (r"(?P<kind>BUG: Bad page (?:state|map|cache)) in process", ""),
        (r"(?P<kind>BUG: workqueue lockup)", ""),
        (r"BUG \S+ \(.*\): (?P<kind>[A-Za-z ]+)", ""),
        (
            r"(?P<kind>(?:BUG|WARNING): [A-Za-z_][A-Za-z_ >()/-]*?)"
            r"(?: at | for | on |[^A-Za-z_ >()/-]|$)",
            "",
        ),
        (r"(?:Oops: )?(?P<kind>general protection fault|divide error|stack segment)", ""),
        (r"(?P<kind>Unable to handle kernel [a-zA-Z -]+?)(?: at | in |$)", ""),
        (rf"unchecked MSR access error: .*?(?:\({SYMBOL}|$)", "unchecked MSR access"),
        (r"Kernel panic - not syncing: (?P<kind>[^!:(]*)", PANIC),
    )
]
# What die() prints. It is a headline only where no line before it has named the fault.
_OOPS = re.compile(
    r"(?:Oops: |Internal error: )?(?P<kind>[A-Za-z][\w :/-]*?): [0-9a-f]{4,16} (?:ilc:\d )?\[#\d+\]"
)
_BEFORE_AN_OOPS = re.compile(
    r"BUG: (kernel NULL|unable to handle|stack guard)|kernel BUG|Unable to handle"
    r"|general protection"
)
_CONSEQUENCE = re.compile(
    r"Kernel panic - not syncing: (?:.*Fatal exception|.*panic_on_(?:warn|taint)|softlockup: "
    r"|hung_task: |RCU Stall|Hard LOCKUP|kasan\.fault=|Aiee, killing interrupt|.*warned too often)"
)
_NUMBER = re.compile(r"\b(?:0x[0-9a-f]+|[0-9a-f]{8,}|\d+)\b")


class Headline(NamedTuple):
    kind: str
    call: Call | None = None
    site: str = ""
    awaits_oops: bool = False


def read_headline(line: str, previous: Headline | None) -> Headline | None:
    """None too for a line that only carries on the `previous` report, as the panic of an oops."""
    if previous and _CONSEQUENCE.match(line):
        return None
    oops = _OOPS.match(line)
    if oops and previous and previous.awaits_oops:
        return None
    for pattern, kind in _HEADLINES:
        if match := pattern.match(line):
            found = match.groupdict("")
            kind = (kind + _NUMBER.sub("N", found.get("kind", ""))).strip()
            call = call_of(match) if found.get("function") else None
            site = re.sub(r"^(\.\.?/)+", "", found.get("site", ""))
            return Headline(kind, call, site, not oops and bool(_BEFORE_AN_OOPS.match(kind)))
    return Headline(oops["kind"].removeprefix("Oops - ")) if oops else None


def is_oops(line: str) -> bool:
    return bool(_OOPS.match(line))
