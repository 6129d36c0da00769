"""Which sleeping lock a task waits for, and who holds it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import drgn
from drgn import Object
from drgn.helpers.linux.locking import RwsemLocked, mutex_owner, rwsem_locked, rwsem_owner

_MUTEX = re.compile(r"_*(ww_)?mutex_lock")
_RWSEM = re.compile(r"rwsem_down_")
_MOST_WAITERS = 4096
_MOST_WORDS = 512
# A wrong guess at an address leads anywhere, and members come and go between versions.
_UNREADABLE = (drgn.FaultError, drgn.ObjectAbsentError, LookupError, AttributeError, TypeError)


@dataclass(frozen=True)
class LockWait:
    kind: str
    name: str
    owner: int | None  # the address of a task; readers leave none that can be trusted
    read_locked: bool = False


def awaited_lock(task: Object, trace: drgn.StackTrace) -> LockWait | None:
    names = [frame.name for frame in trace]
    with suppress(*_UNREADABLE):
        if task.pi_blocked_on:
            lock = task.pi_blocked_on.lock
            return LockWait("rt_mutex", _name(lock), lock.owner.value_() & ~1 or None)
    with suppress(*_UNREADABLE):
        if any(map(_MUTEX.match, names)):
            lock = _find(task, trace, "mutex", "mutex_waiter", "lock")
            return LockWait("mutex", _name(lock), mutex_owner(lock).value_() or None)
        if any(map(_RWSEM.match, names)):
            lock = _find(task, trace, "rw_semaphore", "rwsem_waiter", "sem")
            read = rwsem_locked(lock) is RwsemLocked.READ_LOCKED
            owner = None if read else rwsem_owner(lock).value_() or None
            return LockWait("rwsem", _name(lock), owner, read)
    return None


def _find(task: Object, trace: drgn.StackTrace, kind: str, waiter: str, variable: str) -> Object:
    """Whichever address the task has at hand counts only if the lock there lists the task."""
    for address in _candidates(task, trace, variable):
        with suppress(*_UNREADABLE):
            lock = Object(task.prog_, f"struct {kind} *", address)
            if address and task.value_() in _waiting_tasks(lock, f"struct {waiter}"):
                return lock
    raise LookupError


def _candidates(task: Object, trace: drgn.StackTrace, variable: str) -> Iterator[int]:
    for frame in trace:
        with suppress(*_UNREADABLE):
            yield int(frame[variable])
    # The compiler often loses track of the variable, but its register was saved on the way down.
    prog = task.prog_
    end = _stack_of(task).stop
    for address in range(trace[0].sp, end, prog.address_size())[:_MOST_WORDS]:
        yield prog.read_word(address)


def _waiting_tasks(lock: Object, waiter_type: str) -> set[int]:
    """Nothing unless each waiter lies on its task's stack, as real ones do."""
    if lock.type_.type.has_member("first_waiter"):
        start = entry = lock.first_waiter.list.address_of_()
    else:
        start, entry = lock.wait_list.address_of_(), lock.wait_list.next
    tasks: set[int] = set()
    for _ in range(_MOST_WAITERS):
        task = drgn.container_of(entry, waiter_type, "list").task.read_()
        if entry.value_() not in _stack_of(task) or task.value_() in tasks:
            break
        tasks.add(task.value_())
        entry = entry.next.read_()
        if entry == start:
            return tasks
    return set()


def _stack_of(task: Object) -> range:
    start = task.stack.value_()
    return range(start, start + int(task.prog_["THREAD_SIZE"]))


def _name(lock: Object) -> str:
    address = lock.value_()
    with suppress(*_UNREADABLE):
        symbol = lock.prog_.symbol(address)
        offset = address - symbol.address
        return f"{symbol.name}+{offset:#x}" if offset else symbol.name
    with suppress(*_UNREADABLE):
        return f"{lock.dep_map.name.string_().decode(errors='replace')} at {address:#x}"
    return f"at {address:#x}"
