"""Takes off what consoles, log readers and mailers put before a kernel's lines."""

import re

_TIME = re.compile(r"^.*?\[ *\+?\d+\.\d+\](?:\[ *[TC]\d+\])? ?")
_HOST = re.compile(r"^[\w.-]+ kernel: ")  # journalctl -o short-monotonic
_QUOTED = re.compile(r"^(?:[ \t]*[>|])+")
_OTHER_PREFIX = re.compile(
    r"\s*(?:"
    r"(?:\S+ +){1,5}?kernel: ?"  # journalctl, syslog
    r"|\d+,\d+,\d+,[^; ]*;"  # /dev/kmsg
    r"|(?:kern *:\w+ *: |<\d+>)?"  # dmesg -x, -r
    r"(?:\[[^\]]*\d\d:\d\d[^\]]*\] ?|\d{4}-\d\d-\d\dT\S+ )?"  # dmesg -T, -H, --time-format iso
    r")(?:\[ *[TC]\d+\] ?)?"
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def kernel_lines(text: str) -> list[str]:
    return [_bare(line) for line in _COLOUR.sub("", text).splitlines()]


def is_from_a_log(line: str) -> bool:
    return bool(_TIME.match(line))


def _bare(line: str) -> str:
    if time := _TIME.match(line):
        return _HOST.sub("", line[time.end() :])
    line = _QUOTED.sub("", line)
    prefix = _OTHER_PREFIX.match(line)
    # A paste may be indented as a whole, so there the indentation means nothing.
    return line[prefix.end() if prefix else 0 :].lstrip()
