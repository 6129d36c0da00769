"""Temporary directories. A later run removes those of a run that was killed."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from kpatch_lab.core.locks import locked_directory

_PREFIX = "kpatch-lab.tmp-"
_LONGEST_SOCKET_DIRECTORY = 64  # a socket's whole path has to fit in 108 bytes


@contextmanager
def scratch_directory(parent: str | None = None) -> Iterator[Path]:
    """Private, and locked for as long as it is in use."""
    parent = parent or tempfile.gettempdir()
    _sweep(parent)
    while True:
        with ExitStack() as stack:
            made = tempfile.TemporaryDirectory(
                prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True
            )
            directory = Path(stack.enter_context(made))
            # Another run's sweep may get there before the lock.
            with suppress(FileNotFoundError):
                stack.enter_context(locked_directory(directory, flags=os.O_NOFOLLOW))
            if directory.exists():
                yield directory.resolve()
                return


def socket_directory() -> AbstractContextManager[Path]:
    """One with a short path."""
    too_long = len(os.fsencode(os.path.realpath(tempfile.gettempdir()))) > _LONGEST_SOCKET_DIRECTORY
    return scratch_directory("/tmp" if too_long else None)


@cache
def _sweep(parent: str) -> None:
    for directory in Path(parent).glob(_PREFIX + "?" * 8):
        with (
            suppress(OSError),
            locked_directory(directory, fcntl.LOCK_EX | fcntl.LOCK_NB, os.O_NOFOLLOW),
        ):
            if directory.lstat().st_uid == os.getuid():
                shutil.rmtree(directory)
