"""How the structs whose definition a series touches are laid out before and after."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kpatch_lab.core.text import counted
from kpatch_lab.probe.layouts import DebugInfo, Member, StructLayout
from kpatch_lab.review.signatures import is_kernel_source
from kpatch_lab.review.submission import Submission
from kpatch_lab.source.c.files import read_text
from kpatch_lab.source.c.text import CText, bracketed
from kpatch_lab.source.store import Source
from kpatch_lab.verdict.result import Layout, StructChange

MOST_MOVES = 10

_OPENING = re.compile(
    r"\b(typedef\s+)?(struct|union)\s*(?:__\w++\s*(?:\([^{};]*\)\s*)?(?=\w))?(\w*)\s*\{"
)
_TYPEDEF_NAME = re.compile(
    r"\b(?!__(?:packed|aligned|attribute|randomize|__))([A-Za-z_]\w*+)(?=[\s;,])"
)
_USUAL_SHIFT = 6


@dataclass(frozen=True)
class Touched:
    name: str
    patch: int  # the last that touches it
    old_file: str | None
    new_file: str | None


def touched_structs(series: Submission, base: Source) -> list[Touched]:
    """Those that differ between `base` and the patched tree in more than comments and spacing."""
    patches: dict[str, dict[str, int]] = defaultdict(dict)  # by name and file
    for step in series.steps:
        before, after = (_defined(series, tree, step.paths) for tree in (step.before, step.after))
        for name, path in before.keys() | after.keys():
            if before.get((name, path)) != after.get((name, path)):
                patches[name][path] = step.patch.number
    paths = [path for files in patches.values() for path in files]
    old, new = _defined(series, base, paths), _defined(series, series.patched, paths)
    found = []
    for name, files in sorted(patches.items()):
        had, has = ({path for path in files if (name, path) in side} for side in (old, new))
        pairs: list[tuple[str | None, str | None]] = [(path, path) for path in sorted(had & has)]
        left, came = sorted(had - has), sorted(has - had)
        if len(left) == len(came) == 1:
            pairs.append((left[0], came[0]))
        else:
            pairs += [*((path, None) for path in left), *((None, path) for path in came)]
        found += [
            Touched(name, files[second or first or ""], first, second)
            for first, second in pairs
            if old.get((name, first or "")) != new.get((name, second or ""))
        ]
    return found


def _defined(series: Submission, tree: Source, paths: list[str]) -> dict[tuple[str, str], str]:
    found: dict[tuple[str, str], str] = defaultdict(str)
    for path, raw in series.texts(tree, filter(is_kernel_source, paths)):
        text = CText(raw)
        for opening in _OPENING.finditer(text.code):
            if not (body := bracketed(text.code, opening.end() - 1)):
                continue
            end = text.code.find(";", body[1]) + 1 or body[1]
            alias = opening[1] and _TYPEDEF_NAME.search(text.code, body[1], end)
            if name := f"{opening[2]} {opening[3]}" if opening[3] else alias and alias[1]:
                found[name, path] += "".join(text.bare[opening.start() : end].split())
    return dict(found)


def cache_line_size(series: Submission, kernel_arch: str, config: Mapping[str, str]) -> int:
    """As the base's asm/cache.h has it, where that gives one number or option."""
    header = f"arch/{kernel_arch}/include/asm/cache.h"
    text = read_text(series.store, series.base, header) or ""
    stated = re.findall(r"#\s*define\s+L1_CACHE_SHIFT\s+\(?(?:CONFIG_)?(\w+)", text)
    shifts = [shift for word in stated if (shift := config.get(word, word)).isdigit()]
    return 1 << (int(shifts[0]) if len(shifts) == 1 else _USUAL_SHIFT)


def struct_changes(
    touched: list[Touched], base: DebugInfo, patched: DebugInfo, arch: str, line_size: int
) -> Iterator[StructChange]:
    for struct in touched:
        after = patched.layout(struct.name, struct.new_file) if struct.new_file else None
        if struct.new_file and not after:
            continue  # not compiled
        before = base.layout(struct.name, struct.old_file) if struct.old_file else None
        if struct.old_file and not before:
            continue
        yield StructChange(
            name=struct.name,
            arch=arch,
            file=struct.new_file or struct.old_file,
            patch=struct.patch,
            before=_summary(before, line_size) if before else None,
            after=_summary(after, line_size) if after else None,
            details=tuple(_details(before, after, line_size)) if before and after else (),
        )


def _summary(layout: StructLayout, line_size: int) -> Layout:
    return Layout(
        size=layout.size,
        holes=len(layout.holes),
        hole_bytes=sum(layout.holes),
        padding=layout.padding,
        cache_lines=-(-layout.size // line_size),
    )


def _details(before: StructLayout, after: StructLayout, line_size: int) -> Iterator[str]:
    old, new = ({member.name: member for member in side.members} for side in (before, after))
    kept = [(old[name], member) for name, member in new.items() if name in old]
    for name, member in new.items():
        if name not in old:
            yield f"{name} is added: {_size(member)} at offset {member.offset}"
    yield from (f"{name} is gone: {_size(old[name])}" for name in old if name not in new)
    for was, now in kept:
        if _size(was) != _size(now):
            yield f"{now.name} goes from {_size(was)} to {_size(now)}"
    lines = ((now.name, was.offset // line_size, now.offset // line_size) for was, now in kept)
    moves = [f"{name} moves from cache line {a} to {b}" for name, a, b in lines if a != b]
    yield from moves[:MOST_MOVES]
    if rest := len(moves[MOST_MOVES:]):
        yield f"{rest} more move to another cache line"


def _size(member: Member) -> str:
    return counted(member.bits, "bit") if member.bits else counted(member.size, "byte")
