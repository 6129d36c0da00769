"""Undoes what consoles, log readers and mailers do to a kernel's lines."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kpatch_lab.crash.headlines import LONGEST_LINE, STARTS, find_headline
from kpatch_lab.crash.traces import is_frame, is_heading

_CALLER = r"(?:\[ *[TC]\d+\])?"
# With the delta of dmesg -d, and with one bracket lost.
_TIME = re.compile(
    rf"(?:\[ *\+?\d+\.\d+(?: *< *\d+\.\d+>)?\]|^ *\d+\.\d{{6}}\]|^\[ *\d+\.\d{{6}}(?= )){_CALLER} ?"
)
# A message that another one cut short has no newline.
_LATER_TIME = re.compile(rf"\[ *\d+\.\d{{6}}\]{_CALLER} ?")
_HOST = re.compile(r"^[\w.-]+ kernel: ")  # journalctl -o short-monotonic
_QUOTED = re.compile(r"^(?:[ \t]*[>|])+")
_OTHER_PREFIX = re.compile(
    r"\s*(?:"
    r"(?:\S+ +){0,7}?kernel: ?"  # journalctl, syslog
    r"|(?:[\w.+-]+,)?\d+,\d+,\d+,[^; ]*;"  # /dev/kmsg, netconsole
    r"|(?:kern *:\w+ *: |<\d+>)?"  # dmesg -x, -r
    r"(?:\[[^\]]*\d\d:\d\d[^\]]*\] ?|\d{4}-\d\d-\d\dT\S+ )?"  # dmesg -T, -H, --time-format iso
    rf"){_CALLER}"
)
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
# Only ever at the start of a kernel's line, so whatever stands before one is a log's prefix.
_LANDMARK = re.compile(
    r"CPU: \d+ (?:UID: \d+ )?PID: \d+ Comm|Hardware name: |Call [Tt]race:|</?(?:TASK|IRQ)>"
    r"|RIP: 00[13][03]:|\bpc : |Krnl PSW : |Modules linked in:|-{12}\[ cut here|---\[ end "
    r"|Kernel Offset: |hex dump \(first"
)
_TOKEN = re.compile(r"\[[^\[\]]*\]|\w+|\S")
_MOST_PREFIXES = 4

_INTACT = (*(start for start in STARTS if len(start) > 8), "RIP: 0010:")
_DAMAGED = {start[:at] + start[at + 1 :]: start for start in _INTACT for at in range(len(start))}
_DAMAGED_LENGTHS = sorted(set(map(len, _DAMAGED)), reverse=True)

_WRAP_COLUMNS = range(60, 133)
_AWAITS_A_SYMBOL = re.compile(r"(?:\b(?:at|in)|[:?/]|>\]|WARNING: .*:\d+)$")
_UNFINISHED_OOPS = re.compile(r"(?:Oops:|Internal error:|general protection)[^#]*")
_INLINED_FRAME = re.compile(r"[\w.]+ \S+:\d+")


class _Line(NamedTuple):
    text: str
    width: int  # with its prefix
    has_prefix: bool


def kernel_lines(text: str, pasted: bool) -> list[str]:
    lines = [line for raw in _COLOUR.sub("", text).splitlines() for line in _without_known(raw)]
    prefixes = _learn_prefixes([line.text for line in lines])
    lines = [_without_learnt(line, prefixes) for line in lines]
    return [_repaired(line) for line in _unwrapped(lines, pasted)]


def _without_known(raw: str) -> Iterator[_Line]:
    if time := _TIME.search(raw):
        parts = _LATER_TIME.split(_HOST.sub("", raw[time.end() :]))
        yield from (_Line(part, len(raw), True) for part in parts if part or len(parts) == 1)
        return
    line = _QUOTED.sub("", raw)
    prefix = _OTHER_PREFIX.match(line[:LONGEST_LINE])
    end = prefix.end() if prefix and not find_headline(prefix[0]) else 0
    # A paste may be indented as a whole, so there the indentation means nothing.
    yield _Line(line[end:].lstrip(), len(raw), bool(line[:end].strip()))


def _learn_prefixes(lines: Sequence[str]) -> list[re.Pattern[str]]:
    """The shapes of what stands before a landmark, and before a second one or a headline."""
    landmarks = Counter(_shape(line[:end]) for line in lines if (end := _landmark_column(line)))
    if not landmarks:
        return []
    found = ((line, find_headline(line)) for line in lines)
    headlines = Counter(_shape(line[: first.column]) for line, first in found if first)
    common = landmarks.most_common(_MOST_PREFIXES)
    shapes = [shape for shape, count in common if count + headlines[shape] > 1]
    return [re.compile(shape) for shape in sorted(shapes, key=len, reverse=True)]


def _shape(prefix: str) -> str:
    """A pattern that keeps the punctuation, since times, levels and tasks vary by line."""

    def pattern(token: str) -> str:
        if re.match(r"\w", token):
            return r"\w+\b"
        return r"\[[^\[\]]*\]" if len(token) > 1 else re.escape(token)

    return "".join(rf"\s*{pattern(token)}" for token in _TOKEN.findall(prefix)) + r"(?!\+0x)"


def _landmark_column(line: str) -> int:
    landmark = _LANDMARK.search(line, 0, LONGEST_LINE)
    prefix = line[: landmark.start()] if landmark else ""
    return len(prefix) if prefix.strip() and not _starts_a_report(prefix) else 0


def _without_learnt(line: _Line, prefixes: Sequence[re.Pattern[str]]) -> _Line:
    end = _landmark_column(line.text)
    if prefixes and not end and not _LANDMARK.match(line.text) and not _starts_a_report(line.text):
        end = next((match.end() for prefix in prefixes if (match := prefix.match(line.text))), 0)
    return _Line(line.text[end:].lstrip(), line.width, True) if end else line


def _starts_a_report(text: str) -> bool:
    headline = find_headline(text)
    return bool(headline and not (headline.column or headline.needs_stack or headline.is_oops))


def _unwrapped(lines: Sequence[_Line], pasted: bool) -> Iterator[str]:
    parts: list[str] = []
    may_wrap, width = False, 0
    for line in lines:
        if not (may_wrap and _continues(line, " ".join(parts[-3:]), width)):
            if parts:
                yield " ".join(parts)
            parts, may_wrap = [], line.has_prefix or pasted
        parts.append(line.text if not parts else line.text.strip())
        width = line.width
    if parts:
        yield " ".join(parts)


def _continues(line: _Line, before: str, width: int) -> bool:
    """Whether a mailer moved `line` down, for lack of room in a line of this `width`."""
    text = line.text
    if line.has_prefix or not text or width not in range(1, _WRAP_COLUMNS.stop):
        return False
    if width + 1 + len(text.partition(" ")[0]) <= _WRAP_COLUMNS.start:
        return False
    if _UNFINISHED_OOPS.fullmatch(before):
        return True
    if _UNFINISHED_OOPS.match(text):
        return False
    if is_frame(text) or _INLINED_FRAME.match(text):
        return bool(_AWAITS_A_SYMBOL.search(before)) and not _LANDMARK.fullmatch(before)
    is_a_headline = text.startswith(STARTS) or find_headline(_repaired(text))
    return not (is_a_headline or _LANDMARK.match(text) or is_heading(text))


def _repaired(line: str) -> str:
    """With the character that a serial line or a careless selection lost from its first words."""
    text = line.lstrip()
    for length in _DAMAGED_LENGTHS:
        if (start := _DAMAGED.get(text[:length])) and not text.startswith(start):
            intact = start + text[length:]
            if not _starts_a_report(text) and (_starts_a_report(intact) or _LANDMARK.match(intact)):
                return intact
    return line
