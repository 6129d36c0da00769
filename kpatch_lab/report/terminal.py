"""A result for the terminal: the base/patched table, then the verdict and its first cause."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.text import Text

from kpatch_lab.report.summary import qualifications
from kpatch_lab.report.text import printable
from kpatch_lab.verdict.decide import check_verdict, telling_side
from kpatch_lab.verdict.observation import Evidence, Status
from kpatch_lab.verdict.result import CheckResult, MutantOutcome, Outcome, Result, Side, Verdict

_STYLES = {Verdict.PASS: "green", Verdict.FAIL: "red", Verdict.INCONCLUSIVE: "yellow"}


def render(result: Result, folder: Path) -> Text:
    base = result.base.actual
    heading = _text(result.series.title + (f", on Linux {base}" if base else ""), "bold")
    summary = _text(f"Verdict: {result.verdict}", f"bold {_STYLES[result.verdict]}")
    if result.checks:
        counts = Counter(check.outcome for check in result.checks)
        summary.append(f" ({', '.join(f'{n} {outcome}' for outcome, n in counts.items())})")
    summary.append(_text(qualifications(result)))
    blocks = [
        [heading],
        _aligned(list(_check_rows(result.checks))),
        _aligned(list(_mutant_rows(result))),
        [_text(line) for line in _remarks(result)],
        [_text(result.cause)] if result.cause else [],
        [summary, _text(f"Logs, configs and result.json: {folder}")],
    ]
    return Text("\n\n").join(Text("\n").join(block) for block in blocks if block)


def _check_rows(checks: Sequence[CheckResult]) -> Iterator[list[Text]]:
    """A row for each check, with columns for each architecture."""
    architectures = list(dict.fromkeys(check.arch for check in checks))
    by_place = {(check.id, check.arch): check for check in checks}
    ids = list(dict.fromkeys(check.id for check in checks))
    one_file = len({check_id.partition("::")[0] for check_id in ids}) == 1
    if ids:
        titles = [title for arch in architectures for title in ("base", "patched", arch)]
        yield [_text(title, "bold") for title in ("check", *titles)]
    for check_id in ids:
        row = [_text(check_id.partition("::")[2] if one_file else check_id)]
        for arch in architectures:
            check = by_place.get((check_id, arch))
            row += _cells(check) if check else [_text("-")] * 3
        yield row


def _cells(check: CheckResult) -> list[Text]:
    style = "dim" if check.outcome is Outcome.SKIPPED else _STYLES[check_verdict(check)]
    modelled = " (modelled)" if check.evidence is Evidence.MODELLED else ""
    return [_side(check.base), _side(check.patched), _text(f"{check.outcome}{modelled}", style)]


def _side(side: Side) -> Text:
    count = side.failures if side.status is Status.FAILED else side.runs
    return _text(f"{side.status} {count}/{side.runs}" if side.runs > 1 else str(side.status))


def _mutant_rows(result: Result) -> Iterator[list[Text]]:
    if result.mutants:
        yield [_text(title, "bold") for title in ("mutant", "outcome", "by")]
    for mutant in result.mutants:
        style = "green" if mutant.outcome is MutantOutcome.CAUGHT else "red"
        names = [check_id.partition("::")[2] for check_id in mutant.caught_by]
        more = f" and {len(names) - 1} more" if len(names) > 1 else ""
        by = names[0] + more if names else mutant.message.partition("\n")[0]
        yield [_text(mutant.name), _text(str(mutant.outcome), style), _text(by)]


def _remarks(result: Result) -> Iterator[str]:
    for check in result.checks:
        message = telling_side(check)[1].message
        if message and check.outcome is not Outcome.FIXED:
            yield f"{check.outcome}: {check.id}: {message[:200]}"
    for finding in result.findings:
        if finding.message != result.cause:
            yield f"{finding.severity}: {finding.kind}: " + finding.message.partition("\n")[0]
    if any(check.id.startswith("built-in::") for check in result.checks):
        yield "Only the built-in checks ran, so nothing more was shown. --checks adds your own."


def _aligned(rows: list[list[Text]]) -> list[Text]:
    """Columns of plain text, which a narrow terminal or a pipe never cuts short."""
    widths = [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        line = Text()
        for cell, width in zip(row, widths, strict=True):
            line.append(cell).append(" " * (width - cell.cell_len + 2))
        line.rstrip()
        lines.append(line)
    return lines


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)
