"""Asks kmemleak for the memory that an exercise has lost."""

import re
from collections.abc import Mapping

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.crash.reports import KernelReport, read_reports
from kpatch_lab.guest.guest import Guest
from kpatch_lab.guest.trace import Section
from kpatch_lab.probe.code_ranges import symbols_of

CMDLINE = "kmemleak=on"
_FILE = "/sys/kernel/debug/kmemleak"
# It reports an object that is five seconds old, and that has not changed between two scans.
_SCAN = f"set -e; echo scan >{_FILE} & sleep 5.2; wait $!; echo scan >{_FILE}; head -n 4000 {_FILE}"


def finds_leaks(kernel: Kernel) -> bool:
    return kernel.config.get("DEBUG_KMEMLEAK") == "y"


def scan(guest: Guest, sections: Mapping[Section, int]) -> list[KernelReport]:
    """`sections` says where the modules were that have been unloaded."""
    done = guest.run(_SCAN)
    if done.returncode:
        raise guest.lab_error(f"kmemleak does not work: {done.stderr.strip()}")
    return read_leaks(done.stdout, guest.kernel, sections)


def read_leaks(text: str, kernel: Kernel, sections: Mapping[Section, int]) -> list[KernelReport]:
    def named(found: re.Match[str]) -> str:
        for section, start in sections.items():
            offset = int(found[0], 16) - start
            for name, span in symbols_of(kernel, section[0]).get(section, ()) if section[0] else ():
                if offset in span:
                    return f"{name}+{offset - span.start:#x}/{len(span):#x} [{section[0]}]"
        return found[0]

    text = re.sub(r"(?<=>\] )0x[0-9a-f]+$|(?<=^    )0x[0-9a-f]+$", named, text, flags=re.M)
    return read_reports(text)
