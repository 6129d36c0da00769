"""Finds the first line of a report."""

import re
from typing import NamedTuple

from kpatch_lab.crash.formats import EXCEPTIONS, FORMATS, Format
from kpatch_lab.crash.traces import Call, call_of

LONGEST_LINE = 1024  # printk's own limit

_PATTERNS = [(form, re.compile(f"{re.escape(form.start)}(?:{form.rest})")) for form in FORMATS]
STARTS = tuple(dict.fromkeys(form.start for form in FORMATS))
_ANY_START = re.compile("|".join(map(re.escape, STARTS)))
# What pr_fmt() and die() put before a headline.
_SUBSYSTEM = re.compile(r"\s*(?:(?:(?:NMI )?watchdog|CPU\d+|rcu|traps|kmemleak|smp|Oops): )*")
# The end of what die() prints. It is a headline only where no line before it has named the fault.
_OOPS = re.compile(
    r"(?:, sig)?: [0-9a-f]{1,16} (?:ilc:\d )?\[#\d+\]"
    r"|(?:(?<=^Oops)|(?<=^Kernel BUG)|(?<=fault)|(?<=misaligned)|(?<=instruction)) \[#\d+\]"
)
_BEFORE_AN_OOPS = re.compile(
    r"BUG: ([Kk]ernel NULL|[Uu]nable to handle|stack guard)|kernel BUG|Unable to handle"
    r"|general protection|double fault|Unhandled fault"
)
_CONSEQUENCE = re.compile(
    r"Kernel panic - not syncing: (?:.*Fatal exception|.*panic_on_(?:warn|taint)|softlockup: "
    r"|hung_task: |RCU Stall|Hard LOCKUP|kasan\.fault=|Aiee, killing interrupt|.*warned too often"
    r"|Machine halted)"
)
_NUMBER = re.compile(r"\b(?:0x[0-9a-f]+|[0-9a-f]{8,}|\d+)\b")


class Headline(NamedTuple):
    kind: str
    call: Call | None = None
    site: str = ""
    column: int = 0  # not 0 behind text that is no known prefix
    has_stack: bool = True
    needs_stack: bool = False
    is_oops: bool = False
    is_consequence: bool = False  # such as the panic after an oops

    def completes(self, fault: "Headline") -> bool:
        """Whether this is the oops of that fault, and names no other."""
        is_due = not fault.is_oops and _BEFORE_AN_OOPS.match(fault.kind)
        names_another = self.kind != fault.kind and _BEFORE_AN_OOPS.match(self.kind)
        return self.is_oops and bool(is_due) and not names_another


def find_headline(line: str) -> Headline | None:
    line = line[:LONGEST_LINE]
    oops = _OOPS.search(line)
    for start in _ANY_START.finditer(line):
        for form, pattern in _PATTERNS:
            match = pattern.match(line, start.start())
            if not match or (oops and form.needs_stack):
                continue
            if EXCEPTIONS.search(line, 0, match.end() + 40):
                return None
            return _headline(form, match, bool(oops))
    if not oops:
        return None
    name = re.split(r"[^\w /-]", line[: oops.start()])[-1].strip()
    return Headline(name.removeprefix("Oops - ") or "Oops", is_oops=True)


def _headline(form: Format, match: re.Match[str], is_oops: bool) -> Headline:
    found = match.groupdict("")
    start = form.start if form.kind is None else form.kind
    kind = start + _NUMBER.sub("N", found.get("kind", ""))
    is_first = is_oops or _SUBSYSTEM.fullmatch(match.string, 0, match.start())
    return Headline(
        kind=kind.strip(),
        call=call_of(match) if found.get("function") else None,
        site=re.sub(r"^(\.\.?/)+", "", found.get("site", "")),
        column=0 if is_first else match.start(),
        has_stack=form.has_stack,
        needs_stack=form.needs_stack,
        is_oops=is_oops,
        is_consequence=bool(_CONSEQUENCE.match(match.string, match.start())),
    )
