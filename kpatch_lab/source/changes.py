"""Which lines differ between trees, where the others went, and which patch did it."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from kpatch_lab.source.store import GitStore, Source

_HUNK = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.M)
_ABSENT = re.compile("0+")


@dataclass(frozen=True)
class Hunk:
    """The lines `old` became the lines `new`. An empty range starts at the line after it."""

    old: range
    new: range


@dataclass(frozen=True)
class FileChange:
    old_path: str | None
    new_path: str | None
    hunks: tuple[Hunk, ...]

    @property
    def paths(self) -> list[str]:
        return [path for path in (self.old_path, self.new_path) if path]

    def forward(self, line: int) -> range:
        """Where an old line is now: one line if it was kept, or else those that replaced it."""
        shift = 0
        for hunk in self.hunks:
            if line in hunk.old:
                return hunk.new
            if line >= hunk.old.stop:
                shift = hunk.new.stop - hunk.old.stop
        return range(line + shift, line + shift + 1)


def is_prose(path: str) -> bool:
    return path in ("MAINTAINERS", "CREDITS", "README") or path.endswith(".rst")


def file_changes(store: GitStore, old: Source, new: Source) -> list[FileChange]:
    """With renames. A binary file and a change of mode have no hunks."""
    arguments = ("diff-tree", "-r", "-M", "--no-abbrev", old.tree, new.tree)
    fields = iter(os.fsdecode(store.about_objects(*arguments, "-z")).split("\0")[:-1])
    patch = store.about_objects(*arguments, "-U0", "--full-index")
    hunks = {}
    for part in re.split(rb"^diff --git ", patch, flags=re.M)[1:]:
        if index := re.search(rb"^index (\w+)\.\.(\w+)", part, re.M):
            hunks[index[1].decode(), index[2].decode()] = tuple(
                Hunk(_lines(*found[:2]), _lines(*found[2:])) for found in _HUNK.findall(part)
            )
    changes = []
    for record in fields:
        _, _, before, after, status = record.split()
        first = next(fields)
        second = next(fields) if status.startswith("R") else first
        changes.append(
            FileChange(
                None if _ABSENT.fullmatch(before) else first,
                None if _ABSENT.fullmatch(after) else second,
                hunks.get((before, after), ()),
            )
        )
    return changes


def _lines(start: bytes, count: bytes) -> range:
    first, length = int(start), int(count or 1)
    return range(first, first + length) if length else range(first + 1, first + 1)


Blame = dict[str, dict[int, int]]  # for each file and line, the number of a patch


@dataclass(frozen=True)
class ChangedLines:
    """What a whole series does, with the patch that did each part of it."""

    added: Blame = field(default_factory=dict)  # as numbered in the patched tree
    removed: Blame = field(default_factory=dict)  # as numbered in the parent tree
    files: Mapping[str, int] = field(default_factory=dict)  # the last patch that touches each


def changed_lines(store: GitStore, parent: Source, after_each: Sequence[Source]) -> ChangedLines:
    """Patches are numbered from 1. What a later patch takes back counts as no change."""
    if not after_each:
        return ChangedLines()
    pairs = enumerate(pairwise([parent, *after_each]), 1)
    steps = [(number, file_changes(store, before, after)) for number, (before, after) in pairs]
    backwards = [(number, list(map(_reversed, step))) for number, step in reversed(steps)]
    last_touch = {path: number for number, step in steps for file in step for path in file.paths}
    added: Blame = {}
    removed: Blame = {}
    files: dict[str, int] = {}
    for change in file_changes(store, parent, after_each[-1]):
        files |= {path: last_touch[path] for path in change.paths}
        new = [line for hunk in change.hunks for line in hunk.new]
        old = [line for hunk in change.hunks for line in hunk.old]
        if change.new_path and new:
            added[change.new_path] = _blame(change.new_path, new, backwards, files)
        if change.old_path and old:
            removed[change.old_path] = _blame(change.old_path, old, steps, files)
    return ChangedLines(added, removed, files)


def _reversed(change: FileChange) -> FileChange:
    hunks = tuple(Hunk(hunk.new, hunk.old) for hunk in change.hunks)
    return FileChange(change.new_path, change.old_path, hunks)


def _blame(
    path: str,
    lines: Sequence[int],
    steps: Sequence[tuple[int, Sequence[FileChange]]],
    files: Mapping[str, int],
) -> dict[int, int]:
    """For each line, the first of `steps` that does not keep it."""
    # git may draw the hunks of the whole otherwise than those of the steps.
    blame = dict.fromkeys(lines, files[path])
    now, name = {line: line for line in lines}, path
    for number, changes in steps:
        change = next((change for change in changes if change.old_path == name), None)
        if change is None:
            continue
        gone = {line for hunk in change.hunks for line in hunk.old}
        blame |= {line: number for line, at in now.items() if at in gone}
        now = {line: change.forward(at).start for line, at in now.items() if at not in gone}
        if change.new_path is None:
            break
        name = change.new_path
    return blame
