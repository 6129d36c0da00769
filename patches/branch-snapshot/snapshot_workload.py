"""Drives snapshot.c, whose opening comment describes the steps."""

import json
from dataclasses import dataclass

from drgn.helpers.linux.pid import find_task
from pmu_model import WORKLOAD_CPU

from kpatch_lab import LabError
from kpatch_lab.probe.perf import Sample, debug_store, ring_buffer_records, task_perf_events

ENTRY_SIZE = 24
# Values of branch_sample_type. With the first, the driver filters nothing.
ALL_BRANCHES, USER_BRANCHES = 0b1011, 0b1001

PMI = "pmi kernel=1"
# The steps that run the BPF program, by the context that it runs in.
TRIGGER = {"task": ["rename"], "pmi": ["overflow", PMI]}

_JIT_SWITCH = "/proc/sys/net/core/bpf_jit_enable"
# IA32_PERF_CAPABILITIES, which the driver reads only at boot, marks the steps in the MSR log.
_MARKER = 0x345


def read(msr):
    return f"rdmsr msr={msr:#x}"


def write(msr, value):
    return f"wrmsr msr={msr:#x} value={value:#x}"


def take(branches):
    """The steps that leave these branches in the LBRs, newest first."""
    return [f"branch from={source:#x} to={target:#x}" for source, target in reversed(branches)]


@dataclass(frozen=True)
class Run:
    returned: int  # by the helper
    buffer: list  # all of the program's buffer, as (from, to)
    values: list  # what the reads, `jump` and `work` yielded, in order
    accesses: list  # to the PMU's MSRs, during the steps
    samples: list  # for each event, the LBR event first
    undrained: int  # bytes left in the PEBS buffer

    @property
    def branches(self):
        return self.buffer[: max(self.returned, 0) // ENTRY_SIZE]


class Workload:
    def __init__(self, guest, prog, pmu):
        self._guest, self._prog, self._pmu = guest, prog, pmu
        self._binary = pmu.workload("snapshot.c")
        # A PMI that seems slow must not make perf throttle the events.
        guest.put(b"0", "/proc/sys/kernel/perf_cpu_time_max_percent")

    def run(self, steps, *, context="task", jit=True, lbr=ALL_BRANCHES, pebs=False, **helper):
        """Run the steps with no context switch. `helper` may give its `size` and `flags`."""
        self._guest.put(b"%d" % jit, _JIT_SWITCH)
        options = ["-b", str(lbr)] * bool(lbr) + ["-p"] * pebs + ["-n"] * (context == "pmi")
        for name, value in helper.items():
            options += [{"size": "-s", "flags": "-f"}[name], str(value)]
        start = self._pmu.log_position()
        process = self._guest.start([self._binary, *options, read(_MARKER), *steps, read(_MARKER)])
        result = json.loads(process.readline())
        accesses = self._last_attempt(start)
        with self._guest.paused():
            events = task_perf_events(find_task(self._prog, process.pid))
            samples = [
                [record for record in ring_buffer_records(event) if isinstance(record, Sample)]
                for event in events
            ]
            store = debug_store(self._prog, WORKLOAD_CPU)
            undrained = int(store.pebs_index - store.pebs_buffer_base) if store else 0
        process.close_stdin()
        process.wait()

        # Neither may pass for the symptom that a check looks for.
        if result["jited"] != jit:
            raise LabError(f"the JIT was to be {'on' if jit else 'off'}, and was not")
        if result["calls"] != steps.count(TRIGGER[context][0]):
            raise LabError(f"the BPF program ran {result['calls']} times in {steps}")
        values = [
            value
            for step, value in zip(steps, result["values"][1:-1], strict=True)
            if step.startswith(("rdmsr", "jump", "work"))
        ]
        buffer = [tuple(entry) for entry in result["buffer"]]
        return Run(result["returned"], buffer, values, accesses, samples, undrained)

    def _last_attempt(self, start):
        if self._pmu.profile == "passthrough":
            return []
        log = self._pmu.log(start, cpu=WORKLOAD_CPU)
        *_, first, last = (index for index, access in enumerate(log) if access.msr == _MARKER)
        return log[first + 1 : last]
