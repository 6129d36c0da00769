"""Which code a guest ran, from QEMU's log of the blocks that it translated.

QEMU translates a block when it is about to run it for the first time, and a restored guest starts
with none. So no instrumented kernel is needed, and a guest hardly slows down.
"""

import re
import secrets
from collections.abc import Iterator
from pathlib import Path

from kpatch_lab.core.data import Record

# With a disassembler, a line for each instruction; without one, a block's address and its bytes.
_INSTRUCTION = re.compile(rb"^0x([0-9a-f]+): *((?:\s*OBJD-T: [0-9a-f]+)*)", re.M)


class Trace(Record):
    """Guests log the blocks that start within `ranges`, each to a file in `folder`."""

    folder: Path
    ranges: tuple[tuple[int, int], ...]  # start and size

    def new_file(self) -> Path:
        return self.folder / f"{secrets.token_hex(8)}.trace"

    def arguments(self, file: Path) -> list[str]:
        ranges = ",".join(f"{start:#x}+{size:#x}" for start, size in self.ranges)
        return ["-d", "in_asm", "-dfilter", ranges, "-D", str(file)]

    def translated(self) -> Iterator[range]:
        for file in self.folder.glob("*.trace"):
            for address, dump in _INSTRUCTION.findall(file.read_bytes()):
                start = int(address, 16)
                size = len(b"".join(dump.replace(b"OBJD-T:", b"").split())) // 2
                yield range(start, start + max(size, 1))
