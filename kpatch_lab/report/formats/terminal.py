"""A result for the terminal: the base/patched table, the findings, then cause and verdict."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from rich.text import Text

from kpatch_lab.core.escaping import one_line, plain
from kpatch_lab.core.text import clipped
from kpatch_lab.report import costs, investigation, not_run, outline, summary
from kpatch_lab.report.states import State
from kpatch_lab.verdict.mutants import count_fates, score
from kpatch_lab.verdict.result import Result

_LONGEST_NAME = 72  # a selftest's case may be named by a whole sentence
_STYLES = {
    State.PASS: "green",
    State.FAIL: "red",
    State.INCONCLUSIVE: "yellow",
    State.WARN: "yellow",
    State.SKIP: "dim",
}


def render(result: Result, directory: Path | None) -> Text:
    verdict = Text(one_line(f"Verdict: {summary.verdict_line(result)}", None))
    style = f"bold {_STYLES[State(result.verdict)]}"
    verdict.stylize(style, 0, len(f"Verdict: {result.conclusion}"))
    where = [Text(plain(f"Logs, configs and result.json: {directory}"))] if directory else []
    rows, folds = outline.folded_checks(result)
    fates = count_fates(result.generated_mutants)
    first, details = summary.split_message(result.cause)
    cause = "\n".join([first, *outline.excerpt(clipped(details, 8000), 80)]).strip("\n")
    mutants = [
        [_line(name), _line(outcome, "green" if outcome == "caught" else "red"), _line(by)]
        for name, outcome, by in outline.mutant_rows(result)
    ]
    blocks = [
        [_line(summary.heading(result), "bold")],
        _checks(result, rows) + [_line(fold.label, _STYLES[fold.rows[0].state]) for fold in folds],
        _table(("mutant", "outcome", "by"), mutants),
        [_line(f"{score(fates)}.")] if fates else [],
        list(_remarks(result, rows)),
        *(list(_findings(group)) for group in outline.finding_groups(result)),
        _listed("Accepted untested", summary.accepted(result)),
        _listed("Not run", not_run.lines(result)),
        list(_structs(result)),
        _table(costs.COLUMNS, [list(map(_line, row)) for row in costs.cost_rows(result)]),
        [Text(plain(line)) for line in costs.size_lines(result)],
        *([Text(plain(text))] for text in investigation.paragraphs(result)),
        [_line(summary.cause_title(result), "bold"), Text(plain(cause))] if cause else [],
        [verdict, *where],
    ]
    return Text("\n\n").join(Text("\n").join(block) for block in blocks if block)


def _checks(result: Result, shown: Sequence[outline.CheckRow]) -> list[Text]:
    """A row for each check, with columns for each architecture."""
    architectures = list(dict.fromkeys(row.check.arch for row in shown))
    cells = {
        (check.id, check.arch): [_line(base), _line(patched), _line(outcome, _STYLES[state])]
        for check, state, base, patched, outcome, _ in outline.check_rows(result)
    }
    one_file = len({check.id.partition("::")[0] for check in result.checks}) == 1
    rows = []
    for check_id, origin in {row.check.id: row.check.origin for row in shown}.items():
        name = check_id.split("::", 1)[-1] if one_file else check_id
        if origin.is_suite and len(name) > _LONGEST_NAME:
            name = f"{name[: _LONGEST_NAME // 2]}...{name[3 - _LONGEST_NAME // 2 :]}"
        columns = (cells.get((check_id, arch), [_line("-")] * 3) for arch in architectures)
        rows.append([_line(name), *chain(*columns)])
    return _table(["check", *chain(*(("base", "patched", arch) for arch in architectures))], rows)


def _remarks(result: Result, rows: Sequence[outline.CheckRow]) -> Iterator[Text]:
    for row in rows:
        if row.remark:
            yield _line(f"{row.check.outcome}: {row.check.id}: {row.remark}")
    if result.judges_patches and (caveat := summary.caveat(result)):
        yield _line(f"{caveat} --checks adds your own.")


def _findings(group: outline.Group) -> Iterator[Text]:
    yield _line(group.title, "bold")
    for kind, severity, line, _ in group.findings:
        level = _line(f"{severity}:", _STYLES[State(severity)])
        yield Text.assemble("  ", level, " ", _line(f"{kind}: {line}"))
    if group.rest:
        yield Text.assemble("  ", _line(f"and {group.rest}", "dim"))


def _listed(title: str, items: Sequence[str]) -> list[Text]:
    rows = [Text.assemble("  ", _line(item)) for item in items]
    return [_line(title, "bold"), *rows] if rows else []


def _structs(result: Result) -> Iterator[Text]:
    if result.structs:
        yield _line("Structs", "bold")
    for change in result.structs:
        yield Text.assemble("  ", _line(costs.struct_line(change)))
        for detail in outline.excerpt("\n".join(change.details), 5):
            yield Text.assemble("    ", _line(detail, "dim"))


def _table(titles: Sequence[str], body: list[list[Text]]) -> list[Text]:
    """Columns of plain text, which a narrow terminal or a pipe never cuts short."""
    rows = [[_line(title, "bold") for title in titles], *body] if body else []
    widths = [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]
    lines = [Text() for _ in rows]
    for line, row in zip(lines, rows, strict=True):
        for cell, width in zip(row, widths, strict=True):
            line.append(cell).append(" " * (width - cell.cell_len + 2))
        line.rstrip()
    return lines


def _line(text: str, style: str = "") -> Text:
    return Text(one_line(text), style)
