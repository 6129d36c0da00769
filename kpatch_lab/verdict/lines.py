"""What was not compiled and what did not run, of the lines that a series changes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby

from kpatch_lab.source.changes import Blame, ChangedLines
from kpatch_lab.verdict.result import Finding, Severity

Marks = dict[str, dict[int, bool]]  # for each file and line; a line that is no code is absent

# These folders hold C code that is no part of the kernel.
_KERNEL_CODE = re.compile(r"(?!(tools|scripts|Documentation|usr)/).*\.(c|h|S|rs)")
_ADVICE = "If any config compiles it, enable that with --config or --arch."


def is_kernel_code(path: str) -> bool:
    return _KERNEL_CODE.fullmatch(path) is not None


@dataclass
class Reach:
    """How far a run got into the changed code, on all its architectures together."""

    files: set[str] = field(default_factory=set)  # those that went into a kernel
    added: Marks = field(default_factory=dict)  # compiled into a patched kernel
    removed: Marks = field(default_factory=dict)  # compiled into a base
    executed: Marks = field(default_factory=dict)

    def add(self, other: "Reach") -> None:
        self.files |= other.files
        pairs = zip(
            (self.added, self.removed, self.executed),
            (other.added, other.removed, other.executed),
            strict=True,
        )
        for ours, theirs in pairs:
            for path, marks in theirs.items():
                known = ours.setdefault(path, {})
                known |= {line: mark or known.get(line, False) for line, mark in marks.items()}


def not_compiled_findings(changed: ChangedLines, reach: Reach) -> list[Finding]:
    """A run says nothing about code that went into none of its kernels."""
    code = list(filter(is_kernel_code, changed.files))
    missed: list[tuple[str, int | None, int, str]] = [
        (path, None, changed.files[path], f"{path} was changed but not compiled.")
        for path in code
        if path not in reach.files
    ]
    compiled = [path for path in code if path in reach.files]
    marked = []
    for path in compiled:
        added, removed = reach.added.get(path, {}), reach.removed.get(path, {})
        marked += [*added.values(), *removed.values()]
        untouched = list(_unmarked(path, added, changed.added))
        for patch, lines in untouched:
            text = f"{path}: {_lines(lines)} added but not compiled."
            missed.append((path, lines[0], patch, text))
        for patch, lines in _unmarked(path, removed, changed.removed):
            if patch not in dict(untouched):
                text = f"{path}: the base's {_lines(lines)} removed, and never compiled."
                missed.append((path, None, patch, text))
    # A comment in a compiled file does not vouch for the code of another.
    nothing = bool(missed) and not any(marked)
    return [
        Finding(
            kind="not-compiled",
            severity=Severity.INCONCLUSIVE if nothing else Severity.WARN,
            patch=patch,
            file=path,
            line=line,
            message=f"{text} {_ADVICE}" if nothing else text,
        )
        for path, line, patch, text in missed
    ]


def not_executed_findings(changed: ChangedLines, reach: Reach) -> list[Finding]:
    return [
        Finding(
            kind="not-executed",
            severity=Severity.WARN,
            patch=patch,
            file=path,
            line=lines[0],
            message=f"{path}: {_lines(lines)} added but never ran.",
        )
        for path, marks in sorted(reach.executed.items())
        for patch, lines in _unmarked(path, marks, changed.added)
    ]


def _unmarked(
    path: str, marks: Mapping[int, bool], blame: Blame
) -> Iterator[tuple[int, list[int]]]:
    by_patch = defaultdict(list)
    for line in sorted(marks):
        if not marks[line]:
            by_patch[blame[path][line]].append(line)
    yield from sorted(by_patch.items())


def _lines(lines: Iterable[int]) -> str:
    runs = [
        [line for _, line in run]
        for _, run in groupby(enumerate(lines), lambda pair: pair[1] - pair[0])
    ]
    spans = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"line {spans} was" if spans.isdigit() else f"lines {spans} were"
