"""C as it is written, with every branch of every #if. Offsets hold in all views of a file."""

import bisect
import re
from dataclasses import dataclass
from functools import cached_property

_COMMENT_OR_LITERAL = re.compile(
    r"""/\*.*?(?:\*/|\Z)|//(?:\\\n|[^\n])*|"(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n]){1,4}'""", re.S
)
_DIRECTIVE = re.compile(r"^[ \t]*+#(?:.*\\\r?\n)*+.*", re.M)
_DEFINE = re.compile(r"[ \t]*#[ \t]*define[ \t]+(\w+)(?:\(([^()]*)\))?(.*)", re.S)
_CONDITIONAL = re.compile(r"^[ \t]*+#[ \t]*(if[ \t]+0[ \t]*$|if|el|endif)", re.M)
_LINKAGE = re.compile(r'extern\s*"[ C]"\s*\{')
_BOUNDARY = re.compile(r"[{};]")
_BRACKET = re.compile(r"[][(){},]")
WORD = re.compile(r"\b[A-Za-z_]\w*")


@dataclass(frozen=True)
class TopLevelItem:
    """A declaration or definition outside any braces. Its head ends at its `{` or `;`."""

    start: int
    head_end: int
    end: int


@dataclass(frozen=True)
class Macro:
    name: str
    parameters: tuple[str, ...] | None
    start: int
    body: int
    end: int


class CText:
    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def bare(self) -> str:
        """Without comments, the insides of literals, and what stands under #if 0."""
        return _without_dead_code(_COMMENT_OR_LITERAL.sub(_emptied, self.text))

    @cached_property
    def with_literals(self) -> str:
        """Without comments."""
        return _COMMENT_OR_LITERAL.sub(_emptied_if_comment, self.text)

    @cached_property
    def code(self) -> str:
        """`bare` without the preprocessor's lines."""
        return _LINKAGE.sub(_blank, _DIRECTIVE.sub(_blank, self.bare))

    @cached_property
    def macros(self) -> list[Macro]:
        lines = _DIRECTIVE.finditer(self.bare)
        defines = filter(None, (_DEFINE.match(self.bare, *line.span()) for line in lines))
        return [Macro(d[1], _names(d[2]), d.start(1), d.start(3), d.end()) for d in defines]

    @cached_property
    def items(self) -> list[TopLevelItem]:
        code, items = self.code, []
        start = head_end = depth = 0
        for found in _BOUNDARY.finditer(code):
            at = found.start()
            if depth == 0:
                head_end = at
            if found[0] == "{":
                depth += 1
            elif found[0] == "}":
                # Both branches of an #if may open a brace. One in the first column closes all.
                depth = 0 if code[at - 1] == "\n" else max(depth - 1, 0)
            if depth == 0:
                items.append(TopLevelItem(start, head_end, at + 1))
                start = at + 1
        return [*items, TopLevelItem(start, head_end if depth else len(code), len(code))]

    def item_at(self, offset: int) -> TopLevelItem:
        return self.items[bisect.bisect_right(self.items, offset, key=lambda item: item.start) - 1]

    def macro_at(self, offset: int) -> Macro | None:
        at = bisect.bisect_right(self.macros, offset, key=lambda macro: macro.start)
        return self.macros[at - 1] if at and offset < self.macros[at - 1].end else None

    def line(self, offset: int) -> int:
        return bisect.bisect_left(self._line_ends, offset) + 1

    def lines(self, start: int, end: int) -> range:
        """Those that hold the text between two offsets."""
        return range(self.line(start), self.line(end - 1) + 1)

    def row(self, line: int) -> str:
        """That line of `code`."""
        ends = self._line_ends
        start = ends[line - 2] + 1 if line > 1 else 0
        return self.code[start : ends[line - 1] if line <= len(ends) else None]

    @cached_property
    def _line_ends(self) -> list[int]:
        return [found.start() for found in re.finditer("\n", self.text)]


def bracketed(text: str, opening: int) -> tuple[list[tuple[int, int]], int] | None:
    """The spans between the commas of the bracket at `opening`, and the offset after its end."""
    spans, start, depth = [], opening + 1, 0
    for found in _BRACKET.finditer(text, opening):
        depth += (found[0] in "([{") - (found[0] in ")]}")
        if depth == 0 or (depth == 1 and found[0] == ","):
            spans.append((start, found.start()))
            start = found.end()
        if depth == 0:
            return spans, found.end()
    return None


def arguments(text: str, opening: int) -> tuple[tuple[str, ...], int] | None:
    if (found := bracketed(text, opening)) is None:
        return None
    parts = tuple(one_line(text[start:end]) for start, end in found[0])
    return () if parts == ("",) else parts, found[1]


def one_line(text: str) -> str:
    return " ".join(text.replace("\\\n", " ").split())


def _names(listed: str | None) -> tuple[str, ...] | None:
    return None if listed is None else tuple(filter(None, map(one_line, listed.split(","))))


def _spaces(text: str) -> str:
    return "\n".join(" " * len(row) for row in text.split("\n"))


def _blank(found: re.Match[str]) -> str:
    return _spaces(found[0])


def _emptied(found: re.Match[str]) -> str:
    text = found[0]
    if text[0] != "/":
        return text[0] + " " * (len(text) - 2) + text[0]
    # Lines are counted in the original. A directive goes on after a comment of several lines.
    return " " * len(text)


def _emptied_if_comment(found: re.Match[str]) -> str:
    return _emptied(found) if found[0][0] == "/" else found[0]


def _without_dead_code(text: str) -> str:
    parts, kept, start, depth = [], 0, 0, 0
    for found in _CONDITIONAL.finditer(text):
        word = found[1]
        if not depth:
            start, depth = found.end(), int("0" in word)
        elif word.startswith("if"):
            depth += 1
        elif word == "endif" or depth == 1:
            depth -= 1
            if not depth:
                parts += [text[kept:start], _spaces(text[start : found.start()])]
                kept = found.start()
    return "".join([*parts, text[kept:]])
