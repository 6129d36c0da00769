"""Whether enough of the changed code ran for a run to pass."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.core.policy import Policy
from kpatch_lab.source.c.changed_code import ChangedCode
from kpatch_lab.source.changes import ChangedLines
from kpatch_lab.verdict.findings import under_policy
from kpatch_lab.verdict.lines import Coverage, not_compiled_findings, not_executed_findings
from kpatch_lab.verdict.result import Accepted, CoverageSummary, Finding, Severity

_MOST_NAMES = 12
_RUN_IT = "Add a check that runs it, or name a test of the tree with --kunit or --kselftest."
_COMPILE_IT = "If any config compiles it and has a caller, enable that with --config or --arch."
_TEST_IT = "Add a check that it fixes; the `tools` marker gives a check the tree's own perf."


@dataclass(frozen=True)
class Scope:
    """What a series changes, and what the run could say about it."""

    changed: ChangedLines
    code: Sequence[ChangedCode]
    unbuilt: Collection[str]  # changed programs that are no part of the kernel
    kernel_arches: Collection[str]  # the directories of arch/ that were run
    has_fixed_check: bool


@dataclass(frozen=True)
class _Line:
    unit: ChangedCode
    patch: int
    compiled: bool
    ran: bool


@dataclass(frozen=True)
class _Gap:
    """A function or a whole file that keeps a patch from passing."""

    kind: FindingKind
    patch: int
    path: str
    unit: ChangedCode | None = None

    @property
    def name(self) -> str:
        return self.unit.name if self.unit else self.path


def judge_evidence(
    scope: Scope, coverage: Coverage, policy: Policy
) -> tuple[list[Finding], CoverageSummary]:
    code = [unit for unit in scope.code if (unit.path, unit.lines.start) not in coverage.inert]
    lines = [line for unit in code for line in _lines_of(unit, scope.changed, coverage)]
    warnings = not_compiled_findings(scope.changed, coverage)
    gaps = list(dict.fromkeys(_gaps(scope, code, lines, coverage, warnings)))
    reasons = {gap: reason for gap in gaps if (reason := accepted_as(gap.name, gap.path, policy))}
    named = [gap for gap in gaps if gap not in reasons]
    grouped = defaultdict(list)
    for gap in named:
        grouped[gap.patch, gap.kind].append(gap)
    objections = [_finding(own, scope) for _, own in sorted(grouped.items())]

    told = {(gap.path, gap.patch) for gap in named if gap.kind is FindingKind.NOT_COMPILED}
    warnings = [finding for finding in warnings if (finding.file, finding.patch) not in told]
    # Under a policy that fails on them, the warnings outrank the objections.
    repeated = named if policy.not_executed != "fail" else []
    but = {(gap.path, line) for gap in repeated if gap.unit for line in gap.unit.added}
    warnings += not_executed_findings(scope.changed, coverage, but)
    accepted = {gap.name: Accepted(name=gap.name, reason=reason) for gap, reason in reasons.items()}
    summary = CoverageSummary(
        changed=len(lines),
        executed=sum(line.ran for line in lines),
        not_compiled=sum(not line.compiled for line in lines),
        accepted=tuple(accepted.values()),
    )
    return [*objections, *under_policy(warnings, policy)], summary


def _lines_of(unit: ChangedCode, changed: ChangedLines, coverage: Coverage) -> Iterator[_Line]:
    for path, numbers, blame, marks in (
        (unit.path, unit.added, changed.added, coverage.executed),
        (unit.old_path or "", [cut.old for cut in unit.cuts], changed.removed, coverage.passed),
    ):
        for number in numbers:
            ran = marks.get(path, {}).get(number)
            yield _Line(unit, blame[path][number], ran is not None, bool(ran))


def _gaps(
    scope: Scope,
    code: Sequence[ChangedCode],
    lines: Sequence[_Line],
    coverage: Coverage,
    not_compiled: Sequence[Finding],
) -> Iterator[_Gap]:
    # Another architecture's code is excused only beside code that this run could test.
    excusing = any(line.compiled for line in lines)

    def counts(unit: ChangedCode) -> bool:
        top, _, rest = unit.path.partition("/")
        return not excusing or top != "arch" or rest.partition("/")[0] in scope.kernel_arches

    by_patch = defaultdict(list)
    for line in lines:
        if counts(line.unit):
            by_patch[line.patch].append(line)
    for patch, own in by_patch.items():
        if not any(line.ran for line in own):
            compiled = [line for line in own if line.compiled]
            kind = FindingKind.NOT_EXECUTED if compiled else FindingKind.NOT_COMPILED
            yield from (_Gap(kind, patch, line.unit.path, line.unit) for line in compiled or own)

    if not scope.has_fixed_check:
        entered = {unit: coverage.has_entered(unit) for unit in code}
        in_kernel = defaultdict(list)
        for unit in code:
            if entered[unit] is not None:
                in_kernel[unit.name].append(unit.path)
        for unit in filter(counts, code):
            is_there = any(_are_alternatives(unit.path, path) for path in in_kernel[unit.name])
            if entered[unit] is False or not is_there:
                is_compiled = entered[unit] is not None
                kind = FindingKind.NOT_EXECUTED if is_compiled else FindingKind.NOT_COMPILED
                yield _Gap(kind, _patch_of(unit, scope.changed), unit.path, unit)

    marks = (*coverage.added.values(), *coverage.removed.values())
    if not lines and not any(any(own.values()) for own in marks):
        for finding in not_compiled:
            assert finding.file and finding.patch
            yield _Gap(FindingKind.NOT_COMPILED, finding.patch, finding.file)
        if not scope.has_fixed_check:
            for path in scope.unbuilt:
                yield _Gap(FindingKind.NOT_COMPILED, scope.changed.files[path], path)


def _are_alternatives(path: str, other: str) -> bool:
    """Of a function and its stub under #else, a kernel can have only one."""
    return path == other or path.endswith(".h") or other.endswith(".h")


def _patch_of(unit: ChangedCode, changed: ChangedLines) -> int:
    """The last that changes it."""
    added = changed.added.get(unit.path, {})
    patches = [added[line] for line in unit.added]
    patches += [changed.removed[unit.old_path or ""][cut.old] for cut in unit.cuts]
    patches = patches or [added[line] for line in unit.lines if line in added]
    return max(patches, default=changed.files[unit.path])


def accepted_as(name: str, path: str, policy: Policy) -> str | None:
    """The reason for which a function may go untested."""
    for pattern, reason in policy.accept.items():
        if fnmatchcase(name, pattern.removesuffix("()")) or fnmatchcase(path, pattern):
            return reason
    return None


def _finding(gaps: Sequence[_Gap], scope: Scope) -> Finding:
    first = gaps[0]
    names = list(
        dict.fromkeys(f"{gap.name}()" if gap.name != gap.path else gap.name for gap in gaps)
    )
    more = f" and {len(names) - _MOST_NAMES} more" if names[_MOST_NAMES:] else ""
    if first.kind is FindingKind.NOT_EXECUTED:
        what, advice = "never ran", _RUN_IT
    elif first.path in scope.unbuilt:
        what, advice = "is no part of the kernel, so nothing shows that it ran", _TEST_IT
    else:
        what, advice = "went into no kernel", _COMPILE_IT
    blame, unit = scope.changed.added.get(first.path, {}), first.unit
    own = [line for line in unit.added if blame[line] == first.patch] if unit else []
    message = (
        f"What patch {first.patch} changes in {', '.join(names[:_MOST_NAMES])}{more} {what}.\n"
        f"{advice}\n"
        "If it cannot run here, as for want of hardware, accept it in series.toml or a --policy:\n"
        f'  [policy.accept]\n  {json.dumps(first.name)} = "the reason"'
    )
    return Finding(
        kind=first.kind,
        severity=Severity.INCONCLUSIVE,
        patch=first.patch,
        file=first.path,
        line=(own or unit.lines)[0] if unit else None,
        message=message,
    )
