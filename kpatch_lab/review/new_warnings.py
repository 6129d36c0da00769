"""Tells a warning that a patch brought from one that only moved."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from kpatch_lab.build.diagnostics import Diagnostic
from kpatch_lab.source.changes import file_changes
from kpatch_lab.source.store import GitError, GitStore, Source

# Counters in generated names, sizes of frames, offsets, and lines that a message cites.
_INCIDENTAL = re.compile(
    r"(?<=__compiletime_assert_)\d+|(?<=__UNIQUE_ID_)\w+|(?<=frame size of )\d+|0x[0-9a-f]+"
    r"|(?<=\.[chS]:)\d+(:\d+)?|(?<=frame size \()\d+|\.(isra|constprop|part|cold)(\.\d+)?"
)


def unmatched(
    store: GitStore,
    old: Source,
    known: Iterable[Diagnostic],
    new: Source,
    seen: Iterable[Diagnostic],
) -> list[Diagnostic]:
    """Those of `seen` in `new` that are none of `known` in `old`. Each known one stands for one.

    Two are the same if they say the same, and the one's line became the other's, or both lines
    read the same in the same function.
    """
    left = list(dict.fromkeys(seen))
    unused = list(dict.fromkeys(known))
    if not left or not unused:
        return left
    changes = {change.old_path: change for change in file_changes(store, old, new)}
    before, after = _Lines(store, old), _Lines(store, new)

    def became(one: Diagnostic, other: Diagnostic) -> bool:
        change = changes.get(one.file) if one.file else None
        if change is None or one.line is None:
            return (one.file, one.line) == (other.file, other.line)
        return change.new_path == other.file and other.line in change.forward(one.line)

    def moved(one: Diagnostic, other: Diagnostic) -> bool:
        text = before.at(one)
        return one.function == other.function and bool(text) and text == after.at(other)

    def stayed(one: Diagnostic, other: Diagnostic) -> bool:
        return became(one, other) and before.at(one) == after.at(other)

    def edited(one: Diagnostic, other: Diagnostic) -> bool:
        return became(one, other) and one.function == other.function

    said = {each: (each.kind, _INCIDENTAL.sub("", each.message)) for each in (*left, *unused)}
    for same in (stayed, moved, edited):
        for other in list(left):
            alike = (one for one in unused if said[one] == said[other] and same(one, other))
            if (one := next(alike, None)) is not None:
                unused.remove(one)
                left.remove(other)
    return left


@dataclass
class _Lines:
    store: GitStore
    source: Source
    files: dict[str, list[bytes]] = field(default_factory=dict)

    def at(self, diagnostic: Diagnostic) -> list[bytes]:
        """The words of its line; none in a generated file."""
        if diagnostic.file is None or not diagnostic.line:
            return []
        if diagnostic.file not in self.files:
            try:
                self.files[diagnostic.file] = self.store.read(self.source, diagnostic.file).split(
                    b"\n"
                )
            except GitError:
                self.files[diagnostic.file] = []
        return b"".join(self.files[diagnostic.file][diagnostic.line - 1 : diagnostic.line]).split()
