"""Marks the frames that lie in code which a series changed."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from kpatch_lab.crash.model import Crash, Frame, Stack

_PatchByLine = Mapping[str, Mapping[int, int]]  # for each file and line, the number of a patch
_HasFrames = TypeVar("_HasFrames", Crash, Stack)


def mark_patches(crashes: Iterable[Crash], added: _PatchByLine, cuts: _PatchByLine) -> list[Crash]:
    """`cuts` has the lines before which a patch only took something out."""

    def marked(stack: _HasFrames, **changes: object) -> _HasFrames:
        frames = tuple(mark_frame(frame, added, cuts) for frame in stack.frames)
        return stack.model_copy(update={"frames": frames, **changes})

    return [marked(crash, related=tuple(map(marked, crash.related))) for crash in crashes]


def mark_frame(frame: Frame, added: _PatchByLine, cuts: _PatchByLine) -> Frame:
    if frame.file is None or frame.line is None:
        return frame
    line, own = frame.line, added.get(frame.file, {})
    if line in own:
        return frame.model_copy(update={"patch": own[line], "changed": "line"})
    first, last = frame.span or (line, line)
    near = {at: patch for at, patch in cuts.get(frame.file, {}).items() if first < at <= last}
    near |= {at: patch for at, patch in own.items() if first <= at <= last}
    if not near:
        return frame
    nearest = min(near, key=lambda at: abs(at - line))
    return frame.model_copy(update={"patch": near[nearest], "changed": "function"})
