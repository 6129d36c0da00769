"""Where things are in a running kernel, so that a breakpoint's handler needs no drgn."""

import re
from dataclasses import dataclass

import drgn
from drgn.helpers.linux.cpumask import for_each_online_cpu
from drgn.helpers.linux.percpu import per_cpu

from kpatch_lab.core.errors import LabError
from kpatch_lab.guest.qemu.debugger import StoppedCpu
from kpatch_lab.race.places import Instruction

_MOST_ANCESTORS = 32


@dataclass(frozen=True)
class LiveLayout:
    spin: int  # an instruction that jumps to itself
    shift: int  # from where vmlinux was linked
    sections: dict[str, dict[str, int]]  # of each module
    current: dict[int, int]  # for each CPU, the address of the pointer to its task
    offsets: tuple[int, int, int]  # of pid, tgid and real_parent

    def address_of(self, instruction: Instruction) -> int | None:
        """None if its module is not loaded."""
        module, section = instruction.section
        start = self.sections.get(module, {}).get(section) if module else self.shift
        return None if start is None else start + instruction.address

    def pids_on(self, cpu: StoppedCpu) -> list[int]:
        """That of its task, then those of the task's process and of its ancestors."""
        pid, tgid, parent = self.offsets
        task = cpu.word(self.current[cpu.number])
        found = [cpu.word(task + pid, 4)]
        while found[-1] > 1 and len(found) < _MOST_ANCESTORS:
            found.append(cpu.word(task + tgid, 4))
            task = cpu.word(task + parent)
        return found


def read_layout(prog: drgn.Program, jump_to_self: str, alignment: int) -> LiveLayout:
    start, end = (prog.symbol(name).address for name in ("_stext", "_etext"))
    # The code at either end may be that of exceptions, which a kernel treats apart.
    start += (end - start) // 8 & -drgn.sizeof(prog.type("long"))
    found = re.finditer(re.escape(bytes.fromhex(jump_to_self)), prog.read(start, end - start))
    spin = next((start + own.start() for own in found if own.start() % alignment == 0), None)
    if spin is None:
        raise LabError("this kernel has no instruction that jumps to itself")
    task = prog.type("struct task_struct")
    pid, tgid, parent = (drgn.offsetof(task, name) for name in ("pid", "tgid", "real_parent"))
    return LiveLayout(
        spin=spin,
        shift=prog.main_module().debug_file_bias or 0,
        sections={
            module.name: dict(module.section_addresses)
            for module, _ in prog.loaded_modules()
            if isinstance(module, drgn.RelocatableModule)
        },
        current={
            cpu: per_cpu(prog["runqueues"], cpu).curr.address_of_().value_()
            for cpu in for_each_online_cpu(prog)
        },
        offsets=(pid, tgid, parent),
    )
