"""Turns a tree of KTAP results into observations, one for each case."""

import re
from collections.abc import Callable, Iterable, Sequence

from kpatch_lab.core.cache import digest
from kpatch_lab.core.errors import GuestFailure, GuestTimeout
from kpatch_lab.crash.model import Crash
from kpatch_lab.crash.reports import KernelReport
from kpatch_lab.crash.text import describe, describe_stop
from kpatch_lab.postmortem.collect import PostMortem
from kpatch_lab.suites.ktap import PRINTK_PREFIX, Test, without_printk_prefix
from kpatch_lab.verdict.observation import Failure, Observation, Runs, Status

# What differs between two runs that fail alike: line numbers, addresses and measured times.
_INCIDENTAL = re.compile(
    r"(?<=\.[chS]):\d+|(?<=: line) \d+|\b(0x)?[0-9a-f]{12,16}\b|\+0x[0-9a-f/x]+|\b\d+\.\d+"
)
_ADDRESS = re.compile(r"\b0x[0-9a-f]{9,16}\b")
_LONGEST_MESSAGE = 400
_LONGEST_DETAIL = 6000


class Summary(Observation):
    """Of a suite, a program or a target that has nothing to add to what its cases say."""

    cases: tuple[str, ...] = ()


class Cases:
    """The observations of one run. No two get the same id."""

    def __init__(self, reports_of: Callable[[Test], Sequence[KernelReport]] = lambda _: ()) -> None:
        self.seen: list[Observation] = []
        self._reports_of = reports_of
        self._times: dict[str, int] = {}

    def unique(self, check_id: str) -> str:
        while check_id in self._times:
            self._times[check_id] += 1
            check_id = f"{check_id} #{self._times[check_id]}"
        self._times[check_id] = 1
        return check_id

    def add(self, observation: Observation) -> None:
        self.seen.append(observation)

    def add_tests(self, parent_id: str, tests: Iterable[Test]) -> None:
        """Each comes after its own cases."""
        for test in tests:
            name = _ADDRESS.sub("0x…", test.name) or "(unnamed)"
            check_id, start = self.unique(f"{parent_id}.{name}"), len(self.seen)
            self.add_tests(check_id, test.children)
            own = observed(check_id, test, self.seen[start:])
            self.add(with_reports(own, self._reports_of(test)))


def observed(check_id: str, test: Test, below: Sequence[Observation]) -> Observation:
    """What `test` says of itself, given the observations of all the cases `below` it."""
    said_below = {case.failure for case in below if not isinstance(case, Summary)}
    fails_below = bool(said_below - {None, Failure.WARNING})
    if test.status is Status.ABSENT:
        return failed(check_id, "its output ends before its result", test.log)
    if test.bailed_out and not fails_below:
        return failed(check_id, _telling("it gave up", test.log), test.log)
    if test.missing and test.status is not Status.SKIPPED:
        return failed(check_id, f"{test.missing} of its planned results never came", test.log)
    if test.status is Status.FAILED and not fails_below:
        return failed(check_id, _telling(test.remark or "not ok", test.log), test.log)
    if below:
        return summary(check_id, below)
    reason = test.remark if test.status is Status.SKIPPED else ""
    return Observation(id=check_id, status=test.status, message=reason[:_LONGEST_MESSAGE])


def summary(check_id: str, below: Sequence[Observation]) -> Summary:
    cases = tuple(case.id for case in below)
    statuses = {case.status for case in below}
    if Status.FAILED in statuses:
        return Summary(**dict(failed(check_id, "one of its cases fails")), cases=cases)
    status = Status.PASSED if Status.PASSED in statuses else Status.SKIPPED
    return Summary(id=check_id, status=status, cases=cases)


def failed(
    check_id: str, message: str, log: Iterable[str] = (), failure: Failure = Failure.CHECK
) -> Observation:
    detail = "\n".join(map(without_printk_prefix, log))[-_LONGEST_DETAIL:]
    return Observation(
        id=check_id, status=Status.FAILED, failure=failure, message=message, detail=detail
    )


def failed_saying(
    check_id: str, heading: str, telling: Iterable[str], log: Iterable[str]
) -> Observation:
    """Of its `log`, the `telling` lines set this failure apart from another of the same test."""
    return failed(check_id, _telling(heading, list(telling)), log)


def skipped(check_id: str, reason: str) -> Observation:
    return Observation(id=check_id, status=Status.SKIPPED, message=reason)


def lab_fault(check_id: str, error: Exception) -> Observation:
    message, _, detail = str(error).partition("\n")
    return Observation(id=check_id, status=Status.ERROR, message=message, detail=detail)


def stopped(
    check_id: str, failure: GuestFailure, console: str, found: PostMortem | None = None
) -> Observation:
    cause, detail = found.told(failure) if found else describe_stop(failure, console)
    kind = Failure.HANG if isinstance(failure, GuestTimeout) else Failure.CRASH
    explained = {"detail": detail, "crashes": found.crashes if found else ()}
    return failed(check_id, cause, failure=kind).model_copy(update=explained)


def with_crashes(observation: Observation, crashes: Sequence[Crash]) -> Observation:
    """`crashes` are its reports, decoded."""
    if observation.crashes or not crashes:
        return observation
    only_warned = observation.failure is Failure.WARNING
    detail = describe(crashes, None)[1] if only_warned else observation.detail
    return observation.model_copy(update={"crashes": tuple(crashes), "detail": detail})


def with_reports(observation: Observation, reports: Sequence[KernelReport]) -> Observation:
    """A kernel warning fails even a case that says ok."""
    if not reports:
        return observation
    reports = (*observation.reports, *reports)
    failure = observation.failure
    if failure not in (None, Failure.WARNING) and not isinstance(observation, Summary):
        return observation.model_copy(update={"reports": reports})
    titles = "; ".join(dict.fromkeys(report.title for report in reports))
    excerpts = [report.excerpt for report in reports[:2]]
    warned = failed(observation.id, f"the kernel reported: {titles}", excerpts, Failure.WARNING)
    was_skipped = observation.body_skipped or observation.status is Status.SKIPPED
    return warned.model_copy(update={"reports": reports, "body_skipped": was_skipped})


def gather_rounds(rounds: Sequence[Sequence[Observation]]) -> Runs:
    """A case that only some rounds have counts as skipped in the others, and so as flaky."""
    by_id = [{case.id: case for case in own} for own in rounds]
    return {
        check_id: [own.get(check_id) or skipped(check_id, "it gave no result") for own in by_id]
        for check_id in dict.fromkeys(check_id for own in by_id for check_id in own)
    }


def mere_summaries(base: Runs, patched: Runs) -> set[str]:
    """The checks that would only repeat what their cases say.

    One that went from passing to failing stays if none of its cases did, as when a case is new or
    has another name when it fails. The regression can then still be blamed on a patch.
    """

    def got_worse(check_id: str) -> bool:
        before, after = ({run.status for run in own.get(check_id, [])} for own in (base, patched))
        return Status.PASSED in before and Status.FAILED not in before and Status.FAILED in after

    found = set()
    for check_id in {**base, **patched}:
        runs = [*base.get(check_id, []), *patched.get(check_id, [])]
        summaries = [run for run in runs if isinstance(run, Summary)]
        if runs and len(summaries) == len(runs):
            cases = {case for run in summaries for case in run.cases}
            if not got_worse(check_id) or any(map(got_worse, cases)):
                found.add(check_id)
    return found


def _telling(heading: str, log: Sequence[str]) -> str:
    """One line that is equal for two failures only if the test said the same in both."""
    words = " ".join(_own_lines(log)).split()
    said = _INCIDENTAL.sub("", " ".join(word for word in words if word != "#"))
    message = f"{heading}: {said}" if said else heading
    if len(message) <= _LONGEST_MESSAGE:
        return message
    return f"{heading[:80]}: [{digest(message)[:8]}] …{said[-_LONGEST_MESSAGE + 100 :]}"


def _own_lines(log: Sequence[str]) -> Iterable[str]:
    """On a console, the rest of the kernel talks too. The lines of one printk share its time."""
    own_time = None
    for line in log:
        time, text = PRINTK_PREFIX.match(line), without_printk_prefix(line)
        if time and text.lstrip().startswith("# "):
            own_time = time[0]
        if not time or time[0] == own_time:
            yield text
