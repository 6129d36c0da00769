"""Which of the changed code ran on one kernel."""

import bisect
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.build.objects.compiled_lines import compiled_lines
from kpatch_lab.checks.reads import ReadJournal
from kpatch_lab.core.errors import LabError
from kpatch_lab.core.scratch import scratch_directory
from kpatch_lab.guest.module_loads import LOADER
from kpatch_lab.guest.trace import VMLINUX, Section, Trace
from kpatch_lab.observe.obstacles import obstacle
from kpatch_lab.prepare.kernels import BuiltKernel, Kernels
from kpatch_lab.probe.code_map import LANDMARK, CodeMap, map_code
from kpatch_lab.probe.lines import Row
from kpatch_lab.source.c.changed_code import ChangedCode, is_kernel_code
from kpatch_lab.source.c.macro_uses import MacroUse, MacroUses
from kpatch_lab.source.c.ways_in import CallGraph
from kpatch_lab.source.changes import Blame
from kpatch_lab.source.store import Source
from kpatch_lab.verdict.execution import Execution
from kpatch_lab.verdict.lines import Coverage, Marks

T = TypeVar("T")

_ABOVE_STATIC_PROGRAMS = 1 << 32
_MOST_WITH_CALLERS = 40


class CoverageTracer:
    def __init__(
        self, built: BuiltKernel, code: Sequence[ChangedCode], directory: Path, with_callers: bool
    ) -> None:
        host, kernel = built.host, built.kernel
        assert built.trees and built.source
        self._host, self._kernel, self._directory = host, kernel, directory
        self._code = [unit for unit in code if unit.path in kernel.compiled_files]
        self._macros = MacroUses(built.trees.store, built.source, kernel.compiled_files)
        self._uses = {
            unit: self._macros.of(unit.path, unit.name) for unit in self._code if unit.is_macro
        }
        graph = CallGraph(built.trees.store, built.source, kernel.compiled_files)
        functions = [unit for unit in self._code if unit.function and with_callers]
        self.ways_in = {
            unit: graph.ways_into(unit.path, unit.name) for unit in functions[:_MOST_WITH_CALLERS]
        }
        self._map = self._map_code()
        self._shift = 0
        self._of_guests: dict[Path, Coverage] = {}
        self.trace = self._new_trace()

    def boot(self, boot: Callable[[Trace | None], T]) -> T:
        """Call `boot` with the trace, and once more if the kernel was not where it was linked."""
        booted = boot(self.trace)
        if self.trace is None or self._saw_landmark():
            return booted
        self._shift = self._running_address() - self._map.symbols[LANDMARK]
        for log in self._directory.iterdir():
            log.unlink()
        self.trace = self._new_trace()
        booted = boot(self.trace)
        if not self._saw_landmark():
            raise LabError("QEMU's trace does not match the kernel, so coverage is unknown.")
        return booted

    def logs(self) -> set[Path]:
        """One for each guest so far."""
        return self.trace.guest_logs() if self.trace else set()

    def forget(self, but: Collection[Path]) -> None:
        for log in self.logs().difference(but):
            log.unlink()

    def obstacles(self) -> Iterator[str]:
        files = self._executions(True, ())
        return filter(None, (obstacle(unit, self.ways_in.get(unit), files) for unit in self._code))

    def coverage(
        self, *, boots: bool = True, without: Collection[Path] = (), trusts_exits: bool = False
    ) -> Coverage:
        """So far. `added` says which of the added statements the kernel holds any code for.

        With `trusts_exits`, a branch that only leaves counts as taken if it may have been.
        """
        files = self._executions(boots, without)
        trusting = self._coverage({path: replace(files[path], trusts_exits=True) for path in files})
        if trusts_exits or (coverage := self._coverage(files)) == trusting:
            return trusting
        # One guest may show a way out as the only way taken, where all of them together do not.
        for log in self.logs().difference(without):
            if log not in self._of_guests:
                self._of_guests[log] = self._coverage(self._executions(False, self.logs() - {log}))
            coverage = coverage.merged(self._of_guests[log])
        return coverage

    def _coverage(self, files: dict[str, Execution]) -> Coverage:
        coverage = Coverage()
        for unit in self._code:
            entered, added, cuts = self._judge(unit, files)
            if entered is not None:
                coverage.entered.setdefault(unit.path, {})[unit.lines.start] = entered
            elif unit.is_macro and self._is_data(unit):
                coverage.inert.add((unit.path, unit.lines.start))
            if (unit.path, unit.lines.start) not in coverage.inert:
                held = {line: added.get(line) is not None for line in unit.added}
                coverage.added.setdefault(unit.path, {}).update(held)
            for marks, path, found in (
                (coverage.executed, unit.path, added),
                (coverage.passed, unit.old_path or "", cuts),
            ):
                known = {line: ran for line, ran in found.items() if ran is not None}
                marks.setdefault(path, {}).update(known)
        return coverage

    def _judge(
        self, unit: ChangedCode, files: dict[str, Execution]
    ) -> tuple[bool | None, dict[int, bool | None], dict[int, bool | None]]:
        """Whether it was entered, which added lines ran, and which cuts were passed."""
        file, function = files[unit.path], unit.function
        if unit.is_macro:
            marks = [_of_use(use, files[use.path]) for use in self._uses[unit]]
            ran = any(marks) if set(marks) - {None} else None
            return ran, dict.fromkeys(unit.added, ran), {cut.old: ran for cut in unit.cuts}
        entered = file.of_lines(unit.lines)
        if entered is None:
            return None, {}, {}
        if function is None:
            added = {line: file.of_other_language(unit.lines, line) for line in unit.added}
            cuts = {cut.old: file.of_other_language(unit.lines, cut.new) for cut in unit.cuts}
        else:
            added = {line: file.of_line(function, line) for line in unit.added}
            cuts = {cut.old: file.of_cut(function, cut.new) for cut in unit.cuts}
        return entered, added, cuts

    def _is_data(self, macro: ChangedCode) -> bool:
        """Whether it only fills tables, or is one of a device's register fields that none uses."""
        if uses := self._uses[macro]:
            return not any(use.function for use in uses)
        return not self._macros.is_named_elsewhere(macro.path, macro.name)

    def _map_code(self) -> CodeMap:
        """Following modules stops the guest at each load, which callers alone are not worth."""
        code_map = map_code(self._host.launcher.cache, self._kernel, self._lines_of_interest())
        own = self._changed_lines()
        rows = {
            module: rows
            for module, rows in code_map.rows.items()
            if not module or any(row.line in own[row.path] for row in rows)
        }
        return code_map.model_copy(update={"rows": rows})

    def _lines_of_interest(self) -> dict[str, set[int]]:
        lines = self._changed_lines()
        for caller in (caller for ways in self.ways_in.values() for caller in ways.callers):
            lines[caller.path].update(caller.function.lines)
        return lines

    def _changed_lines(self) -> dict[str, set[int]]:
        """Whole functions, also those that use a changed macro."""
        lines: dict[str, set[int]] = defaultdict(set)
        for unit in self._code:
            lines[unit.path].update(() if unit.is_macro else unit.lines)
        for use in (use for uses in self._uses.values() for use in uses):
            lines[use.path].update(use.function.lines if use.function else [use.line])
        return lines

    def _new_trace(self) -> Trace | None:
        code_map, shift, cpu = self._map, self._shift, self._kernel.arch.cpu
        if not code_map.rows:
            return None
        ranges = [(start + shift, size) for start, size in code_map.ranges]
        loader = None
        if code_map.rows.keys() - {""}:
            first, last = (edge + shift for edge in code_map.text)
            half = 1 << 8 * cpu.word_size - 1
            lowest, end = half if first >= half else _ABOVE_STATIC_PROGRAMS, 2 * half - 1
            around = [(lowest, first - lowest), (max(last, lowest), end - max(last, lowest))]
            ranges += [(start, size) for start, size in around if size > 0]
            loader = code_map.symbols[LOADER] + shift + cpu.local_entry
        return Trace(directory=self._directory, ranges=tuple(ranges), loader=loader)

    def _saw_landmark(self) -> bool:
        assert self.trace
        address = self._map.symbols[LANDMARK] + self._shift + self._kernel.arch.cpu.local_entry
        return any(address in block for block in self.trace.translated()[VMLINUX])

    def _running_address(self) -> int:
        """s390 moves its kernel even without KASLR."""
        host = self._host
        snapshot = host.launcher.tracing(self.trace).snapshot(self._kernel, host.settings)
        with snapshot.restore(host.settings.timeout) as guest:
            said = guest.run(["grep", "-m1", f" {LANDMARK}$", "/proc/kallsyms"]).stdout
        found = re.match(r"[0-9a-f]+ ", said)
        return int(found[0], 16) if found else self._map.symbols[LANDMARK]

    def _executions(self, boots: bool, without: Collection[Path]) -> dict[str, Execution]:
        translated = self.trace.translated(boots=boots, without=without) if self.trace else {}
        ran = {section: _membership(blocks) for section, blocks in translated.items()}
        marks: dict[tuple[str, bool], dict[int, bool]] = defaultdict(dict)
        executed: dict[Section, list[Row]] = defaultdict(list)
        for module, rows in self._map.rows.items():
            for row in rows:
                address = row.address + (0 if module else self._shift)
                holds = ran.get((module, row.section))
                own = marks[row.path, row.starts_statement]
                if did_run := bool(holds and holds(address)):
                    executed[module, row.section].append(row._replace(address=address))
                own[row.line] = own.get(row.line, False) or did_run
        leads: dict[str, dict[int, set[int]]] = defaultdict(dict)
        for section, rows in executed.items():
            for first, lines in _leading_rows(rows, translated[section]):
                leads[first.path].setdefault(first.line, set()).update(lines)
        return {
            path: Execution(marks[path, True], marks[path, False], leads[path])
            for path in self._lines_of_interest()
        }


@contextmanager
def tracing(
    built: BuiltKernel, code: Sequence[ChangedCode], with_callers: bool = False
) -> Iterator[CoverageTracer]:
    with scratch_directory() as directory:
        if journal := ReadJournal.current():
            journal.add_own_directory(directory)  # a trace is no input of the checks
        yield CoverageTracer(built, code, directory, with_callers)


def compiled_coverage(kernels: Kernels) -> Coverage:
    """Which of the changed lines the preprocessor let through."""
    base, patched, changed = kernels.base, kernels.patched, kernels.trees.changed

    def marks(source: Source, kernel: Kernel, lines: Blame) -> Marks:
        code = {path: own for path, own in lines.items() if is_kernel_code(path)}
        return compiled_lines(kernels.builder, source, kernel, code)

    # Removed lines are numbered in the parent tree, even where another revision is the base.
    removed = marks(kernels.trees.parent, base, changed.removed)
    added = marks(kernels.trees.patched, patched, changed.added)
    return Coverage({*base.compiled_files, *patched.compiled_files}, added, removed)


def _of_use(use: MacroUse, file: Execution) -> bool | None:
    if use.function is None or file.of_lines(use.function.lines) is None:
        return file.of_lines([use.line])
    return file.of_line(use.function, use.line)


def _leading_rows(rows: Iterable[Row], blocks: Iterable[range]) -> Iterator[tuple[Row, set[int]]]:
    """Each that begins one of `blocks`, with the lines of its file that have code in that block."""
    ordered = sorted((row for row in rows if not row.is_empty), key=lambda row: row.address)
    addresses = [row.address for row in ordered]
    for block in blocks:
        first, end = (bisect.bisect_left(addresses, edge) for edge in (block.start, block.stop))
        if first < end and (lead := ordered[first]).address == block.start:
            yield lead, {row.line for row in ordered[first:end] if row.path == lead.path}


def _membership(blocks: Iterable[range]) -> Callable[[int], bool]:
    spans = sorted((block.start, block.stop) for block in blocks)
    starts, ends = [start for start, _ in spans], [0]
    for _, stop in spans:
        ends.append(max(ends[-1], stop))
    return lambda address: address < ends[bisect.bisect_right(starts, address)]
