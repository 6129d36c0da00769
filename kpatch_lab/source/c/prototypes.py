"""Whether a header has only gained or lost declarations that make no code.

Such a change can reach an object in two ways: the object uses one of the names, or its debug info
names a line that has moved.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from kpatch_lab.source.c.conditionals import read_lines
from kpatch_lab.source.c.text import WORD, CText, TopLevelItem, one_line
from kpatch_lab.source.changes import Hunk

_TAGS = ("struct", "union", "enum")
_QUALIFIERS = ("const", "volatile", "extern")
_KEYWORDS = {*_TAGS, *_QUALIFIERS, "void", "char", "short", "int", "long", "signed", "unsigned"}
_SHAPES = re.compile(
    r"(?:\w+[ *]+)+(?P<function>\w+) ?\((?P<parameters>[\w *,.\[\]]*)\) ?;"
    r"|extern (?:\w+[ *]+)+(?P<variable>\w+)(?:\[\])? ?;"
    r"|(?:struct|union) (?P<tag>\w+) ?;"
)
_NOT_A_DECLARATION = {"typedef", "static", "inline", "return"}

# Whether lines under these #if tests are compiled; None if that depends on who includes them.
IsCompiled = Callable[[tuple[str, ...]], bool | None]


@dataclass(frozen=True)
class DeclarationChange:
    names: frozenset[str]  # that are declared
    parameters: frozenset[str]  # names that must not be macros
    first_moved: int | None  # the first old line whose number changes, if code follows


class _InDoubt(Exception):
    pass


def declaration_change(
    old: str, new: str, hunks: Sequence[Hunk], is_compiled: IsCompiled
) -> DeclarationChange | None:
    """None if the change may be more than that."""
    before = _Side(old, [hunk.old for hunk in hunks], is_compiled)
    after = _Side(new, [hunk.new for hunk in hunks], is_compiled)
    if not hunks or before.kept != after.kept:  # a new comment may swallow old lines
        return None
    try:
        found = [*before.declarations(), *after.declarations()]
    except _InDoubt:
        return None
    names, rest = {name for name, _ in found}, "\n".join(before.kept)
    moved = next((hunk.old.stop for hunk in hunks if len(hunk.old) != len(hunk.new)), None)
    if moved and not before.has_code_from(moved):
        moved = None
    if names & {*WORD.findall(rest)} or (moved and "__LINE__" in rest):
        return None
    parameters = frozenset(name for _, own in found for name in own)
    return DeclarationChange(frozenset(names), parameters, moved)


class _Side:
    def __init__(self, text: str, changed: Sequence[range], is_compiled: IsCompiled) -> None:
        self._text, self._lines, self._is_compiled = CText(text), read_lines(text), is_compiled
        self._spans, self._changed = changed, {line for span in changed for line in span}
        view = self._text.with_literals
        self._rows = [view[slice(*row.span())] for row in re.finditer(r"^.*", text, re.M)]
        self.kept = [row for at, row in enumerate(self._rows, 1) if at not in self._changed]

    def has_code_from(self, line: int) -> bool:
        return any(self._text.row(at).strip() for at in range(line, len(self._rows) + 1))

    def declarations(self) -> Iterator[tuple[str, list[str]]]:
        """Each one's name, with those of its parameters."""
        edges = (line for span in self._spans for line in (span.start - 1, *span) if line)
        if any(self._rows[line - 1].rstrip().endswith("\\") for line in edges):
            raise _InDoubt
        if any(self._rows[line - 1].lstrip().startswith("#") for line in self._changed):
            raise _InDoubt
        code = {line for line in self._changed if self._text.row(line).strip()}
        code = {line for line in code if self._state(line) is not False}
        known = set(_KEYWORDS)
        for item in self._text.items:
            if not (lines := self._lines_of(item)):
                continue
            text = one_line(self._text.code[item.start : item.end])
            if not code.isdisjoint(lines):
                # Without an include guard, it may be included amid anything.
                is_guarded = self._lines[lines[0]].branch
                if not (is_guarded and code.issuperset(lines) and all(map(self._state, lines))):
                    raise _InDoubt
                yield _declared(text, known)
            elif all(map(self._state, lines)):
                known.update(_words(text))

    def _lines_of(self, item: TopLevelItem) -> list[int]:
        text = self._text.code[item.start : item.end]
        lines = self._text.lines(item.end - len(text.lstrip()), item.end) if text.strip() else ()
        return [line for line in lines if self._text.row(line).strip()]

    def _state(self, line: int) -> bool | None:
        return self._is_compiled(self._lines[line].conditions)


def _declared(text: str, known: set[str]) -> tuple[str, list[str]]:
    """A type that the header has not used before may be unknown to some that include it."""
    if not (shape := _SHAPES.fullmatch(text)) or _NOT_A_DECLARATION & {*WORD.findall(text)}:
        raise _InDoubt
    if shape["tag"]:
        known.add(f"{text.split()[0]} {shape['tag']}")
        return shape["tag"], []
    name = "function" if shape["function"] else "variable"
    types, parameters = _words(text[: shape.start(name)]), []
    for parameter in (shape["parameters"] or "").split(","):
        words = _words(parameter)
        has_a_type = any(word not in _QUALIFIERS for word in words[:-1])
        is_named = has_a_type and words[-1].isidentifier() and "*" not in parameter.rstrip()[-1]
        if is_named and words[-1] not in _KEYWORDS:
            parameters.append(words.pop())
        types += words
    if not known.issuperset(types) or re.search(r"\[ ?\w", text):
        raise _InDoubt
    return shape[name], parameters


def _words(text: str) -> list[str]:
    """A tag goes with its keyword."""
    return re.findall(rf"\b(?:(?:{'|'.join(_TAGS)}) )?[A-Za-z_]\w*", text)
