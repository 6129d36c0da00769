"""What the boots of one KUnit suite showed, with each warning and crash blamed on its case."""

from collections.abc import Sequence
from dataclasses import dataclass

from kpatch_lab.core.errors import GuestFailure
from kpatch_lab.crash.reports import KernelReport, new_reports, read_reports
from kpatch_lab.postmortem.collect import PostMortem
from kpatch_lab.suites.cases import Cases, failed, observed, skipped, stopped, summary, with_reports
from kpatch_lab.suites.ktap import Test, parse_ktap
from kpatch_lab.verdict.observation import Observation, Status

PREFIX = "kunit::"


@dataclass(frozen=True)
class Session:
    """One boot, from its first line of KTAP on."""

    console: str
    stop: GuestFailure | None = None
    taint: int = 0  # beyond that of a boot without tests
    post_mortem: PostMortem | None = None


class SuiteResults:
    def __init__(self, suite: str, cases: Sequence[str], usual: Sequence[KernelReport]) -> None:
        """`usual` is what the kernel reports in a boot without tests."""
        self.pending = list(cases)
        self._suite, self._id, self._usual = suite, PREFIX + suite, usual
        self._cases = Cases(self._reports)
        self._own_failure: Observation | None = None
        self._own_reports: list[KernelReport] = []

    def add(self, session: Session, expected: Sequence[str]) -> None:
        """Of `expected`, only the cases that a crash kept from running stay pending."""
        root, start = parse_ktap(session.console), len(self._cases.seen)
        suites = [test for test in root.children if test.name == self._suite]
        running = next((suite for suite in suites if suite.status is Status.ABSENT), None)
        for suite in suites:
            for case in suite.children:
                if case.name in self.pending and (case.status is not Status.ABSENT):
                    self.pending.remove(case.name)
                    self._cases.add_tests(self._id, [case])
        lost = [case for case in dict.fromkeys(expected) if case in self.pending]
        if session.stop and running and lost:
            self._add_victim(lost[0], running, session)
        else:
            self._add_ending(session, suites, self._cases.seen[start:])
            self._add_lost(lost)
        placed = {_place(report) for case in self._cases.seen[start:] for report in case.reports}
        everything = new_reports(self._usual, read_reports(session.console, session.taint))
        self._own_reports += [report for report in everything if _place(report) not in placed]

    def observations(self) -> list[Observation]:
        own = self._own_failure or summary(self._id, self._cases.seen)
        return [*self._cases.seen, with_reports(own, self._own_reports)]

    def _add_victim(self, case: str, suite: Test, session: Session) -> None:
        assert session.stop
        self.pending.remove(case)
        check_id, last = self._cases.unique(f"{self._id}.{case}"), suite.unfinished()
        if last is not suite:
            self._cases.add_tests(check_id, last.children)  # its parameters
        earlier = (*self._usual, *(report for case in self._cases.seen for report in case.reports))
        titles = {report.title for report in earlier}
        found = session.post_mortem and session.post_mortem.without(titles)
        own = stopped(check_id, session.stop, session.console, found)
        self._cases.add(with_reports(own, self._reports(last)))

    def _add_ending(
        self, session: Session, suites: Sequence[Test], below: Sequence[Observation]
    ) -> None:
        """Whatever went wrong outside the cases."""
        endings = [observed(self._id, suite, below) for suite in suites]
        if session.stop:
            endings = [stopped(self._id, session.stop, session.console, session.post_mortem)]
        elif not suites:
            endings = [failed(self._id, "it is listed, but printed no result")]
        own = (end for end in endings if end.failure and type(end) is Observation)
        self._own_failure = self._own_failure or next(own, None)

    def _add_lost(self, cases: Sequence[str]) -> None:
        for case in cases:
            self.pending = [name for name in self.pending if name != case]
            check_id = self._cases.unique(f"{self._id}.{case}")
            self._cases.add(skipped(check_id, "the kernel lists it, but it gave no result"))

    def _reports(self, test: Test) -> list[KernelReport]:
        return new_reports(self._usual, read_reports("\n".join(test.log)))


def _place(report: KernelReport) -> tuple[str, str]:
    return report.title, report.site
