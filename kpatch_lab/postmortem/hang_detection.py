"""Watches a guest after a timeout, to tell a stuck kernel from a program that takes its time."""

import random
import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from kpatch_lab.crash.culprit import culprit, is_idle
from kpatch_lab.crash.formats import HUNG_TASK, SOFT_LOCKUP
from kpatch_lab.crash.model import DEADLOCK, ENDLESS_LOOP, NO_ANSWER, SPIN
from kpatch_lab.crash.traces import read_traces
from kpatch_lab.guest.guest import Guest
from kpatch_lab.probe.cpu_state import Cpu, KernelState, KernelTask, Sampler, StackEntry
from kpatch_lab.probe.cpus import read_registers

_BRIEF = 3  # seconds; no sound kernel keeps interrupts off for so long
_PATIENCE = 5  # seconds, scaled as timeouts are, for a task to move or to die
_FEWEST_SAMPLES = 20
_AWAKE = (
    "grep -HE '^(State|VmSize|voluntary)' /dev/null "
    "$(grep -l '^State:.[DR]' /proc/[0-9]*/task/*/status | grep -Ev \"^/proc/(1|$$)/\")"
)
# The stacks of the threads that SIGKILL, bit 8, is pending for, or that SIGSTOP has not stopped.
_UNMOVED = """
for status in $(grep -l '^ShdPnd:.*[13579bdf]..$' /proc/[0-9]*/task/*/status) {stopped}; do
    grep -qs '^State:.[DRS]' $status && {{ echo "process"; cat ${{status%status}}stack; }}
done
"""
Samples = Sequence[KernelState]

# A CPU that stands in one of these only waits for another.
_WAITS_FOR_A_CPU = ("smp_call_function", "csd_lock", "multi_cpu_stop", "stop_machine")
_WAITS_FOR_A_SPINLOCK = ("queued_spin_lock", "_raw_spin_lock", "arch_spin_lock", "do_raw_spin_lock")


@dataclass(frozen=True)
class Stall:
    kind: str
    function: str
    stack: tuple[StackEntry, ...]
    others: tuple[KernelTask, ...] = ()  # the rest of a deadlock


def find_stall(guest: Guest, sampler: Sampler, first: KernelState) -> Stall | None:
    """A guest that is plainly sound is left as it is. Otherwise its suspects are killed."""
    samples = [first]
    waiting = {address for address, task in first.tasks.items() if task.lock}

    def watch(seconds: float, is_open: Callable[[], object]) -> None:
        end, fewest = time.monotonic() + seconds, len(samples) + _FEWEST_SAMPLES
        while is_open() and (time.monotonic() < end or len(samples) < fewest):
            _let_it_run(guest)
            followed = {task.address for task in _suspects(samples)}
            samples.append(sampler.sample(followed | waiting))

    watch(_BRIEF, lambda: _suspects(samples) or _plain_stall(samples))
    if stall := _plain_stall(samples):
        return stall
    patience = _PATIENCE * guest.timeout_scale
    # A process that is busy with system calls looks stuck too. SIGSTOP holds it as soon as one
    # returns, whereas SIGKILL would also end a loop that gives way to fatal signals alone.
    processes = [task for task in _suspects(samples) if task.is_process and task.pid != 1]
    busy = [
        task
        for task in processes
        if task.state == "R" or task.sleeps != first.tasks[task.address].sleeps
    ]
    asleep = [task.pid for task in processes if task not in busy]
    script = f"{_kill('STOP', [task.pid for task in busy])}; {_kill('KILL', asleep)}"
    started = time.monotonic()
    answers = guest.has_user_space and guest.try_script(script, patience) is not None
    left = patience - (0 if answers else time.monotonic() - started)
    watch(left, lambda: _suspects(samples))
    if stuck := _suspects(samples):
        late = samples[len(samples) // 2 :]  # it may have got stuck only just now
        if stall := _plain_stall(late) or _lasting_stall(late, stuck):
            return stall
    if answers and busy:
        guest.try_script(_kill("KILL", [task.pid for task in busy]), patience)
    if answers or not guest.has_user_space:
        return None
    # Real-time processes may starve the agent.
    starved = any(cpu.registers.in_user_space for sample in samples for cpu in sample.cpus.values())
    return None if starved else Stall(NO_ANSWER, "", ())


def find_stall_without_drgn(guest: Guest) -> Stall | None:
    """From the registers, and from what the guest can still say of itself."""
    seen = []
    for _ in range(_FEWEST_SAMPLES):
        with guest.paused():
            seen.append(read_registers(guest))
        _let_it_run(guest)
    if not guest.has_user_space:
        return None
    said = _unmoved_by_signals(guest, _PATIENCE * guest.timeout_scale)
    in_user_space = any(cpu.in_user_space for sample in seen for cpu in sample.values())
    if said == "" or (said is None and in_user_space):
        return None
    if said:
        stacks = (read_traces(text.splitlines()) for text in re.split(r"(?m)^process$", said))
        names = [[call.function for call in traces[0].calls] for traces in stacks if traces]
        blamed = [own[at] for own in names if (at := culprit(own)) is not None]
        if blamed:
            return Stall(HUNG_TASK, min(blamed), ())
    # Where QEMU does not tell that a CPU is halted, an idle one looks like one that spins.
    for number in seen[0] if guest.kernel.arch.cpu.halted else ():
        own = [sample[number] for sample in seen if number in sample]
        if all(cpu.interrupts_off and not cpu.halted for cpu in own):
            return Stall(SPIN, "", ())
    return Stall(HUNG_TASK if said else NO_ANSWER, "", ())


def _unmoved_by_signals(guest: Guest, patience: float) -> str | None:
    """As `find_stall` does it, through /proc. None if the guest does not answer."""
    first = _awake_threads(guest, patience)
    time.sleep(0.5)
    second = None if first is None else _awake_threads(guest, patience)
    if first is None or second is None:
        return None
    busy = {
        status: int(status.split("/")[2])
        for status, said in second.items()
        if "VmSize" in said and ("running" in said or said != first.get(status))
    }
    asleep = {int(status.split("/")[2]) for status in second} - set(busy.values())
    unmoved = _UNMOVED.format(stopped=" ".join(busy))
    signals = f"{_kill('STOP', busy.values())}; {_kill('KILL', asleep)}"
    said = guest.try_script(signals + unmoved, patience)
    end = time.monotonic() + patience
    while said and time.monotonic() < end:
        time.sleep(0.5)
        said = guest.try_script(unmoved, patience)
    if said == "":
        guest.try_script(_kill("KILL", busy.values()), patience)
    return said


def _awake_threads(guest: Guest, patience: float) -> dict[str, str] | None:
    """For the status file of each, what it says of its state, its memory and its sleeps."""
    listing = guest.try_script(_AWAKE, patience)
    if listing is None:
        return None
    threads: dict[str, str] = {}
    for status, line in re.findall(r"^(/proc/\d+/task/\d+/status):(.*)", listing, re.M):
        threads[status] = threads.get(status, "") + line
    return threads


def _kill(signal: str, pids: Collection[int]) -> str:
    return f"kill -{signal} {' '.join(map(str, pids))}" if pids else ":"


def _plain_stall(samples: Samples) -> Stall | None:
    return _deadlock(samples) or _spin_with_interrupts_off(samples)


def _let_it_run(guest: Guest) -> None:
    """For uneven times, so that nothing periodic is always caught in the same place."""
    time.sleep(random.uniform(0.05, 0.15))
    guest.machine.watch.raise_if_stopped()


def _deadlock(samples: Samples) -> Stall | None:
    """A ring of tasks that each wait for a lock of the next, and of which none has woken."""
    tasks = {
        address: task
        for address, task in samples[-1].tasks.items()
        if (then := samples[0].tasks.get(address)) and then.sleeps == task.sleeps
    }
    rings = []
    for start in tasks.values():
        chain = _owners(start, tasks)
        last = chain[-1].lock
        if last and last.owner == start.address:
            rings.append(_stall(DEADLOCK, start.stack, others=tuple(chain[1:])))
    return _first(rings)


def _owners(task: KernelTask, tasks: dict[int, KernelTask]) -> list[KernelTask]:
    """`task`, the task that holds the lock it waits for, and so on."""
    chain = [task]
    while (lock := chain[-1].lock) and lock.owner in tasks and tasks[lock.owner] not in chain:
        chain.append(tasks[lock.owner])
    return chain


def _spin_with_interrupts_off(samples: Samples) -> Stall | None:
    spins = []
    for number in samples[0].cpus:
        seen = [sample.cpus[number] for sample in samples if number in sample.cpus]
        deaf = all(cpu.registers.interrupts_off and not is_resting(cpu) for cpu in seen)
        if deaf and len(seen) == len(samples) and len({(cpu.task, cpu.ticks) for cpu in seen}) == 1:
            spins.append(_spin(SPIN, [cpu.stack for cpu in seen]))
    return _first(spins)


def is_resting(cpu: Cpu) -> bool:
    """In user space or idle. A halt with interrupts off is for ever, though."""
    registers = cpu.registers
    idle = any(is_idle(step.function) for step in cpu.stack[:1])
    return registers.in_user_space or idle or (registers.halted and not registers.interrupts_off)


def _suspects(samples: Samples) -> list[KernelTask]:
    """The tasks that have shown no sign of getting anywhere."""
    found = []
    for address, first in samples[0].tasks.items():
        seen = [sample.tasks[address] for sample in samples if address in sample.tasks]
        last = seen[-1]
        if len(seen) < len(samples) or last.pid != first.pid or last.user_time != first.user_time:
            continue
        if any(own.state not in "RD" for own in seen) or any(map(is_resting, _cpus(samples, last))):
            continue
        # A process may sleep and wake for ever in one system call. Kernel threads do so by design.
        if (last.is_process and not first.exiting) or last.sleeps == first.sleeps:
            found.append(last)
    return found


def _lasting_stall(samples: Samples, stuck: Sequence[KernelTask]) -> Stall | None:
    """What holds up `stuck`, which are suspects that time and signals have not cured."""
    spins, sleepers, kernel_threads = [], list[Stall](), list[Stall]()
    tasks = {task.address: task for task in stuck}
    for task in stuck:
        first, on_cpu = samples[0].tasks[task.address], _cpus(samples, task)
        if len(on_cpu) > len(samples) // 10 and task.state == "R":
            yielded = (first.sleeps, first.preemptions) != (task.sleeps, task.preemptions)
            kind = ENDLESS_LOOP if yielded else SOFT_LOCKUP
            spins.append(_spin(kind, [cpu.stack for cpu in on_cpu]))
        elif first.sleeps != task.sleeps:
            stacks = [sample.tasks[task.address].stack for sample in samples]
            sleepers.append(_spin(ENDLESS_LOOP, stacks))
        elif task.state == "D" and not task.killable and len(_owners(task, tasks)) == 1:
            (sleepers if task.is_process else kernel_threads).append(_stall(HUNG_TASK, task.stack))
    # Kernel threads count last, since some sleep like this for long without any fault.
    return _first(spins) or _first(sleepers) or _first(kernel_threads)


def _cpus(samples: Samples, task: KernelTask) -> list[Cpu]:
    return [cpu for sample in samples for cpu in sample.cpus.values() if cpu.task == task.address]


def _spin(kind: str, stacks: Sequence[tuple[StackEntry, ...]]) -> Stall:
    """The loop is in the innermost function that never returned."""
    roots = Counter(stack[-1].function for stack in stacks if stack)
    if not roots:
        return Stall(kind, "", ())
    # An unwinder that stops short says nothing of the outer frames.
    root = roots.most_common(1)[0][0]
    complete = [stack for stack in stacks if stack and stack[-1].function == root]
    depth = 0
    for steps in zip(*(stack[::-1] for stack in complete), strict=False):
        if len({step.function for step in steps}) > 1:
            break
        depth += 1
    typical = Counter(complete).most_common(1)[0][0]
    return Stall(kind, _stall(kind, typical[-depth:]).function, typical)


def _stall(kind: str, stack: tuple[StackEntry, ...], others: tuple[KernelTask, ...] = ()) -> Stall:
    at = culprit([step.function for step in stack])
    name = "" if at is None else stack[at].function
    return Stall(kind, "" if name.startswith("0x") else name, stack, others)


def _first(stalls: Sequence[Stall]) -> Stall | None:
    """The same one each time, whichever task or CPU got there first."""

    def rank(stall: Stall) -> tuple[bool, bool, bool, str]:
        for_a_cpu, for_a_spinlock = (
            any(name in step.function for step in stall.stack[:4] for name in names)
            for names in (_WAITS_FOR_A_CPU, _WAITS_FOR_A_SPINLOCK)
        )
        return for_a_cpu, for_a_spinlock, not stall.function, stall.function

    return min(stalls, key=rank, default=None)
