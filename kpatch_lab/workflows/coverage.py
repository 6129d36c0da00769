"""Which of a series' added lines ran on one kernel."""

import bisect
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.core import events
from kpatch_lab.core.cache import Cache, digest
from kpatch_lab.guest.trace import Trace
from kpatch_lab.probe.lines import enclosing_functions, statement_addresses
from kpatch_lab.source.changes import Blame
from kpatch_lab.verdict.lines import Marks


class Coverage:
    def __init__(self, cache: Cache, kernel: Kernel, added: Blame, folder: Path) -> None:
        lines = {path: sorted(own) for path, own in added.items() if path in kernel.compiled_files}

        def locate(into: Path) -> None:
            with events.stage("coverage", "find the changed lines in the kernel"):
                found = statement_addresses(kernel.vmlinux, {k: set(v) for k, v in lines.items()})
                every = {address for own in found.values() for address in own}
                ranges = enclosing_functions(kernel.vmlinux, every) if every else ()
            rows = [[*place, sorted(own)] for place, own in found.items()]
            (into / "lines.json").write_text(json.dumps([ranges, rows]))

        entry = cache.entry("lines", digest(kernel.key, json.dumps(lines)), locate)
        ranges, self._rows = json.loads((entry / "lines.json").read_text())
        self.trace = Trace(folder=folder, ranges=ranges) if ranges else None
        located = {path for path, _, _ in self._rows}
        sources = [path for path in lines if path.endswith(".c") and path not in located]
        if in_modules := [path for path in sources if path in kernel.module_sources]:
            events.note(f"Code in modules is not traced: {', '.join(in_modules)}.")

    def executed(self) -> Marks:
        """For each added line that starts a statement, whether it ran."""
        blocks = sorted(
            {(block.start, block.stop) for block in self.trace.translated()} if self.trace else ()
        )
        starts, reach = [start for start, _ in blocks], [0]
        for _, stop in blocks:
            reach.append(max(reach[-1], stop))
        marks: Marks = {}
        for path, line, addresses in self._rows:
            ran = any(at < reach[bisect.bisect_right(starts, at)] for at in addresses)
            marks.setdefault(path, {})[line] = ran
        return marks


@contextmanager
def measuring(cache: Cache, kernel: Kernel, added: Blame) -> Iterator[Coverage]:
    with TemporaryDirectory(prefix="kpatch-lab-") as folder:
        yield Coverage(cache, kernel, added, Path(folder))
