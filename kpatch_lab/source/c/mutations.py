"""Small wrong changes to the lines of a series that ran."""

import difflib
import io
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from kpatch_lab.source.c.statements import Function, Kind, Statement, read_functions
from kpatch_lab.source.c.text import CText, one_line
from kpatch_lab.source.changes import FileChange, Hunk, file_changes
from kpatch_lab.source.store import GitStore, Source

_COMPARISON = re.compile(r"(?<![-<>])[<>]=?(?![<>=])")
_MOVED = {"<": "<=", "<=": "<", ">": ">=", ">=": ">"}
_LONGEST_QUOTE = 80

LinesByFile = Mapping[str, Collection[int]]


@dataclass(frozen=True)
class Mutation:
    """`replacement` takes the place of `span` in the patched file's text."""

    path: str
    line: int
    function: str
    change: str  # in words
    span: tuple[int, int]
    replacement: str
    old_line: int | None = None  # for a hunk that only removes lines


def find_mutations(
    store: GitStore, old: Source, new: Source, executed: LinesByFile, passed: LinesByFile
) -> list[Mutation]:
    """`executed` holds added lines that ran, and `passed` removed ones whose place was reached."""
    found: list[Mutation] = []
    for change in file_changes(store, old, new):
        ran = executed.get(change.new_path or "", ())
        reached = passed.get(change.old_path or "", ())
        if change.new_path and change.new_path.endswith((".c", ".h")) and (ran or reached):
            before = _text(store, old, change.old_path) if change.old_path else ""
            found += _in_file(change, before, _text(store, new, change.new_path), ran, reached)
    return found


def _in_file(
    change: FileChange, before: str, after: str, ran: Collection[int], reached: Collection[int]
) -> Iterator[Mutation]:
    assert change.new_path
    text, old_rows, rows = CText(after), _rows(before), _rows(after)
    for function in read_functions(text):
        statements = list(function.body.walk())
        for statement in statements:
            if own := [line for line in statement.lines if line in ran]:
                for line, words, span, new in _edits(text, function, statement, own):
                    yield Mutation(change.new_path, line, function.name, words, span, new)

        body = function.body.lines
        for hunk in change.hunks:
            own, cuts = sorted({*hunk.new} & {*ran}), sorted({*hunk.old} & {*reached})
            is_inside = body.start < hunk.new.start and hunk.new.stop < body.stop
            if is_inside and (own or cuts) and not _adds_one_statement(hunk, statements):
                start = sum(map(len, rows[: hunk.new.start - 1]))
                end = sum(map(len, rows[: hunk.new.stop - 1]))
                # Later lines keep their numbers, which WARN() and the sanitizers compile in.
                old_text = "".join(old_rows[hunk.old.start - 1 : hunk.old.stop - 1])
                yield Mutation(
                    change.new_path,
                    own[0] if own else hunk.new.start,
                    function.name,
                    "leave out this hunk",
                    (start, end),
                    f"{old_text}#line {hunk.new.stop}\n",
                    None if own else cuts[0],
                )


def _edits(
    text: CText, function: Function, statement: Statement, ran: list[int]
) -> Iterator[tuple[int, str, tuple[int, int], str]]:
    start, end = statement.span
    code, quoted = text.code[start:end], _quoted(text.with_literals[start:end])
    if statement.kind is Kind.PLAIN and _may_be_left_out(function, statement):
        lines = "\n" * (len(statement.lines) - 1)
        yield ran[0], f"leave out {quoted}", statement.span, f"{{}}{lines}"
    if statement.kind is Kind.IF:
        condition = start + code.index("("), end
        negated = f"(!{text.text[slice(*condition)]})"
        yield ran[0], f"negate {quoted}", condition, negated
    for count, found in enumerate(comparisons := list(_COMPARISON.finditer(code)), 1):
        if (line := text.line(start + found.start())) in ran:
            which = f" (comparison {count})" if len(comparisons) > 1 else ""
            words = f"change `{found[0]}` to `{_MOVED[found[0]]}`{which} in {quoted}"
            yield line, words, (start + found.start(), start + found.end()), _MOVED[found[0]]


def _may_be_left_out(function: Function, statement: Statement) -> bool:
    """Without a declaration or its last `return`, a function would not compile."""
    is_last = statement is function.body.statements[-1]
    return not statement.declares and not (is_last and re.match(r"return\b", statement.text))


def _adds_one_statement(hunk: Hunk, statements: list[Statement]) -> bool:
    """To leave out such a hunk is to leave out the statement."""
    return not hunk.old and sum(statement.lines.start in hunk.new for statement in statements) == 1


def diff_of(store: GitStore, source: Source, mutation: Mutation) -> bytes:
    right = _text(store, source, mutation.path)
    wrong = right[: mutation.span[0]] + mutation.replacement + right[mutation.span[1] :]
    names = f"a/{mutation.path}", f"b/{mutation.path}"
    lines = difflib.unified_diff(_rows(right), _rows(wrong), *names)
    ended = (row if row[-1] == "\n" else f"{row}\n\\ No newline at end of file\n" for row in lines)
    return os.fsencode("".join([f"diff --git {' '.join(names)}\n", *ended]))


def _quoted(code: str) -> str:
    code = one_line(code).encode(errors="replace").decode()
    return f"`{code if len(code) <= _LONGEST_QUOTE else code[: _LONGEST_QUOTE - 3] + '...'}`"


def _text(store: GitStore, source: Source, path: str) -> str:
    return os.fsdecode(store.read(source, path))


def _rows(text: str) -> list[str]:
    return io.StringIO(text, newline="\n").readlines()
