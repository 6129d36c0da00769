"""One exercise, base against patched.

Nobody wrote it for this series, so all that counts against the series is what the base lacks.
"""

from collections.abc import Sequence

from kpatch_lab.crash.formats import HARD_LOCKUP, RCU_STALL, SOFT_LOCKUP
from kpatch_lab.crash.model import ENDLESS_LOOP
from kpatch_lab.crash.reports import new_reports
from kpatch_lab.verdict.compare import compare
from kpatch_lab.verdict.observation import Check, Failure, Observation, Status
from kpatch_lab.verdict.result import CheckResult, Outcome

# These name the function that a timer happened to interrupt, which differs from run to run.
_BUSY, _BUSY_KINDS = "a busy CPU", (SOFT_LOCKUP, HARD_LOCKUP, RCU_STALL, ENDLESS_LOOP)


def complaints(run: Observation) -> set[str]:
    """The kernel's, or else how the exercise itself failed."""
    titles = {_BUSY if own.kind in _BUSY_KINDS else own.title for own in run.reports + run.crashes}
    titles |= run.failed_parts
    return titles | ({run.failure} if run.failure and run.failure is not Failure.WARNING else set())


def is_worse(run: Observation, base: Sequence[Observation]) -> bool:
    if run.status is not Status.FAILED:
        return False
    old = {complaint for own in base for complaint in complaints(own)}
    if all(own.status is Status.SKIPPED or own.body_skipped for own in base):
        old |= {Failure.CHECK, Failure.HANG}  # nothing shows that it could end well
    placed = (report for report in run.reports if report.kind not in _BUSY_KINDS)
    more_places = new_reports((report for own in base for report in own.reports), placed)
    return bool(complaints(run) - old or more_places)


def compare_exercise(
    check_id: str, arch: str, base: Sequence[Observation], patched: Sequence[Observation]
) -> CheckResult:
    result = compare(Check(id=check_id, foreign=True), arch, base, patched)
    worse = [is_worse(run, base) for run in patched]
    if result.outcome is Outcome.ERROR:
        return result
    if all(worse):
        outcome = Outcome.REGRESSED if result.base.runs else Outcome.FAILING
    elif any(worse):
        outcome = Outcome.FLAKY
    elif result.outcome in (Outcome.FAILING, Outcome.FLAKY, Outcome.REGRESSED):
        outcome = Outcome.INHERITED if result.base.failures else Outcome.SKIPPED
    else:
        return result
    return result.model_copy(update={"outcome": outcome})
