"""Reads a failed make's output: what failed, where, and whether the host is to blame."""

import os
import re
from itertools import chain, pairwise

from kpatch_lab.core.errors import KpatchLabError, LabError, host_trouble

_PROGRESS = re.compile(
    r"  [A-Z][A-Z0-9_]+( \[M\])? +\S|make(\[\d+\])?: (Entering|Leaving|\*\*\* Wait)"
)
_MAKE_ERROR = re.compile(r"make(?:\[\d+\])?: \*\*\* \[(?:.*: )?(\S+)\] Error")
# What stands around a diagnostic, and may have any word in it: a name, or a line of the source.
_CONTEXT = re.compile(
    r"In (?:file included|function)|\s+(?:inlined )?from |\S+: (?:In function|At top level)"
    r"|\S+: \S+: in function"
)
_HARMLESS = re.compile(
    r"(?:(?!error:)[^\s:]++: ?){0,6}?(?:warning|note|sparse):| *\d* \||\s*[~^][~^ ]*$", re.I
)
_CARET = re.compile(r"[\s~]*\^[~ ]*")
_ERROR = re.compile(
    r"(?<![\w./-])error\b(?![./-])|undefined reference|multiple definition|\*\*\* [^[]", re.I
)
_LOCATION = re.compile(r"^(?:\.\./|\./)*([\w./+-]+):(\d+):")
_WAY_TO_THE_TREE = re.compile(r"(?<!\S)/\S*/\.build/\.\./")  # in the linker's messages
_MAX_LINES = 40


class BuildFailed(KpatchLabError):
    """make failed on a tree. Whose fault that is depends on whose tree it was."""

    def __init__(self, log: str) -> None:
        lines = _WAY_TO_THE_TREE.sub("", log).splitlines()
        said = [line for line in lines if line and not _PROGRESS.match(line)]
        own = [line for line in said if not _MAKE_ERROR.match(line)] or said
        suspects = _suspects(own)
        errors = (at for at in suspects if _ERROR.search(own[at]))
        located = (at for at in suspects if _LOCATION.match(own[at]))
        first = start = next(chain(errors, located, suspects), 0)
        while start > max(first - 3, 0) and (
            start - 1 in suspects or _CONTEXT.match(own[start - 1])
        ):
            start -= 1
        super().__init__("\n".join(own[start:][:_MAX_LINES]))
        self.log = log
        self._first_error = own[first] if own else ""
        location = _LOCATION.match(self._first_error)
        self.file = location[1] if location else None
        self.line = int(location[2]) if location else None
        # In a parallel build, the first to print an error need not be the first to end.
        targets = failed_targets(log)
        its_own = f"{os.path.splitext(self.file or '')[0]}.o"
        target = its_own if its_own in targets else next(iter(targets), "")
        self.object = target if target.endswith(".o") and "/" in target else None

    @property
    def step(self) -> str:
        is_linkers = re.search(
            "undefined (reference|symbol)|multiple def|modpost", self._first_error
        )
        return "link" if is_linkers else "compile"

    def recurs_in(self, log: str) -> bool:
        """Whether `log` has the same first error, at whatever line or offset."""
        return _without_positions(self._first_error) in _without_positions(log)


def host_fault(log: str) -> LabError | None:
    """A warning or a quoted source line may have the same words, and does not count."""
    lines = log.splitlines()
    trouble = host_trouble("\n".join(lines[at] for at in _suspects(lines)))
    return LabError(f"The host could not finish the build: {trouble}") if trouble else None


def failed_targets(log: str) -> list[str]:
    return _MAKE_ERROR.findall(log)


def _suspects(lines: list[str]) -> list[int]:
    """The lines that may say why make failed. Before 17, clang marks source only with a caret."""
    return [
        at
        for at, (line, following) in enumerate(pairwise([*lines, ""]))
        if not (_HARMLESS.match(line) or _CONTEXT.match(line) or _CARET.fullmatch(following))
    ]


def _without_positions(text: str) -> str:
    return re.sub(r":\d+|\+0x[0-9a-f]+", "", _WAY_TO_THE_TREE.sub("", text))
