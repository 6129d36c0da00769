"""The registers of a paused guest's CPUs. drgn cannot see them, but QEMU can."""

import re
import struct
from dataclasses import dataclass

from kpatch_lab.core.arch import CpuFeatures
from kpatch_lab.guest.guest import Guest

_ROW = re.compile(r"^([A-Z]+)(\d\d)((?: [0-9a-f]{16}){4})", re.M)


@dataclass(frozen=True)
class Registers:
    pc: int
    in_user_space: bool
    interrupts_off: bool
    halted: bool  # False where QEMU does not tell
    pt_regs: str  # the start of the kernel's struct, in hexadecimal


def read_registers(guest: Guest) -> dict[int, Registers]:
    """By CPU. One that is in a mode in which Linux does not run is left out."""
    parts = re.split(r"(?m)^CPU#(\d+)", guest.machine.monitor("info registers -a"))
    return {
        int(number): registers
        for number, text in zip(parts[1::2], parts[2::2], strict=True)
        if (registers := parse_registers(text, guest.kernel.arch.cpu))
    }


def parse_registers(text: str, cpu: CpuFeatures) -> Registers | None:
    flags = (cpu.user_space, cpu.interrupts_off, cpu.halted)
    needed = {cpu.pc, *(bits.name for bits in flags if bits)}
    names = "|".join(map(re.escape, {*needed, *cpu.pt_regs} - {"-"}))
    found = re.findall(rf"\b({names})(?: ?=| +)([0-9a-f]+)\b", _ROW.sub(_one_by_one, text))
    values = {name: int(value, 16) for name, value in found}
    if not needed <= values.keys():
        return None
    states = (bool(bits and values[bits.name] & bits.mask == bits.value) for bits in flags)
    user, off, halted = states
    layout = (
        f"{'>' if cpu.big_endian else '<'}{len(cpu.pt_regs)}{'Q' if cpu.word_size == 8 else 'I'}"
    )
    pt_regs = struct.pack(layout, *(values.get(name, 0) for name in cpu.pt_regs))
    return Registers(values[cpu.pc], user, off, halted, pt_regs.hex())


def _one_by_one(row: re.Match[str]) -> str:
    """For powerpc, QEMU prints four registers behind the name of the first."""
    values = enumerate(row[3].split(), int(row[2]))
    return " ".join(f"{row[1]}{number:02} {value}" for number, value in values)
