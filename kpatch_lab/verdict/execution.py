"""Whether a statement ran, from the lines whose instructions did.

The compiler leaves many statements without an instruction of their own: it folds them into a
neighbour, or into the test above them. Such a statement is judged by the block that holds it.
That would make most error paths look taken, so a branch that only leaves needs more evidence.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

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
    # For a line whose instruction begins a translation block that ran: the lines in that block.
    leads: Mapping[int, Collection[int]] = field(default_factory=dict)
    trusts_exits: bool = False

    def of_lines(self, lines: Iterable[int]) -> bool | None:
        """None, here and below, if the kernel holds no code for it."""
        lines = list(lines)
        started = _any(self.starts, lines)
        return _any(self.others, lines) if started is None else started

    def of_line(self, function: Function, line: int) -> bool | None:
        return self._of_place(function, *_locate(function.body, line, before=False))

    def of_cut(self, function: Function, line: int) -> bool | None:
        """Whether the place between `line` and the one before it was passed."""
        return self._of_place(function, *_locate(function.body, line, before=True))

    def last_before(self, function: Function, line: int) -> Statement | None:
        """Of the statements on the way to `line`, the last that ran. Mostly it is a condition."""
        path, _ = _locate(function.body, line, before=False)
        way = (statement for block, index in path for statement in block.statements[: index + 1])
        ran = [own for own in way if line not in own.lines and _any(self.starts, own.lines)]
        return ran[-1] if ran else None

    def of_other_language(self, lines: range, line: int) -> bool | None:
        nearest = [*range(line, lines.stop), *reversed(range(lines.start, line))]
        return next((self.starts[at] for at in nearest if at in self.starts), None)

    def _of_place(self, function: Function, path: _Path, within: bool) -> bool | None:
        ran = self._of_statement(function, path) if within else self._of_gap(function, path)
        if ran and self._only_its_twin_ran(function, path):
            return False
        if ran and not self.trusts_exits and self._is_bare_exit(path):
            return self._was_taken(function, path)
        return ran

    def _only_its_twin_ran(self, function: Function, path: _Path) -> bool:
        """Branches that end alike share that code, under the lines of any one of them."""
        texts = Counter(own.text for own in function.body.walk())
        block, index = path[-1]
        inner = (own for first in block.statements[index : index + 1] for own in first.walk())
        if all(texts[own.text] == 1 for own in inner):
            return False
        for block, index in reversed(path):
            own = block.statements[index]
            if own.kind is Kind.IF and _any(self.starts, own.lines) is False:
                return True
            for earlier in reversed(block.statements[:index]):
                if earlier.kind is Kind.LABEL:
                    return False
                if texts[earlier.text] == 1 and (ran := self._own(earlier)) is not None:
                    return not ran
        return False

    def _is_bare_exit(self, path: _Path) -> bool:
        """Whether it is in a branch that ends in a jump, and in which no statement starts."""
        statements = path[-1][0].statements
        return (
            len(path) > 1
            and _at(path[:-1]).kind is Kind.IF
            and any(_JUMP.match(last.text) for last in statements[-1:])
            and all(self._own(statement) is None for statement in statements)
        )

    def _was_taken(self, function: Function, path: _Path) -> bool:
        branch, (outer, index), test = path[-1][0], path[-2], _at(path[:-1])
        lines = [line for own in branch.statements for line in own.lines if line not in test.lines]
        # An instruction that shares a block with the test was moved ahead of it.
        if any(set(self.leads.get(line, test.lines)).isdisjoint(test.lines) for line in lines):
            return True
        other_way = [own for block in test.blocks if block != branch for own in block.statements]
        if self._of_first([*other_way, *outer.statements[index + 1 :]]) is False:
            return True
        jump = branch.statements[-1]
        if (label := _target(function, jump)) is None or not self._follows_a_jump(function, label):
            return False
        trusting = replace(self, trusts_exits=True)
        rivals = (own for own in function.body.walk() if own != jump and own.text == jump.text)
        return bool(trusting.of_line(function, jump.lines.start)) and not any(
            trusting.of_line(function, rival.lines.start) for rival in rivals
        )

    def _follows_a_jump(self, function: Function, label: Statement) -> bool:
        """Or follows code that never ran, so that nothing fell through to it."""
        block, index = _locate(function.body, label.lines.start, before=True)[0][-1]
        return any(
            _JUMP.match(previous.text) or self._own(previous) is False
            for previous in block.statements[:index][-1:]
        )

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


def _at(path: _Path) -> Statement:
    block, index = path[-1]
    return block.statements[index]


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
