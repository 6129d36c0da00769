"""Where the kernel puts each module that it loads.

A module's addresses are reused as soon as it, or its init code, is gone. So the guest is stopped
at each load, and the length of QEMU's log at that moment says which blocks came after it.
"""

import re
from pathlib import Path

from kpatch_lab.build.modules import ELF_HEADER_SIZE, section_table
from kpatch_lab.core.data import Model
from kpatch_lab.guest.qemu.debugger import Debugger, StoppedCpu

# Its arguments are the module's ELF header and section headers. None of the module has run yet.
LOADER = "module_finalize"
_SHF_EXECINSTR = 4
_MOST_BYTES = 4 << 20


class ModuleLoad(Model):
    name: str
    position: int  # in QEMU's log
    sections: dict[str, tuple[int, int]]  # the address and size of each that holds code


def read_loads(log: Path) -> list[ModuleLoad]:
    path = log.with_suffix(".modules")
    lines = path.read_bytes().splitlines() if path.exists() else []
    return [ModuleLoad.model_validate_json(line) for line in lines]


def follow_loads(debugger: Debugger, loader: int, log: Path) -> None:
    """Until the machine's end. `loader` is the address of LOADER."""

    def record(cpu: StoppedCpu) -> None:
        load = _read_load(cpu, log.stat().st_size)
        with log.with_suffix(".modules").open("a", encoding="utf-8") as file:
            print(load.model_dump_json(), file=file)

    debugger.add(loader, record)


def _read_load(cpu: StoppedCpu, position: int) -> ModuleLoad:
    image, table = cpu.arguments
    _, count, names_index, entry = section_table(cpu.read(image, ELF_HEADER_SIZE))
    headers = list(entry.iter_unpack(cpu.read(table, entry.size * count)))

    def content(index: int) -> bytes:
        *_, offset, size = headers[index]
        return cpu.read(image + offset, min(size, _MOST_BYTES))

    strings = content(names_index)
    names = [strings[at : strings.index(0, at)].decode(errors="replace") for at, *_ in headers]
    named = re.search(rb"(?:^|\0)name=(\w+)", content(names.index(".modinfo")))
    return ModuleLoad(
        name=named[1].decode() if named else "",
        position=position,
        sections={
            name: (address, size)
            for name, (_, flags, address, _, size) in zip(names, headers, strict=True)
            if flags & _SHF_EXECINSTR and size
        },
    )
