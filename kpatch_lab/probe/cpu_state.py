"""What a kernel's CPUs and tasks are doing at one instant."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace

import drgn
from drgn import Object
from drgn.helpers.linux.cpumask import for_each_online_cpu
from drgn.helpers.linux.percpu import per_cpu
from drgn.helpers.linux.pid import for_each_task
from drgn.helpers.linux.printk import get_printk_records
from drgn.helpers.linux.sched import cpu_curr, task_state_to_char

from kpatch_lab.core.symbols import source_name
from kpatch_lab.guest.guest import Guest
from kpatch_lab.probe.cpus import Registers, read_registers
from kpatch_lab.probe.live import read_guest
from kpatch_lab.probe.locks import LockWait, awaited_lock
from kpatch_lab.probe.sources import Location, locate, tree_prefix

ENDING = re.compile(r"v?panic|\w*stop_(this_)?cpu|local_cpu_stop")

_PF_EXITING, _PF_KTHREAD = 0x4, 0x200000
_TASK_WAKEKILL = 0x100
_MOST_TASKS = 20_000  # a damaged list may have no end
_MOST_SLEEPERS = 300  # of the processes that merely sleep, only so many get a stack


@dataclass(frozen=True)
class StackEntry:
    """A function on a stack, without those that are inlined into it."""

    function: str
    address: int  # within the instruction that it stands at
    interrupted: bool


@dataclass(frozen=True)
class KernelTask:
    address: int
    pid: int
    name: str
    state: str  # as in ps
    killable: bool
    is_process: bool  # whether it has a user space to return to, or had one until its exit
    exiting: bool
    sleeps: int
    preemptions: int
    user_time: int
    stack: tuple[StackEntry, ...] = ()
    lock: LockWait | None = None

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid})"


@dataclass(frozen=True)
class Cpu:
    registers: Registers
    task: int  # its address; 0 where that cannot be read
    ticks: int  # it grows with each timer interrupt
    stack: tuple[StackEntry, ...]


@dataclass(frozen=True)
class KernelState:
    cpus: dict[int, Cpu]
    tasks: dict[int, KernelTask]  # by address, with the idle tasks that are running


class Sampler:
    """Reads a guest from the host. The kernel's data may be damaged, so parts may be missing."""

    def __init__(self, guest: Guest) -> None:
        """Raises LabError, with the reason, if drgn cannot be used at all."""
        self._guest = guest
        read_guest(guest, tree_prefix)

    def sample(self, only: Collection[int] | None = None) -> KernelState:
        """With `only`, it has these tasks and the running ones."""
        with self._guest.paused():
            return read_guest(self._guest, _sample, read_registers(self._guest), only)

    def log(self) -> list[tuple[int, str]]:
        """The lines of the log buffer, each with its time in microseconds."""
        return read_guest(self._guest, _log)

    def locate(self, step: StackEntry, spans: bool = False) -> list[Location]:
        return read_guest(self._guest, _locate, step.address, spans)


def unwind(prog: drgn.Program, registers: Registers) -> drgn.StackTrace:
    kind = prog.type("struct pt_regs")
    data = bytes.fromhex(registers.pt_regs).ljust(drgn.sizeof(kind), b"\0")
    return prog.stack_trace(Object.from_bytes_(prog, kind, data))


def _sample(
    prog: drgn.Program, registers: dict[int, Registers], only: Collection[int] | None
) -> KernelState:
    cpus = _cpus(prog, registers)
    running = {cpu.task: cpu.stack for cpu in cpus.values() if cpu.task}
    tasks, sleepers = {}, 0
    for address in dict.fromkeys([*running, *(_every_task(prog) if only is None else only)]):
        with suppress(Exception):
            tasks[address] = task = _task(prog, address)
            if address in running:
                tasks[address] = replace(task, stack=running[address])
            elif task.state in "RD" or task.pid == 1:
                tasks[address] = _with_stack(prog, task)
            elif task.is_process and sleepers < _MOST_SLEEPERS:
                sleepers += 1
                tasks[address] = _with_stack(prog, task)
    return KernelState(cpus, tasks)


def _log(prog: drgn.Program) -> list[tuple[int, str]]:
    with suppress(Exception):
        return [
            (record.timestamp // 1000, line)
            for record in get_printk_records(prog)
            for line in record.text.decode(errors="replace").split("\n")
        ]
    return []


def _locate(prog: drgn.Program, address: int, spans: bool) -> list[Location]:
    with suppress(Exception):
        return locate(prog, address, tree_prefix(prog), spans)
    return []


def _cpus(prog: drgn.Program, every: dict[int, Registers]) -> dict[int, Cpu]:
    cpus = {}
    online = set(every)
    with suppress(Exception):
        online = set(for_each_online_cpu(prog)) or {0}
    for number, registers in every.items():
        task, ticks, stack = 0, 0, tuple[StackEntry, ...]()
        with suppress(Exception):
            task = cpu_curr(prog, number).value_()
            ticks = sum(per_cpu(prog["kernel_cpustat"], number).cpustat.value_())
        if not registers.in_user_space:
            with suppress(Exception):
                stack = _steps(unwind(prog, registers))
        # A panic takes the other CPUs offline, but they still show what they were doing.
        if number in online or any(ENDING.fullmatch(step.function) for step in stack):
            cpus[number] = Cpu(registers, task, ticks, stack)
    return cpus


def _every_task(prog: drgn.Program) -> list[int]:
    found = []
    with suppress(Exception):
        for task, _ in zip(for_each_task(prog), range(_MOST_TASKS), strict=False):
            found.append(task.value_())
    return found


def _task(prog: drgn.Program, address: int) -> KernelTask:
    task = Object(prog, "struct task_struct *", address)
    flags = task.flags.value_()
    exiting = bool(flags & _PF_EXITING)
    state = task.member_("__state" if task.type_.type.has_member("__state") else "state")
    return KernelTask(
        address,
        task.pid.value_(),
        task.comm.string_().decode(errors="replace"),
        task_state_to_char(task),
        killable=bool(state.value_() & _TASK_WAKEKILL),
        is_process=not flags & _PF_KTHREAD and (bool(task.mm) or exiting),
        exiting=exiting,
        sleeps=task.nvcsw.value_(),
        preemptions=task.nivcsw.value_(),
        user_time=task.utime.value_(),
    )


def _with_stack(prog: drgn.Program, task: KernelTask) -> KernelTask:
    pointer = Object(prog, "struct task_struct *", task.address)
    trace = prog.stack_trace(pointer)
    lock = awaited_lock(pointer, trace) if task.state in "DS" else None
    return replace(task, stack=_steps(trace), lock=lock)


def _steps(trace: drgn.StackTrace) -> tuple[StackEntry, ...]:
    """It ends where the kernel's code does."""
    steps: list[StackEntry] = []
    interrupted = False
    for frame in trace:
        interrupted |= frame.interrupted
        if frame.is_inline:
            continue
        try:
            name = source_name(frame.symbol().name)
        except LookupError:
            if steps:
                break
            name = f"{frame.pc:#x}"
        steps.append(StackEntry(name, frame.pc - (not interrupted), interrupted))
        interrupted = False
    return tuple(steps)
