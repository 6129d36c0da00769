"""Makes one allocation or user copy fail below given code, by the kernel's own fault injection.

The kernel spares what must not fail, and each caller on the way up handles the error in its own
way. So no function is made to return what it never could.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kpatch_lab.core.errors import suggestion
from kpatch_lab.core.symbols import source_name

if TYPE_CHECKING:
    from kpatch_lab.guest.guest import Guest

SLAB, PAGE, USER_COPY = "slab", "page", "usercopy"
_DIRECTORIES = {SLAB: "failslab", PAGE: "fail_page_alloc", USER_COPY: "fail_usercopy"}
OPTIONS = ("FAULT_INJECTION_STACKTRACE_FILTER", "FAILSLAB", "FAULT_INJECTION_USERCOPY")

# Only the shell's own commands, since the code in question may be that of fork or exec.
_ARM = """set -e
start=$1 end=$2 nth=$3; shift 3
for name; do
	cd /sys/kernel/debug/$name
	echo $start >require-start; echo $end >require-end
	echo $nth >interval; echo 1 >times
	echo 2 >verbose; echo 0 >verbose_ratelimit_interval_ms
	for file in ignore-gfp-wait ignore-gfp-highmem min-order; do
		[ ! -e $file ] || echo 0 >$file
	done
done
for name; do echo 100 >/sys/kernel/debug/$name/probability; done"""
_DISARM = """for name; do echo 0 >/sys/kernel/debug/$name/probability; done
for name; do read -r times </sys/kernel/debug/$name/times; echo $times; done"""


@dataclass
class Injection:
    happened: bool = False


def arm(guest: "Guest", code: range, kinds: Sequence[str], nth: int = 1) -> None:
    if lacking := [option for option in OPTIONS if guest.kernel.config.get(option) != "y"]:
        raise guest.lab_error(f"That needs CONFIG_{lacking[0]}, as in the standard config.")
    if unknown := set(kinds) - _DIRECTORIES.keys():
        raise guest.lab_error(f"{unknown.pop()!r} is none of {', '.join(_DIRECTORIES)}.")
    words = (hex(code.start), hex(code.stop), str(nth), *map(_DIRECTORIES.__getitem__, kinds))
    if (done := guest.run(["sh", "-c", _ARM, "sh", *words])).returncode:
        raise guest.lab_error(f"Cannot set up the fault injection: {done.stderr.strip()}")


def disarm(guest: "Guest", kinds: Sequence[str]) -> bool:
    """Returns whether anything failed."""
    done = guest.run(["sh", "-c", _DISARM, "sh", *map(_DIRECTORIES.__getitem__, kinds)])
    return "0" in done.stdout.split()


@contextmanager
def failing_in(guest: "Guest", function: str, kind: str, nth: int) -> Iterator[Injection]:
    arm(guest, _addresses(guest, function), [kind], nth)
    yield (injection := Injection())
    injection.happened = disarm(guest, [kind])


def _addresses(guest: "Guest", function: str) -> range:
    symbols = re.findall(r"^(\w+) [Tt] (\S+)", guest.get("/proc/kallsyms").decode(), re.M)
    starts = [
        int(address, 16)
        for address, name in symbols
        if source_name(name) == function and ".cold" not in name
    ]
    if len(starts) != 1:
        hint = "" if starts else " If it is inlined, name its caller."
        hint += "" if starts else suggestion(function, (name for _, name in symbols))
        raise guest.lab_error(f"The kernel has {len(starts)} functions named {function}.{hint}")
    later = (start for address, _ in symbols if (start := int(address, 16)) > starts[0])
    return range(starts[0], min(later, default=starts[0] + 4096))
