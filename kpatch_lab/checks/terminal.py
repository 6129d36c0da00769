"""The user's terminal, for --on-failure."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from kpatch_lab.core import events
from kpatch_lab.core.data import Record
from kpatch_lab.core.errors import InputError


class Terminal(Record):
    """File descriptors."""

    input: int
    output: int


def require_terminal() -> Terminal:
    if not (os.isatty(0) and os.isatty(2)):
        raise InputError(
            "--on-failure needs a terminal on standard input and standard error. "
            "Without one, --keep-dump saves the guest for `inspect --dump`."
        )
    return Terminal(input=0, output=2)


class _UnshownStage(events.Stage):
    def progress(self, done: int, expected: int, unit: str) -> None:
        pass


@contextmanager
def stage(name: str, title: str, may_stop: object) -> Iterator[events.Stage]:
    """A stage's live display would draw over a prompt, so one that may stop is only announced."""
    if may_stop:
        events.note(f"{title} ...")
        yield _UnshownStage(name, title)
    else:
        with events.stage(name, title) as shown:
            yield shown
