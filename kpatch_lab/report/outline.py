"""What the short forms of a report show of long lists, and what they only count."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from kpatch_lab.core.text import clipped, counted
from kpatch_lab.crash.text import place_text
from kpatch_lab.report.states import State, check_state, findings_of, rank
from kpatch_lab.report.summary import architectures, split_message
from kpatch_lab.verdict.decide import first_objection, telling_side
from kpatch_lab.verdict.observation import Evidence, Status
from kpatch_lab.verdict.result import CheckResult, Finding, Outcome, Result, Severity, Side

_UNEVENTFUL = (Outcome.HELD, Outcome.SKIPPED)
_MOST_QUIET = 3  # of one kind: warnings on a patch, or in-tree checks where nothing changed
_MOST_LOUD = 15


class CheckRow(NamedTuple):
    check: CheckResult
    state: State
    base: str
    patched: str
    outcome: str
    remark: str  # why it came out as it did, unless the cause says so


class Fold(NamedTuple):
    """In-tree checks of one suite, architecture and outcome that are only counted."""

    label: str
    rows: list[CheckRow]


class FindingRow(NamedTuple):
    kind: str
    severity: Severity
    line: str  # with its place and architecture
    details: str


class Group(NamedTuple):
    """The findings on one patch, or on the series as a whole."""

    title: str
    findings: list[FindingRow]
    rest: str  # counts those that are left out


def check_rows(result: Result) -> Iterator[CheckRow]:
    cause = _source_of_cause(result)
    told = (cause.id, telling_side(cause).message) if isinstance(cause, CheckResult) else None
    for check in result.checks:
        base, patched = _side_text(check.base), _side_text(check.patched)
        outcome = check.outcome + (" (modelled)" if check.evidence is Evidence.MODELLED else "")
        why = "" if (check.id, telling_side(check).message) == told else _remark(check)
        yield CheckRow(check, check_state(result, check), base, patched, outcome, why)


def folded_checks(result: Result) -> tuple[list[CheckRow], list[Fold]]:
    """The checks to show, with the in-tree ones last and the worst of those first, and the rest."""
    rows, alike, folds = list(check_rows(result)), defaultdict(list), []
    for row in rows:
        if row.check.origin.is_suite:
            alike[row.check.origin.name.lower(), row.check.arch, row.check.outcome].append(row)
    for (suite, arch, outcome), own in alike.items():
        quiet = outcome in _UNEVENTFUL and len(own) > _MOST_QUIET
        # One crash loses every case after it.
        most = _MOST_QUIET if outcome is Outcome.LOST else _MOST_LOUD
        if hidden := own if quiet else own[most:]:
            more = "" if quiet else " more"
            folds.append(Fold(f"{suite} on {arch}: {len(hidden)}{more} {outcome}", hidden))
    folded = {id(row) for fold in folds for row in fold.rows}
    shown = [row for row in rows if id(row) not in folded]
    shown.sort(key=lambda row: rank(row.state) if row.check.origin.is_suite else -1)
    return shown, folds


def finding_groups(result: Result, *, complete: bool = False) -> Iterator[Group]:
    """The cause stands elsewhere in a report. It is listed only to show its patch."""
    patches, cause = result.series.patches, _source_of_cause(result)
    titles = [(row.number, f"Patch {row.number}/{len(patches)}: {row.subject}") for row in patches]
    several = len(architectures(result)) > 1
    for number, title in (*titles, (None, "The series as a whole")):
        shown, seen, rest = [], Counter[tuple[str, Severity]](), Counter[tuple[str, Severity]]()
        for finding in findings_of(result, number):
            is_cause = isinstance(cause, Finding) and finding.message == cause.message
            if number is None and is_cause:
                continue
            seen[key := (finding.kind, finding.severity)] += 1
            most = _MOST_QUIET if finding.severity is Severity.WARN else _MOST_LOUD
            if complete or seen[key] <= most:
                shown.append(_finding_row(finding, is_cause, several))
            else:
                rest[key] += 1
        if shown:
            counts = ", ".join(f"{n} more {kind} ({level})" for (kind, level), n in rest.items())
            yield Group(title, shown, counts)


def _finding_row(finding: Finding, is_cause: bool, names_arch: bool) -> FindingRow:
    line, details = ("see the cause", "") if is_cause else split_message(finding.message)
    if finding.file and finding.file not in line:
        line = f"{place(finding)}: {line}"
    if names_arch and finding.arch and finding.arch not in line:
        line += f" ({finding.arch})"
    return FindingRow(finding.kind, finding.severity, line, details)


def place(finding: Finding) -> str:
    return (finding.file or "") + (f":{finding.line}" if finding.file and finding.line else "")


def _side_text(side: Side) -> str:
    count = side.failures if side.status is Status.FAILED else side.runs
    return f"{side.status} {count}/{side.runs}" if side.runs > 1 else str(side.status)


def _remark(check: CheckResult) -> str:
    side = telling_side(check)
    if not side.message:
        return ""
    places = (place_text(crash) for crash in side.crashes if crash.title in side.message)
    of_base = check.outcome in (Outcome.FIXED, Outcome.NEW) and side is check.base
    where = "on the base: " if of_base else ""
    return where + ", at ".join(filter(None, (clipped(side.message, 1000), next(places, ""))))


def mutant_rows(result: Result) -> Iterator[tuple[str, str, str]]:
    """Its name, its outcome, and what caught it or why nothing did."""
    for mutant in result.mutants:
        names = [check_id.partition("::")[2] for check_id in mutant.caught_by]
        more = f" and {len(names) - 1} more" if len(names) > 1 else ""
        by = names[0] + more if names else mutant.message.partition("\n")[0]
        yield mutant.name, mutant.outcome, by


def excerpt(text: str, most: int = 20) -> list[str]:
    lines = text.split("\n") if text else []
    shown = [clipped(line, 400) for line in lines[:most]]
    return shown + ([f"({counted(len(lines) - most, 'more line')})"] * (len(lines) > most))


def _source_of_cause(result: Result) -> Finding | CheckResult | None:
    first = first_objection(result.checks, result.findings, result.mutants, result.regressions_fail)
    # Another release, or an investigation, may have stored another cause.
    return first.source if first.cause == result.cause else None
