"""The functions of a C file as trees of statements, read as they are written."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

from kpatch_lab.source.c.text import WORD, CText, TopLevelItem, bracketed

_TOKEN = re.compile(r"\s*(\w+|\S)")
_CALL = re.compile(r"(\w+)\s*\(")
_BRACKET_OR_END = re.compile(r"[][(){};]")
_LABEL = re.compile(r"case\b[^:;{]*:|\w+\s*:")
_ANNOTATION = re.compile(
    r"__(attribute(__)?|(cond_)?(acquires|releases)\w*|must_(not_)?hold\w*|aligned|section"
    r"|context_unsafe)"
)
_DECLARATION = re.compile(
    r"(?!(return|goto|asm|__asm__)\b)"
    r"((static|extern|typedef)\b.*|(DEFINE|DECLARE)_\w+\s*\(.*"
    r"|(\w+|(__)?typeof(__)?\s*\(.*?\))[\s*]+\w[^=]*|(struct|union|enum)\b[^=]*)",
    re.S,
)


class Kind(Enum):
    PLAIN = auto()
    DECLARATION = auto()  # it does nothing when it is reached
    LABEL = auto()  # also `case` and `else`
    IF = auto()
    LOOP = auto()  # also `switch`, and macros such as `list_for_each`


@dataclass(frozen=True)
class Block:
    lines: range  # from the line of its `{`, or of the head above it, to its last one
    statements: tuple["Statement", ...]

    def walk(self) -> Iterator["Statement"]:
        for statement in self.statements:
            yield from statement.walk()


@dataclass(frozen=True)
class Statement:
    """`lines`, `text` and `span` leave out its blocks. An `if` has a second for its `else`."""

    kind: Kind
    lines: range
    text: str
    span: tuple[int, int]  # its offsets in the file
    blocks: tuple[Block, ...] = ()

    @property
    def declares(self) -> bool:
        """Also if it gives the variable a value."""
        return _DECLARATION.fullmatch(self.text.partition("=")[0]) is not None

    def walk(self) -> Iterator["Statement"]:
        yield self
        for block in self.blocks:
            yield from block.walk()


@dataclass(frozen=True)
class Function:
    name: str
    lines: range  # from its name on
    body: Block
    tokens: tuple[str, ...]  # of its body, less comments and declarations


class CFile(CText):
    @cached_property
    def functions(self) -> list[Function]:
        return read_functions(self)

    def function_at(self, line: int) -> Function | None:
        return next((function for function in self.functions if line in function.lines), None)


def read_functions(text: CText) -> list[Function]:
    functions = []
    for item in text.items:
        if named := _name(text.code, item):
            name, start = named
            parser = _Parser(text, item.head_end, item.end)
            with suppress(RecursionError):  # no compiler would take it either
                body = parser.body()
                functions.append(Function(name, text.lines(start, item.end), body, parser.tokens()))
    return functions


def tokens_of(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r'"(?:\\.|[^"\\\n])*"|\w+|[^\s\\]', text))


def _name(code: str, item: TopLevelItem) -> tuple[str, int] | None:
    """And its offset, if the item defines a function."""
    head = code[item.start : item.head_end].rstrip()
    if code[item.head_end : item.head_end + 1] != "{" or not head.endswith(")"):
        return None
    named, offset = None, 0
    while call := _CALL.search(head, offset):
        closed = bracketed(head, call.end() - 1)
        if closed is None or "=" in head[offset : call.start()]:
            return None
        name, offset = call[1], closed[1]
        if name.isupper() and (argument := WORD.search(head, call.end())):
            # SYSCALL_DEFINE3(read, ...), BPF_CALL_1(bpf_get_x, ...)
            prefix = name.rpartition("_DEFINE")[0].lower().replace("syscall", "sys_")
            name = prefix + argument[0] if "SYSCALL" in name else argument[0]
        if not _ANNOTATION.fullmatch(call[1]):
            named = name, item.start + call.start()
    return named


class _Parser:
    """Takes anything: both branches of an #if are in the text, so it need not be C."""

    def __init__(self, text: CText, start: int, end: int) -> None:
        self._text, self._code = text, text.code
        self._start, self._at, self._end = start, start, end
        self._declarations: list[tuple[int, int]] = []

    def body(self) -> Block:
        body = self._block()
        rest: list[Statement] = []
        while self._peek():  # both branches of an #if closed a brace
            rest += self._statement()
        return Block(self._text.lines(self._start, self._end), (*body.statements, *rest))

    def tokens(self) -> tuple[str, ...]:
        edges = [self._start, *(edge for span in self._declarations for edge in span), self._end]
        spans = zip(edges[::2], edges[1::2], strict=True)
        return tokens_of(" ".join(self._text.with_literals[start:end] for start, end in spans))

    def _block(self, *first: Statement) -> Block:
        start = self._at
        statements = self._statement()
        lines = self._text.lines(max(start - 1, self._start), self._at)
        return Block(lines, (*first, *statements))

    def _statement(self) -> list[Statement]:
        """Braces without a head only group, so their statements are returned in their place."""
        word = self._peek()
        start = self._at = self._next_offset()
        if word in ("", ";", "}"):
            self._take()
            return []
        if word == "{":
            self._take()
            statements = []
            while self._peek() not in ("", "}"):
                statements += self._statement()
            self._take()
            return statements
        if word == "else":  # its `if` is in another branch of an #if
            self._take()
            return [self._made(Kind.LABEL, start)]
        if label := _LABEL.match(self._code, start, self._end):
            self._at = label.end()
            return [self._made(Kind.LABEL, start)]
        if word == "do":
            self._take()
            head = self._made(Kind.LOOP, start)
            body = self._block()
            return [replace(head, blocks=(body,))]
        if self._took_head(word):
            return [self._compound(Kind.IF if word == "if" else Kind.LOOP, start)]
        return [self._simple(start)]

    def _compound(self, kind: Kind, start: int) -> Statement:
        head = self._made(kind, start)
        blocks = [self._block()]
        if kind is Kind.IF and self._peek() == "else":
            start = self._next_offset()
            self._take()
            blocks.append(self._block(self._made(Kind.LABEL, start)))
        return replace(head, blocks=tuple(blocks))

    def _took_head(self, word: str) -> bool:
        """Of a statement that has a body. A macro is one if a statement follows its brackets."""
        call = _CALL.match(self._code, self._at, self._end)
        closed = bracketed(self._code, call.end() - 1) if call else None
        if closed is None or closed[1] > self._end or word == "return" or "typeof" in word:
            return False
        following = _TOKEN.match(self._code, closed[1], self._end)
        is_followed = following and re.match(r"[{*\w]", following[1])
        if word in ("if", "for", "while", "switch") or is_followed:
            self._at = closed[1]
            return True
        return False

    def _simple(self, start: int) -> Statement:
        depth, self._at = 0, self._end
        for found in _BRACKET_OR_END.finditer(self._code, start, self._end):
            depth += (found[0] in "([{") - (found[0] in ")]}")
            if depth < 0 or (depth == 0 and found[0] == ";"):
                self._at = max(found.start() if depth else found.end(), start + 1)
                break
        if _DECLARATION.fullmatch(self._code, start, self._at):
            self._declarations.append((start, self._at))
            return self._made(Kind.DECLARATION, start)
        return self._made(Kind.PLAIN, start)

    def _made(self, kind: Kind, start: int) -> Statement:
        text = self._code[start : self._at].rstrip()
        span = start, start + len(text)
        return Statement(kind, self._text.lines(*span), " ".join(text.split()), span)

    def _peek(self) -> str:
        token = _TOKEN.match(self._code, self._at, self._end)
        return token[1] if token else ""

    def _next_offset(self) -> int:
        token = _TOKEN.match(self._code, self._at, self._end)
        return token.start(1) if token else self._end

    def _take(self) -> None:
        self._at = min(self._next_offset() + len(self._peek()), self._end)
