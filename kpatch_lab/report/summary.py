"""What every form of a report says next to the verdict."""

import re
from collections import Counter

from kpatch_lab.core.text import clipped, counted
from kpatch_lab.verdict.investigation import ReproOutcome, ReproResult
from kpatch_lab.verdict.result import CheckOrigin, Result, Severity, Verdict

_DIAGNOSTIC = re.compile(r"\S+:\d+: (?:warning|error): (.+)")
_MOST_NAMES = 5


def heading(result: Result) -> str:
    series, base = result.series, result.base.actual
    revision = f" (v{series.revision})" if series.revision != 1 else ""
    return series.title + revision + (f", on Linux {base}" if base else "")


def verdict_line(result: Result) -> str:
    return f"{result.conclusion}{crash(result)}{evidence(result)}{qualifications(result)}"


def crash(result: Result) -> str:
    """What was reproduced or fixed, to follow that word."""
    if not isinstance(result, ReproResult) or result.verdict is not Verdict.PASS:
        return ""
    needed = f" ({result.clean_runs_needed} clean runs were needed)"
    return f": {clipped(result.title or '', 300)}" + needed * (result.outcome is ReproOutcome.FIXED)


def cause_title(result: Result) -> str:
    return "Caution" if result.verdict is Verdict.PASS else "Cause"


def evidence(result: Result) -> str:
    """What follows the verdict. It holds only the lab's own words."""
    ran = lines_run(result)
    return tally(result) + (f", {ran}" if ran else "")


def lines_run(result: Result) -> str:
    coverage = result.coverage
    if coverage is None:
        return ""
    if not coverage.changed:
        return "no kernel statement changed"
    missing = f" ({coverage.not_compiled} not compiled)" if coverage.not_compiled else ""
    return f"{coverage.executed} of {counted(coverage.changed, 'changed line')} ran{missing}"


def accepted(result: Result) -> list[str]:
    """The untested code that was accepted, with the reasons."""
    entries = result.coverage.accepted if result.coverage else ()
    return [f"{clipped(entry.name, 200)}: {clipped(entry.reason, 1000)}" for entry in entries]


def tally(result: Result) -> str:
    counts = Counter(check.outcome for check in result.checks)
    checks = ", ".join(f"{n} {outcome}" for outcome, n in counts.items())
    # The checks alone may read like a pass.
    severities = Counter(finding.severity for finding in result.findings)
    said = [checks]
    if against := severities[Severity.FAIL]:
        said.append(f"{counted(against, 'finding')} against it")
    if doubts := severities[Severity.INCONCLUSIVE]:
        said.append(counted(doubts, "inconclusive finding"))
    return f" ({'; '.join(said)})" if counts else ""


def qualifications(result: Result) -> str:
    """The end of the verdict's line, where less was tested than the verdict alone suggests."""
    base, said = result.base, []
    if result.coverage and (entries := result.coverage.accepted):
        names = ", ".join(clipped(entry.name, 200) for entry in entries[:_MOST_NAMES])
        more = f" and {len(entries) - _MOST_NAMES} more" if entries[_MOST_NAMES:] else ""
        said.append(f"accepted untested: {names}{more}")
    if base.substitute:
        linux = f"Linux {base.actual}"
        actual = f"{base.commit[:12]} ({linux})" if base.commit else linux
        said.append(f"on {actual} as a substitute for its base {(base.declared or '')[:12]}")
    if base.against:
        said.append(f"against {base.against}")
    if result.selection is not None:
        said.append(f"only for the checks that match -k {result.selection!r}")
    if result.policy:
        levels = ", ".join(f"{kind} = {level}" for kind, level in result.policy.items())
        said.append(f"under a policy of {levels}")
    return "".join(f", {part}" for part in said)


def caveat(result: Result) -> str:
    if not result.judges_patches:
        return "This is no verdict on the series or its patches: only `run` and `gate` give one."
    if result.checks and all(check.origin.is_built_in for check in result.checks):
        return "Only the built-in checks ran, so nothing more was shown."
    if result.checks and all(
        check.origin.is_built_in or check.origin is CheckOrigin.EXERCISE for check in result.checks
    ):
        return "Exercises look for harm to the kernel. No check shows that the series does its job."
    return ""


def architectures(result: Result) -> list[str]:
    named = (part.arch for part in result.kernels + result.checks + result.findings)
    return list(dict.fromkeys(filter(None, named)))


def split_message(message: str) -> tuple[str, str]:
    """Its first line and the rest, less a compiler's line that only says the first again."""
    first, *rest = clipped(message).strip("\n").split("\n")
    new = [line for line in rest if not ((said := _DIAGNOSTIC.match(line)) and said[1] in first)]
    return clipped(first, 1000), "\n".join(new).strip("\n")


def headline(message: str) -> str:
    """Its first line, to stand without the rest."""
    return split_message(message)[0].removesuffix(":")
