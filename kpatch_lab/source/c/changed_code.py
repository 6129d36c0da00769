"""The functions and macros whose statements differ between two trees."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kpatch_lab.source.c.conditionals import read_lines
from kpatch_lab.source.c.files import read_c_file
from kpatch_lab.source.c.statements import CFile, Function, Kind, tokens_of
from kpatch_lab.source.c.text import CText, Macro
from kpatch_lab.source.changes import FileChange, Hunk, file_changes
from kpatch_lab.source.store import GitStore, Source

NOT_THE_KERNEL = ("tools", "scripts", "Documentation", "usr")  # though they hold C code
_KERNEL_CODE = re.compile(rf"(?!({'|'.join(NOT_THE_KERNEL)})/).*\.(c|h|S|rs)")
_ASSEMBLY_FUNCTION = re.compile(r"\s*(?:SYM_\w*(?:FUNC|CODE)_START\w*|ENTRY)\(\s*(\w+)")
_NO_INSTRUCTION = re.compile(r"\s*([.#]|\w+:\s*$|SYM_|END|ENTRY\(|_*EXPORT_|[{}]\s*$)")


@dataclass(frozen=True)
class Cut:
    """Statements that were removed, with none put in their place."""

    old: int  # the first of their lines
    new: int  # the line that follows the place now


@dataclass(frozen=True, eq=False)  # hashing a whole function's tree would be slow
class ChangedCode:
    """A function or a macro, as it is in the new tree."""

    path: str
    old_path: str | None
    name: str
    lines: range
    added: tuple[int, ...]  # the new lines that hold a statement
    cuts: tuple[Cut, ...] = ()
    function: Function | None = None  # None for a macro, and for code that is not C
    is_macro: bool = False


def is_kernel_code(path: str) -> bool:
    return _KERNEL_CODE.fullmatch(path) is not None


def _is_c(path: str | None) -> bool:
    return path is not None and path.endswith((".c", ".h"))


def changed_code(store: GitStore, old: Source, new: Source) -> list[ChangedCode]:
    """Code that was only moved within its file, indented or commented on has not changed."""
    found: list[ChangedCode] = []
    for change in file_changes(store, old, new):
        path = change.new_path
        if path and change.hunks and is_kernel_code(path) and not path.endswith(".lds.S"):
            before = read_c_file(store, old, change.old_path)
            after = read_c_file(store, new, path)
            readers = (_functions, _macros) if _is_c(path) else (_other_language,)
            found += (code for read in readers for code in read(path, change, before, after))
    return found


def changed_functions(store: GitStore, old: Source, new: Source) -> dict[str, set[str]]:
    """Their names, by file."""
    names: dict[str, set[str]] = {}
    for code in changed_code(store, old, new):
        names.setdefault(code.path, set()).add(code.name)
    return names


def _functions(path: str, change: FileChange, old: CFile, new: CFile) -> Iterator[ChangedCode]:
    known = {(function.name, function.tokens) for function in old.functions}
    old_lines = {line for function in old.functions for line in _statement_lines(old, function)}
    for function in new.functions:
        if (function.name, function.tokens) in known:
            continue
        body = function.body.lines
        hunks = _within(change.hunks, body)
        own = _statement_lines(new, function)
        added = tuple(line for hunk in hunks for line in hunk.new if line in own)
        cuts = tuple(cut for cut in _cuts(hunks, old_lines, own) if cut.new > body.start)
        if cuts or (hunks and own):
            yield ChangedCode(
                path, change.old_path, function.name, function.lines, added, cuts, function
            )


def _within(hunks: Sequence[Hunk], lines: range) -> list[Hunk]:
    return [hunk for hunk in hunks if hunk.new.start < lines.stop and hunk.new.stop > lines.start]


def _cuts(hunks: Sequence[Hunk], old: set[int], new: set[int]) -> Iterator[Cut]:
    """`old` and `new` are the lines that hold a statement."""
    for hunk in hunks:
        if (gone := old.intersection(hunk.old)) and new.isdisjoint(hunk.new):
            yield Cut(min(gone), hunk.new.start)


def _statement_lines(text: CText, function: Function) -> set[int]:
    return {
        line
        for statement in function.body.walk()
        if statement.kind is not Kind.DECLARATION
        for line in statement.lines
        if text.row(line).strip()
    }


def _macros(path: str, change: FileChange, old: CText, new: CText) -> Iterator[ChangedCode]:
    def tokens(text: CText, macro: Macro) -> tuple[str, ...]:
        return tokens_of(text.with_literals[macro.start : macro.end])

    known = {tokens(old, macro) for macro in old.macros}
    for macro in new.macros:
        is_constant = macro.parameters is None and ";" not in new.bare[macro.body : macro.end]
        if is_constant or tokens(new, macro) in known:
            continue
        lines = new.lines(macro.start, macro.end)
        if hunks := _within(change.hunks, lines):
            added = tuple(line for hunk in hunks for line in hunk.new if line in lines)
            cuts = tuple(Cut(hunk.old.start, hunk.new.start) for hunk in hunks if not hunk.new)
            yield ChangedCode(path, change.old_path, macro.name, lines, added, cuts, is_macro=True)


def _other_language(
    path: str, change: FileChange, before: CFile, after: CFile
) -> Iterator[ChangedCode]:
    """Assembly or Rust, line by line. What comes before its first function goes by its path."""
    old, new = _instruction_lines(before.text), _instruction_lines(after.text)
    rows = after.text.split("\n")
    names = {1: path} | {
        number: heading[1]
        for number, row in enumerate(rows, 1)
        if (heading := _ASSEMBLY_FUNCTION.match(row))
    }
    for (start, name), stop in zip(names.items(), [*list(names)[1:], len(rows) + 1], strict=True):
        hunks = _within(change.hunks, lines := range(start, stop))
        added = tuple(line for hunk in hunks for line in hunk.new if line in new and line in lines)
        cuts = tuple(_cuts(hunks, old, new))
        if added or cuts:
            yield ChangedCode(path, change.old_path, name, lines, added, cuts)


def _instruction_lines(text: str) -> set[int]:
    lines = read_lines(text)
    rows = enumerate(text.split("\n"), 1)
    return {at for at, row in rows if lines[at].is_code and not _NO_INSTRUCTION.match(row)}


def counterparts(
    store: GitStore, old: Source, new: Source, path: str, line: int
) -> list[ChangedCode]:
    """The function around a line of `old`, in `new`: several under #ifdefs, none if removed.

    The line stands for a function that a macro defines, or that is not written in C.
    """

    def functions(source: Source, file: str | None) -> list[Function]:
        return read_c_file(store, source, file).functions if _is_c(file) else []

    changes = file_changes(store, old, new)
    own = next((change for change in changes if change.old_path == path), None)
    own = own or FileChange(path, path, ())
    name = next((found.name for found in functions(old, path) if line in found.lines), None)
    if name is None:
        lines = own.forward(line)
        return [ChangedCode(own.new_path, path, path, lines, ())] if own.new_path and lines else []
    for file in (change.new_path for change in (own, *changes)):
        if file and (same := [found for found in functions(new, file) if found.name == name]):
            return [ChangedCode(file, path, name, found.lines, (), (), found) for found in same]
    return []
