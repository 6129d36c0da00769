"""A crash, as results and commands show it."""

import re
from pathlib import Path
from typing import Literal

from pydantic import ConfigDict, Field

from kpatch_lab.core.data import Model
from kpatch_lab.crash.formats import STALLS

DEADLOCK, SPIN, ENDLESS_LOOP = "deadlock", "spin with interrupts off", "endless loop"
NO_ANSWER = "no answer from the guest"

_HANGS = (*STALLS, DEADLOCK, SPIN, ENDLESS_LOOP, NO_ANSWER)
# KASAN on x86-64, and s390x, have these words for a NULL pointer and for a wild one.
_ANY_FAULT = "general protection fault|Unable to handle kernel pointer dereference"
# One bug has several names, by architecture, config, version and how long one waits.
_FAMILIES = [
    re.compile("|".join(_HANGS)),
    re.compile(rf"{_ANY_FAULT}|.* NULL pointer dereference|KASAN: null-ptr-deref"),
    re.compile(
        rf"{_ANY_FAULT}|.*nable to handle (page fault|kernel paging request|kernel data access)"
        r"|KASAN: (wild|user)-memory-access"
    ),
    re.compile(r"KASAN: (slab-)?use-after-free"),
]


class _Open(Model):
    # These are parts of result.json, to which later releases may add keys.
    model_config = ConfigDict(extra="allow")


class Frame(_Open):
    function: str
    file: str | None = None
    line: int | None = None
    inlined: bool = Field(default=False, description="into the frame that follows")
    module: str | None = None
    patch: int | None = None
    changed: Literal["line", "function"] | None = Field(
        default=None, description="whether `patch` changed this very line or only its function"
    )
    span: tuple[int, int] | None = Field(
        default=None, description="lines that are known to belong to the function"
    )


class Stack(_Open):
    heading: str
    frames: tuple[Frame, ...]


class Crash(_Open):
    """Anything that went wrong in a kernel: a report, a hang, or an end without a word."""

    title: str
    kind: str
    function: str = ""
    report: str = Field(default="", description="what the console said")
    frames: tuple[Frame, ...] = Field(default=(), description="the innermost first")
    related: tuple[Stack, ...] = Field(default=(), description="such as who freed the memory")
    post_mortem: str = ""
    dump: Path | None = None

    @property
    def is_a_hang(self) -> bool:
        return self.kind in _HANGS

    @property
    def place(self) -> Frame | None:
        """The line to look at: in `function`, or in code other than a header's inlined there."""
        inlined: list[Frame] = []
        for frame in self.frames:
            if frame.inlined:
                inlined.append(frame)
            elif frame.function != self.function:
                inlined = []
            else:
                own = (call for call in inlined if call.patch or (call.file or "").endswith(".c"))
                return next(own, frame) if frame.file else None
        return None

    def is_like(self, kind: str, function: str) -> bool:
        """Whether a report of this kind and function may tell of the same bug.

        The kernel reports a deadlock as a hung task, for one, and only after minutes.
        """
        alike = any(family.fullmatch(kind) and family.fullmatch(self.kind) for family in _FAMILIES)
        return function == self.function and (kind == self.kind or (alike and bool(function)))


def titled(kind: str, function: str = "", report: str = "") -> Crash:
    title = f"{kind} in {function}" if function else kind
    return Crash(title=title, kind=kind, function=function, report=report)
