"""Reads the stack traces in one kernel report."""

import re
from collections.abc import Sequence

from kpatch_lab.core.data import Model
from kpatch_lab.core.symbols import source_name

# As the kernel prints it, or as its decode_stacktrace.sh leaves it.
SYMBOL = (
    r"(?P<function>[\w.$]+)"
    r"(?:\+0x(?P<offset>[0-9a-f]+)(?:/0x(?P<size>[0-9a-f]+))?(?: \[(?P<module>[\w-]+)[\] ])?"
    r"|(?= \([^\s(){}]+:[\d?]))"
)
_REGISTER = re.compile(
    rf"(?:RIP: 0010:(?:\[<\w+>\] +)*|EIP: |e?pc : |NIP \[\w+\] |Krnl PSW : .*?\(){SYMBOL}"
)
# Where a function that has not saved its return address will return to.
_LINK = re.compile(rf"(?:lr : |ra : |LR \[\w+\] |\(\[<\w+>\] ){SYMBOL}")
_FRAME = re.compile(rf"(?:\[<\w+>\] |\[\w+\] \[\w+\] )?{SYMBOL}")
_HEADING = re.compile(
    r"(?:Allocated|Freed|allocated|freed) by task \d+|\w+(?: to last)? potentially related work"
    r" creation|-> #\d+ \([^)]*\)|stack backtrace|NMI backtrace for cpu \d+|Task dump for CPU \d+"
    r"|Stack dump where RCU GP kthread last ran|RCU grace-period kthread stack dump"
    r"|\{[\w-]+\} state was registered|page last (?:allocated|free)"
)
_END = re.compile(
    r"</TASK>|---\[ end |={20}|Last Breaking-Event|The buggy address|other info that might help"
    r"|Showing all locks|INFO: task .* (?:is )?blocked on|irq event stamp"
)
_START = re.compile(r"Call [Tt]race:")
_STACK_MARK = re.compile(rf"{_START.pattern}|</?(?:TASK|IRQ|NMI)>|\? 0x")
_MOST_CALLS = 64


class Call(Model):
    """A place in the code, as a symbol and an offset."""

    symbol: str
    offset: int | None = None
    size: int | None = None
    module: str | None = None
    exact: bool = False  # it is the instruction itself, and no return address

    @property
    def function(self) -> str:
        """Without the compiler's suffix, as in `.isra.0` or `.cold`."""
        return source_name(self.symbol)


class CallTrace(Model):
    heading: str = ""
    calls: tuple[Call, ...] = ()


def call_of(match: re.Match[str], exact: bool = False) -> Call:
    offset, size = (int(match[name], 16) if match[name] else None for name in ("offset", "size"))
    return Call(
        symbol=match["function"], offset=offset, size=size, module=match["module"], exact=exact
    )


def is_frame(line: str) -> bool:
    """One that the kernel doubts counts too."""
    return bool(_FRAME.match(line.strip().removeprefix("? ").replace("([<", "[<")))


def is_heading(line: str) -> bool:
    return bool(_HEADING.match(line.removeprefix("rcu: ")) or _END.match(line))


def is_part_of_a_stack(line: str) -> bool:
    return is_frame(line) or bool(_STACK_MARK.match(line.strip()))


def read_traces(lines: Sequence[str]) -> list[CallTrace]:
    """Frames that the kernel doubts, and marks so, are left out."""
    traces: list[tuple[str, list[Call]]] = [("", [])]
    link: Call | None = None
    started = False
    for line in (line.strip().removeprefix("rcu: ") for line in lines):
        calls = traces[-1][1]
        if heading := _HEADING.match(line):
            traces.append((heading[0], []))
            started = False
        elif (_END.match(line) and calls and started) or (_START.match(line) and started):
            traces.append(("", []))
            started = False
        elif match := _REGISTER.match(line):
            if not _is_at(calls[-1:], match):
                calls.append(call_of(match, exact=True))
        elif match := _LINK.match(line):
            if len(calls) == 1 and calls[0].exact and calls[0].symbol != match["function"]:
                link = call_of(match)
        elif (match := _FRAME.match(line)) and not line.endswith(" (unreliable)"):
            # Some architectures start the trace with the instruction that the registers named.
            if not started and _is_at(calls[-1:], match):
                started = True
                continue
            if link and link.symbol != match["function"]:
                calls.append(link)
            calls.append(call_of(match, exact=line.endswith(" (P)")))
            link, started = None, True
    return [
        CallTrace(heading=heading, calls=tuple(calls[:_MOST_CALLS]))
        for heading, calls in traces
        if calls
    ]


def _is_at(calls: Sequence[Call], match: re.Match[str]) -> bool:
    here = call_of(match, exact=True)
    return (here.symbol, here.offset) in {(at.symbol, at.offset) for at in calls if at.exact}
