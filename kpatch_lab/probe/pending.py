"""Lists the timers, work items and sleeping threads of a paused kernel."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import drgn
from drgn import Object, cast, container_of
from drgn.helpers.linux.cpumask import for_each_online_cpu
from drgn.helpers.linux.kthread import kthread_data, task_is_kthread, to_kthread
from drgn.helpers.linux.percpu import per_cpu
from drgn.helpers.linux.pid import for_each_task
from drgn.helpers.linux.timekeeping import ktime_get_coarse_ns
from drgn.helpers.linux.timer import hrtimer_clock_base_for_each

from kpatch_lab.core.symbols import source_name
from kpatch_lab.probe.backlog import Backlog, Pending, PendingState
from kpatch_lab.probe.sources import locate, tree_prefix

_PF_WQ_WORKER = 0x20
_TASK_RUNNING, _TASK_UNINTERRUPTIBLE = 0, 2
_LONGEST_LIST = 2000  # a damaged one may have no end
# The callbacks of timers that stand for something else, with the type around such a timer.
_DELAYED_WORK = {
    "delayed_work_timer_fn": "struct delayed_work",
    "kthread_delayed_work_timer_fn": "struct kthread_delayed_work",
}
_SLEEPERS = {"process_timeout": "struct process_timer", "hrtimer_wakeup": "struct hrtimer_sleeper"}


def pending_work(prog: drgn.Program, hz: int, with_files: bool = False) -> Backlog:
    """Raises whatever drgn does where the kernel's data is damaged, or is being changed."""
    now = ktime_get_coarse_ns(prog).value_() / 1e9
    found: list[Pending] = []
    wakeups: dict[int, float] = {}

    def add(state: PendingState, due: float, callback: Object, switches: int = 0) -> None:
        places = locate(prog, callback.value_(), tree_prefix(prog)) if with_files else []
        file = places[-1].file if places else ""
        name = _name(callback)
        found.append(Pending(state=state, due=due, function=name, file=file, switches=switches))

    for timer, due in (*_timers(prog, now, hz), *_hrtimers(prog)):
        callback = timer.function.read_()
        name = _name(callback)
        if name in _SLEEPERS:
            wakeups[container_of(timer, _SLEEPERS[name], "timer").task.value_()] = due
        elif name in _DELAYED_WORK:
            work = container_of(timer, _DELAYED_WORK[name], "timer").work
            add(PendingState.TIMED, due, work.func)
        else:
            add(PendingState.TIMED, due, callback)
    for callback in _running_timers(prog):
        add(PendingState.RUNNING, now, callback)

    states = {_TASK_RUNNING: PendingState.RUNNING, _TASK_UNINTERRUPTIBLE: PendingState.BLOCKED}
    for task in _bounded(for_each_task(prog)):
        due = wakeups.get(task.value_(), now)
        state = states.get(task.member_("__state").value_())
        if task.value_() in wakeups and state is not PendingState.RUNNING:
            state = PendingState.TIMED
        if state is None:
            continue  # whatever wakes it is listed by itself
        if task_is_kthread(task):
            due = now if state is PendingState.RUNNING else due
            add(state, due, _job_of(task), task.nvcsw.value_())
        elif state is not PendingState.RUNNING:
            stack = tuple(frame.name.removeprefix("__do_") for frame in prog.stack_trace(task))
            found.append(Pending(state=state, due=due, stack=stack))
    return Backlog(now=now, pending=tuple(found))


def _timers(prog: drgn.Program, now: float, hz: int) -> Iterator[tuple[Object, float]]:
    jiffies = prog["jiffies"].read_()
    for cpu in for_each_online_cpu(prog):
        for base in per_cpu(prog["timer_bases"], cpu):
            # In one read: drgn's own helper would ask QEMU for each of some 600 buckets.
            for head in base.vectors.value_():
                for node in _bounded(_nodes(prog, head["first"])):
                    timer = container_of(node, "struct timer_list", "entry")
                    yield timer, now + cast("long", timer.expires - jiffies).value_() / hz


def _nodes(prog: drgn.Program, address: int) -> Iterator[Object]:
    while address:
        yield (node := Object(prog, "struct hlist_node *", address))
        address = node.next.value_()


def _clock_bases(prog: drgn.Program) -> Iterator[Object]:
    for cpu in for_each_online_cpu(prog):
        for base in per_cpu(prog["hrtimer_bases"], cpu).clock_base:
            yield base.address_of_()


def _hrtimers(prog: drgn.Program) -> Iterator[tuple[Object, float]]:
    for base in _clock_bases(prog):
        for timer in _bounded(hrtimer_clock_base_for_each(base)):
            yield timer, (timer._softexpires - base.offset).value_() / 1e9


def _running_timers(prog: drgn.Program) -> Iterator[Object]:
    for cpu in for_each_online_cpu(prog):
        for base in per_cpu(prog["timer_bases"], cpu):
            if timer := base.running_timer.read_():
                yield timer.function
    for base in _clock_bases(prog):
        if timer := base.running.read_():
            yield timer.function


def _job_of(task: Object) -> Object:
    """The work item that a kernel thread runs, or else its main function."""
    if task.flags.value_() & _PF_WQ_WORKER:
        worker = cast("struct worker *", kthread_data(task))
        if worker.current_func:
            return worker.current_func
    return to_kthread(task).threadfn


def _name(callback: Object) -> str:
    address = callback.value_()
    with suppress(LookupError):
        name: str = callback.prog_.symbol(address).name
        return source_name(name)
    return f"{address:#x}"


def _bounded(entries: Iterable[Object]) -> Iterator[Object]:
    for count, entry in enumerate(entries):
        if count == _LONGEST_LIST:
            raise ValueError(f"a list has over {_LONGEST_LIST} entries")
        yield entry
