"""Shows progress on standard error: live on a terminal, as plain lines otherwise."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from kpatch_lab.core import events
from kpatch_lab.report.progress import PlainProgress


@contextmanager
def showing_progress() -> Iterator[None]:
    listener = PlainProgress(lambda line: click.echo(line, err=True))
    if sys.stderr.isatty():
        from kpatch_lab.cli.live_progress import LiveProgress  # rich is slow to import

        listener = LiveProgress()
    with events.subscribed(listener):
        yield
