"""Where in a kernel the code of given source lines is."""

import bisect
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from elftools.elf.elffile import ELFFile

from kpatch_lab.build.toolchain import tool_environment
from kpatch_lab.core import process
from kpatch_lab.core.errors import LabError

Place = tuple[str, int]

# readelf names the file whenever it changes, and then gives rows of base name, line and address.
_FILE = re.compile(rb"(?:CU: )?(\S+):(?:\[\+\+\])?$")
_MOST_RANGES = 100


def statement_addresses(
    vmlinux: Path, lines: Mapping[str, Collection[int]]
) -> dict[Place, set[int]]:
    """Where each statement starts, in every copy that inlining made. Other lines are left out."""
    found: dict[Place, set[int]] = defaultdict(set)
    names = tuple({os.fsencode(os.path.basename(path)) + b" " for path in lines})
    argv = [process.require("readelf", "binutils"), "-W", "--debug-dump=decodedline", str(vmlinux)]
    # pyelftools would take minutes over a whole kernel.
    with process.started(argv, env=tool_environment(), stderr=subprocess.DEVNULL) as readelf:
        assert readelf.stdout
        unit = named = ""
        for row in readelf.stdout:
            if row.startswith(names) and row.endswith(b" x\n"):
                name, line, address = os.fsdecode(row).split()[:3]
                # A new sequence goes back to the unit's own file without naming it.
                path = next((it for it in (named, unit) if os.path.basename(it) == name), "")
                if line.isdigit() and int(line) in lines.get(path, ()):
                    found[path, int(line)].add(int(address, 16))
            elif row.endswith((b":\n", b"]\n")) and (heading := _FILE.match(row)):
                named = _in_the_tree(os.fsdecode(heading[1]))
                unit = named if row.startswith(b"CU: ") else unit
    if readelf.returncode:
        raise LabError(f"readelf cannot read the line table of {vmlinux}.")
    return found


def _in_the_tree(path: str) -> str:
    """The compiler names sources from the object folder, which is directly below the tree."""
    return os.path.normpath(path.rpartition("/.build/")[2]).removeprefix("../")


def function_starts(vmlinux: Path) -> dict[int, str]:
    listing = process.output([process.require("readelf", "binutils"), "-Ws", vmlinux])
    rows = re.findall(r"^ *\d+: (\w+) +\w+ FUNC .* (\S+)$", listing, re.M)
    return {int(address, 16): name for address, name in rows}


def enclosing_functions(
    vmlinux: Path, starts: Iterable[int], addresses: Iterable[int]
) -> tuple[tuple[int, int], ...]:
    """A few ranges, as start and size, that hold each address's whole function."""
    with vmlinux.open("rb") as file:
        text = [
            (section["sh_addr"], section["sh_addr"] + section["sh_size"])
            for section in ELFFile(file).iter_sections()
            if section["sh_flags"] & 4  # SHF_EXECINSTR
        ]
    edges = sorted(set(starts).union(*text))
    spans: list[list[int]] = []
    for address in sorted(addresses):
        at = bisect.bisect_right(edges, address)
        if not any(start <= address < end for start, end in text):
            continue
        if spans and edges[at - 1] <= spans[-1][1]:
            spans[-1][1] = edges[at]
        else:
            spans.append([edges[at - 1], edges[at]])
    gaps = sorted(range(1, len(spans)), key=lambda at: spans[at - 1][1] - spans[at][0])
    for at in sorted(gaps[_MOST_RANGES - 1 :], reverse=True):
        spans[at - 1][1] = spans.pop(at)[1]
    return tuple((start, end - start) for start, end in spans)
