"""From checks, findings and mutants to one verdict and its first cause."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kpatch_lab.verdict.observation import Failure, Status
from kpatch_lab.verdict.result import (
    CheckOrigin,
    CheckResult,
    Finding,
    MutantOutcome,
    MutantResult,
    Outcome,
    Severity,
    Side,
    Verdict,
)

_EXPLANATIONS = {
    Outcome.UNPROVEN: "is marked `proves`, but does the same on the base as with the series",
    Outcome.REGRESSED: "is worse with the series than on the base",
    Outcome.FAILING: "fails with the series",
    Outcome.LOST: "ran on the base, but not with the series",
    Outcome.NEW: "is marked `proves`, but did not run on the base",
    Outcome.SKIPPED: "is marked `proves`, but was skipped",
    Outcome.FLAKY: "did not give the same result each time",
    Outcome.ERROR: "could not be judged",
}


class Objection(NamedTuple):
    verdict: Verdict
    cause: str
    source: Finding | CheckResult | None = None


def check_verdict(check: CheckResult) -> Verdict:
    if check.outcome in (Outcome.UNPROVEN, Outcome.REGRESSED, Outcome.FAILING):
        return Verdict.FAIL
    if check.outcome in (Outcome.LOST, Outcome.FLAKY, Outcome.ERROR):
        return Verdict.INCONCLUSIVE
    if check.proves and check.outcome is not Outcome.FIXED:
        return Verdict.INCONCLUSIVE
    return Verdict.PASS


def any_fails(checks: Iterable[CheckResult]) -> bool:
    """Whether the series fails a check."""
    return any(check_verdict(check) is Verdict.FAIL for check in checks)


def decide(
    checks: Sequence[CheckResult],
    findings: Sequence[Finding],
    mutants: Sequence[MutantResult],
    regressions_fail: bool = True,
) -> tuple[Verdict, str]:
    first = first_objection(checks, findings, mutants, regressions_fail)
    return first.verdict, first.cause


def first_objection(
    checks: Sequence[CheckResult],
    findings: Sequence[Finding],
    mutants: Sequence[MutantResult],
    regressions_fail: bool,
) -> Objection:
    """Fail outranks inconclusive, which outranks pass."""
    excused = () if regressions_fail else (Outcome.REGRESSED,)
    objections = [
        Objection(Verdict(finding.severity), finding.message, finding)
        for finding in findings
        if finding.severity is not Severity.WARN
    ]
    # A regression is surely the series' doing; a check that fails anyway may itself be wrong.
    for check in sorted(checks, key=lambda check: check.outcome is not Outcome.REGRESSED):
        verdict = check_verdict(check)
        if verdict is not Verdict.PASS and (check.proves or check.outcome not in excused):
            objections.append(Objection(verdict, _cause(check), check))
    for mutant in mutants:
        if mutant.outcome is not MutantOutcome.CAUGHT:
            cause = f"The mutant {mutant.name} was not caught: {mutant.message}"
            objections.append(Objection(Verdict.FAIL, cause))
    objections += (Objection(Verdict.INCONCLUSIVE, cause) for cause in _nothing_shown(checks))
    objections.append(Objection(Verdict.PASS, ""))
    return min(objections, key=lambda objection: objection.verdict is not Verdict.FAIL)


def _nothing_shown(checks: Sequence[CheckResult]) -> Iterator[str]:
    if not checks:
        yield "No check ran."
    for arch in dict.fromkeys(check.arch for check in checks):
        own = [check for check in checks if check.arch == arch]
        # What the lab added by itself does not make up for checks that showed nothing.
        added = (CheckOrigin.MODULE, CheckOrigin.EXERCISE)
        own = [check for check in own if check.origin not in added] or own
        if all(check.outcome is Outcome.SKIPPED for check in own):
            yield f"Every check was skipped on {arch}: {own[0].base.message}"
        elif all(check.patched.failure is not Failure.WARNING for check in own) and not any(
            check.patched.status is Status.PASSED for check in own
        ):
            yield f"No check passes with the series on {arch}."


def _cause(check: CheckResult) -> str:
    heading = f"{check.id} {_EXPLANATIONS[check.outcome]}"
    if check.outcome is Outcome.FAILING and check.base.failures:
        is_alike = check.base.failure is check.patched.failure
        heading += ", and on the base too" if is_alike else ", in another way than on the base"
    return f"{heading}.\n{explanation(check)}".strip()


def telling_side(check: CheckResult) -> Side:
    """The side whose message best explains the outcome."""
    base_tells = check.base.status is Status.ERROR or check.patched.status is Status.PASSED
    return check.base if base_tells else check.patched


def explanation(check: CheckResult) -> str:
    side = telling_side(check)
    name = "patched" if side is check.patched else "base"
    return f"On the {name} kernel: {side.message}\n{side.detail}" if side.message else ""
