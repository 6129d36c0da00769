"""Which of a series' added lines ran on one kernel."""

import bisect
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.core import events
from kpatch_lab.core.cache import digest
from kpatch_lab.core.errors import GuestFailure
from kpatch_lab.core.scratch import scratch_folder
from kpatch_lab.guest.trace import Trace
from kpatch_lab.probe.lines import enclosing_functions, function_starts, statement_addresses
from kpatch_lab.source.changes import Blame
from kpatch_lab.verdict.lines import Marks
from kpatch_lab.workflows.rig import Rig

# Every boot runs it, so a trace without it is broken and not merely empty.
_LANDMARK = "start_kernel"


class Coverage:
    """The kernel must be known to boot."""

    def __init__(self, rig: Rig, kernel: Kernel, added: Blame, folder: Path) -> None:
        lines = {path: sorted(own) for path, own in added.items() if path in kernel.compiled_files}

        def locate(into: Path) -> None:
            with events.stage("coverage", "find the changed lines in the kernel"):
                found = statement_addresses(kernel.vmlinux, {k: set(v) for k, v in lines.items()})
                functions = function_starts(kernel.vmlinux)
                landmark = next((at for at, name in functions.items() if name == _LANDMARK), 0)
                every = {landmark}.union(*found.values())
                ranges = enclosing_functions(kernel.vmlinux, functions, every)
            rows = [[*place, sorted(own)] for place, own in found.items()]
            (into / "lines.json").write_text(json.dumps([landmark, ranges, rows]))

        key = digest(kernel.key, _LANDMARK, json.dumps(lines))
        entry = rig.launcher.cache.entry("lines", key, locate) / "lines.json"
        self._landmark, ranges, self._rows = json.loads(entry.read_text())
        self.trace = None
        # s390 moves its kernel even without KASLR.
        self._shift = _running_address(rig, kernel, self._landmark) - self._landmark
        if self._rows and ranges:
            moved = tuple((start + self._shift, size) for start, size in ranges)
            self.trace = Trace(folder=folder, ranges=moved)
        if in_modules := [path for path in lines if path in kernel.module_sources]:
            events.note(f"Code in modules is not traced: {', '.join(in_modules)}.")

    def executed(self) -> Marks:
        """For each added line that starts a statement, whether it ran."""
        if self.trace is None:
            return {}
        ran = _membership(self.trace)
        if not ran(self._landmark + self._shift):
            events.note("QEMU's trace does not match the kernel, so coverage was not measured.")
            return {}
        marks: Marks = {}
        for path, line, addresses in self._rows:
            marks.setdefault(path, {})[line] = any(ran(at + self._shift) for at in addresses)
        return marks


def _running_address(rig: Rig, kernel: Kernel, linked: int) -> int:
    snapshot = rig.launcher.snapshot(kernel, rig.settings)
    with suppress(GuestFailure), snapshot.restore(rig.settings.timeout) as guest:
        said = guest.run(["grep", "-m1", f" {_LANDMARK}$", "/proc/kallsyms"]).stdout
        if found := re.match(r"[0-9a-f]+ ", said):
            return int(found[0], 16)
    return linked


def _membership(trace: Trace) -> Callable[[int], bool]:
    blocks = sorted({(block.start, block.stop) for block in trace.translated()})
    starts, reach = [start for start, _ in blocks], [0]
    for _, stop in blocks:
        reach.append(max(reach[-1], stop))
    return lambda address: address < reach[bisect.bisect_right(starts, address)]


@contextmanager
def measuring(rig: Rig, kernel: Kernel, added: Blame) -> Iterator[Coverage]:
    with scratch_folder() as folder:
        yield Coverage(rig, kernel, added, folder)
