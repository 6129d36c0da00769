"""Drives skid.c."""

from drgn.helpers.linux.pid import find_task
from iregs_unwind import unwind

from kpatch_lab.probe.perf import SampleType, ring_buffer_records, task_perf_events

DWARF = SampleType.REGS_USER | SampleType.STACK_USER
# What `perf record --call-graph dwarf` asks for.
ALL_REGISTERS = 0xFF0FFF
# Without CS and SS, which no record holds. Only this allows large PEBS.
PEBS_REGISTERS = 0xFF03FF


class Skid:
    """A task that has returned from `sampled()`, and spins in `interrupted()`."""

    def __init__(self, guest, prog, pmu, precise, sample_type, *, mask=ALL_REGISTERS, bpf=False):
        path = pmu.workload("skid.c")
        arguments = [precise, int(SampleType.IP | sample_type), mask, *["bpf"] * bpf]
        self._pmu = pmu
        self._binary = guest.get(path)
        self._task = guest.start([path, *map(str, arguments)])
        pairs = (word.split("=") for word in self._task.readline().split())
        self.noted = {name: int(value, 16) for name, value in pairs}
        (self.event,) = task_perf_events(find_task(prog, self._task.pid))

    def record(self):
        """Have the PMU write the record that it would have written in `sampled()`."""
        ip = self.noted["ip"]
        self._pmu.record(ip, **{**self.noted, "ip": ip + 1})

    def read_event(self):
        self._task.write("read\n")
        assert self._task.readline() == "drained"

    def samples(self):
        return ring_buffer_records(self.event)

    def unwind(self, sample):
        return unwind(sample, self._binary)

    def stop(self):
        self._task.kill(9)
        self._task.wait()
