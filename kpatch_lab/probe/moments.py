"""What a kernel's CPUs and tasks are doing at one moment."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import drgn
from drgn import Object
from drgn.helpers.linux.cpumask import for_each_online_cpu
from drgn.helpers.linux.percpu import per_cpu
from drgn.helpers.linux.pid import for_each_task
from drgn.helpers.linux.printk import get_printk_records
from drgn.helpers.linux.sched import cpu_curr, task_state_to_char

from kpatch_lab.core.errors import KpatchLabError, LabError
from kpatch_lab.guest.guest import Guest
from kpatch_lab.probe.attach import program_of
from kpatch_lab.probe.cpus import Registers, read_registers
from kpatch_lab.probe.early import early_program
from kpatch_lab.probe.locks import LockWait, awaited_lock
from kpatch_lab.probe.sources import Location, locate, tree_prefix

ENDING = re.compile(r"v?panic|\w*stop_(this_)?cpu|local_cpu_stop")

_PF_EXITING, _PF_KTHREAD = 0x4, 0x200000
_TASK_WAKEKILL = 0x100
_MOST_TASKS = 20_000  # a damaged list may have no end
_MOST_SLEEPERS = 300  # of the processes that merely sleep, only so many get a stack


@dataclass(frozen=True)
class Step:
    """A function on a stack, without those that are inlined into it."""

    function: str
    address: int  # within the instruction that it stands at
    interrupted: bool


@dataclass(frozen=True)
class Task:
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
    stack: tuple[Step, ...] = ()
    lock: LockWait | None = None

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid})"


@dataclass(frozen=True)
class Cpu:
    registers: Registers
    task: int  # its address; 0 where that cannot be read
    ticks: int  # it grows with each timer interrupt
    stack: tuple[Step, ...]


@dataclass(frozen=True)
class Moment:
    cpus: dict[int, Cpu]
    tasks: dict[int, Task]  # by address, with the idle tasks that are running


class Observer:
    """Reads a guest from the host. The kernel's data may be damaged, so parts may be missing."""

    def __init__(self, guest: Guest) -> None:
        """Raises LabError, with the reason, if drgn cannot be used at all."""
        self._guest = guest
        self._forget: Callable[[], None] = lambda: None
        try:
            with guest.paused():
                self.prog = program_of(guest)
        except Exception as error:  # drgn raises plain Exception for most of its errors
            try:
                with guest.paused():
                    self.prog, self._forget = early_program(guest)
            except Exception:
                raise LabError(str(error)) from error

    def moment(self, only: Collection[int] | None = None) -> Moment:
        """With `only`, it has these tasks and the running ones."""
        with self._guest.paused():
            self._forget()
            cpus = self._cpus()
            running = {cpu.task: cpu.stack for cpu in cpus.values() if cpu.task}
            tasks, sleepers = {}, 0
            for address in dict.fromkeys(
                [*running, *(self._every_task() if only is None else only)]
            ):
                with _IfReadable():
                    tasks[address] = task = self._task(address)
                    if address in running:
                        tasks[address] = replace(task, stack=running[address])
                    elif task.state in "RD" or task.pid == 1:
                        tasks[address] = self._with_stack(task)
                    elif task.is_process and sleepers < _MOST_SLEEPERS:
                        sleepers += 1
                        tasks[address] = self._with_stack(task)
        return Moment(cpus, tasks)

    def log(self) -> list[tuple[int, str]]:
        """The lines of the log buffer, each with its time in microseconds."""
        with self._guest.paused(), _IfReadable():
            self._forget()
            return [
                (record.timestamp // 1000, line)
                for record in get_printk_records(self.prog)
                for line in record.text.decode(errors="replace").split("\n")
            ]
        return []

    def locate(self, step: Step, spans: bool = False) -> list[Location]:
        with _IfReadable():
            return locate(self.prog, step.address, tree_prefix(self.prog), spans)
        return []

    def cpu_stack(self, cpu: int) -> drgn.StackTrace:
        """The stack of what runs on a CPU of a paused guest."""
        return self._unwind(read_registers(self._guest.machine)[cpu])

    def _unwind(self, registers: Registers) -> drgn.StackTrace:
        kind = self.prog.type("struct pt_regs")
        data = registers.pt_regs.ljust(drgn.sizeof(kind), b"\0")
        return self.prog.stack_trace(Object.from_bytes_(self.prog, kind, data))

    def _cpus(self) -> dict[int, Cpu]:
        every, cpus = read_registers(self._guest.machine), {}
        online = set(every)
        with _IfReadable():
            online = set(for_each_online_cpu(self.prog)) or {0}
        for number, registers in every.items():
            task, ticks, stack = 0, 0, tuple[Step, ...]()
            with _IfReadable():
                task = cpu_curr(self.prog, number).value_()
                ticks = sum(per_cpu(self.prog["kernel_cpustat"], number).cpustat.value_())
            if not registers.in_user_space:
                with _IfReadable():
                    stack = _steps(self._unwind(registers))
            # A panic takes the other CPUs offline, but they still show what they were doing.
            if number in online or any(ENDING.fullmatch(step.function) for step in stack):
                cpus[number] = Cpu(registers, task, ticks, stack)
        return cpus

    def _every_task(self) -> list[int]:
        found = []
        with _IfReadable():
            for task, _ in zip(for_each_task(self.prog), range(_MOST_TASKS), strict=False):
                found.append(task.value_())
        return found

    def _task(self, address: int) -> Task:
        task = Object(self.prog, "struct task_struct *", address)
        flags = task.flags.value_()
        exiting = bool(flags & _PF_EXITING)
        state = task.member_("__state" if task.type_.type.has_member("__state") else "state")
        return Task(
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

    def _with_stack(self, task: Task) -> Task:
        pointer = Object(self.prog, "struct task_struct *", task.address)
        trace = self.prog.stack_trace(pointer)
        lock = awaited_lock(pointer, trace) if task.state in "DS" else None
        return replace(task, stack=_steps(trace), lock=lock)


def _steps(trace: drgn.StackTrace) -> tuple[Step, ...]:
    """It ends where the kernel's code does."""
    steps: list[Step] = []
    interrupted = False
    for frame in trace:
        interrupted |= frame.interrupted
        if frame.is_inline:
            continue
        try:
            name = frame.symbol().name.partition(".")[0]
        except LookupError:
            if steps:
                break
            name = f"{frame.pc:#x}"
        steps.append(Step(name, frame.pc - (not interrupted), interrupted))
        interrupted = False
    return tuple(steps)


class _IfReadable:
    """Lets only the lab's own errors through, such as the end of QEMU."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: object, _traceback: object) -> bool:
        return isinstance(error, Exception) and not isinstance(error, KpatchLabError)
