"""Which lines of a reproducer can only go together."""

from itertools import accumulate, pairwise

from kpatch_lab.source.c.text import CText


def commands(lines: list[str]) -> list[list[range]]:
    """Of a script, or of a syz program, where each line is a system call."""
    pieces, start = [], 0
    for at, line in enumerate(lines):
        if not line.rstrip().endswith("\\"):
            if line.strip() and not lines[start].lstrip().startswith("#"):
                pieces.append(range(start, at + 1))
            start = at + 1
    return [pieces]


def c_statements(lines: list[str]) -> list[list[range]]:
    """For each depth of braces, its declarations and statements with the comments before them."""
    whole = CText("".join(lines)).code
    code = [whole[start:end] for start, end in pairwise(accumulate(map(len, lines), initial=0))]
    levels: list[list[range]] = []
    starts: dict[int, int] = {}  # by depth
    depth = parentheses = 0
    for at, (line, bare) in enumerate(zip(lines, map(str.strip, code), strict=True)):
        if not bare and (not depth or line.lstrip().startswith("#")) and not parentheses:
            starts.pop(depth, None)  # directives and the file's own comments stay
            continue
        if not bare.startswith("}"):
            starts.setdefault(depth, at)
        for deeper in range(depth - bare.startswith("}") + 1, depth + 1):
            starts.pop(deeper, None)
        depth += bare.count("{") - bare.count("}")
        parentheses += bare.count("(") - bare.count(")")
        if bare.endswith((";", "}")) and not parentheses and depth in starts and depth >= 0:
            levels += ([] for _ in range(depth + 1 - len(levels)))
            levels[depth].append(range(starts.pop(depth), at + 1))
    # A function can go only after its calls.
    return [*levels[1:], *levels[:1]]
