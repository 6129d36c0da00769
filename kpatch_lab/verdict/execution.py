"""Whether a statement ran, from the lines whose instructions did.

The compiler leaves many statements without an instruction of their own: it folds them into a
neighbour, or into the test above them. Such a statement is judged by the block that holds it.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from kpatch_lab.source.c.statements import Block, Function, Kind, Statement

_JUMP = re.compile(r"(return|goto|break|continue)\b")
_CALL = re.compile(r"\b(?!(if|while|for|switch|return|sizeof|(un)?likely)\b)\w+\s*\(")

# The blocks around a place from the outside in, each with the index of what holds the place.
_Path = Sequence[tuple[Block, int]]


@dataclass(frozen=True)
class Execution:
    """For the lines of one file that have code: whether any of it ran."""

    starts: Mapping[int, bool]  # the first instruction of a statement
    others: Mapping[int, bool]  # any other, which the compiler may have moved or shared

    def of_lines(self, lines: Iterable[int]) -> bool | None:
        """None, here and below, if the kernel holds no code for it."""
        lines = list(lines)
        started = _any(self.starts, lines)
        return _any(self.others, lines) if started is None else started

    def of_line(self, function: Function, line: int) -> bool | None:
        path, within = _locate(function.body, line, before=False)
        return self._of_statement(function, path) if within else self._of_gap(function, path)

    def of_cut(self, function: Function, line: int) -> bool | None:
        """Whether the place between `line` and the one before it was passed."""
        path, within = _locate(function.body, line, before=True)
        return self._of_statement(function, path) if within else self._of_gap(function, path)

    def last_before(self, function: Function, line: int) -> Statement | None:
        """Of the statements on the way to `line`, the last that ran. Mostly it is a condition."""
        path, _ = _locate(function.body, line, before=False)
        way = (statement for block, index in path for statement in block.statements[: index + 1])
        ran = [own for own in way if line not in own.lines and _any(self.starts, own.lines)]
        return ran[-1] if ran else None

    def of_other_language(self, lines: range, line: int) -> bool | None:
        nearest = [*range(line, lines.stop), *reversed(range(lines.start, line))]
        return next((self.starts[at] for at in nearest if at in self.starts), None)

    def _of_statement(self, function: Function, path: _Path) -> bool | None:
        block, index = path[-1]
        statement, following = block.statements[index], block.statements[index:]
        # Labels in a row lead to the same place.
        while following and following[0].kind is Kind.LABEL and self._own(following[0]) is None:
            following = following[1:]
        for ran in (self._of_first(following), _any(self.others, statement.lines)):
            if ran is not None:
                return ran
        if following and _CALL.search(following[0].text):
            return None  # a call does not fold away, so the compiler found it unreachable
        ran = self._of_what_precedes(function, path)
        if ran and (label := _target(function, statement)):
            return self.of_line(function, label.lines.start) is not False
        return ran

    def _of_gap(self, function: Function, path: _Path) -> bool | None:
        block, index = path[-1]
        following = block.statements[index:]
        at_label = following and following[0].kind is Kind.LABEL
        ran = None if at_label else self._of_first(following)
        return self._of_what_precedes(function, path) if ran is None else ran

    def _of_first(self, statements: Sequence[Statement]) -> bool | None:
        """Of the first with code that is reached only through those before it."""
        for number, statement in enumerate(statements):
            if number and statement.kind is Kind.LABEL:
                break
            ran = self._own(statement)
            if ran is not None or _jumps(statement):
                return ran
        return None

    def _of_what_precedes(self, function: Function, path: _Path) -> bool | None:
        block, index = path[-1]
        for statement in reversed(block.statements[:index]):
            if (ran := self._own(statement)) is not None:
                # If the way out was taken, nothing shows that the way on was taken too.
                return ran and not any(map(self._own, _jumps(statement)))
            if statement.kind is Kind.LABEL:
                break
        if len(path) > 1:
            return self._of_statement(function, path[:-1])
        return self.of_lines(function.lines)

    def _own(self, statement: Statement) -> bool | None:
        lines = (line for inner in statement.walk() for line in inner.lines)
        return _any(self.starts, lines)


def _any(marks: Mapping[int, bool], lines: Iterable[int]) -> bool | None:
    found = [marks[line] for line in lines if line in marks]
    return any(found) if found else None


def _jumps(statement: Statement) -> list[Statement]:
    """Those that leave it."""
    words = ("return", "goto") if statement.kind is Kind.LOOP else ("",)
    return [
        inner
        for inner in statement.walk()
        if _JUMP.match(inner.text) and inner.text.startswith(words)
    ]


def _target(function: Function, statement: Statement) -> Statement | None:
    jump = re.fullmatch(r"goto (\w+) ?;", statement.text)
    labels = (inner for inner in function.body.walk() if inner.kind is Kind.LABEL)
    return next((label for label in labels if jump and label.text.rstrip(" :") == jump[1]), None)


def _locate(block: Block, line: int, before: bool) -> tuple[_Path, bool]:
    """The path to `line`, or to the place `before` it, and whether that is within a statement."""
    found: tuple[_Path, bool] | None = None
    for index, statement in enumerate(block.statements):
        if line in statement.lines and (not before or line > statement.lines.start):
            if statement.kind is not Kind.LABEL:
                return [(block, index)], True
            found = [(block, index)], True  # a statement on the label's line says more
        elif statement.lines.start >= line:
            return found or ([(block, index)], False)
        for inner in reversed(statement.blocks):
            if line in inner.lines and not (before and line == inner.lines.start):
                path, within = _locate(inner, line, before)
                return [(block, index), *path], within
    return found or ([(block, len(block.statements))], False)
