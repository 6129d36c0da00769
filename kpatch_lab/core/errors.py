"""Every expected failure, sorted by who is at fault."""

from collections.abc import Iterable
from difflib import get_close_matches
from enum import IntEnum


class ExitStatus(IntEnum):
    PASS = 0
    FAIL = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3
    EXEC_TIMEOUT = 124
    EXEC_FAULT = 125
    INTERRUPTED = 130


class KpatchLabError(Exception):
    """A failure whose message is all that the user needs; never shown as a traceback."""

    status = ExitStatus.INCONCLUSIVE


class InputError(KpatchLabError):
    """The user's arguments or files are wrong."""

    status = ExitStatus.BAD_INPUT


class LabError(KpatchLabError):
    """The lab, the host or the base is at fault, so nothing is known about the series."""


class SeriesError(KpatchLabError):
    """The series is at fault: it does not apply or does not build."""

    status = ExitStatus.FAIL

    def __init__(
        self,
        kind: str,
        message: str,
        *,
        patch: int | None = None,
        file: str | None = None,
        line: int | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.patch = patch
        self.file = file
        self.line = line


class GuestFailure(KpatchLabError):
    """The guest's kernel stopped or did not answer."""

    def __init__(self, cause: str, console_tail: str) -> None:
        super().__init__(f"{cause}\nThe console ends with:\n{console_tail}")
        self.cause = cause
        self.console_tail = console_tail


class GuestCrashed(GuestFailure):
    """The guest panicked, reset or halted."""


class GuestTimeout(GuestFailure):
    """A wait on the guest ran out of time."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A "did you mean" sentence to append to a message, or nothing."""
    nearest = get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""
