"""Reads a failed make's output: what failed, where, and whether the host is to blame."""

import re

from kpatch_lab.core.errors import KpatchLabError, LabError, host_trouble

_PROGRESS = re.compile(
    r"  [A-Z][A-Z0-9_]+( \[M\])? +\S|make(\[\d+\])?: (Entering|Leaving|\*\*\* Wait)"
)
_MAKE_ERROR = re.compile(r"make(?:\[\d+\])?: \*\*\* \[(?:.*: )?(\S+)\] Error")
_DIAGNOSTIC = re.compile(r"error\b|undefined reference|multiple definition|\*\*\* [^[]", re.I)
_LOCATION = re.compile(r"^(?:\.\./|\./)*([\w./+-]+):(\d+):")
_MAX_LINES = 40


class BuildFailed(KpatchLabError):
    """make failed on a tree. Whose fault that is depends on whose tree it was."""

    def __init__(self, log: str) -> None:
        said = [line for line in log.splitlines() if line and not _PROGRESS.match(line)]
        own = [line for line in said if not _MAKE_ERROR.match(line)] or said
        first = next((i for i, line in enumerate(own) if _DIAGNOSTIC.search(line)), 0)
        super().__init__("\n".join(own[max(first - 3, 0) :][:_MAX_LINES]))
        self.log = log
        self._first_error = own[first] if own else ""
        location = _LOCATION.match(self._first_error)
        self.file = location[1] if location else None
        self.line = int(location[2]) if location else None
        target = _MAKE_ERROR.search(log)
        compiled_alone = target and target[1].endswith(".o") and "/" in target[1]
        self.object = target[1] if target and compiled_alone else None

    @classmethod
    def from_log(cls, log: str) -> KpatchLabError:
        if trouble := host_trouble(log):
            return LabError(f"The host could not finish the build: {trouble}")
        return cls(log)

    def recurs_in(self, log: str) -> bool:
        """Whether `log` has the same first error, at whatever line or offset."""
        return _without_positions(self._first_error) in _without_positions(log)


def failed_targets(log: str) -> list[str]:
    return _MAKE_ERROR.findall(log)


def _without_positions(text: str) -> str:
    return re.sub(r":\d+|\+0x[0-9a-f]+", "", text)
