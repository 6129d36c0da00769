"""What was not compiled and what did not run, of the lines that a series changes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby

from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.source.c.changed_code import ChangedCode, is_kernel_code
from kpatch_lab.source.changes import ChangedLines
from kpatch_lab.verdict.result import Finding, Severity

Marks = dict[str, dict[int, bool]]  # for each file and line; a line that is no code is absent


@dataclass(frozen=True)
class Coverage:
    """How far a run got into the changed code, on all its architectures together."""

    files: set[str] = field(default_factory=set)  # those that went into a kernel
    added: Marks = field(default_factory=dict)  # compiled into a patched kernel
    removed: Marks = field(default_factory=dict)  # compiled into a base
    executed: Marks = field(default_factory=dict)  # added lines with a statement
    passed: Marks = field(default_factory=dict)  # the places of removed ones, by their old line
    entered: Marks = field(default_factory=dict)  # functions and macros, by their first line
    inert: set[tuple[str, int]] = field(default_factory=set)  # macros that proved to be data

    def merged(self, other: "Coverage") -> "Coverage":
        """A line counts if it does in either."""
        return Coverage(
            files=self.files | other.files,
            added=_either(self.added, other.added),
            removed=_either(self.removed, other.removed),
            executed=_either(self.executed, other.executed),
            passed=_either(self.passed, other.passed),
            entered=_either(self.entered, other.entered),
            inert=self.inert | other.inert,
        )

    def has_entered(self, unit: ChangedCode) -> bool | None:
        """None if the kernel has no code of it."""
        return self.entered.get(unit.path, {}).get(unit.lines.start)

    def leaves_part_of(self, unit: ChangedCode) -> bool:
        """Whether any of its compiled changes has not run."""
        executed, passed = (
            self.executed.get(unit.path, {}),
            self.passed.get(unit.old_path or "", {}),
        )
        marks = [*map(executed.get, unit.added), *(passed.get(cut.old) for cut in unit.cuts)]
        return False in (*marks, self.has_entered(unit))

    def narrowed_by(self, traced: "Coverage") -> "Coverage":
        """What the preprocessor let through, with what the same kernel's code and trace show.

        The compiler drops what nothing calls, and a statement that the config rules out may have
        been judged by the live block around it.
        """

        def only(marks: Marks, compiled: Marks) -> Marks:
            return {
                path: {line: ran for line, ran in own.items() if compiled.get(path, {}).get(line)}
                for path, own in marks.items()
            }

        added = {
            path: {line: own[line] and traced.added.get(path, {}).get(line, True) for line in own}
            for path, own in self.added.items()
        }
        return replace(
            traced,
            files=self.files,
            added=added,
            removed=self.removed,
            executed=only(traced.executed, added),
            passed=only(traced.passed, self.removed),
        )


def _either(ours: Marks, theirs: Marks) -> Marks:
    merged: Marks = {}
    for path, marks in (*ours.items(), *theirs.items()):
        known = merged.setdefault(path, {})
        known |= {line: mark or known.get(line, False) for line, mark in marks.items()}
    return merged


def not_compiled_findings(changed: ChangedLines, coverage: Coverage) -> list[Finding]:
    """Warnings about code that went into none of the run's kernels."""
    findings = []
    for path in filter(is_kernel_code, changed.files):
        warning = partial(Finding, kind=FindingKind.NOT_COMPILED, severity=Severity.WARN, file=path)
        added, removed = coverage.added.get(path, {}), coverage.removed.get(path, {})
        if path not in coverage.files:
            has_hunks = path in changed.added or path in changed.removed
            if added or removed or not has_hunks:  # else only its comments changed
                text = f"{path} was changed but not compiled."
                findings.append(warning(patch=changed.files[path], message=text))
            continue
        untouched = dict(_unmarked(added, changed.added.get(path, {})))
        for patch, lines in untouched.items():
            text = f"{path}: {_lines(lines)} added but not compiled."
            findings.append(warning(patch=patch, line=lines[0], message=text))
        for patch, lines in _unmarked(removed, changed.removed.get(path, {})):
            if patch not in untouched:
                text = f"{path}: the base's {_lines(lines)} removed, and never compiled."
                findings.append(warning(patch=patch, message=text))
    return findings


def not_executed_findings(
    changed: ChangedLines, coverage: Coverage, but: Collection[tuple[str, int]] = ()
) -> list[Finding]:
    """Warnings about lines that never ran. `but` holds added lines that are reported otherwise."""
    findings = []
    warning = partial(Finding, kind=FindingKind.NOT_EXECUTED, severity=Severity.WARN)
    for path, marks in sorted(coverage.executed.items()):
        left = {line: ran for line, ran in marks.items() if (path, line) not in but}
        for patch, lines in _unmarked(left, changed.added.get(path, {})):
            text = f"{path}: {_lines(lines)} added but never ran."
            findings.append(warning(patch=patch, file=path, line=lines[0], message=text))
    for path, marks in sorted(coverage.passed.items()):
        for patch, lines in _unmarked(marks, changed.removed.get(path, {})):
            text = f"{path}: the base's {_lines(lines)} removed from code that never ran."
            findings.append(warning(patch=patch, file=path, message=text))
    return findings


def _unmarked(
    marks: Mapping[int, bool], patches: Mapping[int, int]
) -> Iterator[tuple[int, list[int]]]:
    by_patch = defaultdict(list)
    for line in sorted(marks):
        if not marks[line]:
            by_patch[patches[line]].append(line)
    yield from sorted(by_patch.items())


def _lines(lines: Iterable[int]) -> str:
    runs = [
        [line for _, line in run]
        for _, run in groupby(enumerate(lines), lambda pair: pair[1] - pair[0])
    ]
    spans = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"line {spans} was" if spans.isdigit() else f"lines {spans} were"
