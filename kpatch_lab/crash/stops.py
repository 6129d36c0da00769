"""Words for a guest that crashed or hung."""

from kpatch_lab.core.errors import GuestCrashed, GuestFailure
from kpatch_lab.crash.reports import read_reports

_RESULT_OF_AN_OOPS = "Fatal exception"


def describe_stop(failure: GuestFailure, console: str) -> tuple[str, str]:
    """A one-line cause, and the console text that goes with it."""
    reports = read_reports(console)
    if isinstance(failure, GuestCrashed) and _RESULT_OF_AN_OOPS in failure.cause:
        oopses = [report for report in reports if not report.kind.startswith("panic")]
        if oopses:
            return f"{oopses[-1].title} ({failure.cause})", oopses[-1].excerpt
    return failure.cause, f"The console ends with:\n{failure.console_tail}"
