"""Which code a guest ran, from QEMU's log of the blocks that it translated.

QEMU translates a block when it is about to run it for the first time, and a restored guest starts
with none. So no instrumented kernel is needed, and a guest hardly slows down.
"""

import re
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from kpatch_lab.core.data import Model
from kpatch_lab.guest.module_loads import ModuleLoad, read_loads

# With a disassembler, a line for each instruction; without one, a block's address and its bytes.
_BLOCK = re.compile(rb"^0x([0-9a-f]+):(?:.*\n0x([0-9a-f]+):)* *((?:\s*OBJD-T: [0-9a-f]+)*)", re.M)
_GUEST = "guest-"  # the other logs are of the boots that these guests were restored from

Section = tuple[str, str]  # a module and one of its sections
VMLINUX: Section = ("", "")


class Trace(Model):
    """Guests log the blocks that start within `ranges`, each to a file in `directory`."""

    directory: Path
    ranges: tuple[tuple[int, int], ...]  # start and size
    loader: int | None = None  # with its address, they also log where modules are

    def new_file(self) -> Path:
        return self.directory / f"{_GUEST}{secrets.token_hex(8)}.trace"

    def arguments(self, file: Path) -> list[str]:
        ranges = ",".join(f"{start:#x}+{size:#x}" for start, size in self.ranges)
        return ["-d", "in_asm", "-dfilter", ranges, "-D", str(file)]

    def guest_logs(self) -> set[Path]:
        return set(self.directory.glob(f"{_GUEST}*.trace"))

    def translated(
        self, *, boots: bool = True, without: Collection[Path] = ()
    ) -> dict[Section, set[range]]:
        """Addresses in vmlinux, and offsets in the sections of modules."""
        logs = sorted(self.directory.glob("*.trace"))
        of_boots = [log for log in logs if not log.name.startswith(_GUEST)]
        at_boot = [
            load.model_copy(update={"position": 0}) for log in of_boots for load in read_loads(log)
        ]
        found = defaultdict(set)
        for log in logs:
            if log not in without and (log not in of_boots or boots):
                loads = [*([] if log in of_boots else at_boot), *read_loads(log)]
                for section, block in _blocks(log, loads):
                    found[section].add(block)
        return found


def _blocks(log: Path, loads: Sequence[ModuleLoad]) -> Iterator[tuple[Section, range]]:
    waiting = list(reversed(loads))
    placed: dict[range, Section] = {}  # the newest last
    for found in _BLOCK.finditer(log.read_bytes()):
        while waiting and waiting[-1].position <= found.start():
            load = waiting.pop()
            for name, (address, size) in load.sections.items():
                placed.pop(span := range(address, address + size), None)
                placed[span] = load.name, name
        start = int(found[1], 16)
        size = len(b"".join(found[3].replace(b"OBJD-T:", b"").split())) // 2
        size = size or int(found[2] or found[1], 16) + 1 - start
        within = next((span for span in reversed(placed) if start in span), None)
        start -= within.start if within else 0
        yield placed[within] if within else VMLINUX, range(start, start + size)
