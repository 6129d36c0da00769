"""drgn helpers for perf events. The names in `__all__` are public."""

from collections.abc import Iterator

from drgn import Architecture, Object, PlatformFlags, Program
from drgn.helpers.linux.cpumask import for_each_possible_cpu
from drgn.helpers.linux.list import list_for_each_entry
from drgn.helpers.linux.percpu import per_cpu

from kpatch_lab.probe.perf_records import (
    X86_REGISTERS,
    DeferredCallchain,
    Record,
    RecordFormat,
    RecordType,
    Sample,
    SampleType,
    decode_records,
)

__all__ = [
    "DeferredCallchain",
    "Record",
    "RecordFormat",
    "RecordType",
    "Sample",
    "SampleType",
    "cpu_hw_events",
    "cpu_perf_events",
    "debug_store",
    "decode_records",
    "record_format",
    "ring_buffer_records",
    "task_perf_events",
]


def task_perf_events(task: Object) -> list[Object]:
    """Each `struct perf_event *` that follows the task, oldest first."""
    if not task:
        raise ValueError("the task is NULL: it may have exited")
    return _events_of(task.perf_event_ctxp)


def cpu_perf_events(prog: Program, cpu: int) -> list[Object]:
    """Each `struct perf_event *` that was opened for the whole CPU, oldest first."""
    return _events_of(_of_cpu(prog, "perf_cpu_context", cpu).ctx.address_of_())


def cpu_hw_events(prog: Program, cpu: int) -> Object:
    """The architecture's `struct cpu_hw_events` of a CPU."""
    return _of_cpu(prog, "cpu_hw_events", cpu)


def debug_store(prog: Program, cpu: int) -> Object:
    """The `struct debug_store *` that the Intel driver holds for a CPU; NULL while it has none."""
    return cpu_hw_events(prog, cpu).ds


def record_format(event: Object) -> RecordFormat:
    platform, attr = event.prog_.platform, event.attr
    assert platform
    return RecordFormat(
        sample_type=int(attr.sample_type),
        read_format=int(attr.read_format),
        branch_sample_type=int(attr.branch_sample_type),
        sample_regs_user=int(attr.sample_regs_user),
        sample_regs_intr=int(attr.sample_regs_intr),
        little_endian=PlatformFlags.IS_LITTLE_ENDIAN in platform.flags,
        register_names=X86_REGISTERS if platform.arch is Architecture.X86_64 else (),
    )


def ring_buffer_records(event: Object) -> list[Record]:
    """The records in the event's mapped buffer that user space has not consumed, oldest first."""
    buffer = event.rb
    if not buffer:
        raise ValueError("the event has no ring buffer: nothing has mapped it")
    if event.attr.write_backward:
        raise ValueError("a ring buffer that is written backward cannot be read")
    data = b"".join(_data_pages(buffer))
    head, tail = int(buffer.user_page.data_head), int(buffer.user_page.data_tail)
    if head - tail > len(data):
        raise ValueError("the ring buffer has been overwritten")
    start = tail % len(data) if data else 0
    return decode_records((data[start:] + data[:start])[: head - tail], record_format(event))


def _of_cpu(prog: Program, variable: str, cpu: int) -> Object:
    if cpu not in for_each_possible_cpu(prog):
        raise ValueError(f"the kernel has no CPU {cpu}")
    return per_cpu(prog[variable], cpu)


def _data_pages(buffer: Object) -> Iterator[bytes]:
    prog = buffer.prog_
    # Where buffers come from vmalloc, there is one "page" of a higher order.
    order = int(buffer.page_order) if hasattr(buffer, "page_order") else 0
    for index in range(int(buffer.nr_pages)):
        yield prog.read(buffer.data_pages[index], int(prog["PAGE_SIZE"]) << order)


def _events_of(context: Object) -> list[Object]:
    if not context:
        return []
    events = list_for_each_entry(
        "struct perf_event", context.event_list.address_of_(), "event_entry"
    )
    return sorted(events, key=lambda event: int(event.id))
