"""Which lines of a C file are code, and which #if lines stand over each."""

import re
from dataclasses import dataclass

from kpatch_lab.source.c.text import CText

_LOGICAL_LINE = re.compile(r"^(?:.*\\\n)*+.*", re.M)
_CONDITIONAL = re.compile(r"\s*#\s*(if|ifdef|ifndef|elif|else|endif)\b(.*)", re.S)
_GUARD = re.compile(
    r"!defined\((\w+_[Hh](?:_\w*)?)\)(\s*\|\|\s*defined\(TRACE_HEADER_MULTI_READ\))?"
)
# C and assembly files share such a header, so both branches are compiled.
_FOR_ASSEMBLY = re.compile(r"[!(]*defined\(__ASSEMBL(Y|ER)__\)\)*")


@dataclass(frozen=True)
class Line:
    is_code: bool  # not blank, a comment, or an #if, #else or #endif
    conditions: tuple[str, ...]  # preprocessor expressions, all of which must hold
    branch: int  # the line of the innermost #if, #elif or #else, or 0


def in_c(conditions: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(test for test in conditions if not _FOR_ASSEMBLY.fullmatch(test))


def read_lines(text: str) -> dict[int, Line]:
    """By line number. An include guard is no condition."""
    source = CText(text)
    bare = source.with_literals
    # The line ends within a comment are gone from `bare`, so the original gives the rows.
    rows = [bare[slice(*row.span())] for row in re.finditer(r"^.*", text, re.M)]
    lines: dict[int, Line] = {}
    # For each open #if: where its current branch starts, its earlier tests, and its current one.
    open_ifs: list[tuple[int, list[str], str]] = []
    first = True
    for logical in _LOGICAL_LINE.finditer(bare):
        start, end = map(source.line, logical.span())
        if directive := _CONDITIONAL.match(logical[0].replace("\\\n", " ")):
            word, test = directive[1], " ".join(directive[2].split())
            test = {"ifdef": f"defined({test})", "ifndef": f"!defined({test})"}.get(word, test)
            if word.startswith("if"):
                guard = _GUARD.fullmatch(test) if first else None
                is_guard = guard and re.search(rf"#\s*define\s+{guard[1]}\b", bare)
                open_ifs.append((start, [], "1" if is_guard else test))
                first = False
            elif open_ifs:
                _, earlier, last = open_ifs.pop()
                if word != "endif":
                    tried = [*earlier, f"!({last})"]
                    open_ifs.append((start, tried, test if word == "elif" else "1"))
        tests = (test for _, earlier, last in open_ifs for test in (*earlier, last))
        conditions = tuple(test for test in tests if test != "1")
        branch = open_ifs[-1][0] if open_ifs else 0
        for at in range(start, end + 1):
            lines[at] = Line(bool(rows[at - 1].strip()) and not directive, conditions, branch)
    return lines
