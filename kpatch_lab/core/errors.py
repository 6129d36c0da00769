"""Every expected failure, sorted by who is at fault."""

import errno
import os
import re
from collections.abc import Iterable
from difflib import get_close_matches
from enum import IntEnum, StrEnum
from pathlib import Path

from kpatch_lab.core.finding_kind import FindingKind

_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EIO)
_IN_THE_GUEST = "That happened in the guest."
# As the C library, compilers, make and git say it.
_HOST_TROUBLE = re.compile(
    r"No space left on device|Disk quota exceeded|Cannot allocate memory|memory exhausted"
    r"|(Killed|Terminated) signal terminated|\] (Killed|Terminated|Interrupt|Error 1(37|43))$"
    r"|File size limit exceeded|Out of diskspace|Out of memory, |Input/output error"
    r"|[Uu]nable to write new.index file|unable to create backing store",
    re.M,
)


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
        kind: FindingKind,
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

    in_peer = False

    def __init__(self, cause: str, console_tail: str) -> None:
        super().__init__(f"{cause}\nThe console ends with:\n{console_tail}")
        self.cause = cause
        self.console_tail = console_tail


class StopReason(StrEnum):
    """How a guest ended. The value is the title of its crash if no kernel report gives one."""

    PANIC = "panic"
    SILENT_PANIC = "panic without a report"
    RESET = "reset without a report"
    HALT = "halt without a report"
    CONSOLE_FLOOD = "console flood"
    NO_USER_SPACE = "user space that does not start"
    SETUP = "device or module that does not come up"


class GuestCrashed(GuestFailure):
    """The guest panicked, reset or halted."""

    def __init__(
        self, cause: str, console_tail: str, reason: StopReason = StopReason.PANIC
    ) -> None:
        super().__init__(cause, console_tail)
        self.reason = reason


class GuestTimeout(GuestFailure):
    """A wait on the guest ran out of time."""


def explained(error: Exception) -> str:
    if isinstance(error, KpatchLabError | OSError):
        return str(error)
    return f"internal error: {error!r}. KPATCH_LAB_DEBUG=1 shows where."


def host_trouble(output: str) -> str | None:
    """The line of a program's output that blames its failure on the host."""
    return next((line.strip() for line in output.splitlines() if _HOST_TROUBLE.search(line)), None)


class CommandNotFound(AssertionError):
    """The guest's kernel may lack what provides it, or the check has misspelt it."""


def guest_os_error(number: int, path: str) -> OSError:
    error = OSError(number, os.strerror(number), path)
    error.add_note(_IN_THE_GUEST)
    return error


def happened_in_the_guest(error: OSError) -> bool:
    return _IN_THE_GUEST in getattr(error, "__notes__", ())


def is_shortage(error: BaseException | None) -> bool:
    """Whether this process ran out of disk, memory or descriptors."""
    return isinstance(error, MemoryError) or (
        isinstance(error, OSError)
        and error.errno in _SHORTAGES
        and not happened_in_the_guest(error)
    )


def unwritable(path: Path, error: OSError) -> KpatchLabError:
    kind = LabError if is_shortage(error) else InputError
    return kind(f"Cannot write to {path}: {error.strerror}.")


def suggestion(word: str, known: Iterable[str]) -> str:
    """A "did you mean" sentence to append to a message, or nothing."""
    nearest = get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""
